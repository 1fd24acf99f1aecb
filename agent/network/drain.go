package network

import (
	"context"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// peerAllowance is how much later than this node the others are taken to act on
// the same change to an EndpointSlice. They do not report when they have.
const peerAllowance = 300 * time.Millisecond

// receivers are the node's pods that the installed rules list as ready endpoints.
type receivers struct {
	mu sync.Mutex
	// drained has a channel for each, which is closed when it gets no more connections.
	drained map[netip.Addr]chan struct{}
	current []netip.Addr
}

// set takes distinct addresses. Those that have left count as drained after the allowance.
func (r *receivers) set(addresses []netip.Addr, allowance time.Duration) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.drained == nil {
		r.drained = map[netip.Addr]chan struct{}{}
	}
	for _, address := range addresses {
		if !slices.Contains(r.current, address) {
			r.drained[address] = make(chan struct{})
		}
	}
	for _, address := range r.current {
		if signal := r.drained[address]; !slices.Contains(addresses, address) {
			time.AfterFunc(allowance, func() { close(signal) })
		}
	}
	r.current = addresses
}

// AwaitDrained returns once Services send the pod no new connections, or ctx ends.
// For a pod that is no Service's ready endpoint, that is at once.
func (n *Network) AwaitDrained(ctx context.Context, pod netip.Addr) {
	n.receivers.mu.Lock()
	signal, ever := n.receivers.drained[pod]
	n.receivers.mu.Unlock()
	if ever {
		select {
		case <-signal:
		case <-ctx.Done():
		}
	}
}
