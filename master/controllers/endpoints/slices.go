package endpoints

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"

	"skiff/master/codec"
)

const sliceSize = 100

func identity(endpoint discoveryv1.Endpoint) string {
	return endpoint.Addresses[0] + " " + ptr.Deref(endpoint.TargetRef, corev1.ObjectReference{}).Name
}

// pack returns the slices that there should be: shallow copies of existing ones,
// and new ones without a name. An endpoint stays in its slice, so that a change
// to one rewrites only that. Each group gets at least one.
func pack(found groups, existing []*discoveryv1.EndpointSlice) (packed []*discoveryv1.EndpointSlice) {
	existing = slices.Clone(existing)
	var byGroup [][]*discoveryv1.EndpointSlice
	var homeless [][]discoveryv1.Endpoint
	keys := slices.Sorted(maps.Keys(found))
	for _, key := range keys {
		kept, rest := keepPlaces(found[key], existing)
		existing = slices.DeleteFunc(existing, func(slice *discoveryv1.EndpointSlice) bool {
			return slices.ContainsFunc(kept, func(other *discoveryv1.EndpointSlice) bool { return other.Name == slice.Name })
		})
		byGroup, homeless = append(byGroup, kept), append(homeless, rest)
	}
	for i, key := range keys {
		members, own, rest := found[key], byGroup[i], homeless[i]
		for next := 0; len(rest) > 0 || len(own) == 0; next++ {
			if next == len(own) {
				// Reusing an emptied slice spares proxies a moment without any.
				slice := &discoveryv1.EndpointSlice{AddressType: members.addressType}
				if spare := slices.IndexFunc(existing, func(old *discoveryv1.EndpointSlice) bool { return old.AddressType == members.addressType }); spare >= 0 {
					slice, existing = codec.Shallow(existing[spare]), slices.Delete(existing, spare, spare+1)
				}
				slice.Ports, slice.Endpoints = members.ports, nil
				own = append(own, slice)
			}
			room := max(0, min(len(rest), sliceSize-len(own[next].Endpoints)))
			own[next].Endpoints, rest = append(own[next].Endpoints, rest[:room]...), rest[room:]
		}
		packed = append(packed, own...)
	}
	return packed
}

// keepPlaces returns the slices that hold some of the group, refreshed, and the endpoints that none holds.
func keepPlaces(members *group, existing []*discoveryv1.EndpointSlice) (kept []*discoveryv1.EndpointSlice, homeless []discoveryv1.Endpoint) {
	unplaced := make(map[string]discoveryv1.Endpoint, len(members.endpoints))
	for _, endpoint := range members.endpoints {
		unplaced[identity(endpoint)] = endpoint
	}
	take := func(candidates []discoveryv1.Endpoint) (taken []discoveryv1.Endpoint) {
		for _, candidate := range candidates {
			if endpoint, wanted := unplaced[identity(candidate)]; wanted {
				taken = append(taken, endpoint)
				delete(unplaced, identity(candidate))
			}
		}
		return taken
	}
	for _, old := range existing {
		if groupKey(old.AddressType, old.Ports) == groupKey(members.addressType, members.ports) {
			slice := codec.Shallow(old)
			if slice.Endpoints = take(old.Endpoints); len(slice.Endpoints) > 0 {
				kept = append(kept, slice)
			}
		}
	}
	return kept, take(members.endpoints)
}
