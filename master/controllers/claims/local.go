package claims

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"skiff/internal/localvolume"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/storage"
)

// keepClass decides whether its class is the default only as it makes it, so a user's choice stands.
func keepClass(ctx context.Context, h *control.Host, wanted bool) {
	actor, views := h.Actor("persistent-volume-binder"), storage.In(h.Store)
	actor.Manager = "" // untracked fields spare the start from loading a schema
	classes := registry.WriterOf(actor, kinds.StorageClasses)
	loop := control.NewLoop(ctx, h, name, 1, func(ctx context.Context, _ struct{}) (_ time.Duration, err error) {
		switch class := classes.Get("", localvolume.Class); {
		case wanted && classes.Absent("", localvolume.Class):
			class = &storagev1.StorageClass{
				ObjectMeta: metav1.ObjectMeta{Name: localvolume.Class}, Provisioner: localvolume.Provisioner,
				VolumeBindingMode: new(storagev1.VolumeBindingWaitForFirstConsumer), AllowVolumeExpansion: new(true),
			}
			if views.DefaultClass() == nil {
				class.Annotations = map[string]string{storage.DefaultAnnotation: "true"}
			}
			_, err = classes.Create(ctx, class)
		case !wanted && class != nil && class.Provisioner == localvolume.Provisioner:
			err = classes.Delete(ctx, class)
		}
		return 0, err
	})
	loop.Add(struct{}{})
	classes.OnChange(ctx, func(_, _ *storagev1.StorageClass) { loop.Add(struct{}{}) })
}

// whyNotLocal refuses what a directory cannot honour. An empty volume in place of a copy would look like lost data.
func (b *binder) whyNotLocal(c *claim, class *storagev1.StorageClass) string {
	switch {
	case !b.makesLocal:
		return "the master runs with localvolumes disabled"
	case !storage.WaitsForPod(class):
		return "its class needs volumeBindingMode: WaitForFirstConsumer"
	case len(class.Parameters) > 0 || ptr.Deref(c.Spec.VolumeAttributesClassName, "") != "":
		return "it takes no parameters and no volumeAttributesClassName"
	case ptr.Deref(c.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock:
		return "it makes directories, and no block devices"
	case c.Spec.DataSourceRef != nil:
		return "it cannot fill a volume from a dataSource"
	case c.Spec.Selector != nil:
		return "a claim with a selector needs a volume that exists"
	}
	return ""
}

// provisionLocal writes the volume first, so that no directory is ever made that no object accounts for.
func (b *binder) provisionLocal(ctx context.Context, c *claim, class *storagev1.StorageClass) error {
	if problem := b.whyNotLocal(c, class); problem != "" {
		return b.waits(ctx, c, corev1.EventTypeWarning, "ProvisioningFailed", "%s makes no volume for this claim: %s", localvolume.Provisioner, problem)
	}
	if !b.Volumes.Absent("", localName(c)) {
		return nil
	}
	selected := c.Annotations[volumehelper.AnnSelectedNode]
	if node := b.nodes.Get("", cmp.Or(selected, b.nodeOfUser(c))); makesVolumes(node) {
		if _, err := b.volumes.Create(ctx, localVolume(c, class, node)); err != nil {
			if !control.Overtaken(err) {
				b.claimEvents.Once(ctx, c, corev1.EventTypeWarning, "ProvisioningFailed", "%v", err)
			}
			return err
		}
		b.mentionPassedOver(ctx, c)
		return nil
	}
	if selected == "" {
		return b.waitsForPod(ctx, c)
	}
	// That is how a provisioner asks the scheduler for another node.
	_, err := b.claims.Edit(ctx, c, func(c *claim) { delete(c.Annotations, volumehelper.AnnSelectedNode) })
	return err
}

// mentionPassedOver is for a claim that a cluster without a default class would have bound to a volume made by hand.
func (b *binder) mentionPassedOver(ctx context.Context, c *claim) {
	classless := c.DeepCopy()
	classless.Spec.StorageClassName = nil
	if free := b.Free(classless); len(free) > 0 && ptr.Deref(c.Spec.StorageClassName, "") == localvolume.Class {
		b.claimEvents.Once(ctx, c, corev1.EventTypeWarning, "VolumePassedOver",
			`The claim gets a new, empty volume. If it was meant for volume %s, which has no class, create it again with storageClassName: ""`, free[0].Name)
	}
}

// nodeOfUser serves a pod that names its own node. Upstream leaves the claim of such a pod Pending for good.
func (b *binder) nodeOfUser(c *claim) string {
	for _, pod := range b.Users(c) {
		if pod.Spec.NodeName != "" && pods.Active(pod) {
			return pod.Spec.NodeName
		}
	}
	return ""
}

func makesVolumes(node *corev1.Node) bool { return node != nil && storage.MakesLocal(node) }

func localName(c *claim) string { return "pvc-" + string(c.UID) }

func localVolume(c *claim, class *storagev1.StorageClass, node *corev1.Node) *volume {
	is := func(key, value string) []corev1.NodeSelectorRequirement {
		return []corev1.NodeSelectorRequirement{{Key: key, Operator: corev1.NodeSelectorOpIn, Values: []string{value}}}
	}
	// Other tools go by the label. The name is there too, since a node can give itself another's label.
	here := corev1.NodeSelectorTerm{MatchExpressions: is(corev1.LabelHostname, node.Labels[corev1.LabelHostname]), MatchFields: is(metav1.ObjectNameField, node.Name)}
	return &volume{
		ObjectMeta: metav1.ObjectMeta{
			Name: localName(c), Labels: map[string]string{localvolume.NodeLabel: node.Name}, Finalizers: []string{localvolume.Finalizer},
			Annotations: map[string]string{volumehelper.AnnDynamicallyProvisioned: localvolume.Provisioner, localvolume.StateAnnotation: string(localvolume.Wanted)},
		},
		Spec: corev1.PersistentVolumeSpec{
			PersistentVolumeSource: corev1.PersistentVolumeSource{Local: &corev1.LocalVolumeSource{Path: localvolume.Path(node.Annotations[localvolume.DirAnnotation], localName(c))}},
			Capacity:               corev1.ResourceList{corev1.ResourceStorage: c.Spec.Resources.Requests.Storage().DeepCopy()},
			NodeAffinity:           &corev1.VolumeNodeAffinity{Required: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{here}}},
			ClaimRef:               storage.Reference(c), AccessModes: slices.Clone(c.Spec.AccessModes), StorageClassName: volumehelper.GetPersistentVolumeClaimClass(c), MountOptions: slices.Clone(class.MountOptions),
			PersistentVolumeReclaimPolicy: *class.ReclaimPolicy,
		},
	}
}

// tendLocal removes the objects of local volumes that have no directory or keep it, and reports whether it wrote.
func (b *binder) tendLocal(ctx context.Context, v *volume) (wrote bool, err error) {
	state, keeper := localvolume.StateOf(v), v.Labels[localvolume.NodeLabel]
	// No pod has seen such a volume, so its claim can start again elsewhere.
	stalled := state == localvolume.Wanted && v.Status.Phase != corev1.VolumeBound && !makesVolumes(b.nodes.Get("", keeper))
	if v.DeletionTimestamp == nil {
		if !stalled && state != localvolume.Deleted {
			return false, nil
		}
		return true, b.volumes.DeleteWith(ctx, v, *metav1.NewRVDeletionPrecondition(v.ResourceVersion))
	}
	owed := state == localvolume.Made && localvolume.Doomed(v) && !b.nodes.Absent("", keeper)
	// While it is bound, its policy may still change.
	if owed || v.Status.Phase == corev1.VolumeBound || !slices.Contains(v.Finalizers, localvolume.Finalizer) {
		return false, nil
	}
	_, err = b.volumes.Edit(ctx, v, func(v *volume) { dropFinalizer(v, localvolume.Finalizer) })
	return true, err
}
