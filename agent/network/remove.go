package network

import (
	"context"
	"errors"
	"strings"

	"skiff/agent/network/firewall"
	"skiff/agent/network/servicerules"
	"skiff/internal/iptables"
	"skiff/internal/links"
)

// Remove takes away the links, routes and rules that agents have left. None may be running.
func Remove(ctx context.Context) error {
	err := setRoutes(nil)
	all, listErr := links.All()
	for _, link := range all {
		name := link.Attrs().Name
		if name == servicerules.SinkLink || name == servicerules.OverlayLink || link.Type() == "veth" && strings.HasPrefix(name, servicerules.PodLinkPrefix) {
			err = errors.Join(err, links.Remove(name))
		}
	}
	return errors.Join(err, listErr, firewall.Remove(ctx), iptables.RemoveAll(servicerules.Prefix))
}
