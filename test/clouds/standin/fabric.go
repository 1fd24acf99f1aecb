package standin

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"skiff/internal/enclosure"
	"skiff/internal/links"
	"skiff/internal/ranges"
	"skiff/test/harness"
)

// prober is the source of health checks. It is in Google's range for them, and exists only in a fabric.
var prober = netip.MustParseAddr("209.85.152.7")

// fabric is one VPC network: a router with a port for each instance, and an uplink to the throwaway host.
type fabric struct {
	namespace    netns.NsHandle
	inside, host *netlink.Handle
	// address is the uplink's, and downlink the host's end of it.
	address  netip.Addr
	downlink netlink.Link
	ports    int
	// rules are what was last given to iptables-restore.
	rules string
}

// port is an instance's link, for one boot.
type port struct {
	*fabric
	netlink.Link
	// number is also the mark, and the routing table, of the packets that a load balancer sends here.
	number int
	health map[string]health
}

func (c *Cloud) ensureFabric(network string) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.fabrics[network] != nil {
		return nil
	}
	f := &fabric{address: ranges.Advance(c.Elsewhere, 1+len(c.fabrics))}
	name := fmt.Sprintf("vpc%d-%d", f.address.As4()[2], f.address.As4()[3])
	err := enclosure.OnSpareThread(func() error {
		host, err := netns.Get()
		if err != nil {
			return err
		}
		defer func() { _ = host.Close() }()
		if f.host, err = netlink.NewHandle(syscall.NETLINK_ROUTE); err != nil {
			return err
		}
		if f.namespace, err = netns.New(); err != nil {
			return err
		}
		uplink, err := links.Ensure(links.Veth(links.Attributes("uplink", 1500), name, host))
		if err != nil {
			return err
		}
		f.inside, err = netlink.NewHandle(syscall.NETLINK_ROUTE)
		return errors.Join(err, links.SetAddress(uplink, ranges.Single(f.address), ranges.Single(prober)), netlink.RouteAdd(via(uplink, nil, c.Home)),
			netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}}),
			links.Sysctl("ipv4/ip_forward", "1"), links.Sysctl("ipv4/conf/all/rp_filter", "0"), links.Sysctl("ipv4/conf/default/rp_filter", "0"))
	})
	if err == nil {
		f.downlink, err = netlink.LinkByName(name)
	}
	if err != nil {
		return err
	}
	c.fabrics[network] = f
	// What an instance sends to an external address of this cloud turns round at the host.
	return errors.Join(netlink.LinkSetUp(f.downlink), links.Sysctl("ipv4/conf/"+name+"/forwarding", "1"), links.Sysctl("ipv4/conf/"+name+"/rp_filter", "2"))
}

func (f *fabric) close() {
	f.inside.Close()
	f.host.Close()
	_ = f.namespace.Close()
}

func via(link netlink.Link, destination *net.IPNet, gateway netip.Addr) *netlink.Route {
	return &netlink.Route{LinkIndex: link.Attrs().Index, Dst: destination, Gw: gateway.AsSlice(), Flags: unix.RTNH_F_ONLINK}
}

func (f *fabric) within(work func() error) error {
	return enclosure.OnSpareThread(func() error {
		if err := netns.Set(f.namespace); err != nil {
			return err
		}
		return work()
	})
}

// plugIn runs in the machine, and does what Google's DHCP would: a /32 behind a gateway.
func (g *guest) plugIn() error {
	c, nic := g.cloud, g.instance.NetworkInterfaces[0]
	defer func() { g.plugged <- struct{}{} }()
	c.mu.Lock()
	defer c.mu.Unlock()
	f, gateway := c.fabrics[nic.Network], netip.MustParseAddr(c.subnetworks.at(nic.Subnetwork).GatewayAddress)
	f.ports++
	name, own := "port"+strconv.Itoa(f.ports), ownRanges(g.instance)[0]
	link, err := links.Ensure(links.Veth(links.Attributes("eth0", int(c.networks.at(nic.Network).Mtu)), name, f.namespace))
	if err != nil {
		return err
	}
	peer, err := f.inside.LinkByName(name)
	if err != nil {
		return err
	}
	g.port = &port{fabric: f, Link: peer, number: 1000 + f.ports, health: map[string]health{}}
	marked, toGuest := netlink.NewRule(), via(peer, nil, own.Addr())
	marked.Mark, marked.Table, toGuest.Table = uint32(g.port.number), g.port.number, g.port.number
	index := link.Attrs().Index
	return errors.Join(
		f.inside.LinkSetUp(peer), f.inside.AddrAdd(peer, links.Address(ranges.Single(gateway))), f.inside.RuleAdd(marked), f.inside.RouteAdd(toGuest),
		links.SetAddress(link, own), netlink.RouteAdd(&netlink.Route{LinkIndex: index, Dst: links.Host(gateway), Scope: netlink.SCOPE_LINK}),
		netlink.RouteAdd(&netlink.Route{LinkIndex: index, Gw: gateway.AsSlice(), Src: own.Addr().AsSlice()}),
		// Google's images do not forward, and filter by the reverse path.
		links.Sysctl("ipv4/ip_forward", "0"), links.Sysctl("ipv4/conf/all/rp_filter", "1"), links.Sysctl("ipv4/conf/default/rp_filter", "1"))
}

func (g *guest) unplug() {
	g.cloud.mu.Lock()
	defer g.cloud.mu.Unlock()
	g.port = nil
}

// dial is for a health check.
func (p *port) dial(target string) (conn net.Conn, err error) {
	dialer := net.Dialer{Timeout: time.Second, LocalAddr: &net.TCPAddr{IP: prober.AsSlice()}, Control: func(_, _ string, raw syscall.RawConn) (err error) {
		controlErr := raw.Control(func(fd uintptr) { err = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, unix.SO_MARK, p.number) })
		return errors.Join(err, controlErr)
	}}
	err = p.within(func() (err error) {
		conn, err = dialer.Dial("tcp", target)
		return err
	})
	return conn, err
}

// rewire makes the fabrics follow the resources.
func (c *Cloud) rewire() {
	for network, f := range c.fabrics {
		if err := f.apply(c.wiringOf(network), c.Home); err != nil {
			c.complain("wire %s: %v", network, err)
		}
	}
}

func (f *fabric) apply(w wiring, home netip.Addr) error {
	had, err := f.inside.RouteListFiltered(netlink.FAMILY_V4, &netlink.Route{Protocol: unix.RTPROT_STATIC}, netlink.RT_FILTER_PROTOCOL)
	if errors.Is(err, netlink.ErrDumpInterrupted) {
		return f.apply(w, home)
	}
	// A machine's link may go at any moment, and its routes with it.
	note := func(failure error) {
		if !errors.Is(failure, unix.ENODEV) && !errors.Is(failure, unix.ESRCH) && !errors.Is(failure, unix.ENETDOWN) {
			err = errors.Join(err, failure)
		}
	}
	for _, old := range had {
		if !slices.ContainsFunc(w.routes, func(r *netlink.Route) bool { return r.Dst.String() == old.Dst.String() && r.Priority == old.Priority }) {
			note(f.inside.RouteDel(&netlink.Route{Dst: old.Dst, Priority: old.Priority}))
		}
	}
	for _, route := range w.routes {
		route.Protocol = unix.RTPROT_STATIC
		note(f.inside.RouteReplace(route))
	}
	for _, address := range w.external {
		route := via(f.downlink, links.Host(netip.MustParseAddr(address)), f.address)
		route.Src = home.AsSlice()
		note(f.host.RouteReplace(route))
	}
	if rules := w.rules(); rules != f.rules {
		f.rules = rules
		note(f.within(func() error {
			restore := exec.Command("iptables-restore")
			restore.Stdin = strings.NewReader(rules)
			_, err := harness.Run(restore)
			return err
		}))
	}
	return err
}
