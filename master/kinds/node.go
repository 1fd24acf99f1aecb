package kinds

import (
	"cmp"
	"encoding/json"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

// Nodes are the machines that run pods.
var Nodes = declare(Declaration[*corev1.Node]{
	Traits:         Traits{Resource: corev1.SchemeGroupVersion.WithResource("nodes"), ShortNames: []string{"no"}},
	Default:        defaultNode,
	PrepareCreate:  dropNodeConfig,
	PrepareUpdate:  func(node, _ *corev1.Node) { dropNodeConfig(node) },
	Validate:       rules(validateNode),
	ValidateUpdate: stillValid(validateNode, validateNodeChange),
	Warnings:       nodeWarnings,
	Indexes:        nodeIndexes,
	Status: &Status[*corev1.Node]{
		SetOnCreate: true,
		Prepare:     func(node, _ *corev1.Node) { dropNodeConfig(node) },
		Validate:    stillValid(validateNode, validateNodeChange),
	},
	Columns: []Column[*corev1.Node]{
		nameColumn[*corev1.Node](),
		column("Status", "Whether the node is ready, and takes new pods.", nodeStatus),
		column("Roles", "The roles that its labels give the node.", nodeRoles),
		ageColumn[*corev1.Node](),
		column("Version", "The version of the node's agent.", func(node *corev1.Node) string { return node.Status.NodeInfo.KubeletVersion }),
		column("Internal-IP", "The node's address within the cluster.", nodeAddress(corev1.NodeInternalIP)).wide(),
		column("External-IP", "The node's address from outside.", nodeAddress(corev1.NodeExternalIP)).wide(),
		column("OS-Image", "The node's operating system.", func(node *corev1.Node) string { return cmp.Or(node.Status.NodeInfo.OSImage, unknown) }).wide(),
		column("Kernel-Version", "The node's kernel.", func(node *corev1.Node) string { return cmp.Or(node.Status.NodeInfo.KernelVersion, unknown) }).wide(),
		column("Container-Runtime", "What runs the node's containers.", func(node *corev1.Node) string {
			return cmp.Or(node.Status.NodeInfo.ContainerRuntimeVersion, unknown)
		}).wide(),
	},
	Fields: map[string]func(*corev1.Node) string{
		"spec.unschedulable": func(node *corev1.Node) string { return strconv.FormatBool(node.Spec.Unschedulable) },
	},
})

func dropNodeConfig(node *corev1.Node) {
	node.Spec.ConfigSource, node.Status.Config = nil, nil //nolint:staticcheck // the feature is gone, and a client can still send its fields
}

func defaultNode(node *corev1.Node) {
	fill.Clear(&node.Spec.PodPreemptionPolicy)
	fill.FirstOf(&node.Spec.PodCIDR, &node.Spec.PodCIDRs)
	if len(node.Status.Allocatable) == 0 && len(node.Status.Capacity) > 0 {
		node.Status.Allocatable = node.Status.Capacity.DeepCopy()
	}
	fill.Resources(node.Status.Capacity, node.Status.Allocatable)
}

func validateNode(root check.At, node *corev1.Node) {
	if avoided := node.Annotations[corev1.PreferAvoidPodsAnnotationKey]; avoided != "" {
		if err := json.Unmarshal([]byte(avoided), new(corev1.AvoidPods)); err != nil {
			root.Field("metadata", "annotations", "AvoidPods").Invalid(corev1.PreferAvoidPodsAnnotationKey, err.Error())
		}
	}
	taints := check.Seen[corev1.Taint]{}
	for i, taint := range node.Spec.Taints {
		at := root.Field("metadata", "taints").Index(i) // where they were once kept
		at.Field("key").QualifiedName(taint.Key)
		at.Field("value").LabelValue(taint.Value)
		podspec.ValidateTaintEffect(at.Field("effect"), taint.Effect)
		if !taints.Add(corev1.Taint{Key: taint.Key, Effect: taint.Effect}) {
			at.Duplicate(taint)
		}
	}
	for name, amount := range node.Status.Capacity {
		root.Field("status", "capacity", string(name)).ResourceAmount(name, amount)
	}
	for name, amount := range node.Status.Allocatable {
		root.Field("status", "allocatable", string(name)).ResourceAmount(name, amount)
	}
	at, ranges := root.Field("spec", "podCIDRs"), node.Spec.PodCIDRs
	for i, cidr := range ranges {
		at.Index(i).CIDR(cidr)
	}
	if len(ranges) > 1 {
		if dual, _ := netutils.IsDualStackCIDRStrings(ranges); !dual || len(ranges) > 2 {
			at.Invalid(ranges, "may specify no more than one CIDR for each IP family")
		}
	}
}

func validateNodeChange(root check.At, node, old *corev1.Node) {
	addresses := check.Seen[corev1.NodeAddress]{}
	for i, address := range node.Status.Addresses {
		addresses.Once(root.Field("status", "addresses").Index(i), address)
	}
	const onceSet = "may not be changed once set"
	at := root.Field("spec")
	at.Field("podCIDRs").ForbidIf(len(old.Spec.PodCIDRs) > 0 && !slices.Equal(node.Spec.PodCIDRs, old.Spec.PodCIDRs), onceSet)
	at.Field("providerID").ForbidIf(old.Spec.ProviderID != "" && node.Spec.ProviderID != old.Spec.ProviderID, onceSet)
	at.Field("externalID").ForbidIf(node.Spec.DoNotUseExternalID != old.Spec.DoNotUseExternalID, "may not be updated")
}

func nodeWarnings(node, _ *corev1.Node) []string {
	var advice podspec.Advice
	spec := field.NewPath("spec")
	if node.Spec.DoNotUseExternalID != "" {
		advice.Add(spec.Child("externalID"), "this field is deprecated, and is unused by Kubernetes")
	}
	for i, cidr := range node.Spec.PodCIDRs {
		advice.CIDR(spec.Child("podCIDRs").Index(i), cidr)
	}
	return advice
}

func nodeStatus(node *corev1.Node) string {
	status := "Unknown"
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady && condition.Status == corev1.ConditionTrue {
			status = "Ready"
		} else if condition.Type == corev1.NodeReady {
			status = "NotReady"
		}
	}
	if node.Spec.Unschedulable {
		status += ",SchedulingDisabled"
	}
	return status
}

func nodeRoles(node *corev1.Node) string {
	roles := check.Seen[string]{node.Labels["kubernetes.io/role"]: {}}
	for key := range node.Labels {
		if role, found := strings.CutPrefix(key, "node-role.kubernetes.io/"); found {
			roles.Add(role)
		}
	}
	delete(roles, "")
	return cmp.Or(strings.Join(check.Sorted(roles), ","), none)
}

func nodeAddress(addressType corev1.NodeAddressType) func(*corev1.Node) string {
	return func(node *corev1.Node) string {
		for _, address := range node.Status.Addresses {
			if address.Type == addressType {
				return address.Address
			}
		}
		return none
	}
}
