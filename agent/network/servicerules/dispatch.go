package servicerules

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/bits"
	"net/netip"
	"slices"
	"strings"
)

// A dispatch chain holds at most fanOut rules, and splits on the next
// fanOutBits of the key when it would hold more.
const (
	fanOutBits = 4
	fanOut     = 1 << fanOutBits
)

type keyedRule struct {
	key  uint32
	rule string
}

// tree leads a packet to the rule for its address or port in a few short chains.
type tree struct {
	plan Plan
	name string
	// match selects the keys from first on that differ only in their low free bits.
	match func(first uint32, free int) string
}

// dispatch returns the roots of the trees for addresses and for node ports.
func (p Plan) dispatch(routes []route) (byAddress, byPort string) {
	var addressed []keyedRule
	ported := map[string][]keyedRule{}
	for _, route := range routes {
		if route.address.IsValid() {
			addressed = append(addressed, keyedRule{binary.BigEndian.Uint32(route.address.AsSlice()), route.rule})
		} else {
			ported[route.protocol] = append(ported[route.protocol], keyedRule{uint32(route.port), route.rule})
		}
	}
	addresses := tree{p, "IP", func(first uint32, free int) string {
		address, _ := netip.AddrFromSlice(binary.BigEndian.AppendUint32(nil, first))
		return "-d " + netip.PrefixFrom(address, 32-free).String()
	}}
	var portRules []string
	for _, protocol := range []string{"tcp", "udp", "sctp"} {
		ports := tree{p, strings.ToUpper(protocol), func(first uint32, free int) string {
			return fmt.Sprintf("-p %s -m %[1]s --dport %d:%d", protocol, first, first+1<<free-1)
		}}
		portRules = append(portRules, ports.root(ported[protocol])...)
	}
	return p.add("nat", "SERVICES", addresses.root(addressed)...), p.add("nat", "NODEPORTS", portRules...)
}

func (t tree) root(rules []keyedRule) []string {
	slices.SortFunc(rules, func(a, b keyedRule) int {
		if a.key != b.key {
			return cmp.Compare(a.key, b.key)
		}
		return strings.Compare(a.rule, b.rule)
	})
	return t.branch(rules)
}

// branch returns one chain's rules, and adds the chains below it to the plan.
func (t tree) branch(sorted []keyedRule) []string {
	var rules []string
	if len(sorted) <= fanOut || sorted[0].key == sorted[len(sorted)-1].key {
		for _, leaf := range sorted {
			rules = append(rules, leaf.rule)
		}
		return rules
	}
	differing := bits.Len32(sorted[0].key ^ sorted[len(sorted)-1].key)
	free := (differing - 1) / fanOutBits * fanOutBits
	for len(sorted) > 0 {
		first := sorted[0].key >> free << free
		end := slices.IndexFunc(sorted, func(rule keyedRule) bool { return rule.key>>free<<free != first })
		if end < 0 {
			end = len(sorted)
		}
		if end == 1 {
			rules = append(rules, sorted[0].rule)
		} else {
			below := t.plan.add("nat", fmt.Sprintf("%s-%X-%d", t.name, first, free), t.branch(sorted[:end])...)
			rules = append(rules, t.match(first, free)+" -j "+below)
		}
		sorted = sorted[end:]
	}
	return rules
}
