package check

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/api/validate/content"
)

// IsHugePages reports whether a resource is huge pages of some size.
func IsHugePages(name corev1.ResourceName) bool {
	return strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
}

// IsNative reports whether Kubernetes itself defines a resource.
func IsNative(name corev1.ResourceName) bool {
	return !strings.Contains(string(name), "/") || strings.Contains(string(name), corev1.ResourceDefaultNamespacePrefix)
}

// IsExtended reports whether a resource is a third party's, such as a GPU.
func IsExtended(name corev1.ResourceName) bool {
	return !IsNative(name) && !strings.HasPrefix(string(name), corev1.DefaultResourceRequestsPrefix) &&
		len(content.IsLabelKey(corev1.DefaultResourceRequestsPrefix+string(name))) == 0
}

// CanOvercommit reports whether a request for the resource may be below its limit.
func CanOvercommit(name corev1.ResourceName) bool { return IsNative(name) && !IsHugePages(name) }

func isObjectCount(name corev1.ResourceName) bool {
	switch name {
	case corev1.ResourcePods, corev1.ResourceQuotas, corev1.ResourceServices, corev1.ResourceReplicationControllers,
		corev1.ResourceSecrets, corev1.ResourceConfigMaps, corev1.ResourcePersistentVolumeClaims,
		corev1.ResourceServicesNodePorts, corev1.ResourceServicesLoadBalancers:
		return true
	}
	return false
}

// IsQuotaResource reports whether a name without a domain means something to a quota.
func IsQuotaResource(name corev1.ResourceName) bool {
	switch name {
	case corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage,
		corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory, corev1.ResourceRequestsEphemeralStorage,
		corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory, corev1.ResourceLimitsEphemeralStorage,
		corev1.ResourceRequestsStorage:
		return true
	}
	return isObjectCount(name) || IsHugePages(name) || strings.HasPrefix(string(name), corev1.ResourceRequestsHugePagesPrefix)
}

// ResourceName requires a standard resource, or one with a domain.
func (a At) ResourceName(name corev1.ResourceName) {
	if a.QualifiedName(string(name)) && !strings.Contains(string(name), "/") &&
		!IsQuotaResource(name) && name != corev1.ResourceStorage {
		a.Invalid(name, "must be a standard resource type or fully qualified")
	}
}

// ContainerResourceName requires a resource that a container can ask for.
func (a At) ContainerResourceName(name corev1.ResourceName) {
	switch {
	case name == corev1.ResourceCPU, name == corev1.ResourceMemory, name == corev1.ResourceEphemeralStorage:
	case !a.QualifiedName(string(name)):
	case !strings.Contains(string(name), "/") && !IsHugePages(name):
		a.Invalid(name, "must be a standard resource for containers")
	case !IsNative(name) && !IsExtended(name):
		a.Invalid(name, "is not a valid extended resource name")
	}
}

// ResourceAmount refuses a negative amount, and a fraction of what comes in whole units.
func (a At) ResourceAmount(name corev1.ResourceName, amount resource.Quantity) {
	a.NonNegativeQuantity(amount)
	if (isObjectCount(name) || IsExtended(name)) && amount.MilliValue()%1000 != 0 {
		a.Invalid(amount.String(), "must be an integer")
	}
}
