// Package claims gives each PersistentVolumeClaim a volume, and takes it back.
//
// Start at binder.syncClaim and binder.syncVolume. A binding is two references, and
// the volume's is written first: it is the one that two claims can race for, and
// either sync finishes what a crash left half done. The annotations are upstream's,
// since external provisioners and resizers go by them.
package claims

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/labels"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"skiff/internal/localvolume"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/storage"
	"skiff/master/store"
)

const (
	name    = "persistentvolume-controller"
	workers = 4
)

type (
	claim  = corev1.PersistentVolumeClaim
	volume = corev1.PersistentVolume
)

type binder struct {
	storage.Views
	claims                    registry.Writer[*claim]
	volumes                   registry.Writer[*volume]
	nodes                     store.View[*corev1.Node]
	claimEvents, volumeEvents control.Recorder
	claimLoop, volumeLoop     *control.Loop[control.Key]
	// makesLocal is false when new local volumes are switched off. Those that exist are still looked after.
	makesLocal bool
}

// Config says which of the parts that can be switched off are to run.
type Config struct{ Binder, LocalVolumes bool }

// Start runs the controllers.
func Start(ctx context.Context, h *control.Host, config Config) {
	provideEphemeral(ctx, h)
	protect(ctx, h)
	keepClass(ctx, h, config.Binder && config.LocalVolumes)
	if config.Binder {
		startBinder(ctx, h, config.LocalVolumes)
	}
}

func startBinder(ctx context.Context, h *control.Host, localVolumes bool) {
	actor := h.Actor("persistent-volume-binder")
	b := &binder{
		Views: storage.In(h.Store), claims: registry.WriterOf(actor, kinds.PersistentVolumeClaims), volumes: registry.WriterOf(actor, kinds.PersistentVolumes),
		nodes: store.ViewOf(h.Store, kinds.Nodes), makesLocal: localVolumes,
		claimEvents: h.Recorder(name, kinds.PersistentVolumeClaims.Kind), volumeEvents: h.Recorder(name, kinds.PersistentVolumes.Kind),
	}
	b.claimLoop = control.Watch(ctx, h, name, workers, b.Claims, b.syncClaim)
	b.volumeLoop = control.Watch(ctx, h, name, workers, b.Volumes, b.syncVolume)
	b.Claims.OnChange(ctx, func(old, c *claim) {
		key := control.KeyOf(old, c)
		wake(b.volumeLoop, b.Volumes.Indexed(kinds.ClaimIndex, kinds.ClaimKey(key.Namespace, key.Name)))
	})
	b.Volumes.OnChange(ctx, b.volumeChanged)
	b.Classes.OnChange(ctx, func(old, class *storagev1.StorageClass) {
		b.wakeClass(control.Latest(old, class).Name)
		b.wakeClass("")
	})
	b.Pods.OnChange(ctx, b.podChanged)
	b.nodes.OnChange(ctx, b.nodeChanged)
}

func wake[T control.Shape](loop *control.Loop[control.Key], objects []T) {
	for _, obj := range objects {
		loop.Add(control.KeyOf(obj, obj))
	}
}

// wakeClass is for the claims of a class that have no volume.
func (b *binder) wakeClass(class string) {
	wake(b.claimLoop, b.Claims.Indexed(kinds.UnboundIndex, class))
	if class == localvolume.Class {
		b.wakeClass(localvolume.Alias)
	}
}

func (b *binder) volumeChanged(old, v *volume) {
	for _, version := range control.Present(old, v) {
		if ref := version.Spec.ClaimRef; ref != nil {
			b.claimLoop.Add(control.Key{Namespace: ref.Namespace, Name: ref.Name})
		}
	}
	wake(b.claimLoop, b.Claims.Indexed(kinds.VolumeIndex, control.Latest(old, v).Name))
	if v != nil && v.Spec.ClaimRef == nil {
		b.wakeClass(volumehelper.GetPersistentVolumeClass(v))
	}
}

// podChanged is for the pods that are born with a node, and so never meet the scheduler.
func (b *binder) podChanged(old, pod *corev1.Pod) {
	if pod != nil && pod.Spec.NodeName != "" && (old == nil || old.Spec.NodeName == "") {
		for _, name := range pods.Claims(pod) {
			b.claimLoop.Add(control.Key{Namespace: pod.Namespace, Name: name})
		}
	}
}

func (b *binder) nodeChanged(old, node *corev1.Node) {
	if old != nil && node != nil && makesVolumes(old) == makesVolumes(node) {
		return
	}
	name := control.Latest(old, node).Name
	wake(b.volumeLoop, b.Volumes.Select("", labels.SelectorFromSet(labels.Set{localvolume.NodeLabel: name})))
	for _, class := range b.Classes.List("") {
		if class.Provisioner == localvolume.Provisioner {
			b.wakeClass(class.Name)
		}
	}
}
