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

// Most clouds serve metadata at a link-local address. These are the others.
var metadata = []netip.Addr{
	netip.MustParseAddr("100.100.100.200"),
	netip.MustParseAddr("168.63.129.16"),
	netip.MustParseAddr("fd00:ec2::254"),
	netip.MustParseAddr("fd20:ce::254"),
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
	case address.IsLinkLocalUnicast() || slices.Contains(metadata, address):
		return fmt.Errorf("%s is a link-local or cloud metadata address, which is not allowed", address)
	default:
		return nil
	}
}
