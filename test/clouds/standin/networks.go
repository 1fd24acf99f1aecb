package standin

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"google.golang.org/api/compute/v1"
)

const namePattern = `[a-z](?:[-a-z0-9]{0,61}[a-z0-9])?`

func (c *Cloud) declareNetworking() {
	c.networks = declare(c, table[compute.Network]{
		name: "networks", kind: "network", admit: admitNetwork,
		derive: func(_ string, n *compute.Network) {
			n.Subnetworks, n.ForceSendFields = nil, []string{"AutoCreateSubnetworks"}
			for _, s := range c.subnetworks.all() {
				if s.Network == n.SelfLink {
					n.Subnetworks = append(n.Subnetworks, s.SelfLink)
				}
			}
		},
		creation: func(_ string, n *compute.Network) change {
			return change{commit: func() {
				c.routes.provide(ownRoute(n.Id, 0), compute.Route{Network: n.SelfLink, DestRange: "0.0.0.0/0", Priority: 1000, NextHopGateway: linkRoot + "global/gateways/default-internet-gateway"})
			}}
		},
		deletion: func(_ string, n *compute.Network) (change, error) {
			return change{commit: func() { delete(c.routes.items, ownRoute(n.Id, 0)) }}, nil
		},
	})
	c.subnetworks = declare(c, table[compute.Subnetwork]{
		name: "subnetworks", kind: "subnetwork", admit: c.admitSubnetwork,
		holds: func(s *compute.Subnetwork) []string { return []string{s.Network} },
		creation: func(_ string, s *compute.Subnetwork) change {
			return change{commit: func() {
				for i, each := range rangesOf(s) {
					c.routes.provide(ownRoute(s.Id, i), compute.Route{Network: s.Network, DestRange: each.String(), NextHopNetwork: s.Network})
				}
			}}
		},
		deletion: func(_ string, s *compute.Subnetwork) (change, error) {
			return change{commit: func() {
				for i := range rangesOf(s) {
					delete(c.routes.items, ownRoute(s.Id, i))
				}
			}}, nil
		},
	})
	c.firewalls = declare(c, table[compute.Firewall]{
		name: "firewalls", kind: "firewall", admit: c.admitFirewall, mutable: true,
		holds: func(f *compute.Firewall) []string { return []string{f.Network} },
	})
	c.routes = declare(c, table[compute.Route]{
		name: "routes", kind: "route", admit: c.admitRoute,
		// A route outlives the instance that it leads to.
		holds: func(route *compute.Route) []string {
			if route.NextHopInstance == "" {
				return nil
			}
			return []string{route.Network}
		},
		deletion: func(_ string, route *compute.Route) (change, error) {
			if route.NextHopNetwork != "" {
				return change{}, refuse(http.StatusBadRequest, "badRequest", "The local route cannot be deleted.")
			}
			return change{}, nil
		},
	})
	c.addresses = declare(c, table[compute.Address]{
		name: "addresses", kind: "address", admit: c.admitAddress,
		creation: func(_ string, a *compute.Address) change {
			return change{commit: func() { a.Address = c.newExternalAddress() }}
		},
		derive: func(_ string, a *compute.Address) {
			if a.Status, a.Users = "RESERVED", c.usersOfAddress(a.Address); a.Users != nil {
				a.Status = "IN_USE"
			} else if a.Address == "" {
				a.Status = "RESERVING"
			}
		},
	})
}

// ownRoute is the path of a route that comes with a network or a subnetwork.
func ownRoute(owner uint64, index int) string {
	return fmt.Sprintf("global/routes/default-route-%x%x", owner, index)
}

func admitNetwork(r *request, _ string, n *compute.Network) error {
	switch n.Mtu = cmp.Or(n.Mtu, 1460); {
	case !r.has("autoCreateSubnetworks") || n.IPv4Range != "":
		return invalid("autoCreateSubnetworks", "", "Creation of legacy mode networks is deprecated.")
	case n.AutoCreateSubnetworks:
		return fmt.Errorf("auto mode: %w", errNotSimulated)
	case n.Mtu < 1300 || n.Mtu > 8896:
		return invalid("mtu", fmt.Sprint(n.Mtu), "Must be from 1300 to 8896.")
	}
	return nil
}

// rangesOf has the primary range first. One that cannot be read is invalid.
func rangesOf(s *compute.Subnetwork) []netip.Prefix {
	primary, _ := netip.ParsePrefix(s.IpCidrRange)
	all := []netip.Prefix{primary}
	for _, secondary := range s.SecondaryIpRanges {
		each, _ := netip.ParsePrefix(secondary.IpCidrRange)
		all = append(all, each)
	}
	return all
}

func (c *Cloud) rangesIn(network string) (all []netip.Prefix) {
	for _, s := range c.subnetworks.all() {
		if s.Network == network {
			all = append(all, rangesOf(s)...)
		}
	}
	return all
}

func covers(outer, inner netip.Prefix) bool {
	return outer.Overlaps(inner) && outer.Bits() <= inner.Bits()
}

func (c *Cloud) admitSubnetwork(r *request, _ string, s *compute.Subnetwork) error {
	if _, err := c.networks.resolve(r, "network", &s.Network, "updatePolicy"); err != nil {
		return err
	}
	taken := c.rangesIn(s.Network)
	for _, prohibited := range []string{"0.0.0.0/8", "127.0.0.0/8", "169.254.0.0/16", "224.0.0.0/4"} {
		taken = append(taken, netip.MustParsePrefix(prohibited))
	}
	for _, each := range rangesOf(s) {
		if !each.Addr().Is4() || each != each.Masked() || each.Bits() > 29 || each.Bits() < 4 {
			return invalid("ipCidrRange", each.String(), "Must be an IPv4 CIDR range from /4 to /29.")
		}
		if slices.ContainsFunc(taken, each.Overlaps) {
			return invalid("ipCidrRange", each.String(), "It conflicts with an existing subnetwork or a reserved range.")
		}
		for _, route := range c.routes.all() {
			if route.Network == s.Network && covers(each, netip.MustParsePrefix(route.DestRange)) {
				return invalid("ipCidrRange", each.String(), "It conflicts with the route "+route.Name+".")
			}
		}
		taken = append(taken, each)
	}
	named := map[string]bool{}
	for _, secondary := range s.SecondaryIpRanges {
		if name := secondary.RangeName; !whole(namePattern).MatchString(name) || named[name] {
			return invalid("secondaryIpRanges.rangeName", name, "Must be a unique RFC 1035 name.")
		}
		named[secondary.RangeName] = true
	}
	s.GatewayAddress, s.Purpose, s.StackType = rangesOf(s)[0].Addr().Next().String(), "PRIVATE", "IPV4_ONLY"
	return nil
}

// parseRange also takes a bare address.
func parseRange(text string) (netip.Prefix, error) {
	if address, err := netip.ParseAddr(text); err == nil {
		return netip.PrefixFrom(address, address.BitLen()), nil
	}
	return netip.ParsePrefix(text)
}

// parsePorts reads "80" or "80-90".
func parsePorts(text string) (first, last int, ok bool) {
	parts := whole(`(\d{1,5})(?:-(\d{1,5}))?`).FindStringSubmatch(text)
	if parts == nil {
		return 0, 0, false
	}
	first, _ = strconv.Atoi(parts[1])
	last, _ = strconv.Atoi(cmp.Or(parts[2], parts[1]))
	return first, last, first <= last && last <= 65535
}

func (c *Cloud) admitFirewall(r *request, _ string, f *compute.Firewall) error {
	f.Network, f.Direction = cmp.Or(f.Network, "global/networks/default"), cmp.Or(f.Direction, "INGRESS")
	if _, err := c.networks.resolve(r, "network", &f.Network, "updatePolicy"); err != nil {
		return err
	}
	if !r.has("priority") {
		f.Priority = 1000
	}
	if len(f.SourceRanges)+len(f.SourceTags) == 0 {
		f.SourceRanges = []string{"0.0.0.0/0"}
	}
	switch {
	case f.Direction != "INGRESS" || len(f.Denied)+len(f.SourceServiceAccounts)+len(f.TargetServiceAccounts) > 0:
		return fmt.Errorf("a rule that denies, is for egress or names accounts: %w", errNotSimulated)
	case len(f.Allowed) == 0:
		return invalid("allowed", "", "Exactly one of allowed and denied must be specified.")
	case f.Priority < 0 || f.Priority > 65535:
		return invalid("priority", fmt.Sprint(f.Priority), "Must be from 0 to 65535.")
	case len(f.SourceRanges) > 5000 || len(f.SourceTags) > 30 || len(f.TargetTags) > 70:
		return invalid("sourceRanges", "", "There are too many sources or targets.")
	}
	for _, tag := range slices.Concat(f.SourceTags, f.TargetTags) {
		if !whole(namePattern).MatchString(tag) {
			return invalid("targetTags", tag, "Must be a match of regex '"+namePattern+"'")
		}
	}
	families := map[bool]bool{}
	for _, text := range slices.Concat(f.SourceRanges, f.DestinationRanges) {
		each, err := parseRange(text)
		if families[each.Addr().Is4()] = true; err != nil || len(families) > 1 {
			return invalid("sourceRanges", text, "Must be a CIDR range, and IPv4 and IPv6 cannot be mixed in one rule.")
		}
	}
	for _, allowed := range f.Allowed {
		if !whole(`tcp|udp|icmp|esp|ah|ipip|sctp|all|\d{1,3}`).MatchString(allowed.IPProtocol) {
			return invalid("allowed.IPProtocol", allowed.IPProtocol, "Must be a well known protocol or a number.")
		}
		for _, ports := range allowed.Ports {
			if _, _, ok := parsePorts(ports); !ok || !whole("tcp|udp|sctp").MatchString(allowed.IPProtocol) {
				return invalid("allowed.ports", ports, "Must be a port or a range, of TCP, UDP or SCTP.")
			}
		}
	}
	return nil
}

func (c *Cloud) admitRoute(r *request, _ string, route *compute.Route) error {
	if route.NextHopInstance == "" || route.NextHopIp+route.NextHopGateway+route.NextHopIlb+route.NextHopNetwork+route.NextHopVpnTunnel != "" || route.Tags != nil {
		return fmt.Errorf("a route with tags, or that does not lead to an instance alone: %w", errNotSimulated)
	}
	if _, err := c.networks.resolve(r, "network", &route.Network, "updatePolicy"); err != nil {
		return err
	}
	hop, err := c.instances.resolve(r, "nextHopInstance", &route.NextHopInstance, "use")
	if err != nil {
		return err
	}
	destination, _ := netip.ParsePrefix(route.DestRange)
	switch {
	case !destination.Addr().Is4() || destination != destination.Masked():
		return invalid("destRange", route.DestRange, "Must be an IPv4 CIDR range.")
	case slices.ContainsFunc(c.rangesIn(route.Network), func(subnet netip.Prefix) bool { return covers(subnet, destination) }):
		return invalid("destRange", route.DestRange, "It hides the reserved address space of the network.")
	case route.Priority > 65535:
		return invalid("priority", fmt.Sprint(route.Priority), "Must be from 0 to 65535.")
	case hop.NetworkInterfaces[0].Network != route.Network:
		return invalid("nextHopInstance", route.NextHopInstance, "The instance is not in the route's network.")
	}
	return nil
}

func (c *Cloud) admitAddress(_ *request, _ string, a *compute.Address) error {
	a.AddressType, a.NetworkTier = cmp.Or(a.AddressType, "EXTERNAL"), cmp.Or(a.NetworkTier, "PREMIUM")
	if a.AddressType != "EXTERNAL" || a.IpVersion == "IPV6" {
		return fmt.Errorf("an address that is not external IPv4: %w", errNotSimulated)
	}
	if a.Address != "" {
		return invalid("address", a.Address, "Specified IP address is not allocated to the project or does not belong to the specified scope.")
	}
	return nil
}

// newExternalAddress never gives one out twice.
func (c *Cloud) newExternalAddress() string {
	c.lastExternal = c.lastExternal.Next()
	return c.lastExternal.String()
}

// reservation returns the link of the Address that holds an IP address, if one does.
func (c *Cloud) reservation(address string) string {
	for _, a := range c.addresses.all() {
		if a.Address == address && address != "" {
			return a.SelfLink
		}
	}
	return ""
}

func (c *Cloud) usersOfAddress(address string) (links []string) {
	for _, instance := range c.instances.all() {
		if externalAddress(instance) == address && address != "" {
			links = append(links, instance.SelfLink)
		}
	}
	for _, rule := range c.forwardingRules.all() {
		if rule.IPAddress == address {
			links = append(links, rule.SelfLink)
		}
	}
	return links
}

// useAddress checks that a resource may take a reserved address, given as such or by its URL.
func (c *Cloud) useAddress(r *request, field, user string, address *string) error {
	link := cmp.Or(c.reservation(*address), *address)
	if !strings.Contains(link, "/") {
		return invalid(field, *address, "The specified external IP address was not found in the region.")
	}
	reserved, err := c.addresses.resolve(r, field, &link, "use")
	if err != nil {
		return err
	}
	if regionOf(pathOf(link)) != regionOf(user) {
		return invalid(field, *address, "The address is in another region.")
	}
	for _, other := range c.usersOfAddress(reserved.Address) {
		if !strings.Contains(other, "/forwardingRules/") || !strings.Contains(user, "/forwardingRules/") {
			return invalid(field, *address, "The specified external IP address is already in-use.")
		}
	}
	*address = reserved.Address
	return nil
}
