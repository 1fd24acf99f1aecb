package kinds

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"skiff/internal/csinames"
)

// Indexes of the storage kinds.
const (
	// ClaimIndex finds by [ClaimKey] the pods that use a claim, and the volumes that name it.
	ClaimIndex = "claim"
	// UnboundIndex finds by storage class the claims that name no volume, and the volumes that name no claim.
	UnboundIndex = "unbound"
	// VolumeIndex finds the claims and the attachments that name a PersistentVolume.
	VolumeIndex = "volume"
	// DiskIndex finds by a CSI volume's unique name its PersistentVolumes, the attachments
	// that the master made for it, and the nodes that list it as attached.
	DiskIndex = "disk"
	// NodeIndex finds a node's attachments.
	NodeIndex = "node"

	// DiskAnnotation holds the unique name on an attachment, which may outlast its PersistentVolume.
	DiskAnnotation = "skiff.io/volume"
)

// ClaimKey is the value in ClaimIndex.
func ClaimKey(namespace, name string) string { return namespace + "/" + name }

// ClaimOf names the claim behind one of a pod's volumes, if there is one.
func ClaimOf(pod *corev1.Pod, v *corev1.Volume) string {
	switch {
	case v.PersistentVolumeClaim != nil:
		return v.PersistentVolumeClaim.ClaimName
	case v.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, v)
	}
	return ""
}

// DiskOf is the unique name of a CSI volume, and empty for any other.
func DiskOf(v *corev1.PersistentVolume) string {
	if v == nil || v.Spec.CSI == nil {
		return ""
	}
	return string(csinames.Unique(v.Spec.CSI.Driver, v.Spec.CSI.VolumeHandle))
}

func podIndexes(pod *corev1.Pod) (keys []IndexKey) {
	for i := range pod.Spec.Volumes {
		if name := ClaimOf(pod, &pod.Spec.Volumes[i]); name != "" {
			keys = append(keys, IndexKey{ClaimIndex, ClaimKey(pod.Namespace, name)})
		}
	}
	return keys
}

func nodeIndexes(node *corev1.Node) (keys []IndexKey) {
	for _, attached := range node.Status.VolumesAttached {
		keys = append(keys, IndexKey{DiskIndex, string(attached.Name)})
	}
	return keys
}

func volumeIndexes(v *volume) []IndexKey {
	keys := []IndexKey{{UnboundIndex, volumehelper.GetPersistentVolumeClass(v)}}
	if ref := v.Spec.ClaimRef; ref != nil {
		keys[0] = IndexKey{ClaimIndex, ClaimKey(ref.Namespace, ref.Name)}
	}
	if disk := DiskOf(v); disk != "" {
		keys = append(keys, IndexKey{DiskIndex, disk})
	}
	return keys
}

func claimIndexes(c *claim) []IndexKey {
	if c.Spec.VolumeName == "" {
		return []IndexKey{{UnboundIndex, volumehelper.GetPersistentVolumeClaimClass(c)}}
	}
	return []IndexKey{{VolumeIndex, c.Spec.VolumeName}}
}

func attachmentIndexes(a *attachment) []IndexKey {
	keys := []IndexKey{{NodeIndex, a.Spec.NodeName}}
	if name := a.Spec.Source.PersistentVolumeName; name != nil {
		keys = append(keys, IndexKey{VolumeIndex, *name})
	}
	if disk := a.Annotations[DiskAnnotation]; disk != "" {
		keys = append(keys, IndexKey{DiskIndex, disk})
	}
	return keys
}
