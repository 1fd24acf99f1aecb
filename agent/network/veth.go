package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"skiff/internal/links"
	"skiff/internal/ranges"
)

const podLink = "eth0"

// podSide is a pod's network namespace.
type podSide struct {
	*netlink.Handle
	namespace netns.NsHandle
}

func enterPod(path string) (podSide, error) {
	namespace, err := netns.GetFromPath(path)
	if err != nil {
		return podSide{}, fmt.Errorf("open %s: %w", path, err)
	}
	handle, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return podSide{}, errors.Join(fmt.Errorf("enter %s: %w", path, err), namespace.Close())
	}
	return podSide{handle, namespace}, nil
}

func (p podSide) leave() {
	p.Close()
	_ = p.namespace.Close()
}

// linkMTU may be more than the path carries, since IPv6 has a least one.
func (p pool) linkMTU() int {
	if p.ranges.Of(ranges.IPv6).IsValid() {
		return max(p.mtu, links.SmallestIPv6MTU)
	}
	return p.mtu
}

func (p pool) gatewayHardware() net.HardwareAddr {
	return links.HardwareAddress(gatewayOf(p.ranges[0]))
}

func (p podSide) addVeth(name string, from pool) error {
	attributes := links.Attributes(name, from.linkMTU())
	attributes.HardwareAddr = from.gatewayHardware()
	// Making the peer in place takes 1 ms; moving it there takes 16.
	return netlink.LinkAdd(links.Veth(attributes, podLink, p.namespace))
}

// setUp gives both ends their settings. It is safe to repeat.
func (p podSide) setUp(held lease, from pool) error {
	outer, outerErr := netlink.LinkByName(held.Link)
	inner, err := p.LinkByName(podLink)
	if err = errors.Join(err, outerErr); err != nil {
		return err
	}
	// The pod's end goes first, or it could send what the node's end drops.
	if mtu := from.linkMTU(); outer.Attrs().MTU != mtu {
		if err := errors.Join(p.LinkSetMTU(inner, mtu), netlink.LinkSetMTU(outer, mtu)); err != nil {
			return err
		}
	}
	if err := errors.Join(setUpNodeEnd(outer, held), p.LinkSetUp(inner)); err != nil {
		return err
	}
	for _, address := range held.Addresses.All() {
		if address.Is6() {
			// Fixed, so that no policy or firewall stands in the way of finding the pod.
			err = errors.Join(err, netlink.NeighSet(neighbour(outer, address, inner.Attrs().HardwareAddr)))
		}
		err = errors.Join(err, p.route(inner, address, from.gatewayFor(address), from), routeToPod(outer, address, from))
	}
	return err
}

func (p pool) gatewayFor(pod netip.Addr) netip.Addr {
	return gatewayOf(p.ranges.Of(ranges.FamilyOf(pod)))
}

func routeToPod(outer netlink.Link, address netip.Addr, from pool) error {
	return netlink.RouteReplace(&netlink.Route{LinkIndex: outer.Attrs().Index, Dst: links.Host(address), Scope: netlink.SCOPE_LINK, Src: from.gatewayFor(address).AsSlice()})
}

func setUpNodeEnd(link netlink.Link, held lease) error {
	ipv6 := links.DisableIPv6
	if held.Addresses.Of(ranges.IPv6).IsValid() {
		ipv6 = links.EnableIPv6
	}
	// A pod may send only from its own address.
	err := errors.Join(links.Sysctl("ipv4/conf/"+held.Link+"/rp_filter", "1"), ipv6(held.Link))
	if len(held.HostPorts) > 0 && held.Addresses.Of(ranges.IPv4).IsValid() {
		err = errors.Join(err, links.Sysctl("ipv4/conf/"+held.Link+"/route_localnet", "1"))
	}
	return errors.Join(err, netlink.LinkSetUp(link))
}

func (p podSide) route(link netlink.Link, address, gateway netip.Addr, from pool) error {
	outward := &netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateway.AsSlice()}
	if from.mtu < from.linkMTU() {
		const longestHeaders = 60
		outward.MTU, outward.AdvMSS = from.mtu, from.mtu-longestHeaders
	}
	return errors.Join(
		p.AddrReplace(link, links.Address(ranges.Single(address))),
		// Fixed, since a host may be set to answer ARP only for a link's own addresses.
		p.NeighSet(neighbour(link, gateway, from.gatewayHardware())),
		p.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: links.Host(gateway), Scope: netlink.SCOPE_LINK}),
		p.RouteReplace(outward))
}

func neighbour(link netlink.Link, address netip.Addr, hardware net.HardwareAddr) *netlink.Neigh {
	return &netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: address.AsSlice(), HardwareAddr: hardware}
}

// refitPods gives running pods the pool's MTU, and the routes to them that someone has removed.
func refitPods(all map[string]lease, from pool) error {
	present, linksErr := links.All()
	routes, err := links.Routes(&netlink.Route{Protocol: unix.RTPROT_BOOT}, netlink.RT_FILTER_PROTOCOL)
	if err = errors.Join(err, linksErr); err != nil {
		return err
	}
	outer, routed := map[string]netlink.Link{}, map[netip.Prefix]int{}
	for _, link := range present {
		outer[link.Attrs().Name] = link
	}
	for _, route := range routes {
		routed[links.PrefixOf(route.Dst)] = route.LinkIndex
	}
	for _, held := range all {
		link := outer[held.Link]
		// A link that is down is still being set up.
		if link == nil || link.Attrs().Flags&net.FlagUp == 0 || !from.ranges.Contains(held.Addresses[0]) {
			continue
		}
		for _, address := range held.Addresses.All() {
			if routed[ranges.Single(address)] != link.Attrs().Index {
				err = errors.Join(err, routeToPod(link, address, from))
			}
		}
		if link.Attrs().MTU != from.linkMTU() {
			// A pod that is going may have no namespace any more.
			if pod, gone := enterPod(held.Namespace); gone == nil {
				err = errors.Join(err, pod.setUp(held, from))
				pod.leave()
			}
		}
	}
	return err
}
