package network

import (
	"context"
	"log/slog"

	"skiff/internal/ranges"
)

// StandAlone lets pods attach with no master and no Run: they reach each other,
// the node and the outside, and have their host ports. A later call changes the ranges.
func (n *Network) StandAlone(ctx context.Context, podRanges ranges.Prefixes) error {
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
	if podRanges != n.kernel.podRanges {
		err = n.takeRanges(podRanges)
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
