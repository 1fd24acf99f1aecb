// Package localvolume is what the master and the agents agree on about the
// volumes of Skiff's own provisioner, which are directories on one node.
//
// The master writes each PersistentVolume, so a node chooses neither its claim nor
// its node. The node makes and deletes the directory, and answers in [StateAnnotation].
package localvolume

import (
	"path/filepath"

	corev1 "k8s.io/api/core/v1"
)

const (
	// Provisioner is the name that a StorageClass gives.
	Provisioner = "skiff.io/local"
	// Class is the StorageClass that the master makes.
	Class = "skiff-local"
	// Alias is k3s's name for the same sort of storage. It is no object, so that anyone can make a class of that name.
	Alias = "local-path"

	// DirAnnotation on a Node says where it keeps such volumes. Without it a node gets none.
	DirAnnotation = "skiff.io/volumes-dir"
	// NodeLabel on a volume names the node that has it.
	NodeLabel = "skiff.io/node"
	// StateAnnotation on a volume holds its [State].
	StateAnnotation = "skiff.io/directory"
	// Finalizer holds a volume until its node has done what the reclaim policy asks.
	Finalizer = "skiff.io/local-volume"
)

// State says how it stands with a volume's directory. It is empty for any other sort of volume.
type State string

// The master sets Wanted, and the node the others.
const (
	Wanted  State = "wanted"
	Made    State = "made"
	Deleted State = "deleted"
	// Foreign is a node's refusal to delete a directory that it did not make for this very object.
	Foreign State = "foreign"
)

// StateOf returns the volume's state.
func StateOf(volume *corev1.PersistentVolume) State {
	return State(volume.Annotations[StateAnnotation])
}

// Path is what pods mount of a volume.
func Path(dir, volume string) string { return filepath.Join(dir, volume, "data") }

// Doomed reports whether the volume's data is to be deleted. Nothing else ever allows that.
func Doomed(volume *corev1.PersistentVolume) bool {
	return volume.Status.Phase == corev1.VolumeReleased && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete &&
		volume.Spec.ClaimRef != nil && volume.Spec.ClaimRef.UID != "" // the phase lags when someone frees the volume for another claim
}
