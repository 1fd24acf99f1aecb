// Package servicerules sends Service and host port traffic to pods, and pods'
// traffic to the outside, using iptables.
//
// Start at [Proxy], of which a node has one for each IP family. Rules stay when
// the agent exits, so a restart does not interrupt traffic.
package servicerules

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"skiff/agent/network/catalog"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

// Node is the machine that a proxy is for, in one family.
type Node struct {
	Name, Zone string
	// Address is invalid if the machine has none of the family.
	Address  netip.Addr
	PodRange netip.Prefix
	DNS      DNS
	// Delegated says that a CNI plugin connects the pods, whose addresses may then be any.
	Delegated bool
	// GuardMetadata refuses what pods send to a cloud's metadata server.
	GuardMetadata bool
}

func (n Node) family() ranges.Family { return ranges.FamilyOf(n.PodRange.Addr()) }

// Proxy does work in proportion to what changes, however many Services there are.
// It is not safe for concurrent use.
type Proxy struct {
	node     Node
	ruleset  iptables.Ruleset
	services map[catalog.Key]*service
	// dispatched says that the trees lead to every Service's present routes.
	dispatched   bool
	serviceRange netip.Prefix
	local        tally[netip.Addr]
	receivers    tally[types.UID]
	hostPorts    udpRoutes
	flows        flows
}

// tally counts how many Services name each pod.
type tally[Pod comparable] map[Pod]int

func (t tally[Pod]) replace(old, current []Pod) {
	for _, pod := range current {
		t[pod]++
	}
	for _, pod := range old {
		if t[pod]--; t[pod] == 0 {
			delete(t, pod)
		}
	}
}

// NewProxy touches nothing yet.
func NewProxy(family ranges.Family) *Proxy {
	return &Proxy{
		ruleset: iptables.Ruleset{Prefix: Prefix, Family: family, Stamped: true}, services: map[catalog.Key]*service{},
		local: tally[netip.Addr]{}, receivers: tally[types.UID]{},
		flows: flows{byOwner: map[frontend]map[string][]netip.AddrPort{}, changed: map[frontend]bool{}},
	}
}

// Read learns which rules an earlier run left, which Install would otherwise have to.
func (p *Proxy) Read() error { return p.ruleset.Read() }

// Verify reports whether the rules are as installed. If not, the next Install mends them.
func (p *Proxy) Verify() (intact bool, err error) {
	if intact, err = p.ruleset.Verify(); !intact {
		p.flows.doubtAll()
	}
	return intact, err
}

// Update plans the Services that have changed, or all of them if the node has.
func (p *Proxy) Update(node Node, services *catalog.Catalog, changed []catalog.Key) {
	if node != p.node {
		p.node, changed = node, slices.Concat(changed, services.Keys())
	}
	for _, key := range changed {
		old, current := cmp.Or(p.services[key], &service{}), planService(services.Get(key), node)
		if p.services[key] = current; len(current.routes) == 0 {
			delete(p.services, key)
		} else {
			p.serviceRange = cover(p.serviceRange, current.clusterIP)
		}
		p.ruleset.Put(key.String(), current.chains)
		p.dispatched = p.dispatched && slices.EqualFunc(old.routes, current.routes, func(a, b route) bool { return a.rule == b.rule })
		p.local.replace(old.local, current.local)
		p.receivers.replace(old.receivers, current.receivers)
		p.flows.update(key.String(), udpAmong(old.routes), udpAmong(current.routes))
	}
}

// Install puts the rules in place, and then forgets the UDP flows that they no longer lead to.
func (p *Proxy) Install(around Surroundings) error {
	if err := p.commit(around); err != nil {
		return err
	}
	if err := p.flows.forgetStale(p.node.family()); err != nil {
		return fmt.Errorf("forget stale UDP flows: %w", err)
	}
	return nil
}

func (p *Proxy) commit(around Surroundings) error {
	if !p.dispatched {
		p.ruleset.Put("dispatch", dispatch(maps.Values(p.services)))
		p.dispatched = true
	}
	hostPorts := hostPortRoutes(around.HostPorts)
	p.ruleset.Put("frame", p.frame(around, hostPorts))
	current := udpAmong(hostPorts)
	p.flows.update("host ports", p.hostPorts, current)
	p.hostPorts = current
	if p.ruleset.Commit() == nil {
		return nil
	}
	// Another program may have changed the rules. After a failure they are all written anew.
	p.flows.doubtAll()
	return p.ruleset.Commit()
}

// ServiceRange is the smallest range that holds every cluster IP so far.
func (p *Proxy) ServiceRange() netip.Prefix { return p.serviceRange }

// Receivers are the node's pods that are ready endpoints.
func (p *Proxy) Receivers() []types.UID { return slices.Collect(maps.Keys(p.receivers)) }
