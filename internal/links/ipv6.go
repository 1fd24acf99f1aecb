package links

import (
	"errors"
	"io/fs"
	"os"
	"strings"
)

// SmallestIPv6MTU is the least that a link with IPv6 may have.
const SmallestIPv6MTU = 1280

// DisableIPv6 keeps a link from having a link-local address and announcing it.
func DisableIPv6(name string) error {
	if err := Sysctl("ipv6/conf/"+name+"/disable_ipv6", "1"); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil // the kernel has no IPv6
}

// EnableIPv6 gives a link IPv6 at once, and makes it deaf to routers' advertisements.
func EnableIPv6(name string) error {
	settings := "ipv6/conf/" + name + "/"
	return errors.Join(Sysctl(settings+"accept_ra", "0"), Sysctl(settings+"accept_dad", "0"), Sysctl(settings+"disable_ipv6", "0"))
}

// ForwardIPv6 makes the machine a router. That would cost it the routes that it has
// from advertisements, so the links that listen to those are told to go on.
func ForwardIPv6() error {
	is := func(name, setting, value string) bool {
		found, _ := os.ReadFile("/proc/sys/net/ipv6/conf/" + name + "/" + setting)
		return strings.TrimSpace(string(found)) == value
	}
	if is("all", "forwarding", "1") {
		return nil
	}
	all, err := All()
	for _, link := range all {
		if name := link.Attrs().Name; is(name, "accept_ra", "1") && is(name, "forwarding", "0") {
			err = errors.Join(err, Sysctl("ipv6/conf/"+name+"/accept_ra", "2"))
		}
	}
	if err != nil {
		return err
	}
	return Sysctl("ipv6/conf/all/forwarding", "1")
}
