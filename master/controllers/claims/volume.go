package claims

import (
	"context"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"skiff/internal/localvolume"
	"skiff/master/control"
)

func (b *binder) syncVolume(ctx context.Context, key control.Key) (time.Duration, error) {
	v := b.Volumes.Get("", key.Name)
	if v == nil {
		return 0, nil
	}
	if settled, err := b.tendLocal(ctx, v); settled || err != nil {
		return 0, err
	}
	ref := v.Spec.ClaimRef
	if ref == nil || ref.UID == "" {
		_, err := b.setPhase(ctx, v, corev1.VolumeAvailable, "")
		return 0, err
	}
	switch c := b.Claims.Get(ref.Namespace, ref.Name); {
	case c == nil && !b.Claims.Absent(ref.Namespace, ref.Name):
		return 0, nil // a claim that cannot be read still holds its volume
	case c == nil || c.UID != ref.UID:
		return 0, b.release(ctx, v)
	case c.Spec.VolumeName == "" && volumehelper.CheckVolumeModeMismatches(&c.Spec, &v.Spec):
		b.volumeEvents.Once(ctx, v, corev1.EventTypeWarning, "VolumeMismatch", "Cannot bind to claim %s/%s: incompatible volumeMode", c.Namespace, c.Name)
	case c.Spec.VolumeName != "" && c.Spec.VolumeName != v.Name:
		return 0, b.giveUp(ctx, v)
	}
	return 0, nil // the claim's sync does the rest
}

// giveUp is for a volume whose claim has taken another.
func (b *binder) giveUp(ctx context.Context, v *volume) error {
	if metav1.HasAnnotation(v.ObjectMeta, volumehelper.AnnDynamicallyProvisioned) && v.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
		return b.release(ctx, v)
	}
	_, err := b.volumes.Edit(ctx, v, func(v *volume) {
		if v.Spec.ClaimRef.UID = ""; metav1.HasAnnotation(v.ObjectMeta, volumehelper.AnnBoundByController) {
			v.Spec.ClaimRef = nil
			delete(v.Annotations, volumehelper.AnnBoundByController)
		}
	})
	return err
}

// release deletes nothing itself: whoever made the volume acts on the phase and the policy.
func (b *binder) release(ctx context.Context, v *volume) error {
	reason, problem := whyNotReclaimed(v)
	if problem == "" {
		_, err := b.setPhase(ctx, v, corev1.VolumeReleased, "")
		return err
	}
	_, err := b.setPhase(ctx, v, corev1.VolumeFailed, problem)
	if err == nil && v.Status.Phase != corev1.VolumeFailed {
		b.volumeEvents.Warning(v, reason, "%s", problem)
	}
	return err
}

func whyNotReclaimed(v *volume) (reason, problem string) {
	const failedDelete = "VolumeFailedDelete"
	switch policy, maker := v.Spec.PersistentVolumeReclaimPolicy, v.Annotations[volumehelper.AnnDynamicallyProvisioned]; {
	case policy == corev1.PersistentVolumeReclaimRetain:
	case policy == corev1.PersistentVolumeReclaimRecycle:
		return "VolumeFailedRecycle", "Skiff does not recycle volumes. Empty this one yourself, and then remove its claimRef"
	case localvolume.StateOf(v) == localvolume.Foreign:
		return failedDelete, "The node did not make this directory for this very PersistentVolume, and keeps it. Delete both yourself"
	case v.Spec.CSI == nil && (maker == "" || strings.HasPrefix(maker, "kubernetes.io/")):
		return failedDelete, "No provisioner made this volume, so none deletes it. Delete its data and the PersistentVolume yourself"
	}
	return "", ""
}

func (b *binder) setPhase(ctx context.Context, v *volume, phase corev1.PersistentVolumePhase, message string) (*volume, error) {
	if v.Status.Phase == phase {
		return v, nil
	}
	return b.volumes.EditStatus(ctx, v, func(v *volume) { v.Status.Phase, v.Status.Message = phase, message })
}
