package scheduler

import (
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/storage"
)

// A pod that has waited this long for its volumes is told so.
const volumePatience = 5 * time.Second

// awaitVolumes holds the pod's place until its claims are bound, and returns the write that orders their
// volumes if that is still to do. The claims record the choice, so each later search comes back to this node.
func (s *scheduler) awaitVolumes(ctx context.Context, c *candidate, look *search, chosen *host) (write func()) {
	reserved, d := look.tenant, s.cluster.depot
	reserved.nominee = true
	s.cluster.place(reserved, chosen.name)
	orders, _ := look.ordersFor(chosen)
	if len(orders) == 0 {
		s.queue.park(c, itsClaims, nil)
		s.mentionWait(c, look.awaited, chosen.name)
		return nil
	}
	d.mark(orders, true)
	return func() {
		err := control.Each(orders, func(o order) error { return s.order(ctx, o, chosen.name) })
		s.settle(c, reserved, err)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err == nil && c.tried == reserved {
			s.queue.park(c, itsClaims, nil)
		}
		d.mark(orders, false)
		for _, o := range orders {
			if s.wakeUsers(o.claim.Namespace, o.claim.Name); err != nil && o.volume != nil {
				s.queue.retryParked(supply)
			}
		}
	}
}

func (s *scheduler) mentionWait(c *candidate, claims []string, node string) {
	if c.heldSince.IsZero() {
		c.heldSince = time.Now()
	}
	if left := volumePatience - time.Since(c.heldSince); left > 0 {
		s.retryIn(c, left)
	} else if !c.toldOfWait {
		c.toldOfWait = true
		s.events.Normal(c.pod, "WaitingForVolumes", "The pod goes to %s once these claims are bound, whose events say more: %s", node, strings.Join(claims, ", "))
	}
}

// mark keeps other searches off the claims and volumes until the view shows the orders.
func (d *depot) mark(orders []order, writing bool) {
	for _, o := range orders {
		include(d.ordering, control.KeyOf(o.claim, o.claim), writing)
		if o.volume != nil {
			include(d.promised, o.volume.Name, writing)
		}
	}
}

func include[K comparable](set map[K]bool, key K, in bool) {
	if set[key] = true; !in {
		delete(set, key)
	}
}

// ordered reports whether an order is being written for one of the pod's claims.
func (c *cluster) ordered(t *tenant) bool {
	return slices.ContainsFunc(t.claims, func(key control.Key) bool { return c.depot.ordering[key] })
}

func (s *scheduler) order(ctx context.Context, o order, node string) (err error) {
	if o.volume != nil {
		_, err = registry.WriterOf(s.actor, kinds.PersistentVolumes).Edit(ctx, o.volume, func(volume *corev1.PersistentVolume) { storage.Reserve(volume, o.claim) })
		return err
	}
	_, err = registry.WriterOf(s.actor, kinds.PersistentVolumeClaims).Edit(ctx, o.claim, func(claim *corev1.PersistentVolumeClaim) {
		metav1.SetMetaDataAnnotation(&claim.ObjectMeta, volumehelper.AnnSelectedNode, node)
	})
	return err
}

// wakeUsers retries the pods that wait on account of one claim.
func (s *scheduler) wakeUsers(namespace, name string) {
	for _, pod := range s.pods.Indexed(kinds.ClaimIndex, kinds.ClaimKey(namespace, name)) {
		if c := s.queue.all[pod.UID]; c != nil && c.causes != 0 {
			s.queue.retry(c)
		}
	}
}

func (s *scheduler) observeStorage(ctx context.Context) {
	d := s.cluster.depot
	d.Claims.OnChange(ctx, locked(s, func(old, claim *corev1.PersistentVolumeClaim) {
		key := control.KeyOf(old, claim)
		s.wakeUsers(key.Namespace, key.Name)
	}))
	d.Volumes.OnChange(ctx, locked(s, func(old, volume *corev1.PersistentVolume) {
		for _, version := range control.Present(old, volume) {
			if ref := version.Spec.ClaimRef; ref != nil {
				s.wakeUsers(ref.Namespace, ref.Name)
			}
		}
		if volume != nil && volume.Spec.ClaimRef == nil {
			s.queue.retryParked(supply)
		}
	}))
	d.Classes.OnChange(ctx, locked(s, func(_, _ *storagev1.StorageClass) { s.queue.retryParked(supply | itsClaims) }))
	d.drivers.OnChange(ctx, locked(s, func(_, _ *storagev1.CSIDriver) { s.queue.retryParked(supply) }))
	d.driverNodes.OnChange(ctx, locked(s, func(_, _ *storagev1.CSINode) { s.queue.retryParked(supply) }))
	d.capacities.OnChange(ctx, locked(s, func(_, _ *storagev1.CSIStorageCapacity) { s.queue.retryParked(supply) }))
	d.attachments.OnChange(ctx, locked(s, func(_, attachment *storagev1.VolumeAttachment) {
		if attachment == nil {
			s.queue.retryParked(supply)
		}
	}))
}
