package admission

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"

	"skiff/master/auth"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

const (
	// DefaultAccount and RootCAConfigMap exist in every namespace.
	DefaultAccount  = "default"
	RootCAConfigMap = "kube-root-ca.crt"

	tokenVolumePrefix = "kube-api-access-"
	tokenMountPath    = "/var/run/secrets/kubernetes.io/serviceaccount"
	// accountWait covers a pod that follows its namespace at once.
	accountWait = 2 * time.Second
)

func (c *Chain) attachServiceAccount(ctx context.Context, request *registry.Request) error {
	pod := request.New.(*corev1.Pod)
	if c.NoAccounts {
		return nil
	}
	if pods.IsMirror(pod) {
		if pod.Spec.ServiceAccountName != "" || len(pods.Referenced(pod).Secrets) > 0 {
			return forbid(request, "a mirror pod may not reference service accounts or secrets")
		}
		return nil
	}
	name := cmp.Or(pod.Spec.ServiceAccountName, DefaultAccount)
	pod.Spec.ServiceAccountName, pod.Spec.DeprecatedServiceAccount = name, name
	account := c.account(ctx, pod.Namespace, name)
	if account == nil {
		return forbid(request, "error looking up service account %s/%s: serviceaccount %q not found", pod.Namespace, name, name)
	}
	if len(pod.Spec.ImagePullSecrets) == 0 {
		pod.Spec.ImagePullSecrets = slices.Clone(account.ImagePullSecrets)
	}
	if ptr.Deref(pod.Spec.AutomountServiceAccountToken, ptr.Deref(account.AutomountServiceAccountToken, true)) {
		mountToken(&pod.Spec)
	}
	return nil
}

func (c *Chain) account(ctx context.Context, namespace, name string) *corev1.ServiceAccount {
	for deadline := time.Now().Add(accountWait); ; {
		seen := c.store.Revision()
		account := store.ViewOf(c.store, kinds.ServiceAccounts).Get(namespace, name)
		if account != nil || name != DefaultAccount {
			return account
		}
		waiting, cancel := context.WithDeadline(ctx, deadline)
		err := c.store.WaitFor(waiting, seen+1)
		cancel()
		if err != nil || time.Now().After(deadline) {
			return nil
		}
	}
}

func mountToken(spec *corev1.PodSpec) {
	existing := slices.IndexFunc(spec.Volumes, func(volume corev1.Volume) bool { return strings.HasPrefix(volume.Name, tokenVolumePrefix) })
	name := names.SimpleNameGenerator.GenerateName(tokenVolumePrefix)
	if existing >= 0 {
		name = spec.Volumes[existing].Name
	}
	mounted := false
	for container := range pods.Containers(spec) {
		if !slices.ContainsFunc(container.VolumeMounts, func(mount corev1.VolumeMount) bool { return mount.MountPath == tokenMountPath }) {
			container.VolumeMounts = append(container.VolumeMounts, corev1.VolumeMount{Name: name, ReadOnly: true, MountPath: tokenMountPath})
			mounted = true
		}
	}
	if mounted && existing < 0 {
		spec.Volumes = append(spec.Volumes, corev1.Volume{Name: name, VolumeSource: corev1.VolumeSource{Projected: tokenVolume()}})
	}
}

func tokenVolume() *corev1.ProjectedVolumeSource {
	return &corev1.ProjectedVolumeSource{
		DefaultMode: new(corev1.ProjectedVolumeSourceDefaultMode),
		Sources: []corev1.VolumeProjection{
			{ServiceAccountToken: &corev1.ServiceAccountTokenProjection{Path: corev1.ServiceAccountTokenKey, ExpirationSeconds: new(int64(auth.PodTokenLifetime))}},
			{ConfigMap: &corev1.ConfigMapProjection{
				LocalObjectReference: corev1.LocalObjectReference{Name: RootCAConfigMap},
				Items:                []corev1.KeyToPath{{Key: corev1.ServiceAccountRootCAKey, Path: corev1.ServiceAccountRootCAKey}},
			}},
			{DownwardAPI: &corev1.DownwardAPIProjection{Items: []corev1.DownwardAPIVolumeFile{
				{Path: corev1.ServiceAccountNamespaceKey, FieldRef: &corev1.ObjectFieldSelector{APIVersion: "v1", FieldPath: "metadata.namespace"}},
			}}},
		},
	}
}
