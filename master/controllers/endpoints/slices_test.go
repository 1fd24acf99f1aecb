package endpoints

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"reflect"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
)

func TestPackingHoldsEachEndpointOnceAndSettles(t *testing.T) {
	for seed := range uint64(100) {
		random := rand.New(rand.NewPCG(seed, 0))
		var stored []*discoveryv1.EndpointSlice
		for round := range 5 {
			found, want := groups{}, map[string]int32{}
			for i := range random.IntN(2) * random.IntN(350) {
				if address := fmt.Sprintf("10.0.%d.%d", i/256, i%256); random.IntN(5) > 0 {
					want[address] = 80 + random.Int32N(10)/9
					found.add([]discoveryv1.EndpointPort{{Port: new(want[address])}}, discoveryv1.Endpoint{Addresses: []string{address}})
				}
			}
			found.holdPlaces([]corev1.IPFamily{corev1.IPv4Protocol})
			stored = pack(found, stored)
			got, total := map[string]int32{}, 0
			for i, slice := range stored {
				if slice.Name == "" {
					slice.Name = fmt.Sprint(round, "-", i)
				}
				if total += len(slice.Endpoints); len(slice.Endpoints) > sliceSize || len(slice.Endpoints) == 0 && len(stored) > 1 {
					t.Fatalf("seed %d: a slice of %d among %d", seed, len(slice.Endpoints), len(stored))
				}
				for _, endpoint := range slice.Endpoints {
					got[endpoint.Addresses[0]] = *slice.Ports[0].Port
				}
			}
			if len(stored) == 0 || total != len(want) || !maps.Equal(got, want) || !reflect.DeepEqual(pack(found, stored), stored) {
				t.Fatalf("seed %d, round %d: %d slices hold %d of %d endpoints, or do not settle", seed, round, len(stored), total, len(want))
			}
		}
	}
}
