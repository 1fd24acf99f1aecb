package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"

	"skiff/agent/network/servicerules"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

// trusted is the one zone of every firewalld that forwards its packets anywhere. It
// would also let them reach all of the host's ports, so a rule there rejects that.
const trusted = "trusted"

var nodeOwner = owner{priority: 32114, links: []string{podLinks, servicerules.OverlayLink}}

// zoning says in which zones a node's packets arrive.
type zoning struct {
	present entries
	// usual is the default zone, and near that of the link with the node's address.
	usual, near string
}

func (f *firewalld) zoning(address netip.Addr) (z zoning, err error) {
	if z.present, err = f.runtime(); err != nil {
		return z, err
	}
	z.usual, err = ask[string](f, busPath, "getDefaultZone")
	assigned, listErr := links.Addresses(nil)
	if holder, missing := netlink.LinkByIndex(assigned.Holder(address)); missing == nil {
		for _, e := range z.present {
			if e.kind == link && e.value == holder.Attrs().Name {
				z.near = e.zone
			}
		}
	}
	z.near = cmp.Or(z.near, z.usual)
	return z, errors.Join(err, listErr)
}

// bySource returns the zone in which the administrator has put a range, or "".
func (z zoning) bySource(sender netip.Prefix) string {
	own := nodeOwner.own(z.present)
	for _, e := range z.present {
		if e.kind != source || own.has(e) {
			continue
		}
		bound, _ := netip.ParsePrefix(e.value)
		if address, err := netip.ParseAddr(e.value); err == nil {
			bound = ranges.Single(address)
		}
		if bound.Overlaps(sender) && bound.Bits() <= sender.Bits() {
			return e.zone
		}
	}
	return ""
}

func (z zoning) plan(needs Needs) (wanted entries) {
	o, internal := nodeOwner, slices.Clone(needs.Internal)
	for _, port := range needs.Public {
		if z.opensByRule(port) {
			internal = append(internal, port)
			continue
		}
		zones := []string{z.usual, z.near}
		for _, peer := range needs.Peers {
			zones = append(zones, cmp.Or(z.bySource(peer), z.near))
		}
		slices.Sort(zones)
		for _, zone := range slices.Compact(zones) {
			for _, family := range needs.families() {
				wanted = append(wanted, o.accept(zone, familyMatch(family)+" "+portMatch(port)))
			}
		}
	}
	for _, peer := range needs.Peers {
		for _, port := range internal {
			wanted = append(wanted, o.accept(cmp.Or(z.bySource(peer), z.near), sourceMatch(peer)+" "+portMatch(port)))
		}
	}
	for _, pods := range needs.PodRanges.All() {
		if z.bySource(pods) == trusted {
			continue
		}
		for _, port := range slices.Concat(needs.Public, needs.Internal) {
			wanted = append(wanted, o.accept(trusted, sourceMatch(pods)+" "+portMatch(port)))
		}
		wanted = append(append(wanted, o.confine(pods)...), entry{trusted, source, pods.String()})
	}
	if needs.Routed {
		// A zone forwards to its own links, so this lets other nodes reach the pods.
		for _, name := range o.links {
			wanted = append(wanted, entry{z.near, link, name})
		}
		// With a rule beside them, they are known to be Skiff's.
		wanted = append(wanted, o.accept(z.near, pingMatch(needs.PodRanges[0])))
	}
	return wanted
}

// confine leaves a range in the trusted zone only ICMP, of all that the host itself offers.
func (o owner) confine(senders netip.Prefix) entries {
	return entries{o.accept(trusted, pingMatch(senders)), o.reject(trusted, sourceMatch(senders))}
}

// opensByRule reports whether the administrator has chosen who may reach the port.
func (z zoning) opensByRule(port Port) bool {
	return slices.ContainsFunc(z.present, func(e entry) bool {
		return !nodeOwner.ownsRule(e) && strings.Contains(e.value, portMatch(port)) && strings.Contains(e.value, " accept")
	})
}

func familyMatch(family ranges.Family) string {
	return fmt.Sprintf("family=%q", strings.ToLower(string(family)))
}

func sourceMatch(senders netip.Prefix) string {
	return fmt.Sprintf("%s source address=%q", familyMatch(ranges.FamilyOf(senders.Addr())), senders)
}

func portMatch(port Port) string {
	return fmt.Sprintf(`port port="%d" protocol=%q`, port.Number, port.Protocol)
}

func pingMatch(senders netip.Prefix) string {
	// By number, since names need /etc/protocols.
	return fmt.Sprintf("%s protocol value=%q", sourceMatch(senders), map[bool]string{true: "1", false: "58"}[senders.Addr().Is4()])
}
