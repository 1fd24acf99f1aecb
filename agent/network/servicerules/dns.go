package servicerules

import (
	"fmt"
	"net/netip"

	"skiff/internal/ranges"
)

// DNS is where the agent answers queries. Either address may be invalid.
type DNS struct {
	// Cluster gets those to the kube-dns Service.
	Cluster netip.AddrPort
	// Relay gets those to port 53 of its address, and with ForLoopback those to the node's loopback.
	Relay       netip.AddrPort
	ForLoopback bool
}

// each formats a rule for each listener and protocol, with the arguments address, port and protocol.
func (d DNS) each(format string) (rules []string) {
	for _, listener := range []netip.AddrPort{d.Cluster, d.Relay} {
		if listener.IsValid() {
			rules = append(rules, fmt.Sprintf(format, listener.Addr(), listener.Port(), "udp"), fmt.Sprintf(format, listener.Addr(), listener.Port(), "tcp"))
		}
	}
	return rules
}

// arriving matches queries, and ends with rest.
func (d DNS) arriving(rest string) []string { return d.each("-d %[1]s -p %[3]s --dport %[2]d " + rest) }

// hushed keeps an agent that is restarting from refusing queries. A resolver that
// hears nothing asks again; one that is refused gives up.
func (d DNS) hushed(family ranges.Family) (rules []string) {
	icmp := map[ranges.Family]string{ranges.IPv4: "icmp", ranges.IPv6: "ipv6-icmp"}[family]
	for _, listener := range []netip.AddrPort{d.Cluster, d.Relay} {
		if listener.IsValid() {
			refusal := fmt.Sprintf(" --ctreplsrc %s --ctreplsrcport %d", listener.Addr(), listener.Port())
			rules = append(rules, "-p "+icmp+" -m conntrack --ctproto udp"+refusal+" -j DROP", "-p tcp --tcp-flags RST RST -m conntrack --ctdir REPLY"+refusal+" -j DROP")
		}
	}
	return rules
}

// relayed translates the queries to a destination that stands for the host's resolvers.
func (d DNS) relayed(destination string) []string {
	if !d.Relay.IsValid() {
		return nil
	}
	return DNS{Relay: d.Relay}.each("-d " + destination + " -p %[3]s --dport 53 -j DNAT --to-destination " + d.Relay.String())
}
