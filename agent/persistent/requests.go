package persistent

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/csi"
	"skiff/internal/csinames"
)

const contextPrefix = "csi.storage.k8s.io/"

func capability(driver *csi.Driver, s source) *spec.VolumeCapability {
	modes := map[corev1.PersistentVolumeAccessMode]spec.VolumeCapability_AccessMode_Mode{
		corev1.ReadWriteOnce:    spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		corev1.ReadWriteOncePod: spec.VolumeCapability_AccessMode_SINGLE_NODE_WRITER,
		corev1.ReadOnlyMany:     spec.VolumeCapability_AccessMode_MULTI_NODE_READER_ONLY,
		corev1.ReadWriteMany:    spec.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER,
	}
	if driver.Can(spec.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER) {
		modes[corev1.ReadWriteOnce] = spec.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER
		modes[corev1.ReadWriteOncePod] = spec.VolumeCapability_AccessMode_SINGLE_NODE_SINGLE_WRITER
	}
	// The master has checked that there is one.
	wanted := &spec.VolumeCapability{AccessMode: &spec.VolumeCapability_AccessMode{Mode: modes[s.Spec.AccessModes[0]]}}
	if s.block() {
		wanted.AccessType = &spec.VolumeCapability_Block{Block: &spec.VolumeCapability_BlockVolume{}}
		return wanted
	}
	mount := &spec.VolumeCapability_MountVolume{FsType: s.Spec.CSI.FSType, MountFlags: s.options()}
	if group := s.fsGroup(); group != nil && driver.Can(spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP) {
		mount.VolumeMountGroup = strconv.FormatInt(*group, 10)
	}
	wanted.AccessType = &spec.VolumeCapability_Mount{Mount: mount}
	return wanted
}

// takesFSGroup reports whether it is the agent that gives a volume to the pod's group.
func takesFSGroup(driver *csi.Driver, s source, settings storagev1.CSIDriverSpec) bool {
	policy := ptr.Deref(settings.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	if policy == storagev1.NoneFSGroupPolicy || driver.Can(spec.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP) {
		return false
	}
	oneNode := slices.Contains(s.Spec.AccessModes, corev1.ReadWriteOnce) || slices.Contains(s.Spec.AccessModes, corev1.ReadWriteOncePod)
	return policy == storagev1.FileFSGroupPolicy || oneNode && s.Spec.CSI.FSType != ""
}

// secret is read for each call, and is kept nowhere.
func (m *Manager) secret(ctx context.Context, reference *corev1.SecretReference) (map[string]string, error) {
	values := map[string]string{}
	if reference == nil {
		return values, nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	secret, err := m.Client.CoreV1().Secrets(reference.Namespace).Get(ctx, reference.Name, metav1.GetOptions{})
	if err != nil {
		return nil, fmt.Errorf("failed to find the secret %s in the namespace %s: %w", reference.Name, reference.Namespace, err)
	}
	for key, value := range secret.Data {
		values[key] = string(value)
	}
	return values, nil
}

// introduce is what a driver is told of the volume and its pod when it publishes.
func (m *Manager) introduce(ctx context.Context, s source, settings storagev1.CSIDriverSpec) (attributes, secrets map[string]string, err error) {
	attributes = map[string]string{}
	maps.Copy(attributes, s.Spec.CSI.VolumeAttributes)
	if pod := s.pod; ptr.Deref(settings.PodInfoOnMount, false) {
		for key, value := range map[string]string{
			"pod.name": pod.Name, "pod.namespace": pod.Namespace, "pod.uid": string(pod.UID),
			"serviceAccount.name": pod.Spec.ServiceAccountName, "ephemeral": strconv.FormatBool(s.claim == nil),
		} {
			attributes[contextPrefix+key] = value
		}
	}
	if secrets, err = m.secret(ctx, s.Spec.CSI.NodePublishSecretRef); err != nil || len(settings.TokenRequests) == 0 {
		return attributes, secrets, err
	}
	holder := attributes
	if ptr.Deref(settings.ServiceAccountTokenInSecrets, false) {
		holder = secrets
	}
	holder[contextPrefix+"serviceAccount.tokens"], err = m.tokens(ctx, s.pod, settings.TokenRequests)
	return attributes, secrets, err
}

func (m *Manager) tokens(ctx context.Context, pod *corev1.Pod, wanted []storagev1.TokenRequest) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	byAudience := map[string]authenticationv1.TokenRequestStatus{}
	for _, one := range wanted {
		request := &authenticationv1.TokenRequest{Spec: authenticationv1.TokenRequestSpec{
			ExpirationSeconds: one.ExpirationSeconds,
			BoundObjectRef:    &authenticationv1.BoundObjectReference{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID},
		}}
		if one.Audience != "" {
			request.Spec.Audiences = []string{one.Audience}
		}
		issued, err := m.Client.CoreV1().ServiceAccounts(pod.Namespace).CreateToken(ctx, pod.Spec.ServiceAccountName, request, metav1.CreateOptions{})
		if err != nil {
			return "", fmt.Errorf("failed to fetch token: %w", err)
		}
		byAudience[one.Audience] = issued.Status
	}
	text, err := json.Marshal(byAudience)
	return string(text), err
}

func descriptionOf(mountPoint string) string {
	return filepath.Join(filepath.Dir(mountPoint), "vol_data.json")
}

// describe leaves the kubelet's note beside a mount point. Drivers read it to find their mounts after a restart.
func (m *Manager) describe(e entry, mountPoint string) error {
	if e.Block {
		return nil
	}
	text, _ := json.Marshal(map[string]string{ // strings always encode
		"specVolID": e.Label, "volumeHandle": e.Handle, "driverName": e.Driver, "nodeName": m.NodeName,
		"attachmentID": csinames.Attachment(e.Driver, e.Handle, m.NodeName), "volumeLifecycleMode": string(e.lifecycle()),
	})
	return os.WriteFile(descriptionOf(mountPoint), text, 0o644)
}

func (e entry) lifecycle() storagev1.VolumeLifecycleMode {
	if e.Inline {
		return storagev1.VolumeLifecycleEphemeral
	}
	return storagev1.VolumeLifecyclePersistent
}
