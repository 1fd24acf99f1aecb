package catalog

import (
	"iter"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/utils/ptr"
)

// Endpoint is one endpoint of a slice, with the API's defaults applied.
type Endpoint struct {
	Address        netip.Addr
	Hostname, Node string
	Ready          bool
	// Draining means terminating but still serving.
	Draining bool
	Ports    []discoveryv1.EndpointPort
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
				address, ok := ParseIPv4(endpoint.Addresses[0])
				if ok && !yield(Endpoint{
					Address:  address,
					Hostname: ptr.Deref(endpoint.Hostname, ""),
					Node:     ptr.Deref(endpoint.NodeName, ""),
					Ready:    ptr.Deref(endpoint.Conditions.Ready, true),
					Draining: ptr.Deref(endpoint.Conditions.Serving, true) && ptr.Deref(endpoint.Conditions.Terminating, false),
					Ports:    slice.Ports,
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

// ClusterIP returns the Service's address, if it has one.
func (e Entry) ClusterIP() (netip.Addr, bool) {
	if e.Service == nil {
		return netip.Addr{}, false
	}
	return ParseIPv4(e.Service.Spec.ClusterIP)
}

// Headless reports whether the Service's name stands for its endpoints.
func (e Entry) Headless() bool {
	return e.Service != nil && e.Service.Spec.ClusterIP == corev1.ClusterIPNone
}

func (e Entry) namedAddresses() []netip.Addr {
	var addresses []netip.Addr
	if address, ok := e.ClusterIP(); ok {
		addresses = append(addresses, address)
	}
	for endpoint := range e.Endpoints() {
		if e.Headless() || endpoint.Hostname != "" {
			addresses = append(addresses, endpoint.Address)
		}
	}
	return addresses
}

// ParseIPv4 returns the address that text spells, if that is an IPv4 one.
func ParseIPv4(text string) (netip.Addr, bool) {
	address, err := netip.ParseAddr(text)
	if err != nil || !address.Is4() {
		return netip.Addr{}, false
	}
	return address, true
}
