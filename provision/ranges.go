package provision

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"skiff/internal/ranges"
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
func (s *Spec) settleRanges(stored Spec, used ranges.Used) error {
	pods, services := ranges.Complete(s.PodRange, s.ServiceRange)
	nodes := ranges.Prefixes{s.NodeRange}
	defer func() { s.NodeRange = nodes[0] }()
	all := []struct {
		key               string
		value             *ranges.Prefixes
		stored, preferred ranges.Prefixes
	}{
		{"node-range", &nodes, ranges.Prefixes{stored.NodeRange}, ranges.Prefixes{netip.MustParsePrefix("172.30.0.0/24")}},
		{"pod-range", &s.PodRange, stored.PodRange, pods},
		{"service-range", &s.ServiceRange, stored.ServiceRange, services},
	}
	switch s.Provider {
	case SSHProvider:
		all = all[1:]
	case VagrantProvider:
		all[0].preferred[0] = netip.MustParsePrefix("192.168.56.0/24") // the only one that VirtualBox allows unasked
	}
	used = maps.Collect(maps.All(used))
	for _, r := range all {
		if r.stored.IsValid() && *r.value != r.stored {
			return fmt.Errorf("the cluster's %s is %s and cannot change; create another cluster for %s", r.key, r.stored, *r.value)
		}
		for _, given := range r.value.All() {
			switch user := used.Overlap(given); {
			case user != "" && !r.stored.IsValid():
				return fmt.Errorf("%s %s overlaps %s; name a free range, or leave it out to have one chosen", r.key, given, user)
			// Only the node range is routed on the host, so only it keeps a cluster from resuming.
			case user != "" && r.value == &nodes && !s.remote():
				return fmt.Errorf("the cluster's %s %s now overlaps %s; remove that, and try again", r.key, given, user)
			}
			used[given] = "the " + r.key
		}
	}
	for _, r := range all {
		if r.value.IsValid() {
			continue
		}
		for i, preferred := range r.preferred.All() {
			if r.value[i] = freeRange(preferred, used); !r.value[i].IsValid() {
				return fmt.Errorf("no private /%d is free for the %s; name one in a cluster.yaml, or free one (ip route lists them)", preferred.Bits(), r.key)
			}
			used[r.value[i]] = "the " + r.key
		}
	}
	return nil
}

// freeRange returns preferred, or a free range of its size, or the zero range.
func freeRange(preferred netip.Prefix, used ranges.Used) netip.Prefix {
	taken, bits := slices.Collect(maps.Keys(used)), preferred.Bits()
	if !slices.ContainsFunc(taken, preferred.Overlaps) {
		return preferred
	}
	for _, pool := range pools {
		for start := pool.Addr(); pool.Bits() <= bits && preferred.Addr().Is4() && pool.Contains(start); start = ranges.Advance(start, 1<<(32-bits)) {
			if candidate := netip.PrefixFrom(start, bits); !slices.ContainsFunc(taken, candidate.Overlaps) {
				return candidate
			}
		}
	}
	return netip.Prefix{}
}
