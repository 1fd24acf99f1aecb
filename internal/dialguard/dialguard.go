// Package dialguard dials addresses that users choose, on the node's behalf.
// The node can reach what their pods cannot, and must not lend that out.
package dialguard

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"syscall"
)

// Metadata is where clouds serve a machine's metadata and credentials: mostly at a link-local address.
var Metadata = []netip.Prefix{
	netip.MustParsePrefix("169.254.0.0/16"),
	netip.MustParsePrefix("100.100.100.200/32"),
	netip.MustParsePrefix("168.63.129.16/32"),
	netip.MustParsePrefix("fd00:ec2::254/128"),
	netip.MustParsePrefix("fd20:ce::254/128"),
}

// Dialer checks each address after any name is resolved, just before connecting.
func Dialer(allowLoopback bool) *net.Dialer {
	return &net.Dialer{Control: func(_, address string, _ syscall.RawConn) error {
		target, err := netip.ParseAddrPort(address)
		if err != nil {
			return err
		}
		return Check(target.Addr(), allowLoopback)
	}}
}

// Check says why an address may not be dialled.
func Check(address netip.Addr, allowLoopback bool) error {
	switch address = address.Unmap().WithZone(""); {
	case (address.IsLoopback() || address.IsUnspecified()) && !allowLoopback:
		return fmt.Errorf("%s is the node's own loopback, which is not allowed", address)
	case address.IsLinkLocalUnicast() || slices.ContainsFunc(Metadata, func(served netip.Prefix) bool { return served.Contains(address) }):
		return fmt.Errorf("%s is a link-local or cloud metadata address, which is not allowed", address)
	default:
		return nil
	}
}
