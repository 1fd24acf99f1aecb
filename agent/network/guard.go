package network

import (
	"context"
	"log/slog"

	"skiff/internal/iptables"
	"skiff/internal/links"
)

// guardRules has the rules put back when someone else, such as a firewall that
// reloads, has removed them, and the firewall opened again.
func (n *Network) guardRules(ctx context.Context) {
	var witness iptables.Witness
	err := iptables.Changes.Follow(ctx, func() error {
		n.syncing.Lock()
		defer n.syncing.Unlock()
		if !witness.OthersWrote() {
			return nil
		}
		for _, proxy := range n.kernel.proxies {
			if intact, err := proxy.Verify(); err != nil {
				witness = iptables.Witness{}
			} else if !intact {
				slog.Warn("the node's iptables rules were changed by another program; restoring them")
			}
		}
		n.kernel.othersWrote = true
		n.wake()
		return nil
	})
	if err != nil {
		slog.Warn("rules that another program removes will not be restored until the agent restarts", "error", err)
	}
}

// guardLinks has routes and MTUs follow the machine's links, until its address changes.
func (n *Network) guardLinks(ctx context.Context) error {
	return links.Changes.Follow(ctx, func() error {
		if err := n.checkAddresses(); err != nil {
			return err
		}
		n.syncing.Lock()
		defer n.syncing.Unlock()
		// Until this run has planned its routes, those of the last one serve.
		if r := n.kernel.routed; r.own.podRanges.IsValid() && n.route(r) != nil {
			n.wake() // to say why, and to go on trying
		}
		return nil
	})
}
