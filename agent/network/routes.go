package network

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skiff/agent/network/catalog"
	"skiff/agent/network/servicerules"
	"skiff/internal/links"
)

const (
	// routeProtocol marks the routes to ranges as the agent's own.
	routeProtocol = 115

	overlayID       = 115
	overlayOverhead = 50
)

// errUnreachablePeer is no reason to keep this node's pods waiting.
var errUnreachablePeer = errors.New("cannot route to a node's pods")

// peer is what routing needs of a Node.
type peer struct {
	address  netip.Addr
	podRange netip.Prefix
}

func peerOf(node *corev1.Node) (found peer) {
	if node == nil {
		return found
	}
	for _, text := range append([]string{node.Spec.PodCIDR}, node.Spec.PodCIDRs...) {
		if podRange, err := netip.ParsePrefix(text); err == nil && podRange.Addr().Is4() {
			found.podRange = podRange.Masked()
			break
		}
	}
	for _, entry := range node.Status.Addresses {
		if address, ok := catalog.ParseAddress(entry.Address); ok && entry.Type == corev1.NodeInternalIP {
			found.address = address
			break
		}
	}
	return found
}

// peers returns the other nodes that have both an address and a range, by range.
func (n *Network) peers() []peer {
	var peers []peer
	for _, node := range n.nodes.List() {
		if peer := peerOf(node); node.Name != n.config.NodeName && peer.address.IsValid() && peer.podRange.IsValid() {
			peers = append(peers, peer)
		}
	}
	slices.SortFunc(peers, func(a, b peer) int { return a.podRange.Compare(b.podRange) })
	return peers
}

// routing is all that the node's routes to ranges follow from.
type routing struct {
	podRange, serviceRange netip.Prefix
	peers                  []peer
}

func (r routing) equal(other routing) bool {
	return r.podRange == other.podRange && r.serviceRange == other.serviceRange && slices.Equal(r.peers, other.peers)
}

func (r routing) install(sink netlink.Link, own netip.Addr) error {
	kept := map[netip.Prefix]bool{}
	add := func(to netip.Prefix, route netlink.Route) error {
		kept[to] = true
		route.Dst, route.Protocol = links.IPNet(to), routeProtocol
		return netlink.RouteReplace(&route)
	}
	// Without a route, connect() to a Service would fail before its rule is met.
	for _, to := range []netip.Prefix{r.podRange, r.serviceRange} {
		if to.IsValid() {
			if err := add(to, netlink.Route{LinkIndex: sink.Attrs().Index, Scope: netlink.SCOPE_LINK}); err != nil {
				return fmt.Errorf("add route to %s: %w", to, err)
			}
		}
	}
	overlay := overlay{own: own, podRange: r.podRange, mtu: sink.Attrs().MTU - overlayOverhead}
	var unreachable error
	for _, peer := range r.peers {
		route, err := routeTo(peer, &overlay)
		if err == nil && route != nil {
			err = add(peer.podRange, *route)
		}
		if err != nil {
			unreachable = fmt.Errorf("%w: %s at %s: %w", errUnreachablePeer, peer.podRange, peer.address, err)
		}
	}
	present, err := links.Routes(&netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	for _, route := range present {
		if !kept[links.PrefixOf(route.Dst)] {
			route.Flags = 0 // the kernel reports flags that it refuses in a request
			err = errors.Join(err, netlink.RouteDel(&route))
		}
	}
	return errors.Join(err, unreachable)
}

// routeTo goes straight to a peer on the same link, and otherwise through the
// overlay. A peer that claims an address of this machine gets no route.
func routeTo(peer peer, overlay *overlay) (*netlink.Route, error) {
	paths, err := netlink.RouteGet(peer.address.AsSlice())
	switch {
	case err != nil:
		return nil, err
	case len(paths) == 0 || paths[0].Type != unix.RTN_UNICAST:
		return nil, nil
	case paths[0].Gw == nil:
		// A point-to-point link, such as a VPN's, carries only the addresses it knows.
		if link, err := netlink.LinkByIndex(paths[0].LinkIndex); err != nil || link.Attrs().RawFlags&unix.IFF_POINTOPOINT == 0 {
			return &netlink.Route{LinkIndex: paths[0].LinkIndex, Gw: peer.address.AsSlice()}, err
		}
	}
	return overlay.routeTo(peer)
}

// overlay is a VXLAN link, made when the first peer needs it. A node's hardware
// address on it follows from its pod range, so nodes need exchange nothing.
type overlay struct {
	own      netip.Addr
	podRange netip.Prefix
	mtu      int
	link     netlink.Link
}

func (o *overlay) routeTo(peer peer) (_ *netlink.Route, err error) {
	if o.link == nil {
		attributes := links.Attributes(servicerules.OverlayLink, o.mtu)
		attributes.HardwareAddr = links.HardwareAddress(gatewayOf(o.podRange))
		wanted := &netlink.Vxlan{LinkAttrs: attributes, VxlanId: overlayID, Port: servicerules.OverlayPort, SrcAddr: o.own.AsSlice()}
		if o.link, err = links.Ensure(wanted); err != nil {
			return nil, err
		}
		if found, ok := o.link.(*netlink.Vxlan); !ok || !found.SrcAddr.Equal(wanted.SrcAddr) || !slices.Equal(found.HardwareAddr, wanted.HardwareAddr) {
			if o.link, err = nil, links.Remove(wanted.Name); err != nil {
				return nil, err
			}
			return o.routeTo(peer)
		}
	}
	index, gateway := o.link.Attrs().Index, gatewayOf(peer.podRange)
	entry := netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: gateway.AsSlice(), HardwareAddr: links.HardwareAddress(gateway)}
	forwarding := entry
	forwarding.Family, forwarding.Flags, forwarding.IP = unix.AF_BRIDGE, netlink.NTF_SELF, peer.address.AsSlice()
	// The node's own traffic comes from its pod range, so that answers return this way.
	route := &netlink.Route{LinkIndex: index, Gw: gateway.AsSlice(), Flags: int(netlink.FLAG_ONLINK), Src: gatewayOf(o.podRange).AsSlice()}
	return route, errors.Join(netlink.NeighSet(&entry), netlink.NeighSet(&forwarding))
}
