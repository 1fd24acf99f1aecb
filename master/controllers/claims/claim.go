package claims

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"skiff/internal/localvolume"
	"skiff/master/control"
	"skiff/master/storage"
)

// sizeBeforeResize is a resizer's note on a volume whose file system has yet to grow.
const sizeBeforeResize = "volume.alpha.kubernetes.io/pre-resize-capacity"

func (b *binder) syncClaim(ctx context.Context, key control.Key) (time.Duration, error) {
	switch c := b.Claims.Get(key.Namespace, key.Name); {
	case c == nil:
		return 0, nil
	case metav1.HasAnnotation(c.ObjectMeta, volumehelper.AnnBindCompleted):
		return 0, b.keepBound(ctx, c)
	case c.DeletionTimestamp != nil:
		return 0, nil
	case c.Spec.VolumeName != "":
		return 0, b.bindNamed(ctx, c)
	default:
		return 0, b.bindAny(ctx, c)
	}
}

func (b *binder) keepBound(ctx context.Context, c *claim) error {
	switch v := b.Volumes.Get("", c.Spec.VolumeName); {
	case b.Volumes.Absent("", c.Spec.VolumeName):
		return b.lose(ctx, c, "ClaimLost", "The claim's PersistentVolume no longer exists")
	case v == nil:
		return nil // it cannot be read, which does not make it lost
	case v.Spec.ClaimRef != nil && !volumehelper.IsVolumeBoundToClaim(v, c):
		return b.lose(ctx, c, "ClaimMisbound", "The claim's PersistentVolume is bound to another claim")
	default:
		return b.bind(ctx, v, c)
	}
}

func (b *binder) lose(ctx context.Context, c *claim, reason, message string) error {
	if c.Status.Phase == corev1.ClaimLost {
		return nil
	}
	_, err := b.claims.EditStatus(ctx, c, func(c *claim) {
		c.Status.Phase, c.Status.AccessModes, c.Status.Capacity, c.Status.CurrentVolumeAttributesClassName = corev1.ClaimLost, nil, nil, nil
	})
	if err == nil {
		b.claimEvents.Warning(c, reason, "%s", message)
	}
	return err
}

// bindNamed serves a claim that its owner has pointed at one volume.
func (b *binder) bindNamed(ctx context.Context, c *claim) error {
	v := b.Volumes.Get("", c.Spec.VolumeName)
	if v == nil {
		return b.waits(ctx, c, corev1.EventTypeNormal, "FailedBinding", "volume %q does not exist", c.Spec.VolumeName)
	}
	if v.Spec.ClaimRef != nil {
		if !volumehelper.IsVolumeBoundToClaim(v, c) {
			return b.waits(ctx, c, corev1.EventTypeWarning, "FailedBinding", "volume %q already bound to a different claim.", v.Name)
		}
		return b.bind(ctx, v, c)
	}
	problem := storage.Mismatch(v, c)
	if problem == "" && volumehelper.GetPersistentVolumeClass(v) != volumehelper.GetPersistentVolumeClaimClass(c) {
		problem = "storageClassName does not match"
	}
	if problem != "" {
		return b.waits(ctx, c, corev1.EventTypeWarning, "VolumeMismatch", "Cannot bind to requested volume %q: %s", v.Name, problem)
	}
	return b.bind(ctx, v, c)
}

func (b *binder) bindAny(ctx context.Context, c *claim) error {
	if v := b.Reserved(c); v != nil {
		return b.bind(ctx, v, c)
	}
	class := b.ClassOf(c)
	if !storage.WaitsForPod(class) {
		if free := b.Free(c); len(free) > 0 {
			return b.bind(ctx, free[0], c)
		}
	}
	if fallback := b.DefaultFor(c); fallback != nil && !volumehelper.PersistentVolumeClaimHasClass(c) {
		_, err := b.claims.Edit(ctx, c, func(c *claim) { c.Spec.StorageClassName = fallback })
		return err
	}
	return b.provision(ctx, c, class)
}

func (b *binder) provision(ctx context.Context, c *claim, class *storagev1.StorageClass) error {
	switch named := volumehelper.GetPersistentVolumeClaimClass(c); {
	case named == "":
		return b.waits(ctx, c, corev1.EventTypeNormal, "FailedBinding", "no persistent volumes available for this claim and no storage class is set")
	case class == nil:
		return b.waits(ctx, c, corev1.EventTypeWarning, "ProvisioningFailed", "storageclass.storage.k8s.io %q not found. "+
			"For directories on the nodes, create it with provisioner: %s and volumeBindingMode: WaitForFirstConsumer", named, localvolume.Provisioner)
	case class.Provisioner == localvolume.Provisioner:
		return b.provisionLocal(ctx, c, class)
	case storage.WaitsForPod(class) && !volumehelper.IsDelayBindingProvisioning(c):
		return b.waitsForPod(ctx, c)
	case class.Provisioner == volumehelper.NotSupportedProvisioner:
		return b.waits(ctx, c, corev1.EventTypeWarning, "ProvisioningFailed", "No PersistentVolume suits this claim, and class %q makes none", named)
	}
	c, err := b.claims.Edit(ctx, c, func(c *claim) { nameProvisioner(c, class.Provisioner) })
	if err != nil {
		return err
	}
	return b.waits(ctx, c, corev1.EventTypeNormal, "ExternalProvisioning",
		"Waiting for the external provisioner '%s' to create a volume. If none comes, check that it is installed and running", class.Provisioner)
}

func nameProvisioner(c *claim, provisioner string) {
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnStorageProvisioner, provisioner)
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnBetaStorageProvisioner, provisioner)
}

func (b *binder) waitsForPod(ctx context.Context, c *claim) error {
	return b.waits(ctx, c, corev1.EventTypeNormal, "WaitForFirstConsumer", "waiting for first consumer to be created before binding")
}

// waits leaves the claim Pending, and says why.
func (b *binder) waits(ctx context.Context, c *claim, eventType, reason, format string, details ...any) (err error) {
	b.claimEvents.Once(ctx, c, eventType, reason, format, details...)
	if c.Status.Phase != corev1.ClaimPending {
		_, err = b.claims.EditStatus(ctx, c, func(c *claim) {
			c.Status.Phase, c.Status.AccessModes, c.Status.Capacity = corev1.ClaimPending, nil, nil
		})
	}
	return err
}

// bind writes whichever of a binding's four parts are missing.
func (b *binder) bind(ctx context.Context, v *volume, c *claim) (err error) {
	if v.Spec.ClaimRef == nil || v.Spec.ClaimRef.UID != c.UID {
		if v, err = b.volumes.Edit(ctx, v, func(v *volume) { storage.Reserve(v, c) }); err != nil {
			return err
		}
	}
	if v, err = b.setPhase(ctx, v, corev1.VolumeBound, ""); err != nil {
		return err
	}
	if !metav1.HasAnnotation(c.ObjectMeta, volumehelper.AnnBindCompleted) {
		if c, err = b.claims.Edit(ctx, c, func(c *claim) { pointAt(c, v) }); err != nil {
			return err
		}
	}
	if status := boundStatus(c, v); !equality.Semantic.DeepEqual(status, c.Status) {
		_, err = b.claims.EditStatus(ctx, c, func(c *claim) { c.Status = status })
		return err
	}
	return b.expand(ctx, v, c)
}

func pointAt(c *claim, v *volume) {
	if c.Spec.VolumeName == "" {
		metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnBoundByController, "yes")
	}
	if localvolume.StateOf(v) != "" {
		nameProvisioner(c, localvolume.Provisioner)
	}
	c.Spec.VolumeName = v.Name
	metav1.SetMetaDataAnnotation(&c.ObjectMeta, volumehelper.AnnBindCompleted, "yes")
}

// boundStatus copies the size only as the claim becomes Bound. After that it is for resizers and nodes to raise.
func boundStatus(c *claim, v *volume) corev1.PersistentVolumeClaimStatus {
	status := *c.Status.DeepCopy()
	if status.Phase != corev1.ClaimBound {
		status.Capacity, status.CurrentVolumeAttributesClassName = v.Spec.Capacity.DeepCopy(), v.Spec.DeepCopy().VolumeAttributesClassName
		if before, err := resource.ParseQuantity(v.Annotations[sizeBeforeResize]); err == nil {
			status.Capacity[corev1.ResourceStorage] = before
		}
	}
	status.Phase, status.AccessModes = corev1.ClaimBound, slices.Clone(v.Spec.AccessModes)
	return status
}

// expand grows a local volume, whose size is only a figure. Any other is its driver's to grow.
func (b *binder) expand(ctx context.Context, v *volume, c *claim) (err error) {
	wanted := c.Spec.Resources.Requests.Storage()
	if wanted.Cmp(*c.Status.Capacity.Storage()) <= 0 {
		return nil
	}
	if localvolume.StateOf(v) == "" {
		b.claimEvents.Once(ctx, c, corev1.EventTypeNormal, "ExternalExpanding", "waiting for an external controller to expand this PVC to %s", wanted)
		return nil
	}
	if wanted.Cmp(*v.Spec.Capacity.Storage()) > 0 {
		if v, err = b.volumes.Edit(ctx, v, func(v *volume) { v.Spec.Capacity[corev1.ResourceStorage] = *wanted }); err != nil {
			return err
		}
	}
	if _, err = b.claims.EditStatus(ctx, c, func(c *claim) { c.Status.Capacity = v.Spec.Capacity.DeepCopy() }); err == nil {
		b.claimEvents.Normal(c, "VolumeResizeSuccessful", "Volume %s now has a size of %s", v.Name, v.Spec.Capacity.Storage())
	}
	return err
}
