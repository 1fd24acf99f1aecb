package network

import (
	"net/netip"

	"skiff/agent/network/clusterdns"
	"skiff/agent/network/servicerules"
	"skiff/internal/ranges"
)

// dnsPort is not 53, which a host's own resolver may hold on every address.
const dnsPort = 10053

// ClusterDNS is the name server for pods. It is invalid while the cluster has
// no kube-dns Service.
func (n *Network) ClusterDNS() netip.Addr { return n.dnsService()[0] }

func (n *Network) dnsService() (addresses ranges.Addresses) {
	copy(addresses[:], n.catalog.Get(servicerules.DNSService).ClusterIPs())
	return addresses
}

// dnsAddress is where the node answers in the range's family. It may be invalid.
func (n *Network) dnsAddress(podRange netip.Prefix) netip.AddrPort {
	if n.config.Delegated { // the whole range is the plugin's
		return netip.AddrPortFrom(n.Addresses().Of(ranges.FamilyOf(podRange.Addr())), dnsPort)
	}
	return netip.AddrPortFrom(gatewayOf(podRange), dnsPort)
}

// serveDNS returns a stop that is safe to call even after an error.
func (n *Network) serveDNS(podRanges ranges.Prefixes) (stop func(), err error) {
	server := &clusterdns.Server{
		Catalog: n.catalog,
		Serves: func(client netip.Addr) bool {
			return podRanges.Contains(client) || n.Addresses().Has(client) || n.leases.holds(client)
		},
		Resolvers: func() []netip.AddrPort { return clusterdns.ResolversIn("/etc/resolv.conf") },
	}
	var stops []func()
	stop = func() {
		for _, one := range stops {
			one()
		}
	}
	for _, podRange := range podRanges.All() {
		if address := n.dnsAddress(podRange); address.IsValid() {
			one, err := server.Listen(address)
			if err != nil {
				return stop, err
			}
			stops = append(stops, one)
		}
	}
	return stop, nil
}
