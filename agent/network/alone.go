package network

import (
	"context"
	"log/slog"
	"net/netip"
)

// StandAlone lets pods attach with no master and no Run: they reach each other,
// the node and the outside, and have their host ports. A later call changes the range.
func (n *Network) StandAlone(ctx context.Context, podRange netip.Prefix) error {
	var err error
	n.alone.Do(func() {
		if err = n.prepare(); err == nil {
			go n.syncOnChange(ctx)
		}
	})
	if err != nil {
		return err
	}
	n.syncing.Lock()
	if podRange != n.kernel.node.PodRange {
		err = n.takeRange(podRange)
	}
	n.syncing.Unlock()
	if err != nil {
		return err
	}
	return n.sync()
}

func (n *Network) syncOnChange(ctx context.Context) {
	defer n.closeListeners()
	for await(ctx, n.changed) {
		if err := n.sync(); err != nil {
			slog.Error("cannot update the node's network", "error", err)
		}
	}
}
