// Package csinames spells the names by which the master, the nodes and the
// drivers' sidecars know a CSI volume. They are upstream's.
package csinames

import (
	"crypto/sha256"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

const prefix = "kubernetes.io/csi/"

// Unique is a volume's name in a Node's volumesInUse and volumesAttached.
func Unique(driver, handle string) corev1.UniqueVolumeName {
	return corev1.UniqueVolumeName(prefix + driver + "^" + handle)
}

// Split undoes Unique. A handle may hold any text, and a driver's name no caret.
func Split(name corev1.UniqueVolumeName) (driver, handle string, isCSI bool) {
	rest, prefixed := strings.CutPrefix(string(name), prefix)
	driver, handle, isCSI = strings.Cut(rest, "^")
	return driver, handle, prefixed && isCSI
}

// Attachment is the name of the VolumeAttachment of a volume to a node.
func Attachment(driver, handle, node string) string {
	return fmt.Sprintf("csi-%x", sha256.Sum256([]byte(handle+driver+node)))
}
