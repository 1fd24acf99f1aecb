package kinds

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

// The two priority classes that every cluster has, which rank above all others.
const (
	ClusterCritical         = "system-cluster-critical"
	ClusterCriticalPriority = 2_000_000_000
	NodeCritical            = "system-node-critical"
	NodeCriticalPriority    = ClusterCriticalPriority + 1000

	highestUserPriority = 1_000_000_000
)

// PriorityClasses name the ranks by which pods are scheduled.
var PriorityClasses = declare(Declaration[*schedulingv1.PriorityClass]{
	Traits:        Traits{Resource: schedulingv1.SchemeGroupVersion.WithResource("priorityclasses"), ShortNames: []string{"pc"}},
	Default:       func(c *schedulingv1.PriorityClass) { fill.Nil(&c.PreemptionPolicy, corev1.PreemptLowerPriority) },
	NewGeneration: func(_, _ *schedulingv1.PriorityClass) bool { return false },
	Validate:      rules(validatePriorityClass),
	ValidateUpdate: changeRules(func(root check.At, c, old *schedulingv1.PriorityClass) {
		root.Field("value").ForbidIf(c.Value != old.Value, "may not be changed in an update")
		root.Field("preemptionPolicy").Immutable(c.PreemptionPolicy, old.PreemptionPolicy)
	}),
	Columns: append(table(
		count("Value", "The priority that its pods get.", func(c *schedulingv1.PriorityClass) int32 { return c.Value }),
		column("Global-Default", "Whether pods that name no class get this one.", func(c *schedulingv1.PriorityClass) bool { return c.GlobalDefault }),
	), column("PreemptionPolicy", "Whether its pods displace those of lower priority.", func(c *schedulingv1.PriorityClass) string {
		return string(ptr.Deref(c.PreemptionPolicy, ""))
	})),
})

func validatePriorityClass(root check.At, c *schedulingv1.PriorityClass) {
	if strings.HasPrefix(c.Name, "system-") {
		builtIn := c.Name == ClusterCritical && c.Value == ClusterCriticalPriority || c.Name == NodeCritical && c.Value == NodeCriticalPriority
		root.Field("metadata", "name").ForbidIf(!builtIn || c.GlobalDefault, "priority class names with 'system-' prefix are reserved for system use only")
	} else {
		root.Field("value").ForbidIf(c.Value > highestUserPriority, "maximum allowed value of a user defined priority is "+decimal(highestUserPriority))
	}
	podspec.ValidatePreemptionPolicy(root.Field("preemptionPolicy"), c.PreemptionPolicy)
}

// RuntimeClasses name the ways in which nodes can run containers.
var RuntimeClasses = declare(Declaration[*nodev1.RuntimeClass]{
	Traits:   Traits{Resource: nodev1.SchemeGroupVersion.WithResource("runtimeclasses"), CreateOnUpdate: true, UpdateNeedsVersion: true, AnyFinalizer: true},
	Validate: rules(validateRuntimeClass),
	ValidateUpdate: stillValid(validateRuntimeClass, func(root check.At, c, old *nodev1.RuntimeClass) {
		root.Field("handler").Immutable(c.Handler, old.Handler)
	}),
	Columns: table(column("Handler", "The runtime's name on the nodes.", func(c *nodev1.RuntimeClass) string { return c.Handler })),
})

func validateRuntimeClass(root check.At, c *nodev1.RuntimeClass) {
	root.Field("handler").DNSLabel(c.Handler)
	if c.Overhead != nil {
		podspec.ValidateOverhead(root.Field("overhead"), c.Overhead.PodFixed)
	}
	if c.Scheduling == nil {
		return
	}
	root.Field("scheduling", "nodeSelector").Labels(c.Scheduling.NodeSelector)
	list, seen := root.Field("scheduling", "tolerations"), check.Seen[corev1.Toleration]{}
	podspec.ValidateTolerations(list.Field("tolerations"), c.Scheduling.Tolerations)
	for i, toleration := range c.Scheduling.Tolerations {
		toleration.TolerationSeconds = nil
		seen.Once(list.Index(i), toleration)
	}
}
