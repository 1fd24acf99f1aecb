package network

import (
	"context"
	"log/slog"
	"time"

	"skiff/internal/iptables"
)

// The agent's own updates count as changes too, so looking is rationed: it takes
// at most one part in restFactor of the time, however many rules there are.
const (
	shortestRest = 2 * time.Second
	restFactor   = 20
)

// guardRules has the rules put back when someone else, such as a firewall that
// reloads, has removed them.
func (n *Network) guardRules(ctx context.Context) {
	rest := shortestRest
	look := func() {
		n.syncing.Lock()
		defer n.syncing.Unlock()
		began := time.Now()
		if intact, err := n.kernel.installer.Verify(); !intact && err == nil {
			slog.Warn("the node's iptables rules were changed by another program; restoring them")
			n.wake()
		}
		rest = max(shortestRest, restFactor*time.Since(began))
	}
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(rest):
		}
		if err := iptables.AwaitChange(ctx, look); err != nil {
			slog.Warn("rules that another program removes will not be restored until the agent restarts", "error", err)
			return
		}
	}
}
