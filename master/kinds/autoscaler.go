package kinds

import (
	"strings"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/kinds/autoscale"
	"skiff/master/kinds/check"
)

type (
	autoscaler   = autoscalingv2.HorizontalPodAutoscaler
	autoscalerV1 = autoscalingv1.HorizontalPodAutoscaler
)

func autoscalerTraits(version schema.GroupVersion) Traits {
	return Traits{
		Resource: version.WithResource("horizontalpodautoscalers"), Namespaced: true,
		ShortNames: []string{"hpa"}, Categories: inAll,
	}
}

// HorizontalPodAutoscalers set a workload's replicas from its metrics.
var HorizontalPodAutoscalers = declare(Declaration[*autoscaler]{
	Traits:         autoscalerTraits(autoscalingv2.SchemeGroupVersion),
	Default:        autoscale.Default,
	Validate:       rules(autoscale.Validate),
	ValidateUpdate: stillValid(autoscale.Validate),
	Status:         &Status[*autoscaler]{Validate: stillValid(validateAutoscalerStatus)},
	Columns:        autoscalerColumns(func(a *autoscaler) *autoscaler { return a }),
})

// HorizontalPodAutoscalersV1 are the same, with all but a CPU target kept in annotations.
var HorizontalPodAutoscalersV1 = declare(Declaration[*autoscalerV1]{
	Traits:         autoscalerTraits(autoscalingv1.SchemeGroupVersion),
	Default:        autoscale.DefaultV1,
	PrepareCreate:  func(a *autoscalerV1) { autoscale.KeepStatus(a, &autoscalerV1{}) },
	PrepareUpdate:  autoscale.KeepStatus,
	Validate:       rules(validateAutoscalerV1),
	ValidateUpdate: stillValid(validateAutoscalerV1),
	Status: &Status[*autoscalerV1]{
		Prepare:  autoscale.KeepSpec,
		Validate: stillValid(func(root check.At, a *autoscalerV1) { validateAutoscalerStatus(root, autoscale.FromV1(a)) }),
	},
	Columns: autoscalerColumns(autoscale.FromV1),
	StoredAs: &Conversion[*autoscalerV1]{
		Stored:     HorizontalPodAutoscalers.Kind,
		ToStored:   func(a *autoscalerV1) Object { return autoscale.FromV1(a) },
		FromStored: func(stored Object) *autoscalerV1 { return autoscale.ToV1(stored.(*autoscaler)) },
	},
})

func validateAutoscalerV1(root check.At, a *autoscalerV1) {
	autoscale.Validate(root, autoscale.FromV1(a))
}

func validateAutoscalerStatus(root check.At, a *autoscaler) {
	check.AtLeast(root.Field("status", "currentReplicas"), a.Status.CurrentReplicas, 0)
	check.AtLeast(root.Field("status", "desiredReplicas"), a.Status.DesiredReplicas, 0)
}

func autoscalerColumns[T Object](stored func(T) *autoscaler) []Column[T] {
	return table(
		column("Reference", "What it scales.", func(obj T) string {
			target := stored(obj).Spec.ScaleTargetRef
			return target.Kind + "/" + target.Name
		}),
		column("Targets", "The current and wanted values of its metrics.", func(obj T) string {
			const shown = 2
			readings := autoscale.Readings(stored(obj))
			if len(readings) <= shown {
				return strings.Join(readings, ", ")
			}
			return strings.Join(readings[:shown], ", ") + " + " + decimal(len(readings)-shown) + " more..."
		}),
		column("MinPods", "The fewest replicas.", func(obj T) string { return orElse(stored(obj).Spec.MinReplicas, decimal, unset) }),
		count("MaxPods", "The most replicas.", func(obj T) int32 { return stored(obj).Spec.MaxReplicas }).as("string"),
		count("Replicas", "The current replicas.", func(obj T) int32 { return stored(obj).Status.CurrentReplicas }).as("string"),
	)
}
