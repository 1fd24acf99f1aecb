//nolint:staticcheck // Endpoints are deprecated, and still in wide use
package endpoints

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// older is the one object that lists a Service's endpoints.
type older = corev1.Endpoints

const (
	olderManagerLabel = "endpoints.kubernetes.io/managed-by"
	maxOlderAddresses = 1000
)

func (c *controller) publishOlder(ctx context.Context, service *corev1.Service, found groups) error {
	subsets, truncated := toSubsets(found)
	wantedLabels := labelsFor(service, olderManagerLabel, olderManager)
	fill := func(endpoints *older) {
		endpoints.Labels, endpoints.Subsets = wantedLabels, subsets
		if delete(endpoints.Annotations, corev1.EndpointsOverCapacity); truncated {
			metav1.SetMetaDataAnnotation(&endpoints.ObjectMeta, corev1.EndpointsOverCapacity, "truncated")
		}
	}
	var err error
	if existing := c.older.Get(service.Namespace, service.Name); existing == nil {
		endpoints := &older{ObjectMeta: metav1.ObjectMeta{Namespace: service.Namespace, Name: service.Name}}
		fill(endpoints)
		_, err = c.older.Create(ctx, endpoints.DeepCopy())
	} else if !maps.Equal(existing.Labels, wantedLabels) || !equality.Semantic.DeepEqual(existing.Subsets, subsets) {
		_, err = c.older.Edit(ctx, existing, fill)
	}
	return err
}

func toSubsets(found groups) (subsets []corev1.EndpointSubset, truncated bool) {
	room := maxOlderAddresses
	for _, key := range slices.Sorted(maps.Keys(found)) {
		var subset corev1.EndpointSubset
		for _, port := range found[key].ports {
			subset.Ports = append(subset.Ports, corev1.EndpointPort{Name: *port.Name, Port: *port.Port, Protocol: *port.Protocol, AppProtocol: port.AppProtocol})
		}
		for _, endpoint := range found[key].endpoints {
			address := corev1.EndpointAddress{IP: endpoint.Addresses[0], Hostname: ptr.Deref(endpoint.Hostname, ""), NodeName: endpoint.NodeName, TargetRef: endpoint.TargetRef}
			switch {
			case room == 0:
				truncated = true
			case *endpoint.Conditions.Ready:
				subset.Addresses, room = append(subset.Addresses, address), room-1
			case !*endpoint.Conditions.Terminating:
				subset.NotReadyAddresses, room = append(subset.NotReadyAddresses, address), room-1
			}
		}
		if len(subset.Addresses)+len(subset.NotReadyAddresses) > 0 {
			subsets = append(subsets, subset)
		}
	}
	return subsets, truncated
}

func fromOlder(endpoints *older) groups {
	found := groups{}
	if endpoints == nil || endpoints.Labels[discoveryv1.LabelSkipMirror] == "true" {
		return found
	}
	for _, subset := range endpoints.Subsets {
		var ports []discoveryv1.EndpointPort
		for _, port := range subset.Ports {
			ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &port.Port, AppProtocol: port.AppProtocol})
		}
		for i, address := range slices.Concat(subset.Addresses, subset.NotReadyAddresses) {
			endpoint := discoveryv1.Endpoint{
				Addresses: []string{address.IP}, NodeName: address.NodeName, TargetRef: address.TargetRef,
				Conditions: discoveryv1.EndpointConditions{Ready: new(i < len(subset.Addresses))},
			}
			if address.Hostname != "" {
				endpoint.Hostname = &address.Hostname
			}
			found.add(ports, endpoint)
		}
	}
	return found
}
