package links

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
	utilnet "k8s.io/apimachinery/pkg/util/net"

	"skiff/internal/ranges"
)

// Addresses lists the addresses of a link, or of all if it is nil.
func Addresses(link netlink.Link) (Assigned, error) {
	return whole(func() ([]netlink.Addr, error) { return netlink.AddrList(link, netlink.FAMILY_ALL) })
}

// Address describes an address that is usable at once, without a search for duplicates.
func Address(address netip.Prefix) *netlink.Addr {
	if address.Addr().Is6() {
		return &netlink.Addr{IPNet: IPNet(address), Flags: unix.IFA_F_NODAD}
	}
	return &netlink.Addr{IPNet: IPNet(address)}
}

// SetAddress makes these the link's only addresses, but for its link-local one.
func SetAddress(link netlink.Link, addresses ...netip.Prefix) error {
	present, err := Addresses(link)
	missing := slices.Clone(addresses)
	for _, old := range present {
		if held := PrefixOf(old.IPNet); slices.Contains(addresses, held) {
			missing = slices.DeleteFunc(missing, func(other netip.Prefix) bool { return other == held })
		} else if !held.Addr().IsLinkLocalUnicast() {
			err = errors.Join(err, netlink.AddrDel(link, &old))
		}
	}
	for _, address := range missing {
		if address.Addr().Is6() {
			err = errors.Join(err, EnableIPv6(link.Attrs().Name))
		}
		err = errors.Join(err, netlink.AddrReplace(link, Address(address)))
	}
	if err != nil {
		return fmt.Errorf("give link %s the addresses %s: %w", link.Attrs().Name, addresses, err)
	}
	return nil
}

// Assigned is the machine's addresses at one moment.
type Assigned []netlink.Addr

// Holder returns the index of the link that has the address, or zero.
func (a Assigned) Holder(address netip.Addr) int {
	for _, candidate := range a {
		if AddressOf(candidate.IP) == address {
			return candidate.LinkIndex
		}
	}
	return 0
}

// Beside returns the machine's address of a family, on the link that has the known
// one: the first of those in use that is still there, or else the lowest, since the
// kernel's order changes. It is invalid if there is none that is meant to last.
func (a Assigned) Beside(known netip.Addr, family ranges.Family, inUse ...netip.Addr) netip.Addr {
	if ranges.FamilyOf(known) == family {
		return known
	}
	link, lasting := a.Holder(known), []netip.Addr{}
	for _, candidate := range a {
		address := AddressOf(candidate.IP)
		if candidate.LinkIndex == link && ranges.FamilyOf(address) == family && address.IsGlobalUnicast() && candidate.Flags&fleeting == 0 {
			lasting = append(lasting, address)
		}
	}
	slices.SortFunc(lasting, netip.Addr.Compare)
	for _, address := range slices.Concat(inUse, lasting) {
		if slices.Contains(lasting, address) {
			return address
		}
	}
	return netip.Addr{}
}

const fleeting = unix.IFA_F_TEMPORARY | unix.IFA_F_DEPRECATED | unix.IFA_F_TENTATIVE

// Lasting returns the address that a temporary IPv6 one stands in for, and any other as it is.
func (a Assigned) Lasting(address netip.Addr) netip.Addr {
	held := slices.IndexFunc(a, func(candidate netlink.Addr) bool { return AddressOf(candidate.IP) == address })
	if held < 0 || address.Is4() || a[held].Flags&unix.IFA_F_TEMPORARY == 0 {
		return address
	}
	for _, candidate := range a {
		if candidate.LinkIndex == a[held].LinkIndex && a[held].Contains(candidate.IP) && candidate.Flags&unix.IFA_F_TEMPORARY == 0 {
			return AddressOf(candidate.IP)
		}
	}
	return address
}

// Outward returns the address on the link of the machine's default route.
func Outward() (netip.Addr, error) {
	ip, err := utilnet.ChooseHostInterface()
	assigned, listErr := Addresses(nil)
	return assigned.Lasting(AddressOf(ip)), errors.Join(err, listErr)
}
