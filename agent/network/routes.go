package network

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skiff/agent/network/servicerules"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

// routeProtocol marks the routes to ranges as the agent's own.
const routeProtocol = 115

// errUnreachablePeer is no reason to keep this node's pods waiting.
var errUnreachablePeer = errors.New("cannot route to a node's pods")

// peer is what routing needs of a Node.
type peer struct {
	addresses ranges.Addresses
	podRanges ranges.Prefixes
}

func peerOf(node *corev1.Node) peer {
	if node == nil {
		return peer{}
	}
	return peer{ranges.OfNode(node), ranges.PodRangesOf(node)}
}

// peers returns the other nodes that have both an address and a range, by range.
func (n *Network) peers() []peer {
	var peers []peer
	for _, node := range n.nodes.List() {
		if peer := peerOf(node); node.Name != n.config.NodeName && peer.addresses.IsValid() && peer.podRanges.IsValid() && !n.config.Delegated {
			peers = append(peers, peer)
		}
	}
	slices.SortFunc(peers, func(a, b peer) int { return a.podRanges[0].Compare(b.podRanges[0]) })
	return peers
}

// routing is all that the node's routes to ranges follow from, besides the machine's links.
type routing struct {
	own           peer
	serviceRanges ranges.Prefixes
	peers         []peer
}

func (r routing) equal(other routing) bool {
	return r.own == other.own && r.serviceRanges == other.serviceRanges && slices.Equal(r.peers, other.peers)
}

// route puts the node's own links and its routes in place, and changes only what differs.
func (n *Network) route(r routing) (err error) {
	k := &n.kernel
	k.routed = r
	defer func() { k.routesHold = err == nil }()
	if err := forward(r.own.podRanges); err != nil {
		return err
	}
	mtu, err := n.linkMTU()
	if err != nil {
		return err
	}
	sink, err := n.setUpSink(r.own.podRanges)
	if err != nil {
		return err
	}
	// Without a route, connect() to a Service would fail before its rule is met.
	wanted, toSink := map[netip.Prefix]netlink.Route{}, netlink.Route{LinkIndex: sink.Attrs().Index, Scope: netlink.SCOPE_LINK}
	for _, to := range r.serviceRanges.All() {
		if n.config.Delegated { // the sink then has no address to send from
			toSink.Src = r.own.addresses.Of(ranges.FamilyOf(to.Addr())).AsSlice()
		}
		wanted[to] = toSink
	}
	if n.config.Delegated {
		return setRoutes(wanted)
	}
	for _, to := range r.own.podRanges.All() {
		wanted[to] = toSink
	}
	overlay := overlay{own: r.own, mtu: mtu, always: n.config.InCloud}
	var unreachable error
	if n.config.CloudRoutes {
		r.peers = nil
	}
	for _, peer := range r.peers {
		for _, family := range r.own.podRanges.Families() {
			to := peer.podRanges.Of(family)
			route, narrowest, err := routeTo(peer, to, &overlay)
			if err != nil {
				unreachable = fmt.Errorf("%w: %s at %s: %w", errUnreachablePeer, to, peer.addresses, err)
			} else if route != nil {
				wanted[to], mtu = *route, min(mtu, narrowest)
			}
		}
	}
	fitted := pool{r.own.podRanges, mtu}
	n.leases.setPool(fitted)
	if err := refitPods(n.leases.all(), fitted); err != nil {
		slog.Warn("cannot mend a pod's link", "error", err)
	}
	return errors.Join(setRoutes(wanted), unreachable)
}

// forward is repeated, since sysctl --system puts back whatever a host's files say.
func forward(podRanges ranges.Prefixes) (err error) {
	const ipv4Forwarding = "ipv4/ip_forward"
	if podRanges.Of(ranges.IPv4).IsValid() && links.Setting(ipv4Forwarding) != "1" {
		err = links.Sysctl(ipv4Forwarding, "1")
	}
	if podRanges.Of(ranges.IPv6).IsValid() {
		err = errors.Join(err, links.ForwardIPv6())
	}
	if err != nil {
		return fmt.Errorf("turn forwarding on: %w", err)
	}
	return nil
}

// setUpSink gives the node its addresses in its pod ranges.
func (n *Network) setUpSink(podRanges ranges.Prefixes) (netlink.Link, error) {
	// A bridge without ports, since not every kernel has dummy links.
	sink, err := links.Ensure(&netlink.Bridge{LinkAttrs: links.Attributes(servicerules.SinkLink, 0)})
	if err != nil {
		return nil, err
	}
	var gateways []netip.Prefix
	for _, podRange := range podRanges.All() {
		if podRange.Addr().Is6() {
			err = links.EnableIPv6(servicerules.SinkLink)
		}
		if !n.config.Delegated {
			gateways = append(gateways, ranges.Single(gatewayOf(podRange)))
		}
	}
	return sink, errors.Join(err, links.SetAddress(sink, gateways...))
}

// setRoutes makes these the agent's only routes to ranges.
func setRoutes(wanted map[netip.Prefix]netlink.Route) error {
	present, err := links.Routes(&netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	for _, route := range present {
		to := links.PrefixOf(route.Dst)
		if other, kept := wanted[to]; !kept {
			route.Flags = 0 // the kernel reports flags that it refuses in a request
			err = errors.Join(err, netlink.RouteDel(&route))
		} else if route.LinkIndex == other.LinkIndex && route.Gw.Equal(other.Gw) && route.Src.Equal(other.Src) && route.MTU == other.MTU {
			delete(wanted, to)
		}
	}
	for to, route := range wanted {
		route.Dst, route.Protocol = links.IPNet(to), routeProtocol
		if failure := netlink.RouteReplace(&route); failure != nil && route.Gw != nil {
			err = errors.Join(err, fmt.Errorf("%w: %s: %w", errUnreachablePeer, to, failure))
		} else if failure != nil {
			return fmt.Errorf("add route to %s: %w", to, failure)
		}
	}
	return err
}

// path is the machine's way to an address.
type path struct {
	link, mtu int
	// direct is for a neighbour on a link that carries any address. A point-to-point
	// link, such as a VPN's, carries only those that it knows.
	direct bool
}

// pathTo is nil for an address that is not another machine's.
func pathTo(address netip.Addr) (*path, error) {
	found, err := netlink.RouteGet(address.AsSlice())
	if err != nil || len(found) == 0 || found[0].Type != unix.RTN_UNICAST {
		return nil, err
	}
	link, err := netlink.LinkByIndex(found[0].LinkIndex)
	if err != nil {
		return nil, err
	}
	direct := found[0].Gw == nil && found[0].Via == nil && link.Attrs().RawFlags&unix.IFF_POINTOPOINT == 0
	return &path{found[0].LinkIndex, cmp.Or(found[0].MTU, link.Attrs().MTU), direct}, nil
}

// routeTo goes straight to a peer on the same link, and otherwise through the overlay.
// It also returns the largest packet that fits. A peer that claims an address of this machine gets no route.
func routeTo(peer peer, to netip.Prefix, overlay *overlay) (*netlink.Route, int, error) {
	if !to.IsValid() {
		return nil, 0, nil
	}
	family := ranges.FamilyOf(to.Addr())
	if address := peer.addresses.Of(family); !overlay.always && address.IsValid() && overlay.own.addresses.Of(family).IsValid() {
		if way, _ := pathTo(address); way != nil && way.direct {
			return &netlink.Route{LinkIndex: way.link, Gw: address.AsSlice()}, way.mtu, nil
		}
	}
	return overlay.routeTo(peer, family)
}

func gatewayOf(podRange netip.Prefix) netip.Addr { return podRange.Addr().Next() }
