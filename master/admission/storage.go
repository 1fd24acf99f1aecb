package admission

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"skiff/internal/localvolume"
	"skiff/master/registry"
	"skiff/master/storage"
)

// checkExpansion lets a claim grow only if its class says that volumes can.
func (c *Chain) checkExpansion(_ context.Context, request *registry.Request) error {
	claim, _ := request.New.(*corev1.PersistentVolumeClaim)
	old, _ := request.Old.(*corev1.PersistentVolumeClaim)
	if claim == nil || old == nil || claim.Spec.Resources.Requests.Storage().Cmp(*old.Spec.Resources.Requests.Storage()) <= 0 {
		return nil
	}
	if class := storage.In(c.store).ClassOf(old); class == nil || !ptr.Deref(class.AllowVolumeExpansion, false) {
		return forbid(request, "only dynamically provisioned pvc can be resized and the storageclass that provisions the pvc must support resize")
	}
	return nil
}

// claimChangeProblem leaves a node only what it takes to report on an expansion.
func claimChangeProblem(request *registry.Request) string {
	claim, _ := request.New.(*corev1.PersistentVolumeClaim)
	old, _ := request.Old.(*corev1.PersistentVolumeClaim)
	if claim == nil || old == nil || request.Name != registry.Status {
		return "can only update the status of a claim"
	}
	rest, was := claim.DeepCopy(), &old.Status
	rest.TypeMeta, rest.ResourceVersion, rest.ManagedFields = old.TypeMeta, old.ResourceVersion, old.ManagedFields
	rest.Status.Capacity, rest.Status.Conditions = was.Capacity, was.Conditions
	rest.Status.AllocatedResources, rest.Status.AllocatedResourceStatuses = was.AllocatedResources, was.AllocatedResourceStatuses
	if !equality.Semantic.DeepEqual(rest, old) {
		return "can only update the capacity, conditions and allocated resources in a claim's status"
	}
	return ""
}

// volumeChangeProblem lets a node say what it has done with a directory that it keeps, and nothing else.
func volumeChangeProblem(node string, request *registry.Request) string {
	volume, _ := request.New.(*corev1.PersistentVolume)
	old, _ := request.Old.(*corev1.PersistentVolume)
	if volume == nil || old == nil || old.Labels[localvolume.NodeLabel] != node {
		return "can only report on the volumes that it keeps"
	}
	allowed := []localvolume.State{localvolume.StateOf(old)}
	if localvolume.Doomed(old) {
		allowed = append(allowed, localvolume.Deleted, localvolume.Foreign)
	}
	if localvolume.StateOf(old) == localvolume.Wanted {
		allowed = append(allowed, localvolume.Made)
	}
	rest := volume.DeepCopy()
	rest.TypeMeta, rest.ResourceVersion, rest.ManagedFields = old.TypeMeta, old.ResourceVersion, old.ManagedFields
	if rest.Annotations != nil {
		rest.Annotations[localvolume.StateAnnotation] = old.Annotations[localvolume.StateAnnotation]
	}
	if !slices.Contains(allowed, localvolume.StateOf(volume)) || !equality.Semantic.DeepEqual(rest, old) {
		return "can only report that it has made a wanted volume, or deleted a released one"
	}
	return ""
}
