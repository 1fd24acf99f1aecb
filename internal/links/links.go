// Package links holds the few netlink chores that the daemons and the local
// provider share. Each works in the calling thread's network namespace.
package links

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// Attributes describes a new link.
func Attributes(name string, mtu int) netlink.LinkAttrs {
	attributes := netlink.NewLinkAttrs()
	attributes.Name, attributes.MTU = name, mtu
	return attributes
}

// Veth describes a link whose peer is made in another namespace.
func Veth(attributes netlink.LinkAttrs, peer string, namespace netns.NsHandle) *netlink.Veth {
	// The default is a queue for every possible CPU.
	attributes.NumTxQueues, attributes.NumRxQueues = 1, 1
	veth := netlink.NewVeth(attributes)
	veth.PeerName, veth.PeerNamespace = peer, netlink.NsFd(namespace)
	return veth
}

// Ensure adds the link, without IPv6, unless one has its name. It returns it up.
func Ensure(wanted netlink.Link) (netlink.Link, error) {
	name := wanted.Attrs().Name
	err := netlink.LinkAdd(wanted)
	if err == nil {
		err = DisableIPv6(name)
	}
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("add %s link %s: %w", wanted.Type(), name, err)
	}
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if err != nil {
		return nil, fmt.Errorf("set up link %s: %w", name, err)
	}
	return link, nil
}

// Remove deletes a link, which may be gone already or be going.
func Remove(name string) error {
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = netlink.LinkDel(link)
	}
	if _, lookupErr := netlink.LinkByName(name); err == nil || errors.As(lookupErr, new(netlink.LinkNotFoundError)) {
		return nil
	}
	return fmt.Errorf("remove link %s: %w", name, err)
}

// All lists the links.
func All() ([]netlink.Link, error) { return whole(netlink.LinkList) }

// Routes lists the routes of both families that equal filter in the fields of mask.
func Routes(filter *netlink.Route, mask uint64) ([]netlink.Route, error) {
	return whole(func() ([]netlink.Route, error) { return netlink.RouteListFiltered(netlink.FAMILY_ALL, filter, mask) })
}

// whole repeats a listing that a concurrent change interrupted.
func whole[T any](list func() ([]T, error)) ([]T, error) {
	for tries := 1; ; tries++ {
		if items, err := list(); !errors.Is(err, netlink.ErrDumpInterrupted) || tries == 100 {
			return items, err
		}
	}
}

// Sysctl sets /proc/sys/net/name.
func Sysctl(name, value string) error { return os.WriteFile("/proc/sys/net/"+name, []byte(value), 0) }

// HardwareAddress is a locally administered address that follows from an IP address.
func HardwareAddress(address netip.Addr) net.HardwareAddr {
	if address.Is6() {
		sum := sha256.Sum256(address.AsSlice())
		return append(net.HardwareAddr{0x06}, sum[:5]...)
	}
	return append(net.HardwareAddr{0x02, 0x73}, address.AsSlice()...)
}

// IPNet converts a prefix, keeping its host bits.
func IPNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}

// Host is the range that holds only address.
func Host(address netip.Addr) *net.IPNet { return IPNet(netip.PrefixFrom(address, address.BitLen())) }

// PrefixOf is the reverse of IPNet.
func PrefixOf(network *net.IPNet) netip.Prefix {
	if network == nil {
		return netip.Prefix{}
	}
	bits, _ := network.Mask.Size()
	return netip.PrefixFrom(AddressOf(network.IP), bits)
}

// AddressOf converts an address.
func AddressOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}
