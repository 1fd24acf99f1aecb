//nolint:staticcheck // Endpoints is deprecated, and still served
package kinds

import (
	"cmp"
	"net"
	"net/netip"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

// Endpoints list the addresses behind a Service, in the form that preceded slices.
var Endpoints = declare(Declaration[*corev1.Endpoints]{
	Traits: Traits{
		Resource: corev1.SchemeGroupVersion.WithResource("endpoints"), Namespaced: true, ShortNames: []string{"ep"}, CreateOnUpdate: true,
		Deprecation: "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice",
	},
	Default: func(e *corev1.Endpoints) {
		for _, subset := range e.Subsets {
			for i := range subset.Ports {
				fill.Zero(&subset.Ports[i].Protocol, corev1.ProtocolTCP)
			}
		}
	},
	Validate:       rules(validateEndpoints),
	ValidateUpdate: stillValid(validateEndpoints),
	Columns:        table(column("Endpoints", "The ready addresses, with their ports.", endpointsText)),
})

// EndpointSlices each list some of the addresses behind a Service.
var EndpointSlices = declare(Declaration[*discoveryv1.EndpointSlice]{
	Traits: Traits{Resource: discoveryv1.SchemeGroupVersion.WithResource("endpointslices"), Namespaced: true},
	Default: func(s *discoveryv1.EndpointSlice) {
		for i := range s.Ports {
			fill.Nil(&s.Ports[i].Name, "")
			fill.Nil(&s.Ports[i].Protocol, corev1.ProtocolTCP)
		}
		for i := range s.Endpoints {
			if s.Endpoints[i].DeprecatedTopology != nil { // cannot be written in v1
				s.Endpoints[i].DeprecatedTopology = nil
			}
		}
	},
	NewGeneration: func(s, old *discoveryv1.EndpointSlice) bool {
		return !check.Same(&discoveryv1.EndpointSlice{Endpoints: s.Endpoints, Ports: s.Ports}, &discoveryv1.EndpointSlice{Endpoints: old.Endpoints, Ports: old.Ports}) ||
			!check.Equal(s.Labels, old.Labels)
	},
	Validate: rules(validateSlice),
	ValidateUpdate: stillValid(validateSlice, func(root check.At, s, old *discoveryv1.EndpointSlice) {
		root.Field("addressType").Immutable(s.AddressType, old.AddressType)
	}),
	Warnings: func(s, old *discoveryv1.EndpointSlice) []string {
		if s.AddressType == discoveryv1.AddressTypeFQDN && old == nil {
			return []string{"spec.addressType: FQDN endpoints are deprecated"}
		}
		var advice podspec.Advice
		for i, endpoint := range s.Endpoints {
			for j, address := range endpoint.Addresses {
				if _, err := netip.ParseAddr(address); err != nil {
					advice.IP(field.NewPath("endpoints").Index(i).Child("addresses").Index(j), address)
				}
			}
		}
		return advice
	},
	Columns: table(
		column("AddressType", "The family of the slice's addresses.", func(s *discoveryv1.EndpointSlice) string { return string(s.AddressType) }),
		column("Ports", "The ports of every endpoint.", slicePorts),
		column("Endpoints", "The slice's addresses.", func(s *discoveryv1.EndpointSlice) string {
			var addresses []string
			for _, endpoint := range s.Endpoints {
				addresses = append(addresses, endpoint.Addresses...)
			}
			return cmp.Or(abridge(addresses), unset)
		}),
	),
})

func validateEndpoints(root check.At, e *corev1.Endpoints) {
	addresses := func(list check.At, addresses []corev1.EndpointAddress) {
		for i, address := range addresses {
			at := list.Index(i)
			at.Field("ip").RoutableIP(address.IP)
			at.Field("hostname").OptionalDNSLabel(address.Hostname)
			check.Optional(at.Field("nodeName"), address.NodeName, check.At.DNSSubdomain)
		}
	}
	for i, subset := range e.Subsets {
		at := root.Field("subsets").Index(i)
		at.RequireIf(len(subset.Addresses)+len(subset.NotReadyAddresses) == 0, "must specify `addresses` or `notReadyAddresses`")
		addresses(at.Field("addresses"), subset.Addresses)
		addresses(at.Field("notReadyAddresses"), subset.NotReadyAddresses)
		for j, port := range subset.Ports {
			at := at.Field("ports").Index(j)
			at.Field("name").RequireIf(port.Name == "" && len(subset.Ports) > 1, "")
			at.Field("name").OptionalDNSLabel(port.Name)
			at.Field("port").Port(port.Port)
			at.Field("protocol").Protocol(port.Protocol)
			check.Optional(at.Field("appProtocol"), port.AppProtocol, check.At.QualifiedName)
		}
	}
}

func endpointsText(e *corev1.Endpoints) string {
	if len(e.Subsets) == 0 {
		return none
	}
	var targets []string
	for _, subset := range e.Subsets {
		for i := 0; len(subset.Ports) == 0 && i < len(subset.Addresses); i++ {
			targets = append(targets, subset.Addresses[i].IP)
		}
		for _, port := range subset.Ports {
			for _, address := range subset.Addresses {
				targets = append(targets, net.JoinHostPort(address.IP, decimal(port.Port)))
			}
		}
	}
	return abridge(targets)
}

func validateSlice(root check.At, s *discoveryv1.EndpointSlice) {
	check.RequiredOneOf(root.Field("addressType"), s.AddressType, discoveryv1.AddressTypeFQDN, discoveryv1.AddressTypeIPv4, discoveryv1.AddressTypeIPv6)
	if list := root.Field("endpoints"); list.MaxItems(len(s.Endpoints), 1000) {
		for i := range s.Endpoints {
			validateEndpoint(list.Index(i), &s.Endpoints[i], s.AddressType)
		}
	}
	if !root.Field("ports").MaxItems(len(s.Ports), 20000) {
		return
	}
	names := check.Seen[string]{}
	for i, port := range s.Ports {
		at := root.Field("ports").Index(i)
		at.Field("name").OptionalDNSLabel(*port.Name)
		names.Once(at.Field("name"), *port.Name)
		at.Field("protocol").Protocol(*port.Protocol)
		check.Optional(at.Field("appProtocol"), port.AppProtocol, check.At.QualifiedName)
	}
}

func validateEndpoint(at check.At, endpoint *discoveryv1.Endpoint, family discoveryv1.AddressType) {
	list := at.Field("addresses")
	list.RequireIf(len(endpoint.Addresses) == 0, "must contain at least 1 address")
	list.MaxItems(len(endpoint.Addresses), 100)
	for i, address := range endpoint.Addresses {
		switch actual := netutils.IPFamilyOfString(address); {
		case family == discoveryv1.AddressTypeFQDN:
			list.Index(i).Add(validation.IsFullyQualifiedDomainName(list.Index(i).Path(), address))
		case family != discoveryv1.AddressTypeIPv4 && family != discoveryv1.AddressTypeIPv6:
		case actual != netutils.IPFamilyUnknown && string(actual) != strings.TrimPrefix(string(family), "IPv"):
			list.Invalidf(address, "must be an %s address", family)
		case actual == netutils.IPv6 && netutils.ParseIPSloppy(address).String() != address:
			list.Index(i).Invalidf(address, "must be in canonical form (%s)", netutils.ParseIPSloppy(address))
		default:
			list.Index(i).RoutableIP(address)
		}
	}
	check.Optional(at.Field("nodeName"), endpoint.NodeName, check.At.DNSSubdomain)
	check.Optional(at.Field("hostname"), endpoint.Hostname, check.At.DNSLabel)
	if hints := endpoint.Hints; hints != nil {
		validateHints(at.Field("hints", "forZones"), hints.ForZones, check.At.LabelValue)
		validateHints(at.Field("hints", "forNodes"), hints.ForNodes, check.At.DNSSubdomain)
	}
}

func validateHints[Hint discoveryv1.ForZone | discoveryv1.ForNode](list check.At, hints []Hint, format func(check.At, string) bool) {
	if !list.MaxItems(len(hints), 8) {
		return
	}
	names := check.Seen[string]{}
	for i, hint := range hints {
		at, name := list.Index(i).Field("name"), discoveryv1.ForZone(hint).Name
		names.Once(at, name)
		format(at, name)
	}
}

func slicePorts(s *discoveryv1.EndpointSlice) string {
	if len(s.Ports) == 0 {
		return unset
	}
	var ports []string
	for _, port := range s.Ports {
		if port.Port != nil {
			ports = append(ports, decimal(*port.Port))
		} else {
			ports = append(ports, ptr.Deref(port.Name, "*"))
		}
	}
	return cmp.Or(abridge(ports), unset)
}
