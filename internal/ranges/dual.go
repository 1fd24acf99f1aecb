package ranges

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// Family is IPv4 or IPv6.
type Family = corev1.IPFamily

// The families.
const (
	IPv4 = corev1.IPv4Protocol
	IPv6 = corev1.IPv6Protocol
)

// FamilyOf takes a valid address.
func FamilyOf(address netip.Addr) Family {
	if address.Is4() {
		return IPv4
	}
	return IPv6
}

// Other is the family that is not this one.
func Other(family Family) Family {
	if family == IPv4 {
		return IPv6
	}
	return IPv4
}

// Addresses are none, one, or one of each family. The first is the primary one.
// As text they are joined by a comma.
type Addresses [2]netip.Addr

// AddressesIn keeps the first address of each family, and passes over text that is none.
func AddressesIn(texts ...string) (found Addresses) {
	for _, text := range texts {
		address, _ := netip.ParseAddr(text)
		found = found.With(address.Unmap().WithZone(""))
	}
	return found
}

// OfPod returns the addresses in a pod's status.
func OfPod(status *corev1.PodStatus) Addresses {
	found := AddressesIn(status.PodIP)
	for _, listed := range status.PodIPs {
		found = found.With(AddressesIn(listed.IP)[0])
	}
	return found
}

// OfNode returns a node's internal addresses.
func OfNode(node *corev1.Node) (found Addresses) {
	for _, listed := range node.Status.Addresses {
		if listed.Type == corev1.NodeInternalIP {
			found = found.With(AddressesIn(listed.Address)[0])
		}
	}
	return found
}

// With adds a valid address, unless there is one of its family.
func (a Addresses) With(address netip.Addr) Addresses {
	if address.IsValid() && !a.Of(FamilyOf(address)).IsValid() {
		a[len(a.All())] = address
	}
	return a
}

// All lists the valid ones.
func (a Addresses) All() []netip.Addr {
	return slices.DeleteFunc(a[:], func(address netip.Addr) bool { return !address.IsValid() })
}

// Of is invalid if there is none of the family.
func (a Addresses) Of(family Family) netip.Addr {
	for _, address := range a {
		if address.IsValid() && FamilyOf(address) == family {
			return address
		}
	}
	return netip.Addr{}
}

// IsValid reports whether there is any.
func (a Addresses) IsValid() bool { return a[0].IsValid() }

// Has reports whether a valid address is among them.
func (a Addresses) Has(address netip.Addr) bool {
	return address.IsValid() && slices.Contains(a[:], address)
}

// Strings spells each.
func (a Addresses) Strings() []string { return spell(a.All()) }

func (a Addresses) String() string { return strings.Join(a.Strings(), ",") }

// MarshalText implements encoding.TextMarshaler.
func (a Addresses) MarshalText() ([]byte, error) { return []byte(a.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (a *Addresses) UnmarshalText(text []byte) (err error) {
	if *a = (Addresses{}); len(text) > 0 {
		*a, err = ParseAddresses(string(text))
	}
	return err
}

// ParseAddresses reads the addresses of a machine.
func ParseAddresses(text string) (Addresses, error) {
	return parsePair(text, ParseAddress, FamilyOf)
}

// Prefixes are to ranges what Addresses are to addresses.
type Prefixes [2]netip.Prefix

// PodRangesOf returns the ranges that a node's pods take their addresses from.
func PodRangesOf(node *corev1.Node) (found Prefixes) {
	for _, text := range append([]string{node.Spec.PodCIDR}, node.Spec.PodCIDRs...) {
		prefix, _ := netip.ParsePrefix(text)
		found = found.With(prefix.Masked())
	}
	return found
}

// With adds a valid range, unless there is one of its family.
func (p Prefixes) With(prefix netip.Prefix) Prefixes {
	if prefix.IsValid() && !p.Of(FamilyOf(prefix.Addr())).IsValid() {
		p[len(p.All())] = prefix
	}
	return p
}

// All lists the valid ones.
func (p Prefixes) All() []netip.Prefix {
	return slices.DeleteFunc(p[:], func(prefix netip.Prefix) bool { return !prefix.IsValid() })
}

// Of is invalid if there is none of the family.
func (p Prefixes) Of(family Family) netip.Prefix {
	for _, prefix := range p {
		if prefix.IsValid() && FamilyOf(prefix.Addr()) == family {
			return prefix
		}
	}
	return netip.Prefix{}
}

// Families are in order.
func (p Prefixes) Families() (families []Family) {
	for _, prefix := range p.All() {
		families = append(families, FamilyOf(prefix.Addr()))
	}
	return families
}

// IsValid reports whether there is any.
func (p Prefixes) IsValid() bool { return p[0].IsValid() }

// Contains reports whether either does.
func (p Prefixes) Contains(address netip.Addr) bool {
	return p[0].Contains(address) || p[1].Contains(address)
}

// Overlaps reports whether any two have an address in common.
func (p Prefixes) Overlaps(other Prefixes) bool {
	return slices.ContainsFunc(other[:], p[0].Overlaps) || slices.ContainsFunc(other[:], p[1].Overlaps)
}

// Strings spells each.
func (p Prefixes) Strings() []string { return spell(p.All()) }

func (p Prefixes) String() string { return strings.Join(p.Strings(), ",") }

// MarshalText implements encoding.TextMarshaler.
func (p Prefixes) MarshalText() ([]byte, error) { return []byte(p.String()), nil }

// UnmarshalText implements encoding.TextUnmarshaler.
func (p *Prefixes) UnmarshalText(text []byte) (err error) {
	if *p = (Prefixes{}); len(text) > 0 {
		*p, err = ParsePrefixes(string(text))
	}
	return err
}

// ParsePrefixes reads a cluster's pod or Service ranges.
func ParsePrefixes(text string) (Prefixes, error) {
	return parsePair(text, parseEither, func(prefix netip.Prefix) Family { return FamilyOf(prefix.Addr()) })
}

func parsePair[T fmt.Stringer](text string, parse func(string) (T, error), familyOf func(T) Family) (pair [2]T, err error) {
	parts := strings.SplitN(text, ",", len(pair)+1)
	for i, part := range parts[:min(len(parts), len(pair))] {
		if pair[i], err = parse(strings.TrimSpace(part)); err != nil {
			return [2]T{}, err
		}
	}
	if len(parts) > len(pair) || len(parts) == len(pair) && familyOf(pair[0]) == familyOf(pair[1]) {
		return [2]T{}, fmt.Errorf("%q has more than one for IPv4 and one for IPv6", text)
	}
	return pair, nil
}

func spell[T fmt.Stringer](values []T) (texts []string) {
	for _, value := range values {
		texts = append(texts, value.String())
	}
	return texts
}
