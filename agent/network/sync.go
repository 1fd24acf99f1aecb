package network

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/vishvananda/netlink"

	"skiff/agent/network/catalog"
	"skiff/agent/network/clusterdns"
	"skiff/agent/network/healthcheck"
	"skiff/agent/network/netpolicy"
	"skiff/agent/network/servicerules"
	"skiff/internal/links"
)

// dnsPort is not 53, which a host's own resolver may hold on every address.
const dnsPort = 10053

var errNoPodRange = errors.New("the node has no IPv4 pod range yet")

// kernelState is what has been put in place.
type kernelState struct {
	sink      netlink.Link
	installer *servicerules.Installer
	node      servicerules.Node
	plans     map[catalog.Key]*servicerules.Service
	stopDNS   func()
	routed    routing
	health    *healthcheck.Ports
}

// prepare does what needs no master, while one starts.
func (n *Network) prepare() (err error) {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	if err := links.Sysctl("ipv4/ip_forward", "1"); err != nil {
		return err
	}
	mtu, err := mtuAt(n.config.NodeAddress)
	if err != nil {
		return err
	}
	// A bridge without ports, since not every kernel has dummy links.
	if n.kernel.sink, err = links.Ensure(&netlink.Bridge{LinkAttrs: links.Attributes(servicerules.SinkLink, mtu)}); err != nil {
		return err
	}
	n.kernel.health = healthcheck.NewPorts(n.catalog, n.config.NodeName)
	n.kernel.installer, err = servicerules.NewInstaller()
	return err
}

// sync brings the kernel up to date with the mirrors and the leases.
func (n *Network) sync() error {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	k := &n.kernel
	// A node whose Node was deleted carries on with the range it had.
	if podRange := peerOf(n.Node()).podRange; podRange.IsValid() && podRange != k.node.PodRange {
		if err := n.takeRange(podRange); err != nil {
			return err
		}
	}
	if !k.node.PodRange.IsValid() {
		return errNoPodRange
	}
	policyRules, err := n.policies.plan(netpolicy.Cluster{Local: n.leases.attachments(), DNS: n.ClusterDNS()})
	if err != nil {
		return err
	}
	for _, key := range n.catalog.TakeChanged() {
		k.health.Update(key)
		if k.plans[key] = servicerules.PlanService(n.catalog.Get(key), k.node); k.plans[key] == nil {
			delete(k.plans, key)
		}
	}
	wanted := routing{podRange: k.node.PodRange, peers: n.peers()}
	var peers []servicerules.Peer
	for _, peer := range wanted.peers {
		peers = append(peers, servicerules.Peer{Address: peer.address, PodRange: peer.podRange})
	}
	plan := servicerules.Assemble(k.node, slices.Collect(maps.Values(k.plans)), n.leases.hostPorts(), peers)
	maps.Copy(plan.Rules, policyRules)
	if err := k.installer.Install(plan); err != nil {
		return fmt.Errorf("install Service rules: %w", err)
	}
	n.receivers.set(plan.Receivers, time.Duration(min(len(peers), 1))*peerAllowance)
	if wanted.serviceRange = plan.ServiceRange; wanted.equal(k.routed) {
		return nil
	}
	k.routed = routing{}
	if err := wanted.install(k.sink, n.config.NodeAddress); err != nil {
		return err
	}
	k.routed = wanted
	return nil
}

// takeRange gives the node its address in the range, and answers DNS there.
func (n *Network) takeRange(podRange netip.Prefix) error {
	k, gateway := &n.kernel, gatewayOf(podRange)
	if err := links.SetAddress(k.sink, netip.PrefixFrom(gateway, gateway.BitLen())); err != nil {
		return err
	}
	node := servicerules.Node{Name: n.config.NodeName, Address: n.config.NodeAddress, PodRange: podRange, DNS: netip.AddrPortFrom(gateway, dnsPort)}
	server := &clusterdns.Server{
		Catalog:   n.catalog,
		Serves:    func(client netip.Addr) bool { return podRange.Contains(client) || client == n.config.NodeAddress },
		Resolvers: func() []netip.AddrPort { return clusterdns.ResolversIn("/etc/resolv.conf") },
	}
	stop, err := server.Listen(node.DNS)
	if err != nil {
		return err
	}
	if k.stopDNS != nil {
		k.stopDNS()
	}
	plans := map[catalog.Key]*servicerules.Service{}
	for key := range k.plans {
		if plan := servicerules.PlanService(n.catalog.Get(key), node); plan != nil {
			plans[key] = plan
		}
	}
	k.node, k.stopDNS, k.plans = node, stop, plans
	n.leases.setPool(pool{podRange, k.sink.Attrs().MTU})
	return nil
}

func (n *Network) closeListeners() {
	n.syncing.Lock()
	defer n.syncing.Unlock()
	if n.kernel.stopDNS != nil {
		n.kernel.stopDNS()
	}
	n.kernel.health.Close()
}

func gatewayOf(podRange netip.Prefix) netip.Addr { return podRange.Addr().Next() }

// mtuAt returns the MTU of the link that has the address.
func mtuAt(address netip.Addr) (int, error) {
	const usual = 1500
	assigned, err := links.Addresses(nil)
	if err != nil {
		return 0, err
	}
	for _, candidate := range assigned {
		if links.PrefixOf(candidate.IPNet).Addr() == address && !address.IsLoopback() {
			link, err := netlink.LinkByIndex(candidate.LinkIndex)
			if err != nil {
				return 0, fmt.Errorf("find the link of %s: %w", address, err)
			}
			return link.Attrs().MTU, nil
		}
	}
	return usual, nil
}
