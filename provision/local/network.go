package local

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"skiff/agent/network/firewall"
	"skiff/internal/datadir"
	"skiff/internal/links"
	"skiff/internal/ranges"
	"skiff/provision/provider"
)

const (
	portPrefix  = "skn"
	machineLink = "eth0"
	usualMTU    = 1500

	// forwardingNote is the alias of every bridge while forwarding is on only for Skiff's sake.
	forwardingNote = "skiff turned ip_forward on"
	// A route wider than this stands for "everything else", as a VPN's two halves do.
	widestRange = 8
	// From returnPriority up, a route only says where pods' packets come from. Clusters may share its range.
	returnPriority = 1 << 30
)

func (p *Provider) bridge() string { return firewall.BridgePrefix + p.id }

func (p *Provider) port(machine provider.Machine) string {
	return portPrefix + digest(p.id+machine.Name)
}

func (p *Provider) firewall() *firewall.Bridge { return &firewall.Bridge{Name: p.bridge()} }

// Reserve implements provider.Provider.
func (p *Provider) Reserve() (ranges.Used, func(), error) {
	lock, err := datadir.Lock(firewall.HostLock)
	if err != nil {
		return nil, nil, err
	}
	release := func() { _ = lock.Close() }
	all, linksErr := links.All()
	routes, err := links.Routes(&netlink.Route{Table: unix.RT_TABLE_UNSPEC}, netlink.RT_FILTER_TABLE)
	if err = errors.Join(err, linksErr); err != nil {
		release()
		return nil, nil, fmt.Errorf("list the host's routes: %w", err)
	}
	names := map[int]string{}
	for _, link := range all {
		names[link.Attrs().Index] = link.Attrs().Name
	}
	used := ranges.Used{}
	for _, route := range routes {
		if to, name := links.PrefixOf(route.Dst), names[route.LinkIndex]; to.Bits() >= widestRange && name != p.bridge() && route.Priority < returnPriority {
			used[to] = strings.TrimSuffix("the host's route on "+name, " on ")
		}
	}
	for _, resolver := range resolvers() {
		used[netip.PrefixFrom(resolver, resolver.BitLen())] = "the host's name server"
	}
	return used, release, nil
}

// Connect implements provider.Provider. The caller holds a reservation.
func (p *Provider) Connect(_ context.Context, cluster provider.Cluster, _ []provider.Machine) error {
	nodeRange := cluster.NodeRange
	gateway := nodeRange.Addr().Next()
	attributes := links.Attributes(p.bridge(), outsideMTU())
	// Fixed, or it would change as machines come and go.
	attributes.HardwareAddr = links.HardwareAddress(gateway)
	bridge, err := links.Ensure(&netlink.Bridge{LinkAttrs: attributes})
	if err != nil {
		return err
	}
	if err := links.SetAddress(bridge, addressesOnBridge(cluster, gateway)...); err != nil {
		return err
	}
	// Where bridged packets are filtered, firewalld drops those from an IPv6 source that has no route back.
	if pods := cluster.PodRange.Of(ranges.IPv6); pods.IsValid() {
		index := bridge.Attrs().Index
		if err := netlink.RouteReplace(&netlink.Route{LinkIndex: index, Dst: links.IPNet(pods), Priority: returnPriority + index}); err != nil {
			return fmt.Errorf("add route to %s: %w", pods, err)
		}
	}
	forwarding, err := os.ReadFile("/proc/sys/net/ipv4/ip_forward")
	if err != nil {
		return err
	}
	noted, err := notedBridges()
	if err != nil || len(noted) == 0 && strings.TrimSpace(string(forwarding)) != "0" {
		return err
	}
	if err := netlink.LinkSetAlias(bridge, forwardingNote); err != nil {
		return fmt.Errorf("set up link %s: %w", p.bridge(), err)
	}
	return links.Sysctl("ipv4/ip_forward", "1")
}

// addressesOnBridge are those of the host or a machine, given its IPv4 one. Where pods
// have IPv6, 172.30.0.2 in 172.30.0.0/24 comes with fd73:6b66:ac1e::ac1e:2/64.
func addressesOnBridge(cluster provider.Cluster, address netip.Addr) []netip.Prefix {
	all := []netip.Prefix{netip.PrefixFrom(address, cluster.NodeRange.Bits())}
	if cluster.PodRange.Of(ranges.IPv6).IsValid() {
		octets := slices.Concat([]byte{0xfd, 0x73, 0x6b, 0x66}, cluster.NodeRange.Addr().AsSlice(), make([]byte, 4), address.AsSlice())
		all = append(all, netip.PrefixFrom(netip.AddrFrom16([16]byte(octets)), 64))
	}
	return all
}

func notedBridges() ([]string, error) {
	all, err := links.All()
	var noted []string
	for _, link := range all {
		if link.Attrs().Alias == forwardingNote {
			noted = append(noted, link.Attrs().Name)
		}
	}
	return noted, err
}

// outsideMTU is that of the default route's link, if it is smaller than usual.
func outsideMTU() int {
	routes, _ := links.Routes(&netlink.Route{}, netlink.RT_FILTER_DST)
	mtu := usualMTU
	for _, route := range routes {
		if link, err := netlink.LinkByIndex(route.LinkIndex); err == nil {
			mtu = min(mtu, link.Attrs().MTU)
		}
	}
	return mtu
}

// Disconnect implements provider.Provider.
func (p *Provider) Disconnect() error {
	lock, err := datadir.Lock(firewall.HostLock)
	if err != nil {
		return err
	}
	noted, err := notedBridges()
	if slices.Equal(noted, []string{p.bridge()}) {
		err = links.Sysctl("ipv4/ip_forward", "0")
	}
	if err == nil {
		err = links.Remove(p.bridge())
	}
	return errors.Join(err, lock.Close(), p.firewall().Close(context.Background()))
}

// plugIn joins the machine's network namespace to the bridge.
func (p *Provider) plugIn(cluster provider.Cluster, machine provider.Machine, namespace netns.NsHandle) error {
	bridge, err := netlink.LinkByName(p.bridge())
	if err != nil {
		return err
	}
	veth := links.Veth(links.Attributes(p.port(machine), bridge.Attrs().MTU), machineLink, namespace)
	// The same at each start, so that its neighbours' ARP caches stay right.
	veth.PeerHardwareAddr = links.HardwareAddress(machine.Address)
	port, err := links.Ensure(veth)
	if err != nil {
		return err
	}
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return err
	}
	defer inside.Close()
	link, err := inside.LinkByName(machineLink)
	if err != nil {
		return err
	}
	err = errors.Join(inside.LinkSetUp(link), netlink.LinkSetMaster(port, bridge))
	gateways := addressesOnBridge(cluster, cluster.NodeRange.Addr().Next())
	for i, address := range addressesOnBridge(cluster, machine.Address) {
		err = errors.Join(err, inside.AddrAdd(link, links.Address(address)), inside.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: gateways[i].Addr().AsSlice()}))
	}
	return err
}
