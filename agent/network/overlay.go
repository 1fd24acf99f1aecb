package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"skiff/agent/network/servicerules"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

const overlayID = 115

// overlayOverhead is by the family of the outer packet.
var overlayOverhead = map[ranges.Family]int{ranges.IPv4: 50, ranges.IPv6: 70}

// overlay is a VXLAN link for both families, made when the first peer needs it. A node's
// hardware address on it follows from its pod range, so nodes need exchange nothing.
type overlay struct {
	own peer
	mtu int
	// always has even neighbours use it.
	always bool
	link   netlink.Link
}

// carrier is the family of the outer packets. It is one of the cluster's, whose rules
// guard the port, and if possible IPv4, which routers can split where a link is narrow.
func (o *overlay) carrier() ranges.Family {
	if o.own.podRanges.Of(ranges.IPv4).IsValid() && (o.own.addresses.Of(ranges.IPv4).IsValid() || !o.own.podRanges.Of(ranges.IPv6).IsValid()) {
		return ranges.IPv4
	}
	return ranges.IPv6
}

func hardwareOf(node peer) net.HardwareAddr {
	return links.HardwareAddress(gatewayOf(node.podRanges[0]))
}

func (o *overlay) setUp() error {
	attributes := links.Attributes(servicerules.OverlayLink, pool{o.own.podRanges, o.mtu - overlayOverhead[o.carrier()]}.linkMTU())
	attributes.HardwareAddr = hardwareOf(o.own)
	wanted := &netlink.Vxlan{LinkAttrs: attributes, VxlanId: overlayID, Port: servicerules.OverlayPort, SrcAddr: o.own.addresses.Of(o.carrier()).AsSlice()}
	link, err := links.Ensure(wanted)
	if err != nil {
		return err
	}
	if found, ok := link.(*netlink.Vxlan); !ok || !found.SrcAddr.Equal(wanted.SrcAddr) || !slices.Equal(found.HardwareAddr, wanted.HardwareAddr) {
		if err := links.Remove(wanted.Name); err != nil {
			return err
		}
		return o.setUp()
	}
	if link.Attrs().MTU != attributes.MTU {
		err = netlink.LinkSetMTU(link, attributes.MTU)
	}
	if o.own.podRanges.Of(ranges.IPv6).IsValid() {
		err = errors.Join(err, links.EnableIPv6(wanted.Name))
	}
	o.link = link
	return err
}

func (o *overlay) routeTo(peer peer, family ranges.Family) (*netlink.Route, int, error) {
	remote := peer.addresses.Of(o.carrier())
	if !remote.IsValid() || !o.own.addresses.Of(o.carrier()).IsValid() {
		return nil, 0, fmt.Errorf("both nodes need an %s address", o.carrier())
	}
	way, err := pathTo(remote)
	if err == nil && way != nil && o.link == nil {
		err = o.setUp()
	}
	if err != nil || way == nil {
		return nil, 0, err
	}
	mtu := min(way.mtu, o.mtu) - overlayOverhead[o.carrier()]
	// The node's own traffic comes from its pod range, so that answers return this way.
	route := &netlink.Route{LinkIndex: o.link.Attrs().Index, MTU: mtu, Src: gatewayOf(o.own.podRanges.Of(family)).AsSlice()}
	next := gatewayOf(peer.podRanges.Of(family))
	if family == ranges.IPv4 {
		route.Flags = int(netlink.FLAG_ONLINK)
	} else {
		// The kernel takes a link-local one whatever other routes say.
		next, route.MTU = netip.AddrFrom16([16]byte(slices.Concat([]byte{0xfe, 0x80}, make([]byte, 8), hardwareOf(peer)))), max(mtu, links.SmallestIPv6MTU)
	}
	route.Gw = next.AsSlice()
	forwarding := neighbour(o.link, remote, hardwareOf(peer))
	forwarding.Family, forwarding.Flags = unix.AF_BRIDGE, netlink.NTF_SELF
	return route, mtu, errors.Join(netlink.NeighSet(neighbour(o.link, next, hardwareOf(peer))), netlink.NeighSet(forwarding))
}
