package standin

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"google.golang.org/api/compute/v1"

	"skiff/internal/links"
)

// wiring is what a network's resources make of its fabric.
type wiring struct {
	routes []*netlink.Route
	// external are the addresses that the Internet sends here.
	external            []string
	mangle, nat, filter []string
}

// FROM decides what an instance may send, and TO what reaches it. Firewall rules are stateful.
const frame = `*mangle
:BALANCE -
-A PREROUTING -i uplink -m conntrack --ctstate NEW -j BALANCE
-A PREROUTING -i uplink -j CONNMARK --restore-mark
%s
COMMIT
*nat
%s
COMMIT
*filter
:FROM -
:TO -
-A FORWARD ! -i uplink -j FROM
-A FORWARD -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT
-A FORWARD ! -i uplink -o uplink -j ACCEPT
-A FORWARD -j TO
-A FORWARD -j DROP
-A OUTPUT -m conntrack --ctstate NEW -j TO
-A OUTPUT -m conntrack --ctstate NEW -j DROP
-A INPUT -m conntrack --ctstate NEW -j DROP
%s
-A FROM -j DROP
COMMIT
`

func (w *wiring) rules() string {
	return fmt.Sprintf(frame, strings.Join(w.mangle, "\n"), strings.Join(w.nat, "\n"), strings.Join(w.filter, "\n"))
}

func add(to *[]string, format string, args ...any) { *to = append(*to, fmt.Sprintf(format, args...)) }

func (c *Cloud) wiringOf(network string) (w wiring) {
	var guests []*guest
	for path, i := range c.instances.all() {
		if g := c.guests[path]; g.port != nil && i.NetworkInterfaces[0].Network == network {
			guests = append(guests, g)
		}
	}
	forwarded := map[*guest][]string{}
	for _, rule := range c.forwardingRules.inEffect() {
		members := c.members(rule)
		if len(members) == 0 || !slices.Contains(guests, members[0]) {
			continue
		}
		for _, g := range members {
			forwarded[g] = append(forwarded[g], rule.IPAddress)
		}
		if healthy := c.healthyMembers(rule); len(healthy) > 0 {
			members = healthy
		}
		w.balance(rule, members)
	}
	for _, g := range guests {
		g.tell(forwarded[g])
		w.connect(g, forwarded[g])
	}
	for _, route := range c.routes.inEffect() {
		if g := c.guests[pathOf(route.NextHopInstance)]; slices.Contains(guests, g) && g.instance.CanIpForward {
			w.route(netip.MustParsePrefix(route.DestRange), g, int(route.Priority))
		}
	}
	for _, firewall := range c.firewalls.inEffect() {
		if firewall.Network == network && !firewall.Disabled {
			w.allow(firewall, guests)
		}
	}
	return w
}

func (w *wiring) route(destination netip.Prefix, to *guest, priority int) {
	route := via(to.port, links.IPNet(destination), ownRanges(to.instance)[0].Addr())
	route.Priority = priority
	w.routes = append(w.routes, route)
}

// balance takes turns, and leaves the packets as they are.
func (w *wiring) balance(rule *compute.ForwardingRule, members []*guest) {
	w.external = append(w.external, rule.IPAddress)
	for i, g := range members {
		add(&w.mangle, "-A BALANCE -d %s %s -m connmark --mark 0 -m statistic --mode nth --every %d --packet 0 -j CONNMARK --set-mark %d",
			rule.IPAddress, portsFlag(rule.IPProtocol, rule.PortRange), len(members)-i, g.port.number)
	}
}

// connect translates only an instance's primary address, so no other gets out to the Internet.
func (w *wiring) connect(g *guest, forwarded []string) {
	name, own := g.port.Attrs().Name, ownRanges(g.instance)
	for _, each := range own {
		w.route(each, g, 0)
		add(&w.filter, "-A FROM -i %s -s %s ! -o uplink -j RETURN", name, each)
	}
	if g.instance.CanIpForward {
		add(&w.filter, "-A FROM -i %s ! -o uplink -j RETURN", name)
	}
	for _, address := range forwarded {
		add(&w.filter, "-A FROM -i %s -s %s -j RETURN", name, address)
	}
	if external := externalAddress(g.instance); external != "" {
		w.external = append(w.external, external)
		add(&w.filter, "-A FROM -i %s -s %s -j RETURN", name, own[0])
		add(&w.nat, "-A PREROUTING -i uplink -d %s -j DNAT --to-destination %s", external, own[0].Addr())
		add(&w.nat, "-A POSTROUTING -o uplink -s %s -j SNAT --to-source %s", own[0], external)
	}
}

func tagged(g *guest, tags []string) bool {
	return slices.ContainsFunc(g.instance.Tags.Items, func(tag string) bool { return slices.Contains(tags, tag) })
}

// allow takes a source tag for the primary addresses of the instances that have it, and not their aliases.
func (w *wiring) allow(firewall *compute.Firewall, guests []*guest) {
	sources := slices.Clone(firewall.SourceRanges)
	for _, g := range guests {
		if tagged(g, firewall.SourceTags) {
			sources = append(sources, g.instance.NetworkInterfaces[0].NetworkIP)
		}
	}
	match := "-s " + strings.Join(sources, ",")
	if len(firewall.DestinationRanges) > 0 {
		match += " -d " + strings.Join(firewall.DestinationRanges, ",")
	}
	if ipv6 := strings.Contains(match, ":"); ipv6 || len(sources) == 0 {
		return
	}
	for _, g := range guests {
		if len(firewall.TargetTags) > 0 && !tagged(g, firewall.TargetTags) {
			continue
		}
		for _, allowed := range firewall.Allowed {
			ports := allowed.Ports
			if len(ports) == 0 {
				ports = []string{""}
			}
			for _, each := range ports {
				add(&w.filter, "-A TO -o %s %s %s -j ACCEPT", g.port.Attrs().Name, match, portsFlag(allowed.IPProtocol, each))
			}
		}
	}
}
