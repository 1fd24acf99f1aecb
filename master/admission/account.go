package admission

import (
	"cmp"
	"context"
	"slices"
	"strconv"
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

	enforceMountableSecrets = "kubernetes.io/enforce-mountable-secrets"

	// accountWait covers a pod that follows its namespace at once.
	accountWait = 2 * time.Second
)

func (c *Chain) attachServiceAccount(ctx context.Context, request *registry.Request) error {
	pod := request.New.(*corev1.Pod)
	if c.NoAccounts {
		return nil
	}
	if pods.IsMirror(pod) {
		if pod.Spec.ServiceAccountName != "" || len(pods.Referenced(pod).Secrets) > 0 || slices.ContainsFunc(pod.Spec.Volumes, projectsToken) {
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

func projectsToken(volume corev1.Volume) bool {
	return volume.Projected != nil && slices.ContainsFunc(volume.Projected.Sources, func(source corev1.VolumeProjection) bool { return source.ServiceAccountToken != nil })
}

// checkMountableSecrets holds a pod to the Secrets that its account lists, if the account asks for that.
func (c *Chain) checkMountableSecrets(_ context.Context, request *registry.Request) error {
	pod, isPod := request.New.(*corev1.Pod)
	if !isPod || !stores(request) && request.Name != "ephemeralcontainers" {
		return nil
	}
	account := store.ViewOf(c.store, kinds.ServiceAccounts).Get(pod.Namespace, pod.Spec.ServiceAccountName)
	if account == nil {
		return nil
	}
	if enforced, _ := strconv.ParseBool(account.Annotations[enforceMountableSecrets]); !enforced {
		return nil
	}
	const refusal = "secret %q is not allowed because service account %s does not reference that secret"
	for _, name := range mountedSecrets(&pod.Spec) {
		if !slices.ContainsFunc(account.Secrets, func(listed corev1.ObjectReference) bool { return listed.Name == name }) {
			return forbid(request, refusal, name, account.Name)
		}
	}
	for _, secret := range pod.Spec.ImagePullSecrets {
		if !slices.Contains(account.ImagePullSecrets, secret) {
			return forbid(request, "image pull "+refusal, secret.Name, account.Name)
		}
	}
	return nil
}

// mountedSecrets lists the uses that an account can restrict.
func mountedSecrets(spec *corev1.PodSpec) (used []string) {
	for _, volume := range spec.Volumes {
		if volume.Secret != nil {
			used = append(used, volume.Secret.SecretName)
		}
	}
	for container := range pods.Containers(spec) {
		for _, variable := range container.Env {
			if variable.ValueFrom != nil && variable.ValueFrom.SecretKeyRef != nil {
				used = append(used, variable.ValueFrom.SecretKeyRef.Name)
			}
		}
		for _, source := range container.EnvFrom {
			if source.SecretRef != nil {
				used = append(used, source.SecretRef.Name)
			}
		}
	}
	return used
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
