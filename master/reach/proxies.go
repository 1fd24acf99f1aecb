package reach

import (
	"context"
	"fmt"
	"net/http"
	"sync"
	"time"

	"skiff/internal/tunnel"
	"skiff/master/kinds"
)

// proxyPatience is the longest that a pod's SIGTERM is held back.
const proxyPatience = 2 * time.Second

// proxyProgress is what a connected node has confirmed.
type proxyProgress struct {
	// asking is held for a whole question, so that many waiters share few.
	asking   sync.Mutex
	revision int64
}

// AwaitProxies returns once every connected node's Service rules reflect the
// EndpointSlices as they are now. A node that does not say so in time is passed over.
func (n *Network) AwaitProxies(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, proxyPatience)
	defer cancel()
	wanted := n.store.Table(kinds.EndpointSlices.Kind).LastChange()
	var nodes sync.WaitGroup
	n.mu.Lock()
	for node, progress := range n.proxies {
		nodes.Go(func() {
			progress.asking.Lock()
			defer progress.asking.Unlock()
			if progress.revision < wanted && n.askProxy(ctx, node, wanted) {
				progress.revision = wanted
			}
		})
	}
	n.mu.Unlock()
	nodes.Wait()
}

func (n *Network) askProxy(ctx context.Context, node string, revision int64) (confirmed bool) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s%s?revision=%d", node, tunnel.ProxiesPath, revision), nil)
	if err != nil {
		return false
	}
	response, err := n.tunnelled.RoundTrip(request)
	return err == nil && response.Body.Close() == nil && response.StatusCode == http.StatusOK
}
