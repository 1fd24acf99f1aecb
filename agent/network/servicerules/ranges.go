package servicerules

import (
	"net/netip"
	"slices"

	"skiff/internal/ranges"
)

// cover widens a range just enough to hold address.
func cover(prefix netip.Prefix, address netip.Addr) netip.Prefix {
	if !prefix.IsValid() {
		return ranges.Single(address)
	}
	for !prefix.Contains(address) {
		prefix = parent(prefix)
	}
	return prefix
}

func parent(prefix netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
}

// Merge returns the fewest ranges that hold exactly the same addresses.
func Merge(all []netip.Prefix) []netip.Prefix {
	slices.SortFunc(all, netip.Prefix.Compare)
	var merged []netip.Prefix
	for _, next := range all {
		if len(merged) > 0 && merged[len(merged)-1].Overlaps(next) {
			continue
		}
		for len(merged) > 0 && parent(merged[len(merged)-1]) == parent(next) {
			merged, next = merged[:len(merged)-1], parent(next)
		}
		merged = append(merged, next)
	}
	return merged
}
