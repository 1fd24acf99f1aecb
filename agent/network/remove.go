package network

import (
	"errors"
	"strings"

	"skiff/agent/network/servicerules"
	"skiff/internal/iptables"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

// Remove takes away the links, routes and rules that agents have left. None may be running.
func Remove() error {
	err := setRoutes(nil)
	all, listErr := links.All()
	for _, link := range all {
		name := link.Attrs().Name
		if name == servicerules.SinkLink || name == servicerules.OverlayLink || link.Type() == "veth" && strings.HasPrefix(name, servicerules.PodLinkPrefix) {
			err = errors.Join(err, links.Remove(name))
		}
	}
	for _, family := range []ranges.Family{ranges.IPv4, ranges.IPv6} {
		// Where the program or the kernel cannot list rules, there are none.
		if ruleset := (&iptables.Ruleset{Prefix: servicerules.Prefix, Family: family}); ruleset.Read() == nil {
			err = errors.Join(err, ruleset.Commit())
		}
	}
	return errors.Join(err, listErr)
}
