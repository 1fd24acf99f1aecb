package network

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/network/servicerules"
	"skiff/internal/links"
)

const podLink = "eth0"

// Attach connects the network namespace at netnsPath and returns the pod's
// address. It is safe to repeat, also in a later run, and needs Ready.
func (n *Network) Attach(podUID, netnsPath string, ports []*runtimeapi.PortMapping) (netip.Addr, error) {
	namespace, err := netns.GetFromPath(netnsPath)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("open %s: %w", netnsPath, err)
	}
	defer func() { _ = namespace.Close() }()
	inside, err := netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
	if err != nil {
		return netip.Addr{}, fmt.Errorf("enter %s: %w", netnsPath, err)
	}
	defer inside.Close()

	policed := n.policies.awaitPod(podUID)
	_, missing := inside.LinkByName(podLink)
	held, pool, err := n.leases.take(podUID, func(held *lease) {
		if missing != nil {
			// A new name each time: the link to an earlier namespace may linger.
			held.Link = servicerules.PodLinkPrefix + strings.ToLower(rand.Text()[:12])
		}
		held.HostPorts = hostPortsOf(ports, held.Address)
	})
	if err != nil {
		return netip.Addr{}, err
	}
	gateway := gatewayOf(pool.addresses)
	if missing != nil {
		attributes := links.Attributes(held.Link, pool.mtu)
		attributes.HardwareAddr = links.HardwareAddress(gateway)
		// Making the peer in place takes 1 ms; moving it there takes 16.
		if err := netlink.LinkAdd(links.Veth(attributes, podLink, namespace)); err != nil {
			return netip.Addr{}, fmt.Errorf("add veth: %w", err)
		}
	}
	if err := setUpNodeEnd(held, gateway); err != nil {
		return netip.Addr{}, fmt.Errorf("set up link %s: %w", held.Link, err)
	}
	if err := setUpPodEnd(inside, held.Address, gateway); err != nil {
		return netip.Addr{}, fmt.Errorf("set up the pod's %s: %w", podLink, err)
	}
	// Nothing runs in the pod yet, so it is never open before its policies apply.
	if policed || len(held.HostPorts) > 0 {
		if err := n.sync(); err != nil && !errors.Is(err, errUnreachablePeer) {
			return netip.Addr{}, err
		}
	}
	return held.Address, nil
}

func setUpNodeEnd(held lease, gateway netip.Addr) error {
	link, err := netlink.LinkByName(held.Link)
	if err != nil {
		return err
	}
	// A pod may send only from its own address.
	err = errors.Join(links.Sysctl("ipv4/conf/"+held.Link+"/rp_filter", "1"), links.DisableIPv6(held.Link))
	if len(held.HostPorts) > 0 {
		err = errors.Join(err, links.Sysctl("ipv4/conf/"+held.Link+"/route_localnet", "1"))
	}
	if err = errors.Join(err, netlink.LinkSetUp(link)); err != nil {
		return err
	}
	return netlink.RouteReplace(&netlink.Route{LinkIndex: link.Attrs().Index, Dst: links.Host(held.Address), Scope: netlink.SCOPE_LINK, Src: gateway.AsSlice()})
}

func setUpPodEnd(inside *netlink.Handle, address, gateway netip.Addr) error {
	link, err := inside.LinkByName(podLink)
	if err != nil {
		return err
	}
	index := link.Attrs().Index
	return errors.Join(
		inside.AddrReplace(link, &netlink.Addr{IPNet: links.Host(address)}),
		inside.LinkSetUp(link),
		// Fixed, since a host may be set to answer ARP only for a link's own addresses.
		inside.NeighSet(&netlink.Neigh{LinkIndex: index, State: netlink.NUD_PERMANENT, IP: gateway.AsSlice(), HardwareAddr: links.HardwareAddress(gateway)}),
		inside.RouteReplace(&netlink.Route{LinkIndex: index, Dst: links.Host(gateway), Scope: netlink.SCOPE_LINK}),
		inside.RouteReplace(&netlink.Route{LinkIndex: index, Gw: gateway.AsSlice()}))
}

func hostPortsOf(ports []*runtimeapi.PortMapping, pod netip.Addr) []servicerules.HostPort {
	var hostPorts []servicerules.HostPort
	for _, port := range ports {
		address, _ := netip.ParseAddr(port.HostIp)
		if address.IsUnspecified() {
			address = netip.Addr{}
		}
		if port.HostPort != 0 && !address.Is6() {
			hostPorts = append(hostPorts, servicerules.HostPort{
				Protocol: corev1.Protocol(port.Protocol.String()),
				Address:  address,
				Port:     uint16(port.HostPort),
				Pod:      netip.AddrPortFrom(pod, uint16(port.ContainerPort)),
			})
		}
	}
	return hostPorts
}

// Detach frees a pod's address and host ports, and needs no Run. The link goes
// with the pod's namespace, which is far quicker than deleting it.
func (n *Network) Detach(podUID string) error {
	held, err := n.leases.release(podUID)
	if len(held.HostPorts) > 0 || n.policies.exist() {
		n.wake()
	}
	return err
}

// Address is invalid for a pod that is not attached.
func (n *Network) Address(podUID string) netip.Addr { return n.leases.of(podUID).Address }

// Traffic counts what has passed a pod's link, as the pod sees it.
func (n *Network) Traffic(podUID string) (cri.Traffic, error) {
	name := n.leases.of(podUID).Link
	if name == "" {
		return cri.Traffic{}, errors.New("the pod has no link of its own")
	}
	link, err := netlink.LinkByName(name)
	if err != nil {
		return cri.Traffic{}, fmt.Errorf("find the pod's link: %w", err)
	}
	s := link.Attrs().Statistics
	return cri.Traffic{
		Received: cri.LinkCounts{Bytes: s.TxBytes, Packets: s.TxPackets, Errors: s.TxErrors, Dropped: s.TxDropped},
		Sent:     cri.LinkCounts{Bytes: s.RxBytes, Packets: s.RxPackets, Errors: s.RxErrors, Dropped: s.RxDropped},
	}, nil
}

// Retain detaches every pod but these.
func (n *Network) Retain(podUIDs []string) error {
	var err error
	for uid := range n.leases.attachments() {
		if !slices.Contains(podUIDs, uid) {
			err = errors.Join(err, n.Detach(uid))
		}
	}
	return err
}
