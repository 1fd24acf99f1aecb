package podspec

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	netutils "k8s.io/utils/net"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// DefaultStatus makes podIP and podIPs agree, the older field winning.
func DefaultStatus(status *corev1.PodStatus) {
	switch {
	case status.PodIP != "" && (len(status.PodIPs) == 0 || status.PodIPs[0].IP != status.PodIP):
		status.PodIPs = []corev1.PodIP{{IP: status.PodIP}}
	case len(status.PodIPs) > 0:
		fill.Set(&status.PodIP, status.PodIPs[0].IP)
	}
	for _, list := range [][]corev1.ContainerStatus{status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses} {
		for i := range list {
			fill.Resources(list[i].AllocatedResources)
			if r := list[i].Resources; r != nil {
				fill.Resources(r.Limits, r.Requests)
			}
		}
	}
}

// PrepareStatus keeps what a node may not change, or an older one does not know.
func PrepareStatus(pod, old *corev1.Pod) {
	pod.OwnerReferences = old.OwnerReferences
	fill.Zero(&pod.Status.QOSClass, old.Status.QOSClass)
	fill.Zero(&pod.Status.ObservedGeneration, old.Status.ObservedGeneration)
}

// ValidateStatus checks a write to a pod's status.
func ValidateStatus(root check.At, pod, old *corev1.Pod) {
	ValidateFixedAnnotations(root, pod, old)
	at, status := root.Field("status"), &pod.Status
	check.AtLeast(at.Field("observedGeneration"), status.ObservedGeneration, 0)
	for i, condition := range status.Conditions {
		switch condition.Type {
		case corev1.PodScheduled, corev1.PodReady, corev1.PodInitialized, corev1.ContainersReady, corev1.PodReadyToStartContainers:
		default:
			at.Field("conditions").Index(i).Field("Type").QualifiedName(string(condition.Type))
		}
		check.AtLeast(at.Field("conditions").Index(i).Field("observedGeneration"), condition.ObservedGeneration, 0)
	}
	if status.NominatedNodeName != old.Status.NominatedNodeName {
		at.Field("nominatedNodeName").OptionalDNSSubdomain(status.NominatedNodeName)
	}
	if status.QOSClass != old.Status.QOSClass {
		at.Field("qosClass").Immutable(status.QOSClass, old.Status.QOSClass)
	}
	spec := &old.Spec
	containerStatuses(at.Field("containerStatuses"), status.ContainerStatuses, old.Status.ContainerStatuses, spec)
	containerStatuses(at.Field("initContainerStatuses"), status.InitContainerStatuses, old.Status.InitContainerStatuses, spec)
	containerStatuses(at.Field("ephemeralContainerStatuses"), status.EphemeralContainerStatuses, old.Status.EphemeralContainerStatuses, spec)
	for i := range status.EphemeralContainerStatuses {
		at.Field("ephemeralContainerStatuses").Index(i).Field("allocatedResourcesStatus").
			ForbidIf(len(status.EphemeralContainerStatuses[i].AllocatedResourcesStatus) > 0, "must not be specified for an ephemeral container")
	}
	resourceHealth(at.Field("containerStatuses"), status.ContainerStatuses, spec.Containers)
	resourceHealth(at.Field("initContainerStatuses"), status.InitContainerStatuses, spec.InitContainers)
	if status.ExtendedResourceClaimStatus != nil {
		extendedClaim(at.Field("extendedResourceClaimStatus"), status.ExtendedResourceClaimStatus, spec)
	}
	claimStatuses(at.Field("resourceClaimStatuses"), status.ResourceClaimStatuses, spec.ResourceClaims)
	onePerFamily(at.Field("podIPs"), status.PodIPs, func(ip corev1.PodIP) string { return ip.IP })
	onePerFamily(at.Field("hostIPs"), status.HostIPs, func(ip corev1.HostIP) string { return ip.IP })
	if len(status.HostIPs) > 0 && status.HostIPs[0].IP != status.HostIP {
		at.Field("hostIPs").Index(0).Field("ip").Invalid(status.HostIPs[0].IP, "must be equal to `hostIP`")
	}
}

func onePerFamily[T any](at check.At, items []T, address func(T) string) {
	for i, item := range items {
		at.Index(i).IP(address(item))
	}
	if len(items) > 2 || len(items) == 2 && netutils.IPFamilyOfString(address(items[0])) == netutils.IPFamilyOfString(address(items[1])) {
		at.Invalid(items, "may specify no more than one IP for each IP family")
	}
}

func containerStatuses(list check.At, statuses, old []corev1.ContainerStatus, spec *corev1.PodSpec) {
	for i := range statuses {
		status := &statuses[i]
		if user := status.User; user != nil && user.Linux != nil {
			at := list.Index(i).Field("user", "linux")
			at.ForbidIf(isWindows(spec), "cannot be set for a windows pod")
			check.Between(at.Field("uid"), user.Linux.UID, 0, 1<<32-1)
			unixID(at.Field("gid"), &user.Linux.GID)
			for j := range user.Linux.SupplementalGroups {
				unixID(at.Field("supplementalGroups").Index(j), &user.Linux.SupplementalGroups[j])
			}
		}
		if status.State.Terminated != nil {
			continue
		}
		for j := range old {
			if ended := old[j].State.Terminated; old[j].Name == status.Name && ended != nil {
				list.Index(i).Field("state").ForbidIf(!mayRestart(spec, status.Name, ended.ExitCode), "may not be transitioned to non-terminated state")
			}
		}
	}
}

// mayRestart reports whether any policy or rule could start a container again.
func mayRestart(spec *corev1.PodSpec, name string, exitCode int32) bool {
	policy := spec.RestartPolicy
	for c := range allContainers(spec) {
		for _, rule := range c.RestartPolicyRules {
			if c.Name == name || rule.Action == corev1.ContainerRestartRuleActionRestartAllContainers {
				return true
			}
		}
		if c.Name == name && c.list == ephemeralContainers {
			return false
		}
		if c.Name == name && c.RestartPolicy != nil {
			policy = corev1.RestartPolicy(*c.RestartPolicy)
		}
	}
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && exitCode != 0
}

func claimStatuses(list check.At, statuses []corev1.PodResourceClaimStatus, claims []corev1.PodResourceClaim) {
	seen := check.Seen[string]{}
	for i, status := range statuses {
		at := list.Index(i).Field("name")
		if !slices.ContainsFunc(claims, func(c corev1.PodResourceClaim) bool { return c.Name == status.Name }) {
			at.Invalid(status.Name, "must match the name of an entry in `spec.resourceClaims`")
		}
		seen.Once(at, status.Name)
		if status.ResourceClaimName != nil {
			at.DNSSubdomain(*status.ResourceClaimName)
		}
	}
}

// resourceHealth lets a node report only on the devices that a container asked for.
func resourceHealth(list check.At, statuses []corev1.ContainerStatus, containers []corev1.Container) {
	for i := range statuses {
		for j, report := range statuses[i].AllocatedResourcesStatus {
			at := list.Index(i).Field("allocatedResourcesStatus").Index(j)
			k := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == statuses[i].Name })
			if k >= 0 && !asksFor(&containers[k].Resources, report.Name) {
				at.Field("name").Invalid(report.Name, "must match one of the container's resource requests or claims")
			}
			devices := check.Seen[corev1.ResourceID]{}
			for k, device := range report.Resources {
				check.OneOf(at.Field("resources").Index(k).Field("health"), device.Health,
					corev1.ResourceHealthStatusHealthy, corev1.ResourceHealthStatusUnhealthy, corev1.ResourceHealthStatusUnknown)
				devices.Once(at.Field("resources").Index(k).Field("resourceID"), device.ResourceID)
			}
		}
	}
}

func asksFor(resources *corev1.ResourceRequirements, name corev1.ResourceName) bool {
	_, requested := resources.Requests[name]
	return requested || slices.ContainsFunc(resources.Claims, func(claim corev1.ResourceClaim) bool {
		return string(name) == strings.TrimSuffix("claim:"+claim.Name+"/"+claim.Request, "/")
	})
}

func extendedClaim(at check.At, status *corev1.PodExtendedResourceClaimStatus, spec *corev1.PodSpec) {
	at.Field("resourceClaimName").RequiredDNSSubdomain(status.ResourceClaimName)
	list := at.Field("requestMappings")
	list.RequireIf(len(status.RequestMappings) == 0, "at least one request mapping is required")
	containers := slices.Concat(spec.InitContainers, spec.Containers)
	for i, mapping := range status.RequestMappings {
		at.Field("requestName").DNSLabel(mapping.RequestName)
		at := list.Index(i)
		if j := slices.IndexFunc(containers, func(c corev1.Container) bool { return c.Name == mapping.ContainerName }); j < 0 {
			at.Field("containerName").Invalid(mapping.ContainerName, "must be the name of one of the pod's containers")
		} else if !asksFor(&containers[j].Resources, corev1.ResourceName(mapping.ResourceName)) {
			at.Field("resourceName").Invalid(mapping.ResourceName, "must match one of the container's resource requests")
		}
	}
}
