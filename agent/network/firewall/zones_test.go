package firewall

import (
	"net/netip"
	"slices"
	"strings"
	"testing"

	"skiff/internal/ranges"
)

var testNeeds = Needs{
	Addresses: ranges.AddressesIn("192.0.2.1"), PodRanges: ranges.Prefixes{netip.MustParsePrefix("10.244.0.0/24")}, Routed: true,
	Peers: []netip.Prefix{netip.MustParsePrefix("192.0.2.2/32")}, Public: []Port{{"tcp", 6443}}, Internal: []Port{{"tcp", 10250}},
}

func TestAnOwnerKnowsExactlyItsEntries(t *testing.T) {
	theirs := entries{
		{trusted, source, "198.51.100.0/24"}, {"public", link, "eth0"}, {"home", link, podLinks},
		{trusted, richRule, `rule family="ipv4" source address="198.51.100.0/24" reject`},
	}
	local := (&Bridge{Name: "skb0"}).owner().confine(netip.MustParsePrefix("172.30.0.0/24"))
	wanted := zoning{usual: "public", near: "public"}.plan(testNeeds)
	if own := nodeOwner.own(slices.Concat(theirs, wanted, local)); !slices.Equal(own, wanted) {
		t.Errorf("got %v, want %v", own, wanted)
	}
}

func TestThePlanFollowsTheAdministratorsZones(t *testing.T) {
	for name, test := range map[string]struct {
		theirs       entry
		has, hasNone string
	}{
		"nodes in a zone of their own": {entry{"internal", source, "192.0.2.0/24"}, `internal family="ipv4" source address="192.0.2.2/32" port port="10250"`, `public family="ipv4" source address="192.0.2.2/32"`},
		"pods trusted already":         {entry{trusted, source, "10.244.0.0/16"}, "public " + podLinks, trusted},
		"a port for some only": {
			entry{"public", richRule, `rule family="ipv4" source address="203.0.113.0/24" port port="6443" protocol="tcp" accept`},
			`source address="192.0.2.2/32" port port="6443"`, `family="ipv4" port port="6443"`,
		},
	} {
		var plan string
		for _, e := range (zoning{entries{test.theirs}, "public", "public"}).plan(testNeeds) {
			plan += e.zone + " " + strings.TrimPrefix(e.value, `rule priority="32114" `) + "\n"
		}
		if !strings.Contains(plan, test.has) || strings.Contains(plan, test.hasNone) {
			t.Errorf("%s: the plan is\n%s", name, plan)
		}
	}
}
