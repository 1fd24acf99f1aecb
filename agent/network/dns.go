package network

import (
	"net/netip"

	"skiff/agent/machine"
	"skiff/agent/network/servicerules"
	"skiff/internal/ranges"
)

// Neither is 53, which a host's own resolver may hold on every address.
const dnsPort, relayPort = 10053, 10054

// ClusterDNS is the name server for pods. It is invalid while the cluster has
// no kube-dns Service.
func (n *Network) ClusterDNS() netip.Addr { return n.dnsService()[0] }

// ResolvConf is the host's resolver settings, as they work from inside a pod.
func (n *Network) ResolvConf() (string, error) {
	if relays := n.relays.Load(); relays != nil && relays.IsValid() {
		return n.dns.ResolvConf(*relays)
	}
	return machine.ResolvConf()
}

func (n *Network) dnsService() (addresses ranges.Addresses) {
	copy(addresses[:], n.catalog.Get(servicerules.DNSService).ClusterIPs())
	return addresses
}

// dnsIn says where the node answers in the range's family.
func (n *Network) dnsIn(podRange netip.Prefix) servicerules.DNS {
	address := gatewayOf(podRange)
	if n.config.Delegated { // the whole range is the plugin's
		address = n.Addresses().Of(ranges.FamilyOf(podRange.Addr()))
	}
	dns := servicerules.DNS{Cluster: netip.AddrPortFrom(address, dnsPort), ForLoopback: n.config.Host.Outside}
	// Port 53 of a real machine's own address is not Skiff's to take.
	if !n.config.Delegated || n.config.Host.Outside {
		dns.Relay = netip.AddrPortFrom(address, relayPort)
	}
	return dns
}

// serveDNS returns a stop that is safe to call even after an error.
func (n *Network) serveDNS(podRanges ranges.Prefixes) (stop func(), err error) {
	serves := func(client netip.Addr) bool {
		return podRanges.Contains(client) || client.IsLoopback() || n.Addresses().Has(client) || n.leases.holds(client)
	}
	var stops []func()
	stop = func() {
		for _, one := range stops {
			one()
		}
	}
	var relays ranges.Addresses
	for _, podRange := range podRanges.All() {
		dns := n.dnsIn(podRange)
		one, err := n.dns.Listen(dns.Cluster, dns.Relay, serves)
		if err != nil {
			return stop, err
		}
		stops, relays = append(stops, one), relays.With(dns.Relay.Addr())
	}
	n.relays.Store(&relays)
	return stop, nil
}
