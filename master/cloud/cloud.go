// Package cloud ties a cluster to Compute Engine: Nodes to instances, pod ranges to routes
// or IP aliases, and LoadBalancer Services to forwarding rules.
//
// Start at [Start]. The cloud announces nothing, so what it holds is also compared on a clock.
package cloud

import (
	"context"
	"crypto/sha256"
	"fmt"
	"sync"
	"time"

	"skiff/internal/gce"
	"skiff/master/control"
)

// recheck is how soon a resource that someone has changed by hand is put right.
const recheck = 5 * time.Minute

// Start runs the controllers. None makes the master wait for the cloud.
func Start(ctx context.Context, h *control.Host, cluster gce.Cluster, withBalancers bool) {
	link := &link{Cluster: cluster}
	tieNodes(ctx, h, link)
	tieServices(ctx, h, link, withBalancers)
}

// link connects when it is first needed, and again if that failed.
type link struct {
	gce.Cluster
	mu     sync.Mutex
	client *gce.Client
}

func (l *link) connect(ctx context.Context) (_ *gce.Client, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.client == nil {
		l.client, err = gce.Connect(ctx, l.Cluster)
	}
	return l.client, err
}

// nameFor fits any text into a resource's name.
func (l *link) nameFor(kind, text string) string {
	return l.Name(fmt.Sprintf("%s-%.8x", kind, sha256.Sum256([]byte(text))))
}
