package network

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"net/url"
	"slices"
	"strconv"

	"k8s.io/utils/ptr"

	"skiff/agent/network/catalog"
	"skiff/agent/network/firewall"
	"skiff/agent/network/servicerules"
	"skiff/internal/ingressclass"
	"skiff/internal/ranges"
)

// openings are the node's ports that a Service needs open in its firewall.
type openings struct {
	healthCheck int32
	// endpoints are at the node's own address, as those of a pod with hostNetwork are.
	endpoints []firewall.Port
}

func openingsOf(entry catalog.Entry, own ranges.Addresses) (found openings) {
	if entry.Service == nil {
		return found
	}
	found.healthCheck = entry.Service.Spec.HealthCheckNodePort
	for endpoint := range entry.Endpoints() {
		if !own.Has(endpoint.Address) {
			continue
		}
		for _, port := range endpoint.Ports {
			if protocol := servicerules.Protocols[ptr.Deref(port.Protocol, "TCP")]; ptr.Deref(port.Port, 0) > 0 && protocol != "" {
				found.endpoints = append(found.endpoints, firewall.Port{Protocol: protocol, Number: uint16(*port.Port)})
			}
		}
	}
	return found
}

func (n *Network) noteOpenings(key catalog.Key) {
	if found := openingsOf(n.catalog.Get(key), n.Addresses()); found.healthCheck != 0 || len(found.endpoints) > 0 {
		n.kernel.openings[key] = found
	} else {
		delete(n.kernel.openings, key)
	}
}

// firewallNeeds is called with syncing held.
func (n *Network) firewallNeeds() firewall.Needs {
	k := &n.kernel
	needs := firewall.Needs{Addresses: n.Addresses(), PodRanges: k.podRanges, Routed: !n.config.Delegated}
	for _, peer := range k.peers {
		for _, address := range peer.addresses.All() {
			needs.Peers = append(needs.Peers, ranges.Single(address))
		}
	}
	tcp := func(number int) firewall.Port { return firewall.Port{Protocol: "tcp", Number: uint16(number)} }
	needs.Public, needs.Internal = []firewall.Port{tcp(n.ownAPIPort())}, []firewall.Port{tcp(n.config.ToolsPort)}
	if needs.Peers = servicerules.Merge(needs.Peers); needs.Routed && len(needs.Peers) > 0 && !n.config.CloudRoutes {
		needs.Internal = append(needs.Internal, firewall.Port{Protocol: "udp", Number: servicerules.OverlayPort})
	}
	if n.config.InCloud {
		needs.Public = append(needs.Public, tcp(ingressclass.NodeHealthPort))
	}
	if n.ingress.Serving() {
		needs.Public = append(needs.Public, tcp(ingressclass.PlainPort), tcp(ingressclass.TLSPort))
	}
	for found := range maps.Values(k.openings) {
		needs.Public, needs.Internal = append(needs.Public, tcp(int(found.healthCheck))), append(needs.Internal, found.endpoints...)
	}
	needs.Public, needs.Internal = distinct(needs.Public), distinct(needs.Internal)
	return needs
}

// distinct sorts ports, and leaves out those without a number.
func distinct(ports []firewall.Port) []firewall.Port {
	slices.SortFunc(ports, func(a, b firewall.Port) int {
		return cmp.Or(cmp.Compare(a.Number, b.Number), cmp.Compare(a.Protocol, b.Protocol))
	})
	return slices.DeleteFunc(slices.Compact(ports), func(port firewall.Port) bool { return port.Number == 0 })
}

// ownAPIPort is zero unless the master is on this machine.
func (n *Network) ownAPIPort() int {
	server, err := url.Parse(n.config.Server)
	if err != nil {
		return 0
	}
	if address, _ := netip.ParseAddr(server.Hostname()); !address.IsLoopback() && !n.Addresses().Has(address) {
		return 0
	}
	port, _ := strconv.Atoi(server.Port())
	return port
}

// keepFirewall returns once the firewall is open, and goes on in parts. A local node
// has no firewall of its own, and one of them looks after the host's.
func (n *Network) keepFirewall(ctx context.Context, start func(func())) {
	if name := n.config.HostBridge; name != "" {
		start(func() {
			if err := (&firewall.Bridge{Name: name, Host: n.config.Host}).Keep(ctx); err != nil {
				slog.Warn("rules that another program removes from the host will not be restored until skiff up", "error", err)
			}
		})
	}
	switch {
	case n.config.Host.Outside:
	case n.config.LeaveFirewall:
		if err := firewall.Remove(ctx); err != nil {
			slog.Warn("cannot close what earlier runs opened in the firewall", "error", err)
		}
	default:
		start(func() { n.firewall.Run(ctx) })
		await(ctx, n.firewall.Tried())
	}
}
