package claims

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
	"skiff/master/storage"
)

// protect lets a deleted claim go once no pod uses it, and a volume or a class once no claim does.
func protect(ctx context.Context, h *control.Host) {
	views := storage.In(h.Store)
	claims := releaseWhenUnused(ctx, h, "pvc-protection-controller", kinds.PersistentVolumeClaims, admission.ClaimProtection, func(c *claim) bool {
		return slices.ContainsFunc(views.Users(c), func(pod *corev1.Pod) bool {
			// A pod that is deleted in the foreground waits for its ephemeral claims, so they cannot wait for it.
			return pod.Spec.NodeName != "" && (storage.Names(pod, c) || !shutDown(pod))
		})
	})
	views.Pods.OnChange(ctx, func(old, pod *corev1.Pod) {
		if pod == nil || shutDown(pod) {
			pod = control.Latest(old, pod)
			for _, name := range pods.Claims(pod) {
				claims.Add(control.Key{Namespace: pod.Namespace, Name: name})
			}
		}
	})
	releaseWhenUnused(ctx, h, "pv-protection-controller", kinds.PersistentVolumes, admission.VolumeProtection, func(v *volume) bool {
		return v.Status.Phase == corev1.VolumeBound
	})
	protectAttributesClasses(ctx, h, views)
}

func shutDown(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil && ptr.Deref(pod.DeletionGracePeriodSeconds, 1) == 0
}

func protectAttributesClasses(ctx context.Context, h *control.Host, views storage.Views) {
	classes := releaseWhenUnused(ctx, h, "volumeattributesclass-protection-controller", kinds.VolumeAttributesClasses, admission.ClassProtection, func(class *storagev1.VolumeAttributesClass) bool {
		return slices.ContainsFunc(views.Claims.List(""), func(c *claim) bool { return slices.Contains(attributesClassesOf(c), class.Name) }) ||
			slices.ContainsFunc(views.Volumes.List(""), func(v *volume) bool { return ptr.Deref(v.Spec.VolumeAttributesClassName, "") == class.Name })
	})
	views.Claims.OnChange(ctx, func(old, _ *claim) {
		if old != nil {
			for _, name := range attributesClassesOf(old) {
				classes.Add(control.Key{Name: name})
			}
		}
	})
	views.Volumes.OnChange(ctx, func(old, _ *volume) {
		if old != nil && old.Spec.VolumeAttributesClassName != nil {
			classes.Add(control.Key{Name: *old.Spec.VolumeAttributesClassName})
		}
	})
}

func attributesClassesOf(c *claim) []string {
	return slices.DeleteFunc([]string{
		ptr.Deref(c.Spec.VolumeAttributesClassName, ""), ptr.Deref(c.Status.CurrentVolumeAttributesClassName, ""),
		ptr.Deref(c.Status.ModifyVolumeStatus, corev1.ModifyVolumeStatus{}).TargetVolumeAttributesClassName,
	}, func(name string) bool { return name == "" })
}

func releaseWhenUnused[T control.Shape](ctx context.Context, h *control.Host, name string, kind kinds.Typed[T], finalizer string, inUse func(T) bool) *control.Loop[control.Key] {
	writer := registry.WriterOf(h.Actor(name), kind)
	return control.Watch(ctx, h, name, 1, writer.View, func(ctx context.Context, key control.Key) (time.Duration, error) {
		var none T
		obj := writer.Get(key.Namespace, key.Name)
		if obj == none || obj.GetDeletionTimestamp() == nil || !slices.Contains(obj.GetFinalizers(), finalizer) || inUse(obj) {
			return 0, nil
		}
		_, err := writer.Edit(ctx, obj, func(obj T) { dropFinalizer(obj, finalizer) })
		return 0, err
	})
}

func dropFinalizer(obj kinds.Object, finalizer string) {
	obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(other string) bool { return other == finalizer }))
}
