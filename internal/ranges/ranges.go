// Package ranges holds what is common to a cluster's IPv4 address ranges.
package ranges

import (
	"encoding/binary"
	"fmt"
	"maps"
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
)

const widest, narrowest = 8, 28

// RouteTable is the file that InRoutes reads.
const RouteTable = "/proc/net/route"

// Parse reads a range.
func Parse(text string) (netip.Prefix, error) {
	prefix, err := netip.ParsePrefix(text)
	if err != nil || !prefix.Addr().Is4() || !prefix.Addr().IsGlobalUnicast() {
		return netip.Prefix{}, fmt.Errorf("%q is not an IPv4 range such as 10.244.0.0/16", text)
	}
	if prefix.Bits() < widest || prefix.Bits() > narrowest {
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
	if err != nil || !address.Is4() || address.IsUnspecified() {
		return netip.Addr{}, fmt.Errorf("%q is not an IPv4 address", text)
	}
	return address, nil
}

// Advance counts on from an address.
func Advance(address netip.Addr, by int) netip.Addr {
	octets := address.As4()
	binary.BigEndian.PutUint32(octets[:], binary.BigEndian.Uint32(octets[:])+uint32(by))
	return netip.AddrFrom4(octets)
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
