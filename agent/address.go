package agent

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"

	"skiff/agent/network/servicerules"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

// locate returns what the machine has of the first choice of which it has any, or
// else the address that reaches the server.
func locate(server string, choices ...ranges.Addresses) (found ranges.Addresses, err error) {
	assigned, err := links.Addresses(nil)
	if err != nil {
		return found, err
	}
	for _, choice := range choices {
		for _, address := range choice.All() {
			if assigned.Holder(address) != 0 {
				found = found.With(address)
			}
		}
		if found.IsValid() {
			return found, nil
		}
	}
	address, err := addressTowards(server)
	if err != nil {
		return found, err
	}
	// An IPv6 route outlasts its link's address, and the kernel then offers any other.
	sink, _ := net.InterfaceByName(servicerules.SinkLink)
	if address.Is6() && address.IsLinkLocalUnicast() || sink != nil && assigned.Holder(address) == sink.Index {
		return found, errors.New("the link that leads to the master has no address")
	}
	return found.With(assigned.Lasting(address)), nil
}

// firstAddresses is locate for a start, at which a given address may be yet to come.
func firstAddresses(given ranges.Addresses, server string) (ranges.Addresses, error) {
	found, err := locate(server, given)
	switch {
	case err != nil && given.IsValid():
		return given, nil
	case err != nil:
		return found, fmt.Errorf("find this node's address: %w; set node-address", err)
	case given.IsValid() && found != given:
		slog.Warn("this machine does not have the node-address; carrying on with its own", "node-address", given, "using", found)
	}
	return found, nil
}

func addressTowards(server string) (netip.Addr, error) {
	master, err := url.Parse(server)
	if err != nil {
		return netip.Addr{}, err
	}
	// Connecting a UDP socket chooses a route, and sends nothing.
	var first error
	for _, network := range []string{"udp4", "udp6"} {
		conn, err := net.Dial(network, net.JoinHostPort(master.Hostname(), cmp.Or(master.Port(), "443")))
		if first = cmp.Or(first, err); err != nil {
			continue
		}
		address := links.AddressOf(conn.LocalAddr().(*net.UDPAddr).IP)
		if err = conn.Close(); err == nil && address.IsLoopback() {
			return links.Outward()
		}
		return address, err
	}
	return netip.Addr{}, first
}
