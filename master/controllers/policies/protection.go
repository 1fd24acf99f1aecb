package policies

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"skiff/master/admission"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

// protectVolumes lets a deleted claim go once no pod uses it, and a volume or a class once no claim does.
func protectVolumes(ctx context.Context, h *control.Host) {
	podView := store.ViewOf(h.Store, kinds.Pods)
	claims := releaseWhenUnused(ctx, h, "pvc-protection-controller", kinds.PersistentVolumeClaims, admission.ClaimProtection, func(claim *corev1.PersistentVolumeClaim) bool {
		return slices.ContainsFunc(podView.List(claim.Namespace), func(pod *corev1.Pod) bool {
			return pod.Spec.NodeName != "" && slices.Contains(pods.Referenced(pod).Claims, claim.Name)
		})
	})
	podView.OnChange(ctx, func(old, pod *corev1.Pod) {
		if pod == nil {
			for _, claim := range pods.Referenced(old).Claims {
				claims.Add(control.Key{Namespace: old.Namespace, Name: claim})
			}
		}
	})
	releaseWhenUnused(ctx, h, "pv-protection-controller", kinds.PersistentVolumes, admission.VolumeProtection, func(volume *corev1.PersistentVolume) bool {
		return volume.Status.Phase == corev1.VolumeBound
	})
	claimView := store.ViewOf(h.Store, kinds.PersistentVolumeClaims)
	classes := releaseWhenUnused(ctx, h, "volumeattributesclass-protection-controller", kinds.VolumeAttributesClasses, admission.ClassProtection, func(class *storagev1.VolumeAttributesClass) bool {
		return slices.ContainsFunc(claimView.List(""), func(claim *corev1.PersistentVolumeClaim) bool {
			return ptr.Deref(claim.Spec.VolumeAttributesClassName, "") == class.Name
		})
	})
	claimView.OnChange(ctx, func(old, _ *corev1.PersistentVolumeClaim) {
		if old != nil && old.Spec.VolumeAttributesClassName != nil {
			classes.Add(control.Key{Name: *old.Spec.VolumeAttributesClassName})
		}
	})
}

func releaseWhenUnused[T control.Shape](ctx context.Context, h *control.Host, name string, kind kinds.Typed[T], finalizer string, inUse func(T) bool) *control.Loop[control.Key] {
	writer := registry.WriterOf(h.Actor(name), kind)
	return control.Watch(ctx, h, name, 1, writer.View, func(ctx context.Context, key control.Key) (time.Duration, error) {
		var none T
		obj := writer.Get(key.Namespace, key.Name)
		if obj == none || obj.GetDeletionTimestamp() == nil || !slices.Contains(obj.GetFinalizers(), finalizer) || inUse(obj) {
			return 0, nil
		}
		_, err := writer.Edit(ctx, obj, func(obj T) {
			obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(other string) bool { return other == finalizer }))
		})
		return 0, err
	})
}
