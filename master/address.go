package master

import (
	"context"
	"fmt"
	"log/slog"
	"net/netip"

	"skiff/internal/links"
	"skiff/internal/ranges"
)

func (c *Config) settleAddresses(listening netip.Addr) error {
	if !c.AdvertiseAddress.IsValid() {
		c.AdvertiseAddress = ownAddress(listening)
	}
	c.podsAddress = c.AdvertiseAddress
	family := c.ServiceRange.Families()[0]
	if ranges.FamilyOf(c.podsAddress) == family || c.podsAddress.IsLoopback() {
		return nil
	}
	assigned, err := links.Addresses(nil)
	if c.podsAddress = links.Assigned(assigned).Beside(c.AdvertiseAddress, family); err == nil && (!c.podsAddress.IsValid() || !listening.IsUnspecified()) {
		return fmt.Errorf("with the service-range %s, pods reach the API over %s, and it has no such address beside %s; set advertise-address and listen, or change the ranges",
			c.ServiceRange, family, c.AdvertiseAddress)
	}
	return err
}

func ownAddress(listening netip.Addr) netip.Addr {
	if !listening.IsUnspecified() {
		return listening
	}
	if address, err := links.Outward(); err == nil {
		return address
	}
	slog.Warn("this machine has no default route, so pods will not reach the API; set --advertise-address")
	return netip.MustParseAddr("127.0.0.1")
}

// followAddresses returns [links.ErrMoved] once the machine has another in place of one that the master uses.
func (c *Config) followAddresses(ctx context.Context) error {
	return links.Changes.Follow(ctx, func() error {
		assigned, err := links.Addresses(nil)
		holds := func(address netip.Addr) bool {
			return !address.IsLoopback() && links.Assigned(assigned).Holder(address) != 0
		}
		if err != nil || holds(c.AdvertiseAddress) && holds(c.podsAddress) {
			return nil //nolint:nilerr // the next change brings another look
		}
		if now, err := links.Outward(); err == nil && links.Assigned(assigned).Beside(now, c.ServiceRange.Families()[0]).IsValid() {
			return fmt.Errorf("%w from %s to %s", links.ErrMoved, c.AdvertiseAddress, now)
		}
		return nil
	})
}
