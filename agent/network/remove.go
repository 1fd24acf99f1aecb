package network

import (
	"errors"
	"os/exec"
	"strings"

	"github.com/vishvananda/netlink"

	"skiff/agent/network/servicerules"
	"skiff/internal/iptables"
	"skiff/internal/links"
)

// Remove takes away the links, routes and rules that agents have left. None may be running.
func Remove() error {
	routes, err := links.Routes(&netlink.Route{Protocol: routeProtocol}, netlink.RT_FILTER_PROTOCOL)
	for _, route := range routes {
		route.Flags = 0 // the kernel reports flags that it refuses in a request
		err = errors.Join(err, netlink.RouteDel(&route))
	}
	all, listErr := links.All()
	for _, link := range all {
		name := link.Attrs().Name
		if name == servicerules.SinkLink || name == servicerules.OverlayLink || link.Type() == "veth" && strings.HasPrefix(name, servicerules.PodLinkPrefix) {
			err = errors.Join(err, links.Remove(name))
		}
	}
	// Without the program, there can be no rules.
	if rulesErr := (&iptables.Ruleset{Prefix: servicerules.Prefix}).Sync(nil); !errors.Is(rulesErr, exec.ErrNotFound) {
		err = errors.Join(err, rulesErr)
	}
	return errors.Join(err, listErr)
}
