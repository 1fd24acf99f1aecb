package provision

import (
	"encoding/binary"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"skiff/master"
)

// pools are searched in order for a free range, after the preferred one.
var pools = []netip.Prefix{
	netip.MustParsePrefix("172.30.0.0/16"),
	netip.MustParsePrefix("10.224.0.0/11"),
	netip.MustParsePrefix("172.16.0.0/12"),
	netip.MustParsePrefix("100.96.0.0/11"),
	netip.MustParsePrefix("192.168.128.0/17"),
}

// settleRanges checks the ranges that are given and chooses the others.
func (s *Spec) settleRanges(stored Spec, used map[netip.Prefix]string) error {
	ranges := []struct {
		key               string
		value             *netip.Prefix
		stored, preferred netip.Prefix
	}{
		{"node-range", &s.NodeRange, stored.NodeRange, netip.MustParsePrefix("172.30.0.0/24")},
		{"pod-range", &s.PodRange, stored.PodRange, netip.MustParsePrefix(master.DefaultPodRange)},
		{"service-range", &s.ServiceRange, stored.ServiceRange, netip.MustParsePrefix(master.DefaultServiceRange)},
	}
	used = maps.Collect(maps.All(used))
	for _, r := range ranges {
		user := userOf(*r.value, used)
		switch {
		case r.stored.IsValid() && *r.value != r.stored:
			return fmt.Errorf("the cluster's %s is %s and cannot change; create another cluster for %s", r.key, r.stored, *r.value)
		case user != "" && !r.stored.IsValid():
			return fmt.Errorf("%s %s overlaps %s; name a free range, or leave it out to have one chosen", r.key, *r.value, user)
		// Only the node range is routed on the host, so only it keeps a cluster from resuming.
		case user != "" && r.value == &s.NodeRange:
			return fmt.Errorf("the cluster's %s %s now overlaps %s; remove that, and try again", r.key, *r.value, user)
		case r.value.IsValid():
			used[*r.value] = "the " + r.key
		}
	}
	for _, r := range ranges {
		if !r.value.IsValid() {
			if *r.value = freeRange(r.preferred, used); !r.value.IsValid() {
				return fmt.Errorf("no private /%d is free for the %s; name one in a cluster.yaml, or free one (ip route lists them)", r.preferred.Bits(), r.key)
			}
			used[*r.value] = "the " + r.key
		}
	}
	return nil
}

// userOf describes what overlaps the range, if anything does.
func userOf(wanted netip.Prefix, used map[netip.Prefix]string) string {
	for _, taken := range slices.SortedFunc(maps.Keys(used), netip.Prefix.Compare) {
		if taken.Overlaps(wanted) {
			return fmt.Sprintf("%s (%s)", taken, used[taken])
		}
	}
	return ""
}

// freeRange returns preferred, or a free range of its size, or the zero range.
func freeRange(preferred netip.Prefix, used map[netip.Prefix]string) netip.Prefix {
	taken, bits := slices.Collect(maps.Keys(used)), preferred.Bits()
	for _, pool := range append([]netip.Prefix{preferred}, pools...) {
		for start := pool.Addr(); pool.Bits() <= bits && pool.Contains(start); start = advance(start, 1<<(32-bits)) {
			if candidate := netip.PrefixFrom(start, bits); !slices.ContainsFunc(taken, candidate.Overlaps) {
				return candidate
			}
		}
	}
	return netip.Prefix{}
}

func advance(address netip.Addr, by int) netip.Addr {
	octets := address.As4()
	binary.BigEndian.PutUint32(octets[:], binary.BigEndian.Uint32(octets[:])+uint32(by))
	return netip.AddrFrom4(octets)
}
