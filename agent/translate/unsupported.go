package translate

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	"k8s.io/utils/ptr"

	"skiff/agent/machine"
	"skiff/agent/persistent"
	"skiff/agent/volumes"
)

// safeSysctls cannot affect the node or another pod.
var safeSysctls = strings.Fields(`kernel.shm_rmid_forced net.ipv4.ip_local_port_range net.ipv4.tcp_syncookies
	net.ipv4.ping_group_range net.ipv4.ip_unprivileged_port_start net.ipv4.ip_local_reserved_ports
	net.ipv4.tcp_keepalive_time net.ipv4.tcp_fin_timeout net.ipv4.tcp_keepalive_intvl net.ipv4.tcp_keepalive_probes
	net.ipv4.tcp_rmem net.ipv4.tcp_wmem net.ipv4.tcp_slow_start_after_idle net.ipv4.tcp_notsent_lowat`)

// ForbiddenSysctl explains why the pod may not have its sysctls, or returns "".
func ForbiddenSysctl(pod *corev1.Pod, alsoAllowed []string) string {
	for _, setting := range podSecurity(pod).Sysctls {
		name := sysctl.NormalizeName(setting.Name)
		allows := func(pattern string) bool {
			prefix, wild := strings.CutSuffix(sysctl.NormalizeName(pattern), "*")
			return name == prefix || wild && strings.HasPrefix(name, prefix)
		}
		switch namespace, _, _ := sysctl.GetNamespace(name); {
		case !slices.Contains(safeSysctls, name) && !slices.ContainsFunc(alsoAllowed, allows):
			return fmt.Sprintf("forbidden sysctl: %q not allowlisted", name)
		case namespace == sysctl.UnknownNamespace:
			return fmt.Sprintf("forbidden sysctl: %q is not namespaced", name)
		case pod.Spec.HostNetwork && namespace == sysctl.NetNamespace:
			return fmt.Sprintf("forbidden sysctl: %q not allowed with host net enabled", name)
		case pod.Spec.HostIPC && namespace == sysctl.IPCNamespace:
			return fmt.Sprintf("forbidden sysctl: %q not allowed with host ipc enabled", name)
		}
	}
	return ""
}

// Unsupported names the fields of the pod that this node cannot honour.
// Ephemeral containers come later, and are checked by [UnsupportedIn].
func Unsupported(pod *corev1.Pod) (fields []string) {
	if !ptr.Deref(pod.Spec.HostUsers, true) && pod.Spec.HostNetwork {
		fields = append(fields, "spec.hostUsers: false with hostNetwork")
	}
	if len(pod.Spec.ResourceClaims) > 0 {
		fields = append(fields, "spec.resourceClaims")
	}
	for _, volume := range volumes.Used(pod) {
		if field := unsupportedVolume(volume); field != "" {
			fields = append(fields, fmt.Sprintf("spec.volumes[%s].%s", volume.Name, field))
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		fields = append(fields, UnsupportedIn(pod, &container)...)
	}
	return fields
}

func unsupportedVolume(volume *corev1.Volume) string {
	switch {
	case volume.EmptyDir != nil:
		if medium := volume.EmptyDir.Medium; medium != corev1.StorageMediumDefault && medium != corev1.StorageMediumMemory && !volumes.OnHugePages(medium) {
			return "emptyDir.medium: " + string(medium)
		}
	case volume.Projected != nil:
		for _, source := range volume.Projected.Sources {
			if name := persistent.UnionMember(source); !slices.Contains([]string{"", "configMap", "secret", "downwardAPI", "serviceAccountToken"}, name) {
				return "projected.sources." + name
			}
		}
	case volume.HostPath == nil && volume.Image == nil && !volumes.Projected(volume) && !persistent.Handles(volume):
		return persistent.UnionMember(volume.VolumeSource)
	}
	return ""
}

// UnsupportedIn names the fields of one container that this node cannot honour.
func UnsupportedIn(pod *corev1.Pod, container *corev1.Container) (fields []string) {
	refuse := func(field string) { fields = append(fields, field+" of container "+container.Name) }
	if len(container.Resources.Claims) > 0 {
		refuse("resources.claims")
	}
	for _, volume := range pod.Spec.Volumes {
		mounted := slices.ContainsFunc(container.VolumeMounts, func(m corev1.VolumeMount) bool { return m.Name == volume.Name })
		ephemeral := slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return c.Name == container.Name })
		if mounted && ephemeral && unsupportedVolume(&volume) != "" {
			refuse("volumeMounts[" + volume.Name + "]")
		}
	}
	security := effectiveSecurity(pod, container)
	if profile := security.AppArmorProfile; profile != nil && profile.Type != corev1.AppArmorProfileTypeUnconfined && !machine.HasAppArmor() {
		refuse("securityContext.appArmorProfile (AppArmor is not enabled on the node)")
	}
	if isSet(security.SELinuxOptions) && machine.HasSELinux() {
		refuse("securityContext.seLinuxOptions")
	}
	return fields
}

func isSet[T comparable](options *T) bool {
	var none T
	return options != nil && *options != none
}

// WithoutEffect names the security and resource settings that can mean nothing
// here, each with the reason. Kubernetes runs such a pod, and manifests count on that.
func WithoutEffect(pod *corev1.Pod) (settings []string) {
	for _, key := range []string{"kubernetes.io/ingress-bandwidth", "kubernetes.io/egress-bandwidth"} {
		if pod.Annotations[key] != "" {
			settings = append(settings, "the annotation "+key+" (traffic is not shaped)")
		}
	}
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		note := func(applies bool, field, why string) {
			if applies {
				settings = append(settings, fmt.Sprintf("securityContext.%s of container %s (%s)", field, container.Name, why))
			}
		}
		own, shared := ptr.Deref(container.SecurityContext, corev1.SecurityContext{}), podSecurity(pod)
		note(isSet(effectiveSecurity(pod, &container).SELinuxOptions), "seLinuxOptions", "SELinux is off")
		note(isSet(own.WindowsOptions) || isSet(shared.WindowsOptions), "windowsOptions", "this is Linux")
		if ptr.Deref(own.Privileged, false) {
			profile := cmp.Or(own.SeccompProfile, shared.SeccompProfile)
			note(profile != nil && profile.Type != corev1.SeccompProfileTypeUnconfined, "seccompProfile", "it is privileged")
			confined := effectiveSecurity(pod, &container).AppArmorProfile
			note(confined != nil && confined.Type == corev1.AppArmorProfileTypeRuntimeDefault, "appArmorProfile", "it is privileged")
			note(own.Capabilities != nil && len(own.Capabilities.Drop) > 0, "capabilities.drop", "it is privileged")
		}
	}
	return settings
}
