package servicerules

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skiff/internal/iptables"
	"skiff/internal/links"
)

// Installer puts plans in place. It is not safe for concurrent use.
type Installer struct {
	ruleset iptables.Ruleset
	udp     map[frontend][]netip.AddrPort
}

// NewInstaller reads which rules an earlier run left.
func NewInstaller() (*Installer, error) {
	installer := &Installer{ruleset: iptables.Ruleset{Prefix: Prefix}}
	return installer, installer.ruleset.Read()
}

// Verify reports whether the rules are as installed. If not, the next Install mends them.
func (i *Installer) Verify() (intact bool, err error) { return i.ruleset.Verify() }

// Install changes the chains that differ from the plan, and then forgets the
// UDP flows that lead where the plan no longer does. UDP has no end of
// connection, so a steady sender would otherwise stay with a dead pod for good.
func (i *Installer) Install(plan Plan) error {
	if err := i.ruleset.Sync(plan.Rules); err != nil {
		return err
	}
	stale := staleFlows{backends: changedFrontends(i.udp, plan.udp)}
	if len(stale.backends) > 0 {
		if err := stale.forget(); err != nil {
			return fmt.Errorf("forget stale UDP flows: %w", err)
		}
	}
	i.udp = plan.udp
	return nil
}

func changedFrontends(old, current map[frontend][]netip.AddrPort) map[frontend][]netip.AddrPort {
	changed := map[frontend][]netip.AddrPort{}
	for front, backends := range current {
		if before, existed := old[front]; !existed || !slices.Equal(before, backends) {
			changed[front] = backends
		}
	}
	for front := range old {
		if _, kept := current[front]; !kept {
			changed[front] = nil
		}
	}
	return changed
}

// staleFlows matches the UDP flows to these frontends that lead to none of their backends.
type staleFlows struct {
	backends map[frontend][]netip.AddrPort
	own      map[netip.Addr]bool
}

func (s staleFlows) forget() error {
	addresses, err := links.Addresses(nil)
	if err != nil {
		return err
	}
	s.own = map[netip.Addr]bool{}
	for _, address := range addresses {
		s.own[links.AddressOf(address.IP)] = true
	}
	_, err = netlink.ConntrackDeleteFilters(netlink.ConntrackTable, netlink.FAMILY_V4, s)
	return err
}

func (s staleFlows) MatchConntrackFlow(flow *netlink.ConntrackFlow) bool {
	if flow.Forward.Protocol != unix.IPPROTO_UDP {
		return false
	}
	dialled := links.AddressOf(flow.Forward.DstIP)
	backends, changed := s.backends[frontend{"udp", dialled, flow.Forward.DstPort}]
	if !changed && s.own[dialled] {
		backends, changed = s.backends[frontend{"udp", netip.Addr{}, flow.Forward.DstPort}]
	}
	return changed && !slices.Contains(backends, netip.AddrPortFrom(links.AddressOf(flow.Reverse.SrcIP), flow.Reverse.SrcPort))
}
