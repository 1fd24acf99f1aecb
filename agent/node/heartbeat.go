package node

import (
	"context"
	"log/slog"
	"net"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"

	"skiff/internal/tunnel"
)

const (
	// The master goes by the tunnel. The Lease is for tools that look at it,
	// and each renewal is a write to the master's disk.
	leaseRenewal  = 2 * time.Minute
	leaseDuration = 4 * leaseRenewal

	// shortestTunnel paces the dialling when a master accepts tunnels and drops them.
	shortestTunnel = 100 * time.Millisecond
)

// KeepTunnel holds a tunnel open until ctx ends. It calls serve with each one,
// which must return once its listener fails.
func (r *Reporter) KeepTunnel(ctx context.Context, master *rest.Config, serve func(net.Listener) error) {
	for ctx.Err() == nil {
		pace := time.After(shortestTunnel)
		var session *tunnel.Session
		persist(ctx, "open the tunnel to the master", func(ctx context.Context) (err error) {
			session, err = tunnel.Dial(ctx, master)
			return err
		})
		if session == nil {
			return
		}
		hangUp := func() { _ = session.Close() } // it may be closed already
		stop := context.AfterFunc(ctx, hangUp)
		r.learn(func(f *facts) { f.connected = true })
		err := serve(session)
		r.learn(func(f *facts) { f.connected = false })
		if stop() {
			hangUp()
			slog.Info("the tunnel to the master has closed", "cause", err)
			<-pace
		}
	}
}

// KeepLease renews the node's Lease until ctx ends.
func (r *Reporter) KeepLease(ctx context.Context) {
	for {
		persist(ctx, "renew the node's Lease", r.renew)
		select {
		case <-ctx.Done():
			return
		case <-time.After(leaseRenewal):
		}
	}
}

func (r *Reporter) renew(ctx context.Context) error {
	node, err := r.Client.CoreV1().Nodes().Get(ctx, r.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return nil
	}
	if err != nil {
		return err
	}
	leases := r.Client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, r.Name, metav1.GetOptions{})
	missing := apierrors.IsNotFound(err)
	if missing {
		lease = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: r.Name}}
	} else if err != nil {
		return err
	}
	lease.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: r.Name, UID: node.UID}}
	lease.Spec = coordinationv1.LeaseSpec{HolderIdentity: &r.Name, LeaseDurationSeconds: new(int32(leaseDuration.Seconds())), RenewTime: new(metav1.NowMicro())}
	if missing {
		_, err = leases.Create(ctx, lease, metav1.CreateOptions{})
	} else {
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}
