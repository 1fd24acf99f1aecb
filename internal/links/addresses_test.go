package links

import (
	"net/netip"
	"testing"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

func TestATemporaryAddressStandsForALastingOne(t *testing.T) {
	held := func(prefix string, flags int) netlink.Addr {
		return netlink.Addr{IPNet: IPNet(netip.MustParsePrefix(prefix)), LinkIndex: 2, Flags: flags}
	}
	assigned := Assigned{
		held("192.0.2.1/24", 0), held("192.0.2.2/24", unix.IFA_F_SECONDARY),
		held("2001:db8::1/64", 0), held("fd00::abcd/64", unix.IFA_F_TEMPORARY), held("fd00::1/64", 0), held("fd00::2/64", 0),
	}
	for address, wanted := range map[string]string{"fd00::abcd": "fd00::1", "fd00::2": "fd00::2", "192.0.2.2": "192.0.2.2", "fd01::1": "fd01::1"} {
		if got := assigned.Lasting(netip.MustParseAddr(address)); got.String() != wanted {
			t.Errorf("%s stands for %s, want %s", address, got, wanted)
		}
	}
}
