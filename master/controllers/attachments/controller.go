// Package attachments asks CSI drivers to attach volumes to the nodes whose pods
// need them, and to detach them once they are unmounted.
//
// Start at plan. The unit of work is the driver's volume, however many
// PersistentVolumes name it, and the VolumeAttachments are the only record.
package attachments

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/internal/csinames"
	"skiff/master/control"
	"skiff/master/controllers/nodes"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/storage"
	"skiff/master/store"
)

const (
	name    = "attachdetach-controller"
	workers = 4
)

type controller struct {
	storage.Views
	attachments registry.Writer[*storagev1.VolumeAttachment]
	nodes       registry.Writer[*corev1.Node]
	drivers     store.View[*storagev1.CSIDriver]
	events      control.Recorder
	loop        *control.Loop[string]

	mu sync.Mutex
	// unwantedSince is by volume and node. A new leader starts these clocks again.
	unwantedSince map[string]map[string]time.Time
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host) {
	actor := h.Actor(name)
	c := &controller{
		Views: storage.In(h.Store), attachments: registry.WriterOf(actor, kinds.VolumeAttachments), nodes: registry.WriterOf(actor, kinds.Nodes),
		drivers: store.ViewOf(h.Store, kinds.CSIDrivers), events: h.Recorder(name, kinds.Pods.Kind), unwantedSince: map[string]map[string]time.Time{},
	}
	c.loop = control.NewLoop(ctx, h, name, workers, c.sync)
	c.Pods.OnChange(ctx, func(old, pod *corev1.Pod) {
		if needsVolumes(old) != needsVolumes(pod) {
			c.wakeVolumes(c.VolumesOf(control.Latest(old, pod))...)
		}
	})
	c.Claims.OnChange(ctx, func(old, claim *corev1.PersistentVolumeClaim) {
		c.wakeVolumes(c.Volumes.Get("", control.Latest(old, claim).Spec.VolumeName))
	})
	c.Volumes.OnChange(ctx, func(old, volume *corev1.PersistentVolume) { c.wakeVolumes(control.Latest(old, volume)) })
	c.attachments.OnChange(ctx, func(old, attachment *storagev1.VolumeAttachment) { c.wakeAttachment(control.Latest(old, attachment)) })
	c.drivers.OnChange(ctx, func(old, driver *storagev1.CSIDriver) {
		if old == nil || driver == nil {
			c.wakeVolumes(c.Volumes.List("")...)
		}
	})
	c.nodes.OnChange(ctx, c.nodeChanged)
}

func (c *controller) wake(disk string) {
	if _, _, isCSI := csinames.Split(corev1.UniqueVolumeName(disk)); isCSI {
		c.loop.Add(disk)
	}
}

func (c *controller) wakeVolumes(volumes ...*corev1.PersistentVolume) {
	for _, volume := range volumes {
		c.wake(kinds.DiskOf(volume))
	}
}

func (c *controller) wakeAttachment(attachment *storagev1.VolumeAttachment) {
	c.wake(attachment.Annotations[kinds.DiskAnnotation])
	c.wakeVolumes(c.Volumes.Get("", ptr.Deref(attachment.Spec.Source.PersistentVolumeName, "")))
}

func (c *controller) nodeChanged(old, node *corev1.Node) {
	if old != nil && node != nil && nodes.IsReady(old) == nodes.IsReady(node) && nodes.OutOfService(old) == nodes.OutOfService(node) &&
		slices.Equal(old.Status.VolumesInUse, node.Status.VolumesInUse) && slices.Equal(old.Status.VolumesAttached, node.Status.VolumesAttached) {
		return
	}
	latest := control.Latest(old, node)
	for _, attachment := range c.attachments.Indexed(kinds.NodeIndex, latest.Name) {
		c.wakeAttachment(attachment)
	}
	for _, listed := range latest.Status.VolumesAttached {
		c.wake(string(listed.Name))
	}
	if old == nil {
		for _, pod := range c.Pods.WithField(node.Name) {
			c.wakeVolumes(c.VolumesOf(pod)...)
		}
	}
}

func (c *controller) sync(ctx context.Context, unique string) (_ time.Duration, err error) {
	d := c.survey(unique)
	steps, recheckIn := plan(c.timed(unique, d.places()), d.shared)
	for _, next := range steps {
		err = errors.Join(err, c.take(ctx, d, next))
	}
	for node, attachment := range d.attachments {
		if failure := attachment.Status.AttachError; failure != nil && !attachment.Status.Attached {
			c.tell(ctx, d, node, corev1.EventTypeWarning, "FailedAttachVolume", "AttachVolume.Attach failed for volume %q : %s", failure.Message)
		}
	}
	return recheckIn, err
}

// timed fills in for how long each attachment has been unwanted.
func (c *controller) timed(unique string, places map[string]place) map[string]place {
	c.mu.Lock()
	defer c.mu.Unlock()
	clocks := map[string]time.Time{}
	for node, p := range places {
		if !p.requested || p.wanted {
			continue
		}
		if clocks[node] = c.unwantedSince[unique][node]; clocks[node].IsZero() {
			clocks[node] = time.Now()
		}
		p.unwantedFor = time.Since(clocks[node])
		places[node] = p
	}
	if c.unwantedSince[unique] = clocks; len(clocks) == 0 {
		delete(c.unwantedSince, unique)
	}
	return places
}

func (c *controller) take(ctx context.Context, d *disk, next step) (err error) {
	switch node := next.node; next.verb {
	case attach:
		_, err = c.attachments.Create(ctx, &storagev1.VolumeAttachment{
			ObjectMeta: metav1.ObjectMeta{Name: d.attachmentName(node), Annotations: map[string]string{kinds.DiskAnnotation: string(d.name)}},
			Spec:       storagev1.VolumeAttachmentSpec{Attacher: d.driver, NodeName: node, Source: storagev1.VolumeAttachmentSource{PersistentVolumeName: new(d.users[node][0].volume)}},
		})
	case list:
		_, err = c.nodes.EditStatus(ctx, d.nodes[node], func(node *corev1.Node) {
			node.Status.VolumesAttached = append(node.Status.VolumesAttached, corev1.AttachedVolume{Name: d.name})
		})
		if err == nil {
			c.tell(ctx, d, node, corev1.EventTypeNormal, "SuccessfulAttachVolume", "AttachVolume.Attach succeeded for volume %q")
		}
	case unlist:
		// This conflicts if the Node is no longer the one that the plan saw, as it must.
		_, err = c.nodes.EditStatus(ctx, d.nodes[node], func(node *corev1.Node) {
			node.Status.VolumesAttached = slices.DeleteFunc(node.Status.VolumesAttached, d.is)
		})
	case detach:
		err = c.attachments.Delete(ctx, d.attachments[node])
	case block:
		c.tell(ctx, d, node, corev1.EventTypeWarning, "FailedAttachVolume",
			"Multi-Attach error for volume %q: it can be attached to one node only, and waits until node %s has let it go", d.holders())
	}
	return err
}

// tell reports to the pods on one node. The format's first argument is the PersistentVolume's name.
func (c *controller) tell(ctx context.Context, d *disk, node, eventType, reason, format string, details ...any) {
	for _, u := range d.users[node] {
		c.events.Once(ctx, u.pod, eventType, reason, format, append([]any{u.volume}, details...)...)
	}
}
