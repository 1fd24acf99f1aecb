// Package links holds the few netlink chores that the agent and the local
// provider share. Each works in the calling thread's network namespace.
package links

import (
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

// Ensure adds the link unless one has its name, and returns it up, without IPv6.
func Ensure(wanted netlink.Link) (netlink.Link, error) {
	name := wanted.Attrs().Name
	if err := netlink.LinkAdd(wanted); err != nil && !errors.Is(err, fs.ErrExist) {
		return nil, fmt.Errorf("add %s link %s: %w", wanted.Type(), name, err)
	}
	link, err := netlink.LinkByName(name)
	if err == nil {
		err = errors.Join(DisableIPv6(name), netlink.LinkSetUp(link))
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

// SetAddress makes address the link's only IPv4 one.
func SetAddress(link netlink.Link, address netip.Prefix) error {
	present, err := Addresses(link)
	for _, old := range present {
		if PrefixOf(old.IPNet) != address {
			err = errors.Join(err, netlink.AddrDel(link, &old))
		}
	}
	if err = errors.Join(err, netlink.AddrReplace(link, &netlink.Addr{IPNet: IPNet(address)})); err != nil {
		return fmt.Errorf("give link %s address %s: %w", link.Attrs().Name, address, err)
	}
	return nil
}

// All lists the links.
func All() ([]netlink.Link, error) { return whole(netlink.LinkList) }

// Addresses lists the IPv4 addresses of a link, or of all if it is nil.
func Addresses(link netlink.Link) ([]netlink.Addr, error) {
	return whole(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_V4) })
}

// Routes lists the IPv4 routes that equal filter in the fields of mask.
func Routes(filter *netlink.Route, mask uint64) ([]netlink.Route, error) {
	return whole(func() ([]netlink.Route, error) { return netlink.RouteListFiltered(netlink.FAMILY_V4, filter, mask) })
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

// DisableIPv6 keeps a link from having a link-local address and announcing it.
func DisableIPv6(name string) error {
	if err := Sysctl("ipv6/conf/"+name+"/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // the kernel has no IPv6
}

// HardwareAddress is a locally administered address that follows from an IPv4 one.
func HardwareAddress(address netip.Addr) net.HardwareAddr {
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
