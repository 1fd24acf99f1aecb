package master

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"skiff/internal/links"
	"skiff/internal/ranges"
)

// whereabouts are the API's addresses: the advertised one, and the one behind the
// kubernetes Service, which is of that Service's family. Either may be loopback.
type whereabouts struct{ advertised, forPods netip.Addr }

// locate returns usable whereabouts even with an error, which says why pods cannot reach them.
func (c *Config) locate(listening netip.Addr) (whereabouts, error) {
	loopback, advertised := netip.MustParseAddr("127.0.0.1"), c.AdvertiseAddress
	if !advertised.IsValid() {
		var err error
		if advertised = listening; listening.IsUnspecified() {
			advertised, err = links.Outward()
		}
		if err != nil {
			return whereabouts{loopback, loopback}, errors.New("this machine has no default route to tell its address by; give --advertise-address")
		}
	}
	family := c.ServiceRange.Families()[0]
	if ranges.FamilyOf(advertised) == family || advertised.IsLoopback() {
		return whereabouts{advertised, advertised}, nil
	}
	assigned, _ := links.Addresses(nil) // then there is none beside it
	if beside := assigned.Beside(advertised, family); beside.IsValid() && listening.IsUnspecified() {
		return whereabouts{advertised, beside}, nil
	}
	return whereabouts{advertised, loopback}, fmt.Errorf("with the service-range %s pods need the API on %s, and it has only %s; give a pod-range of that family, or an --advertise-address of theirs",
		c.ServiceRange, family, advertised)
}

// CheckAddresses says why pods could not reach a master with these settings, if they could not.
func (c *Config) CheckAddresses() error {
	host, _, _ := net.SplitHostPort(c.Listen)
	listening, _ := netip.ParseAddr(host)
	_, err := c.locate(cmp.Or(listening, netip.IPv6Unspecified()))
	return err
}

// followAddresses returns [links.ErrMoved] once the machine has another in place of one that the master uses.
func (c *Config) followAddresses(ctx context.Context, listening netip.Addr) error {
	return links.Changes.Follow(ctx, func() error {
		assigned, _ := links.Addresses(nil)
		holds := func(address netip.Addr) bool {
			return !address.IsLoopback() && assigned.Holder(address) != 0
		}
		if holds(c.at.advertised) && holds(c.at.forPods) {
			return nil
		}
		if now, err := c.locate(listening); err == nil && now != c.at {
			return fmt.Errorf("%w from %s to %s", links.ErrMoved, c.at.forPods, now.forPods)
		}
		return nil
	})
}
