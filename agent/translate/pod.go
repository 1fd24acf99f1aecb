// Package translate turns a pod's spec into what a container runtime is given:
// the CRI's sandbox and container configurations, variables, and the text of
// /etc/hosts and /etc/resolv.conf. [Unsupported] names what it cannot express.
package translate

import (
	"fmt"
	"os"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/node/util/sysctl"
	"k8s.io/component-helpers/resource"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/kubectl/pkg/util/qos"
	"k8s.io/utils/ptr"

	"skiff/agent/cgroups"
)

const (
	maxLabelLength    = 63
	maxHostnameLength = 64
)

// Sandbox describes the namespaces that the pod's containers share.
func Sandbox(pod *corev1.Pod, clusterDomain, logDir string) (*runtimeapi.PodSandboxConfig, error) {
	hostname, err := KernelHostname(pod, clusterDomain)
	if err != nil {
		return nil, err
	}
	config := &runtimeapi.PodSandboxConfig{
		Metadata:     &runtimeapi.PodSandboxMetadata{Name: pod.Name, Namespace: pod.Namespace, Uid: string(pod.UID)},
		Hostname:     hostname,
		LogDirectory: logDir,
		Labels:       pod.Labels,
		Annotations:  pod.Annotations,
		Linux: &runtimeapi.LinuxPodSandboxConfig{
			CgroupParent:    Cgroup(pod),
			Sysctls:         map[string]string{},
			SecurityContext: &runtimeapi.LinuxSandboxSecurityContext{NamespaceOptions: namespaces(pod), Privileged: anyPrivileged(pod)},
		},
	}
	for _, setting := range podSecurity(pod).Sysctls {
		config.Linux.Sysctls[sysctl.NormalizeName(setting.Name)] = setting.Value
	}
	for _, port := range HostPorts(pod) {
		config.PortMappings = append(config.PortMappings, &runtimeapi.PortMapping{
			Protocol:      runtimeapi.Protocol(runtimeapi.Protocol_value[string(port.Protocol)]),
			ContainerPort: port.ContainerPort,
			HostPort:      port.HostPort,
			HostIp:        port.HostIP,
		})
	}
	return config, nil
}

func anyPrivileged(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool {
		return c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
	})
}

// Cgroup is the path of the pod's control group.
func Cgroup(pod *corev1.Pod) string { return cgroups.PodGroup(string(pod.UID), qos.GetPodQOS(pod)) }

// IsSidecar reports whether an init container goes on running beside the others.
func IsSidecar(initContainer *corev1.Container) bool {
	return ptr.Deref(initContainer.RestartPolicy, "") == corev1.ContainerRestartPolicyAlways
}

// HostPorts lists the ports that the pod holds on its node.
func HostPorts(pod *corev1.Pod) []corev1.ContainerPort {
	var ports []corev1.ContainerPort
	for i := range pod.Spec.InitContainers {
		if container := &pod.Spec.InitContainers[i]; IsSidecar(container) {
			ports = append(ports, container.Ports...)
		}
	}
	for i := range pod.Spec.Containers {
		ports = append(ports, pod.Spec.Containers[i].Ports...)
	}
	return slices.DeleteFunc(ports, func(port corev1.ContainerPort) bool { return port.HostPort == 0 })
}

// PodLimits is what the pod as a whole may use. A container with no limit
// leaves the pod with none, unless the pod has its own.
func PodLimits(pod *corev1.Pod, capacity corev1.ResourceList) cgroups.Limits {
	requests, limits := resource.PodRequests(pod, resource.PodResourcesOptions{}), resource.PodLimits(pod, resource.PodResourcesOptions{})
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		own := containerLimits(pod, &container)
		if own.MilliCPU == 0 {
			delete(limits, corev1.ResourceCPU)
		}
		if own.MemoryBytes == 0 {
			delete(limits, corev1.ResourceMemory)
		}
	}
	return cgroups.Limits{
		RequestedMilliCPU: requests.Cpu().MilliValue(), MilliCPU: limits.Cpu().MilliValue(), MemoryBytes: limits.Memory().Value(),
		HugePages: hugePageLimits(capacity, limits),
	}
}

func namespaces(pod *corev1.Pod) *runtimeapi.NamespaceOption {
	options := &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER}
	if pod.Spec.HostNetwork {
		options.Network = runtimeapi.NamespaceMode_NODE
	}
	if !ptr.Deref(pod.Spec.HostUsers, true) {
		options.UsernsOptions = &runtimeapi.UserNamespace{Mode: runtimeapi.NamespaceMode_POD}
	}
	if pod.Spec.HostIPC {
		options.Ipc = runtimeapi.NamespaceMode_NODE
	}
	if pod.Spec.HostPID {
		options.Pid = runtimeapi.NamespaceMode_NODE
	} else if ptr.Deref(pod.Spec.ShareProcessNamespace, false) {
		options.Pid = runtimeapi.NamespaceMode_POD
	}
	return options
}

// hostname returns the pod's short name, and its full one if it has a subdomain.
func hostname(pod *corev1.Pod, clusterDomain string) (short, full string) {
	if pod.Spec.HostnameOverride != nil {
		return *pod.Spec.HostnameOverride, ""
	}
	if short = pod.Spec.Hostname; short == "" {
		short = pod.Name
	}
	if len(short) > maxLabelLength {
		short = strings.TrimRight(short[:maxLabelLength], "-.")
	}
	if pod.Spec.Subdomain != "" {
		full = fmt.Sprintf("%s.%s.%s.svc.%s", short, pod.Spec.Subdomain, pod.Namespace, clusterDomain)
	}
	return short, full
}

// KernelHostname is what uname says in the pod.
func KernelHostname(pod *corev1.Pod, clusterDomain string) (string, error) {
	if pod.Spec.HostNetwork {
		return os.Hostname()
	}
	short, full := hostname(pod, clusterDomain)
	if full == "" || !ptr.Deref(pod.Spec.SetHostnameAsFQDN, false) {
		return short, nil
	}
	if len(full) > maxHostnameLength {
		return "", fmt.Errorf("FQDN %s is too long (%d characters is the max, %d characters requested)", full, maxHostnameLength, len(full))
	}
	return full, nil
}
