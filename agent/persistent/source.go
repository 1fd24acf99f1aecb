package persistent

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	storagehelpers "k8s.io/component-helpers/storage/volume"
	"k8s.io/utils/ptr"
)

const groupAnnotation = "pv.beta.kubernetes.io/gid"

// Handles reports whether a volume is this package's.
func Handles(volume *corev1.Volume) bool {
	return volume.PersistentVolumeClaim != nil || volume.Ephemeral != nil || volume.NFS != nil || volume.Glusterfs != nil || volume.CSI != nil
}

// ClaimName is the name of a volume's claim, or empty.
func ClaimName(pod *corev1.Pod, volume *corev1.Volume) string {
	switch {
	case volume.PersistentVolumeClaim != nil:
		return volume.PersistentVolumeClaim.ClaimName
	case volume.Ephemeral != nil:
		return ephemeral.VolumeClaimName(pod, volume)
	}
	return ""
}

func idOf(pod *corev1.Pod, volume *corev1.Volume) useID {
	if claim := ClaimName(pod, volume); claim != "" {
		return useID{string(pod.UID), "claim/" + claim}
	}
	return useID{string(pod.UID), "volume/" + volume.Name}
}

// source is what a pod's volume comes to. An inline one is restated as a PersistentVolume.
type source struct {
	*corev1.PersistentVolume
	pod *corev1.Pod
	// claim is nil for an inline volume.
	claim    *corev1.PersistentVolumeClaim
	readOnly bool
}

func (m *Manager) resolve(ctx context.Context, pod *corev1.Pod, volume *corev1.Volume) (s source, err error) {
	s = source{pod: pod}
	if name := ClaimName(pod, volume); name == "" {
		s.PersistentVolume = restate(pod, volume)
	} else {
		if s.claim, s.PersistentVolume, err = m.resolveClaim(ctx, pod, volume, name); err != nil {
			return s, err
		}
		s.readOnly = !slices.ContainsFunc(pod.Spec.Volumes, func(other corev1.Volume) bool {
			return ClaimName(pod, &other) == name && (other.PersistentVolumeClaim == nil || !other.PersistentVolumeClaim.ReadOnly)
		})
	}
	from := &s.Spec
	s.readOnly = s.readOnly || from.NFS != nil && from.NFS.ReadOnly || from.Glusterfs != nil && from.Glusterfs.ReadOnly || from.CSI != nil && from.CSI.ReadOnly
	return s, nil
}

func (m *Manager) resolveClaim(ctx context.Context, pod *corev1.Pod, volume *corev1.Volume, name string) (*corev1.PersistentVolumeClaim, *corev1.PersistentVolume, error) {
	claim, err := m.claims.Get(ctx, string(pod.UID), pod.Namespace, name)
	if err == nil && volume.Ephemeral != nil {
		err = ephemeral.VolumeIsForPod(pod, claim)
	}
	if err != nil {
		return nil, nil, err
	}
	// A claim is kept for the pods that have begun to use it, through reboots too.
	if claim.DeletionTimestamp != nil && !begun(pod) {
		return nil, nil, fmt.Errorf("error processing PVC %s/%s: PVC is being deleted", pod.Namespace, name)
	}
	if claim.Status.Phase != corev1.ClaimBound || claim.Spec.VolumeName == "" {
		return nil, nil, fmt.Errorf("error processing PVC %s/%s: PVC is not bound", pod.Namespace, name)
	}
	bound, err := m.volumes.Get(ctx, string(pod.UID), "", claim.Spec.VolumeName)
	if err == nil && (bound.Spec.ClaimRef == nil || bound.Spec.ClaimRef.UID != claim.UID) {
		err = fmt.Errorf("volume %s is not bound to the claim %s/%s", bound.Name, pod.Namespace, name)
	}
	return claim, bound, err
}

func begun(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), func(c corev1.ContainerStatus) bool { return c.ContainerID != "" })
}

// confirm asks the master where the node's copies will not do. A new pod may find the copy of an earlier
// claim of the same name. And while the node was away, a server's volume may have gone to a pod elsewhere;
// the master shows a claim only to the nodes of its pods.
func (m *Manager) confirm(ctx context.Context, s source) error {
	if s.claim == nil || begun(s.pod) && (s.Spec.NFS == nil || s.readOnly || s.manyWriters()) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	claim, err := m.Client.CoreV1().PersistentVolumeClaims(s.claim.Namespace).Get(ctx, s.claim.Name, metav1.GetOptions{})
	if err == nil && claim.UID != s.claim.UID {
		err = fmt.Errorf("the claim %s has been replaced, and the node has yet to hear of its volume", claim.Name)
	}
	return err
}

func restate(pod *corev1.Pod, volume *corev1.Volume) *corev1.PersistentVolume {
	restated := &corev1.PersistentVolume{}
	restated.Name, restated.Spec.NFS = volume.Name, volume.NFS
	restated.Spec.AccessModes = []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce}
	if v := volume.Glusterfs; v != nil {
		restated.Spec.Glusterfs = &corev1.GlusterfsPersistentVolumeSource{EndpointsName: v.EndpointsName, Path: v.Path, ReadOnly: v.ReadOnly}
	}
	if v := volume.CSI; v != nil {
		restated.Spec.CSI = &corev1.CSIPersistentVolumeSource{
			Driver: v.Driver, VolumeHandle: fmt.Sprintf("csi-%x", sha256.Sum256([]byte(string(pod.UID)+volume.Name))),
			ReadOnly: ptr.Deref(v.ReadOnly, false), FSType: ptr.Deref(v.FSType, ""), VolumeAttributes: v.VolumeAttributes,
		}
		if secret := v.NodePublishSecretRef; secret != nil {
			restated.Spec.CSI.NodePublishSecretRef = &corev1.SecretReference{Namespace: pod.Namespace, Name: secret.Name}
		}
	}
	return restated
}

func (s source) block() bool {
	return ptr.Deref(s.Spec.VolumeMode, "") == corev1.PersistentVolumeBlock
}

func (s source) manyWriters() bool { return slices.Contains(s.Spec.AccessModes, corev1.ReadWriteMany) }

// options are the volume's mount options.
func (s source) options() []string {
	if text := s.Annotations[corev1.MountOptionAnnotation]; text != "" {
		return strings.Split(text, ",")
	}
	return slices.Clone(s.Spec.MountOptions)
}

// hasOption allows for several options in one item of the list.
func (s source) hasOption(name string) bool {
	return slices.Contains(strings.Split(strings.Join(s.options(), ","), ","), name)
}

func (s source) fsGroup() *int64 {
	return ptr.Deref(s.pod.Spec.SecurityContext, corev1.PodSecurityContext{}).FSGroup
}

// plan works out a use's entry. It may hang on a path of the node.
func (m *Manager) plan(ctx context.Context, id useID, s source) (e entry, err error) {
	e = entry{
		useID: id, Label: s.Name, Volume: "volume/" + s.Name, Mounted: Mounted{Block: s.block(), ReadOnly: s.readOnly},
		OnePod: slices.Contains(s.Spec.AccessModes, corev1.ReadWriteOncePod),
	}
	if s.claim == nil {
		e.Volume = id.PodUID + "/" + id.Name
	} else {
		e.Size = s.claim.Status.Capacity.Storage().Value()
	}
	if group, err := strconv.ParseInt(s.Annotations[groupAnnotation], 10, 32); err == nil && group >= 0 {
		e.Group = &group
	}
	if err := m.confirm(ctx, s); err != nil {
		return e, err
	}
	if s.Spec.NodeAffinity != nil {
		node, err := m.awaitNode(ctx, func(*corev1.Node) bool { return true })
		if err == nil {
			err = storagehelpers.CheckNodeAffinity(s.PersistentVolume, node.Labels)
		}
		if err != nil {
			return e, failedStep{"NodeAffinity check", err}
		}
	}
	if s.Spec.CSI != nil {
		return m.planDriven(ctx, e, s)
	}
	e.ReadOnly = e.ReadOnly || s.hasOption("ro")
	switch from := &s.Spec; {
	case from.Local != nil:
		return m.planLocal(e, s)
	case from.HostPath != nil:
		e.Kind, e.Path = hostPath, from.HostPath.Path
	case from.NFS != nil:
		e.Kind, e.Path = nfs, m.podPath(e, "nfs")
	case from.Glusterfs != nil:
		e.Kind, e.Path = glusterFS, m.podPath(e, "glusterfs")
	default:
		return e, fmt.Errorf("its source is %s, which Skiff cannot mount; use that storage's CSI driver", UnionMember(from.PersistentVolumeSource))
	}
	if e.Block {
		return e, errors.New("only local and CSI volumes can have volumeMode Block")
	}
	return e, nil
}

// UnionMember is the API's name for the member of a union that is set.
func UnionMember[Union corev1.VolumeSource | corev1.PersistentVolumeSource | corev1.VolumeProjection](union Union) string {
	for field, value := range reflect.ValueOf(union).Fields() {
		if !value.IsZero() {
			name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
			return name
		}
	}
	return ""
}
