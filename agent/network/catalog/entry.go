package catalog

import (
	"iter"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skiff/internal/ranges"
)

// Endpoint is one endpoint of a slice, with the API's defaults applied.
type Endpoint struct {
	Address        netip.Addr
	Hostname, Node string
	// Pod is that of its targetRef, if it has one.
	Pod   types.UID
	Ready bool
	// Draining means terminating but still serving.
	Draining bool
	Ports    []discoveryv1.EndpointPort
	// Hints say which zones and nodes should prefer it.
	Hints discoveryv1.EndpointHints
}

// Port returns where the endpoint serves a Service's port.
func (e Endpoint) Port(wanted corev1.ServicePort) (uint16, bool) {
	for _, port := range e.Ports {
		if port.Port != nil && ptr.Deref(port.Name, "") == wanted.Name && ptr.Deref(port.Protocol, corev1.ProtocolTCP) == wanted.Protocol {
			return uint16(*port.Port), true
		}
	}
	return 0, false
}

// Endpoints yields the endpoints of every slice. One that is moving between
// slices may come twice.
func (e Entry) Endpoints() iter.Seq[Endpoint] {
	return func(yield func(Endpoint) bool) {
		for _, slice := range e.Slices {
			for _, endpoint := range slice.Endpoints {
				if len(endpoint.Addresses) == 0 {
					continue
				}
				address, ok := ParseAddress(endpoint.Addresses[0])
				if ok && !yield(Endpoint{
					Address:  address,
					Hostname: ptr.Deref(endpoint.Hostname, ""),
					Node:     ptr.Deref(endpoint.NodeName, ""),
					Pod:      ptr.Deref(endpoint.TargetRef, corev1.ObjectReference{}).UID,
					Ready:    ptr.Deref(endpoint.Conditions.Ready, true),
					Draining: ptr.Deref(endpoint.Conditions.Serving, true) && ptr.Deref(endpoint.Conditions.Terminating, false),
					Ports:    slice.Ports,
					Hints:    ptr.Deref(endpoint.Hints, discoveryv1.EndpointHints{}),
				}) {
					return
				}
			}
		}
	}
}

// Backends returns the ready endpoints among those chosen, or else the draining ones.
func (e Entry) Backends(port corev1.ServicePort, chosen func(Endpoint) bool) []netip.AddrPort {
	var found, draining []netip.AddrPort
	for endpoint := range e.Endpoints() {
		switch number, serves := endpoint.Port(port); {
		case !serves || number == 0 || !chosen(endpoint):
		case endpoint.Ready:
			found = append(found, netip.AddrPortFrom(endpoint.Address, number))
		case endpoint.Draining:
			draining = append(draining, netip.AddrPortFrom(endpoint.Address, number))
		}
	}
	if len(found) == 0 {
		found = draining
	}
	slices.SortFunc(found, netip.AddrPort.Compare)
	return slices.Compact(found)
}

// Preferred chooses the endpoints that are hinted for the node, or else for its zone, or
// else all. Hints count only if every ready endpoint of the port has some of that kind.
func (e Entry) Preferred(port corev1.ServicePort, node, zone string) func(Endpoint) bool {
	byNode := func(endpoint Endpoint) (hinted, here bool) {
		return len(endpoint.Hints.ForNodes) > 0, slices.Contains(endpoint.Hints.ForNodes, discoveryv1.ForNode{Name: node})
	}
	byZone := func(endpoint Endpoint) (hinted, here bool) {
		return len(endpoint.Hints.ForZones) > 0, slices.Contains(endpoint.Hints.ForZones, discoveryv1.ForZone{Name: zone})
	}
	for _, judge := range []func(Endpoint) (bool, bool){byNode, byZone} {
		allHinted, anyHere := true, false
		for endpoint := range e.Endpoints() {
			if _, serves := endpoint.Port(port); serves && endpoint.Ready {
				hinted, here := judge(endpoint)
				if allHinted, anyHere = hinted, anyHere || here; !hinted {
					break
				}
			}
		}
		if allHinted && anyHere {
			return func(endpoint Endpoint) bool { _, here := judge(endpoint); return here }
		}
	}
	return func(Endpoint) bool { return true }
}

// ClusterIPs returns the Service's addresses: none, one, or one of each family.
func (e Entry) ClusterIPs() []netip.Addr {
	if e.Service == nil {
		return nil
	}
	return ranges.AddressesIn(append([]string{e.Service.Spec.ClusterIP}, e.Service.Spec.ClusterIPs...)...).All()
}

// In leaves out the slices of the other family.
func (e Entry) In(family ranges.Family) Entry {
	e.Slices = slices.DeleteFunc(slices.Clone(e.Slices), func(slice *discoveryv1.EndpointSlice) bool { return string(slice.AddressType) != string(family) })
	return e
}

// Headless reports whether the Service's name stands for its endpoints.
func (e Entry) Headless() bool {
	return e.Service != nil && e.Service.Spec.ClusterIP == corev1.ClusterIPNone
}

func (e Entry) namedAddresses() []netip.Addr {
	addresses := e.ClusterIPs()
	for endpoint := range e.Endpoints() {
		if e.Headless() || endpoint.Hostname != "" {
			addresses = append(addresses, endpoint.Address)
		}
	}
	return addresses
}

// ParseAddress returns the address that text spells, in either family.
func ParseAddress(text string) (netip.Addr, bool) {
	found := ranges.AddressesIn(text)
	return found[0], found.IsValid()
}
