package auth

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"skiff/internal/csinames"
	"skiff/internal/localvolume"
	"skiff/master/kinds"
	"skiff/master/storage"
	"skiff/master/store"
)

// mounts reports whether a pod on the node has such a volume bound to one of its claims.
func (a *Authorizer) mounts(node string, such func(*corev1.PersistentVolume) bool) bool {
	views := storage.In(a.Store)
	return slices.ContainsFunc(views.Pods.WithField(node), func(pod *corev1.Pod) bool { return slices.ContainsFunc(views.VolumesOf(pod), such) })
}

// mayUseVolume covers the volumes that the node mounts, and those whose directories it keeps.
// Admission says what it may write in the latter.
func (a *Authorizer) mayUseVolume(node string, request authorizer.Attributes) bool {
	volume := store.ViewOf(a.Store, kinds.PersistentVolumes).Get("", request.GetName())
	keeps := volume != nil && volume.Labels[localvolume.NodeLabel] == node
	if !request.IsReadOnly() {
		return keeps && request.GetVerb() == "patch"
	}
	terms, _ := request.GetLabelSelector()
	selectsOwn := request.GetVerb() != "get" && slices.ContainsFunc(terms, func(term labels.Requirement) bool {
		return term.Key() == localvolume.NodeLabel && term.Operator() == selection.Equals && term.Values().Has(node)
	})
	return keeps || selectsOwn || volume != nil && a.mounts(node, func(mounted *corev1.PersistentVolume) bool { return mounted.Name == volume.Name })
}

// mayReadAttachment lets a node watch for an attachment that is yet to be made.
func (a *Authorizer) mayReadAttachment(node, name string) bool {
	if attachment := store.ViewOf(a.Store, kinds.VolumeAttachments).Get("", name); attachment != nil {
		return attachment.Spec.NodeName == node
	}
	return a.mounts(node, func(volume *corev1.PersistentVolume) bool {
		return volume.Spec.CSI != nil && csinames.Attachment(volume.Spec.CSI.Driver, volume.Spec.CSI.VolumeHandle, node) == name
	})
}

// mountsWithSecret leaves out the secrets that are for the driver's controller.
func (a *Authorizer) mountsWithSecret(node string, secret corev1.SecretReference) bool {
	return secret.Name != "" && secret.Namespace != "" && a.mounts(node, func(volume *corev1.PersistentVolume) bool {
		source := volume.Spec.CSI
		return source != nil && slices.ContainsFunc([]*corev1.SecretReference{source.NodeStageSecretRef, source.NodePublishSecretRef, source.NodeExpandSecretRef},
			func(ref *corev1.SecretReference) bool { return ref != nil && *ref == secret })
	})
}
