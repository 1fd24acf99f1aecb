package csi

import (
	"fmt"
	"sync"
	"testing"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes/fake"
)

func TestARefusedDriverTakesNoOtherWithIt(t *testing.T) {
	r := &Registry{NodeName: "a", Client: fake.NewClientset(&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", Labels: map[string]string{"rack": "right"}}})}
	var drivers sync.WaitGroup
	for i := range 20 {
		drivers.Go(func() {
			name, rack := fmt.Sprint("driver-", i), []string{"right", "wrong"}[i%2]
			err := r.admit(t.Context(), &plugin{name: name, info: &spec.NodeGetInfoResponse{NodeId: "a", AccessibleTopology: &spec.Topology{Segments: map[string]string{"rack": rack}}}})
			if _, unknown := r.Endpoint(name); (err == nil) != (rack == "right") || (unknown == nil) != (rack == "right") {
				t.Errorf("a driver on the %s rack got %v, and then %v", rack, err, unknown)
			}
		})
	}
	drivers.Wait()
}
