// Package ranges holds what is common to a cluster's addresses and their ranges.
package ranges

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"maps"
	"math/big"
	"math/bits"
	"net/netip"
	"slices"
	"strconv"
	"strings"
)

// The ranges of a cluster that names none.
const (
	DefaultPods     = "10.244.0.0/16"
	DefaultServices = "10.96.0.0/16"

	defaultPodsV6     = "fd00:10:244::/56"
	defaultServicesV6 = "fd00:10:96::/112"
)

const widest, fewestHostBits = 8, 4

// RouteTable is the file that InRoutes reads.
const RouteTable = "/proc/net/route"

// Parse reads an IPv4 range.
func Parse(text string) (netip.Prefix, error) {
	if prefix, _ := netip.ParsePrefix(text); !prefix.Addr().Is4() {
		return netip.Prefix{}, fmt.Errorf("%q is not an IPv4 range such as 10.244.0.0/16", text)
	}
	return parseEither(text)
}

func parseEither(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || prefix.Addr().Is4In6() || !prefix.Addr().IsGlobalUnicast() {
		return netip.Prefix{}, fmt.Errorf("%q is not a range such as 10.244.0.0/16 or fd00:10:244::/56", text)
	}
	if narrowest := prefix.Addr().BitLen() - fewestHostBits; prefix.Bits() < widest || prefix.Bits() > narrowest {
		return netip.Prefix{}, fmt.Errorf("%s must be from /%d to /%d", text, widest, narrowest)
	}
	if prefix != prefix.Masked() {
		return netip.Prefix{}, fmt.Errorf("%s is not the start of its range; write %s", text, prefix.Masked())
	}
	return prefix, nil
}

// ParseAddress reads the address of a machine.
func ParseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if address = address.Unmap(); err != nil || address.IsUnspecified() || address.Zone() != "" {
		return netip.Addr{}, fmt.Errorf("%q is not an IP address", text)
	}
	return address, nil
}

// Advance counts on from an address.
func Advance(address netip.Addr, by int) netip.Addr { return advance(address, by, 0) }

func advance(address netip.Addr, by int, shift uint) netip.Addr {
	octets, step := address.AsSlice(), big.NewInt(int64(by))
	sum := step.Add(step.Lsh(step, shift), new(big.Int).SetBytes(octets)).FillBytes(make([]byte, 2*len(octets)))
	address, _ = netip.AddrFromSlice(sum[len(octets):])
	return address
}

// Size counts the addresses of a range, as far as those of an IPv4 /8.
func Size(prefix netip.Prefix) int { return 1 << min(prefix.Addr().BitLen()-prefix.Bits(), 32-widest) }

// Single is the range that holds only address.
func Single(address netip.Addr) netip.Prefix { return netip.PrefixFrom(address, address.BitLen()) }

// shareBits is the length of a node's share of a pod range: a /24, or a /64 of an
// IPv6 range that has several, or else as many addresses as a /24 has.
func shareBits(pods netip.Prefix) int {
	if pods.Addr().Is6() && pods.Bits() < 64 {
		return 64
	}
	return pods.Addr().BitLen() - 8
}

// Shares counts the nodes that a pod range has room for.
func Shares(pods netip.Prefix) int {
	if pods.Bits() > shareBits(pods) {
		return 0
	}
	return 1 << min(shareBits(pods)-pods.Bits(), 16)
}

// Share is one node's part of a pod range, counted from zero.
func Share(pods netip.Prefix, index int) netip.Prefix {
	return netip.PrefixFrom(advance(pods.Addr(), index, uint(pods.Addr().BitLen()-shareBits(pods))), shareBits(pods))
}

// CheckCluster refuses pod and Service ranges that cannot make a cluster.
func CheckCluster(pods, services Prefixes) error {
	if pods.Overlaps(services) {
		return fmt.Errorf("the service-range %s overlaps the pod-range %s", services, pods)
	}
	if !slices.Equal(pods.Families(), services.Families()) {
		return fmt.Errorf("the pod-range %s and the service-range %s must have the same IP families, in the same order", pods, services)
	}
	for _, prefix := range pods.All() {
		if Shares(prefix) == 0 {
			return fmt.Errorf("the pod-range %s is smaller than the /%d that each node gets", prefix, shareBits(prefix))
		}
	}
	return nil
}

// Complete gives pod or Service ranges that are left open the defaults for the other's families.
func Complete(pods, services Prefixes) (Prefixes, Prefixes) {
	families := cmp.Or(pods, services, Prefixes{netip.MustParsePrefix(DefaultPods)}).Families()
	fallback := func(texts map[Family]string) (chosen Prefixes) {
		for _, family := range families {
			chosen = chosen.With(netip.MustParsePrefix(texts[family]))
		}
		return chosen
	}
	return cmp.Or(pods, fallback(map[Family]string{IPv4: DefaultPods, IPv6: defaultPodsV6})),
		cmp.Or(services, fallback(map[Family]string{IPv4: DefaultServices, IPv6: defaultServicesV6}))
}

// Used says what uses each range.
type Used map[netip.Prefix]string

// Overlap describes what overlaps the range, if anything does.
func (u Used) Overlap(wanted netip.Prefix) string {
	for _, taken := range slices.SortedFunc(maps.Keys(u), netip.Prefix.Compare) {
		if taken.Overlaps(wanted) {
			return fmt.Sprintf("%s (%s)", taken, u[taken])
		}
	}
	return ""
}

// InRoutes reads the RouteTable of a little-endian machine, but for the routes that
// stand for "everything else". Where an agent has added its own, it finds nothing.
func InRoutes(table, machine string) Used {
	const agentsLink = "skiff0"
	used := Used{}
	for line := range strings.Lines(table) {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		if fields[0] == agentsLink {
			return Used{}
		}
		start, startErr := strconv.ParseUint(fields[1], 16, 32)
		mask, maskErr := strconv.ParseUint(fields[7], 16, 32)
		to := netip.PrefixFrom(netip.AddrFrom4([4]byte(binary.LittleEndian.AppendUint32(nil, uint32(start)))), bits.OnesCount64(mask))
		if startErr == nil && maskErr == nil && to.Bits() >= widest {
			used[to] = fmt.Sprintf("%s's route on %s", machine, fields[0])
		}
	}
	return used
}
