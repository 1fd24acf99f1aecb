package servicerules

import (
	"encoding/binary"
	"fmt"
	"iter"
	"net/netip"
	"slices"
	"strings"

	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

// A dispatch chain holds at most fanOut rules, and splits on the next
// fanOutBits of the key when it would hold more.
const (
	fanOutBits = 4
	fanOut     = 1 << fanOutBits
)

// keyedRule is for an address, or for a port in the form of one.
type keyedRule struct {
	key  netip.Addr
	rule string
}

// tree leads a packet to the rule for its address or port in a few short chains.
type tree struct {
	chains chains
	match  func(keys netip.Prefix) string
}

// dispatch returns the trees for addresses and for node ports.
func dispatch(services iter.Seq[*service]) iptables.Rules {
	var addressed []keyedRule
	ported := map[string][]keyedRule{}
	for service := range services {
		for _, route := range service.routes {
			if route.address.IsValid() {
				addressed = append(addressed, keyedRule{route.address, route.rule})
			} else {
				key := netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, uint32(route.port))))
				ported[route.protocol] = append(ported[route.protocol], keyedRule{key, route.rule})
			}
		}
	}
	all := chains{}
	var portRules []string
	for _, protocol := range []string{"tcp", "udp", "sctp"} {
		ports := tree{all, func(keys netip.Prefix) string {
			first := int(binary.BigEndian.Uint32(keys.Addr().AsSlice()))
			return fmt.Sprintf("-p %s -m %[1]s --dport %d:%d", protocol, first, first+ranges.Size(keys)-1)
		}}
		portRules = append(portRules, ports.root(ported[protocol])...)
	}
	all.add("nat", byPort, portRules...)
	all.add("nat", byAddress, tree{all, func(keys netip.Prefix) string { return "-d " + keys.String() }}.root(addressed)...)
	return iptables.Rules(all)
}

func (t tree) root(rules []keyedRule) []string {
	slices.SortFunc(rules, func(a, b keyedRule) int {
		if a.key != b.key {
			return a.key.Compare(b.key)
		}
		return strings.Compare(a.rule, b.rule)
	})
	return t.branch(rules)
}

// branch returns one chain's rules, and adds the chains below it.
func (t tree) branch(sorted []keyedRule) []string {
	var rules []string
	if len(sorted) <= fanOut || sorted[0].key == sorted[len(sorted)-1].key {
		for _, leaf := range sorted {
			rules = append(rules, leaf.rule)
		}
		return rules
	}
	shared := cover(ranges.Single(sorted[0].key), sorted[len(sorted)-1].key).Bits()
	for bits := (shared/fanOutBits + 1) * fanOutBits; len(sorted) > 0; {
		keys := netip.PrefixFrom(sorted[0].key, bits).Masked()
		end := slices.IndexFunc(sorted, func(rule keyedRule) bool { return !keys.Contains(rule.key) })
		if end < 0 {
			end = len(sorted)
		}
		if end == 1 {
			rules = append(rules, sorted[0].rule)
		} else {
			match := t.match(keys)
			rules = append(rules, match+" -j "+t.chains.add("nat", "FOR-"+Digest(match), t.branch(sorted[:end])...))
		}
		sorted = sorted[end:]
	}
	return rules
}
