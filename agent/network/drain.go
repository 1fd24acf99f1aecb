package network

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"skiff/internal/tunnel"
)

// progress is what the installed rules reflect.
type progress struct {
	mu sync.Mutex
	// revision is that of the EndpointSlices, and receivers are the node's pods that they list as ready.
	revision  uint64
	receivers []types.UID
	// served are the pods that have been receivers since they were attached.
	served map[types.UID]bool
	// moved, if anyone waits, is closed at the next change.
	moved chan struct{}
}

func (p *progress) set(revision uint64, receivers []types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.revision, p.receivers = revision, receivers
	for _, pod := range receivers {
		p.served[pod] = true
	}
	if p.moved != nil {
		close(p.moved)
		p.moved = nil
	}
}

func (p *progress) forget(pod types.UID) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.served, pod)
}

// await asks reached, under the lock, after each change.
func (p *progress) await(ctx context.Context, reached func() bool) error {
	for {
		p.mu.Lock()
		if p.moved == nil {
			p.moved = make(chan struct{})
		}
		done, moved := reached(), p.moved
		p.mu.Unlock()
		if done {
			return nil
		}
		if !await(ctx, moved) {
			return ctx.Err()
		}
	}
}

// AwaitRevision returns once the node's rules reflect the EndpointSlices of that revision.
func (n *Network) AwaitRevision(ctx context.Context, revision uint64) error {
	return n.progress.await(ctx, func() bool { return n.progress.revision >= revision })
}

// AwaitDrained returns once no node's Services send the pod new connections, or ctx ends.
// For a pod that has been no Service's ready endpoint, that is at once.
func (n *Network) AwaitDrained(ctx context.Context, pod types.UID) {
	var served bool
	err := n.progress.await(ctx, func() bool {
		served = n.progress.served[pod]
		return !slices.Contains(n.progress.receivers, pod)
	})
	if err == nil && served && len(n.nodes.List()) > 1 {
		// Without a master, no node would hear of the change however long this waited.
		_ = n.config.Client.CoreV1().RESTClient().Get().AbsPath(tunnel.ProxiesPath).MaxRetries(0).Do(ctx).Error()
	}
}
