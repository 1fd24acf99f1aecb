package servicerules

import (
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skiff/internal/links"
	"skiff/internal/ranges"
)

// udpRoutes says where each UDP frontend's flows may go.
type udpRoutes map[frontend][]netip.AddrPort

func udpAmong(routes []route) udpRoutes {
	found := udpRoutes{}
	for _, route := range routes {
		if route.protocol == "udp" {
			found[route.frontend] = append(found[route.frontend], route.backends...)
		}
	}
	return found
}

// flows keeps track of the UDP frontends whose backends have changed. UDP has no end
// of connection, so a steady sender would otherwise stay with a dead pod for good.
type flows struct {
	// byOwner has the backends that each Service gives a frontend; two may share an external IP.
	byOwner map[frontend]map[string][]netip.AddrPort
	changed map[frontend]bool
	own     links.Assigned
}

func (f *flows) update(owner string, old, current udpRoutes) {
	for front := range old {
		if _, kept := current[front]; !kept {
			f.changed[front] = true
			if delete(f.byOwner[front], owner); len(f.byOwner[front]) == 0 {
				delete(f.byOwner, front)
			}
		}
	}
	for front, backends := range current {
		if before, existed := old[front]; !existed || !slices.Equal(before, backends) {
			if f.byOwner[front] == nil {
				f.byOwner[front] = map[string][]netip.AddrPort{}
			}
			f.byOwner[front][owner], f.changed[front] = backends, true
		}
	}
}

// doubtAll is for when the rules have been amiss: a flow that began then leads anywhere.
func (f *flows) doubtAll() {
	for front := range f.byOwner {
		f.changed[front] = true
	}
}

// forgetStale removes the flows to changed frontends that lead to none of their backends.
func (f *flows) forgetStale(family ranges.Family) (err error) {
	if len(f.changed) == 0 {
		return nil
	}
	if f.own, err = links.Addresses(nil); err != nil {
		return err
	}
	table := map[ranges.Family]netlink.InetFamily{ranges.IPv4: netlink.FAMILY_V4, ranges.IPv6: netlink.FAMILY_V6}[family]
	if _, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, table, f); err == nil {
		f.changed = map[frontend]bool{}
	}
	return err
}

func (f *flows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	if flow.Forward.Protocol != unix.IPPROTO_UDP {
		return false
	}
	dialled := frontend{"udp", links.AddressOf(flow.Forward.DstIP), flow.Forward.DstPort}
	fronts := []frontend{dialled}
	if anywhere := (frontend{"udp", netip.Addr{}, dialled.port}); (f.changed[anywhere] || f.changed[dialled]) && f.own.Holder(dialled.address) != 0 {
		fronts = append(fronts, anywhere)
	}
	reached, stale := netip.AddrPortFrom(links.AddressOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort), false
	for _, front := range fronts {
		stale = stale || f.changed[front]
		for _, backends := range f.byOwner[front] {
			if slices.Contains(backends, reached) {
				return false
			}
		}
	}
	return stale
}
