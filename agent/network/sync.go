package network

import (
	"cmp"
	"errors"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"skiff/agent/network/catalog"
	"skiff/agent/network/healthcheck"
	"skiff/agent/network/netpolicy"
	"skiff/agent/network/servicerules"
	"skiff/internal/ranges"
)

var errNoPodRange = errors.New("the node has no pod range yet")

// kernelState is what has been put in place.
type kernelState struct {
	podRanges ranges.Prefixes
	proxies   map[ranges.Family]*servicerules.Proxy
	peers     []peer
	// routed is the last routing that was tried.
	routed     routing
	routesHold bool
	stopDNS    func()
	health     *healthcheck.Ports
	openings   map[catalog.Key]openings
	// othersWrote is set from another program's change of rules until the next sync.
	othersWrote bool
}

// prepare does what needs no master, while one starts.
func (n *Network) prepare() error {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	for _, held := range n.leases.all() {
		if n.config.Delegated != (held.Link == "") {
			return errors.New("this node's pods were started with another network setting; to change it, first run skiff agent --stop-pods")
		}
	}
	// Most clusters have IPv4. A machine that cannot says so when its rules are installed.
	likely := servicerules.NewProxy(ranges.IPv4)
	_ = likely.Read()
	n.kernel = kernelState{
		openings: map[catalog.Key]openings{}, proxies: map[ranges.Family]*servicerules.Proxy{ranges.IPv4: likely},
		stopDNS: func() {}, health: healthcheck.NewPorts(n.catalog, n.config.NodeName),
	}
	return nil
}

// sync brings the kernel up to date with the mirrors and the leases.
func (n *Network) sync() error {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	k, own := &n.kernel, cmp.Or(n.Node(), &corev1.Node{})
	// A node whose Node was deleted carries on with the ranges it had.
	if podRanges := ranges.PodRangesOf(own); podRanges.IsValid() && podRanges != k.podRanges {
		if err := n.takeRanges(podRanges); err != nil {
			return err
		}
	}
	if !k.podRanges.IsValid() {
		return errNoPodRange
	}
	if n.peersChanged.Swap(false) {
		k.peers = n.peers()
	}
	around, err := n.surroundings()
	if err != nil {
		return err
	}
	revision, changed := n.slicesRevision.Load(), n.catalog.TakeChanged()
	for _, key := range changed {
		k.health.Update(key)
		n.noteOpenings(key)
	}
	wanted := routing{own: peer{n.Addresses(), k.podRanges}, peers: k.peers}
	var receivers []types.UID
	for _, family := range k.podRanges.Families() {
		proxy := k.proxies[family]
		proxy.Update(servicerules.Node{
			Name: n.config.NodeName, Zone: own.Labels[corev1.LabelTopologyZone], Address: wanted.own.addresses.Of(family),
			PodRange: k.podRanges.Of(family), DNS: n.dnsIn(k.podRanges.Of(family)), Delegated: n.config.Delegated, GuardMetadata: n.config.GuardMetadata,
		}, n.catalog, changed)
		if failure := proxy.Install(around[family]); failure != nil {
			err = fmt.Errorf("install Service rules: %w", failure)
		}
		receivers, wanted.serviceRanges = append(receivers, proxy.Receivers()...), wanted.serviceRanges.With(proxy.ServiceRange())
	}
	if err != nil {
		return err
	}
	n.progress.set(revision, receivers)
	n.firewall.Want(n.firewallNeeds(), k.othersWrote)
	k.othersWrote = false
	if k.routesHold && wanted.equal(k.routed) {
		return nil
	}
	return n.route(wanted)
}

func (n *Network) surroundings() (map[ranges.Family]servicerules.Surroundings, error) {
	k, attached := &n.kernel, map[string]netpolicy.Local{}
	var hostPorts []servicerules.HostPort
	for uid, held := range n.leases.all() {
		attached[uid], hostPorts = netpolicy.Local{Addresses: held.Addresses, Link: held.Link}, append(hostPorts, held.HostPorts...)
	}
	policyRules, err := n.policies.plan(netpolicy.Cluster{Local: attached, DNS: n.dnsService()}, k.podRanges.Families())
	all := map[ranges.Family]servicerules.Surroundings{}
	for _, family := range k.podRanges.Families() {
		around := servicerules.Surroundings{Policies: policyRules[family]}
		for _, port := range hostPorts {
			if ranges.FamilyOf(port.Pod.Addr()) == family {
				around.HostPorts = append(around.HostPorts, port)
			}
		}
		for _, pod := range attached {
			if address := pod.Addresses.Of(family); n.config.Delegated && address.IsValid() {
				around.Pods = append(around.Pods, address)
			}
		}
		for _, peer := range k.peers {
			if podRange := peer.podRanges.Of(family); podRange.IsValid() {
				around.PeerRanges = append(around.PeerRanges, podRange)
			}
			if address := peer.addresses.Of(family); address.IsValid() {
				around.Peers = append(around.Peers, ranges.Single(address))
			}
		}
		all[family] = around
	}
	return all, err
}

// takeRanges gives the node a proxy for each of their families, and has it answer DNS in them.
func (n *Network) takeRanges(podRanges ranges.Prefixes) (err error) {
	k := &n.kernel
	proxies := map[ranges.Family]*servicerules.Proxy{}
	for _, family := range podRanges.Families() {
		if proxies[family] = k.proxies[family]; proxies[family] == nil {
			proxies[family] = servicerules.NewProxy(family)
		}
	}
	if _, err := n.setUpSink(podRanges); err != nil {
		return err
	}
	k.stopDNS()
	if k.stopDNS, err = n.serveDNS(podRanges); err != nil {
		return err
	}
	k.podRanges, k.proxies = podRanges, proxies
	n.policies.stale.Store(true)
	return nil
}

func (n *Network) closeListeners() {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	n.kernel.stopDNS()
	n.kernel.health.Close()
}
