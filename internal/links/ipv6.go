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

// IPv6Forwarding is the setting that makes the machine an IPv6 router.
const IPv6Forwarding = "ipv6/conf/all/forwarding"

// Setting reads /proc/sys/net/name. It is empty if there is no such.
func Setting(name string) string {
	value, _ := os.ReadFile("/proc/sys/net/" + name)
	return strings.TrimSpace(string(value))
}

// RouterListeners names the settings of the links that take routes from advertisements
// only as long as the machine does not forward.
func RouterListeners() (settings []string, err error) {
	all, err := All()
	for _, link := range all {
		if own := "ipv6/conf/" + link.Attrs().Name; Setting(own+"/accept_ra") == "1" && Setting(own+"/forwarding") == "0" {
			settings = append(settings, own+"/accept_ra")
		}
	}
	return settings, err
}

// ForwardIPv6 makes the machine a router that keeps the routes it has from advertisements.
func ForwardIPv6() error {
	if Setting(IPv6Forwarding) == "1" {
		return nil
	}
	listeners, err := RouterListeners()
	for _, setting := range listeners {
		// A pod's link may have gone meanwhile.
		if failure := Sysctl(setting, "2"); !errors.Is(failure, fs.ErrNotExist) {
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		return err
	}
	return Sysctl(IPv6Forwarding, "1")
}
