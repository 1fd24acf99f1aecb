// Package storage answers the questions about claims and volumes that several
// parts of the master ask, so that the binder, the scheduler and the authorizer agree.
package storage

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"

	"skiff/internal/localvolume"
	"skiff/master/kinds"
	"skiff/master/store"
)

// Either of these marks the default class.
const (
	DefaultAnnotation     = "storageclass.kubernetes.io/is-default-class"
	betaDefaultAnnotation = "storageclass.beta.kubernetes.io/is-default-class"
)

// Views reads the storage kinds.
type Views struct {
	Claims  store.View[*corev1.PersistentVolumeClaim]
	Volumes store.View[*corev1.PersistentVolume]
	Classes store.View[*storagev1.StorageClass]
	Pods    store.View[*corev1.Pod]
}

// In returns the views of a store.
func In(s *store.Store) Views {
	return Views{store.ViewOf(s, kinds.PersistentVolumeClaims), store.ViewOf(s, kinds.PersistentVolumes), store.ViewOf(s, kinds.StorageClasses), store.ViewOf(s, kinds.Pods)}
}

// DefaultClass names the newest class that is marked as the default, if any is.
// The one that the master made yields to every other, however old.
func (v Views) DefaultClass() *string {
	marked := slices.DeleteFunc(v.Classes.List(""), func(class *storagev1.StorageClass) bool {
		return class.Annotations[DefaultAnnotation] != "true" && class.Annotations[betaDefaultAnnotation] != "true"
	})
	if len(marked) > 1 {
		marked = slices.DeleteFunc(marked, func(class *storagev1.StorageClass) bool { return class.Name == localvolume.Class })
	}
	if len(marked) == 0 {
		return nil
	}
	return new(slices.MaxFunc(marked, func(a, b *storagev1.StorageClass) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) }).Name)
}

// DefaultFor is the class for a claim that names none. Manifests from a cluster without a default point such
// a claim at a volume without a class. The master's own class would keep the two apart, and could not serve the claim.
func (v Views) DefaultFor(claim *corev1.PersistentVolumeClaim) *string {
	class, named := v.DefaultClass(), v.Volumes.Get("", claim.Spec.VolumeName)
	pointed := claim.Spec.Selector != nil || claim.Spec.VolumeName != "" && (named == nil || volumehelper.GetPersistentVolumeClass(named) == "")
	if pointed && ptr.Deref(class, "") == localvolume.Class {
		return nil
	}
	return class
}

// ClassOf is nil if the claim names no class that exists, or that the master's own stands in for.
func (v Views) ClassOf(claim *corev1.PersistentVolumeClaim) *storagev1.StorageClass {
	name := volumehelper.GetPersistentVolumeClaimClass(claim)
	if name == localvolume.Alias && v.Classes.Absent("", name) {
		name = localvolume.Class
	}
	return v.Classes.Get("", name)
}

// WaitsForPod reports whether the scheduler decides where the class's claims get their volumes.
func WaitsForPod(class *storagev1.StorageClass) bool {
	return class != nil && ptr.Deref(class.VolumeBindingMode, "") == storagev1.VolumeBindingWaitForFirstConsumer
}

// VolumeOf returns the volume that the claim names, if that names the claim too.
// A claim's word alone is worth nothing, since its owner can name any volume.
func (v Views) VolumeOf(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	if claim == nil {
		return nil
	}
	if volume := v.Volumes.Get("", claim.Spec.VolumeName); volume != nil && volumehelper.IsVolumeBoundToClaim(volume, claim) {
		return volume
	}
	return nil
}

// VolumesOf returns the volumes that are bound to the pod's claims.
func (v Views) VolumesOf(pod *corev1.Pod) (found []*corev1.PersistentVolume) {
	for i := range pod.Spec.Volumes {
		if name := kinds.ClaimOf(pod, &pod.Spec.Volumes[i]); name != "" {
			if volume := v.VolumeOf(v.Claims.Get(pod.Namespace, name)); volume != nil {
				found = append(found, volume)
			}
		}
	}
	return found
}

// Users returns the pods that use the claim, in no order. A pod's ephemeral
// volume does not use another's claim that happens to have its name.
func (v Views) Users(claim *corev1.PersistentVolumeClaim) []*corev1.Pod {
	return slices.DeleteFunc(v.Pods.Indexed(kinds.ClaimIndex, kinds.ClaimKey(claim.Namespace, claim.Name)), func(pod *corev1.Pod) bool {
		return !Names(pod, claim) && ephemeral.VolumeIsForPod(pod, claim) != nil
	})
}

// Names reports whether the pod asks for the claim by name, and not as an ephemeral volume.
func Names(pod *corev1.Pod, claim *corev1.PersistentVolumeClaim) bool {
	return slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == claim.Name
	})
}

// Reserved returns the volume that has been set aside for the claim and suits it. Its class and labels do not matter.
func (v Views) Reserved(claim *corev1.PersistentVolumeClaim) *corev1.PersistentVolume {
	found := slices.DeleteFunc(v.Volumes.Indexed(kinds.ClaimIndex, kinds.ClaimKey(claim.Namespace, claim.Name)), func(volume *corev1.PersistentVolume) bool {
		return !volumehelper.IsVolumeBoundToClaim(volume, claim) || Mismatch(volume, claim) != ""
	})
	if len(found) == 0 {
		return nil
	}
	return slices.MinFunc(found, leastWaste)
}

// Free returns the unclaimed volumes that would do for the claim, the best first.
func (v Views) Free(claim *corev1.PersistentVolumeClaim) []*corev1.PersistentVolume {
	selector, err := metav1.LabelSelectorAsSelector(cmp.Or(claim.Spec.Selector, &metav1.LabelSelector{}))
	found := slices.DeleteFunc(v.Volumes.Indexed(kinds.UnboundIndex, volumehelper.GetPersistentVolumeClaimClass(claim)), func(volume *corev1.PersistentVolume) bool {
		return err != nil || Mismatch(volume, claim) != "" || !selector.Matches(labels.Set(volume.Labels))
	})
	slices.SortFunc(found, leastWaste)
	return found
}

func leastWaste(a, b *corev1.PersistentVolume) int {
	return cmp.Or(cmp.Compare(len(a.Spec.AccessModes), len(b.Spec.AccessModes)), a.Spec.Capacity.Storage().Cmp(*b.Spec.Capacity.Storage()), cmp.Compare(a.Name, b.Name))
}

// Mismatch says why the volume cannot serve the claim, their storage classes aside.
func Mismatch(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) string {
	switch state := localvolume.StateOf(volume); {
	case volume.DeletionTimestamp != nil:
		return "the volume is marked for deletion"
	case state == localvolume.Wanted || state == localvolume.Deleted:
		return "its directory does not exist"
	case volume.Spec.Capacity.Storage().Cmp(*claim.Spec.Resources.Requests.Storage()) < 0:
		return "requested PV is too small"
	case ptr.Deref(volume.Spec.VolumeAttributesClassName, "") != ptr.Deref(claim.Spec.VolumeAttributesClassName, ""):
		return "volumeAttributesClassName does not match"
	case volumehelper.CheckVolumeModeMismatches(&claim.Spec, &volume.Spec):
		return "incompatible volumeMode"
	case !volumehelper.CheckAccessModes(claim, volume):
		return "incompatible accessMode"
	}
	return ""
}

// Reserve points the volume at the claim. The annotation tells a choice that can be undone from a person's.
func Reserve(volume *corev1.PersistentVolume, claim *corev1.PersistentVolumeClaim) {
	if volume.Spec.ClaimRef == nil {
		metav1.SetMetaDataAnnotation(&volume.ObjectMeta, volumehelper.AnnBoundByController, "yes")
	}
	volume.Spec.ClaimRef = Reference(claim)
}

// Reference is a volume's claimRef.
func Reference(claim *corev1.PersistentVolumeClaim) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1", Kind: kinds.PersistentVolumeClaims.GVK.Kind, Namespace: claim.Namespace, Name: claim.Name, UID: claim.UID, ResourceVersion: claim.ResourceVersion,
	}
}

// MakesLocal reports whether the node can be asked for a local volume now.
func MakesLocal(node *corev1.Node) bool {
	return node.Annotations[localvolume.DirAnnotation] != "" && node.Labels[corev1.LabelHostname] != "" &&
		slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue
		})
}
