package autoscale

import (
	"encoding/json"
	"maps"
	"slices"

	v1 "k8s.io/api/autoscaling/v1"
	v2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"

	"skiff/master/kinds/fill"
)

// The annotations that carry, in v1, what it has no fields for.
const (
	metricsKey        = "autoscaling.alpha.kubernetes.io/metrics"
	behaviorKey       = "autoscaling.alpha.kubernetes.io/behavior"
	currentMetricsKey = "autoscaling.alpha.kubernetes.io/current-metrics"
	conditionsKey     = "autoscaling.alpha.kubernetes.io/conditions"
)

func without(annotations map[string]string, keys ...string) map[string]string {
	for _, key := range keys {
		if _, found := annotations[key]; found {
			annotations = maps.Clone(annotations)
			delete(annotations, key)
		}
	}
	return annotations
}

func withoutCarried(annotations map[string]string) map[string]string {
	return without(annotations, metricsKey, behaviorKey, currentMetricsKey, conditionsKey)
}

func keep(a, old *v1.HorizontalPodAutoscaler, keys ...string) {
	a.Annotations = without(a.Annotations, keys...)
	for _, key := range keys {
		if value, found := old.Annotations[key]; found {
			fill.Entry(&a.Annotations, key, value)
		}
	}
}

// KeepStatus restores the annotations that are really part of the status.
func KeepStatus(a, old *v1.HorizontalPodAutoscaler) { keep(a, old, currentMetricsKey, conditionsKey) }

// KeepSpec restores the annotations that are really part of the spec.
func KeepSpec(a, old *v1.HorizontalPodAutoscaler) { keep(a, old, metricsKey, behaviorKey) }

func carry[T any](a *v1.HorizontalPodAutoscaler, key string, value T) {
	encoded, _ := json.Marshal(value) // API types always encode
	fill.Entry(&a.Annotations, key, string(encoded))
}

// carried returns the zero value for an annotation that is missing or malformed, as upstream does.
func carried[T any](a *v1.HorizontalPodAutoscaler, key string) T {
	var value, zero T
	if json.Unmarshal([]byte(a.Annotations[key]), &value) != nil {
		return zero
	}
	return value
}

func each[From, To any](items []From, convert func(From) To) (converted []To) {
	for _, item := range items {
		converted = append(converted, convert(item))
	}
	return converted
}

func isCPUTarget(m v2.MetricSpec) bool {
	return m.Type == v2.ResourceMetricSourceType && m.Resource != nil && m.Resource.Name == corev1.ResourceCPU && m.Resource.Target.AverageUtilization != nil
}

// DefaultV1 makes an autoscaler what it will be once stored.
func DefaultV1(a *v1.HorizontalPodAutoscaler) {
	stored := ToV1(FromV1(a))
	a.Annotations, a.Spec, a.Status = stored.Annotations, stored.Spec, stored.Status
}

// ToV1 shares memory with its argument, and does not change it.
func ToV1(a *v2.HorizontalPodAutoscaler) *v1.HorizontalPodAutoscaler {
	spec, status := &a.Spec, &a.Status
	out := &v1.HorizontalPodAutoscaler{
		ObjectMeta: a.ObjectMeta,
		Spec: v1.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: v1.CrossVersionObjectReference(spec.ScaleTargetRef), MinReplicas: spec.MinReplicas, MaxReplicas: spec.MaxReplicas,
		},
		Status: v1.HorizontalPodAutoscalerStatus{
			ObservedGeneration: status.ObservedGeneration, LastScaleTime: status.LastScaleTime,
			CurrentReplicas: status.CurrentReplicas, DesiredReplicas: status.DesiredReplicas,
		},
	}
	if i := slices.IndexFunc(spec.Metrics, isCPUTarget); i >= 0 {
		out.Spec.TargetCPUUtilizationPercentage = spec.Metrics[i].Resource.Target.AverageUtilization
	}
	if others := slices.DeleteFunc(slices.Clone(spec.Metrics), isCPUTarget); len(others) > 0 {
		carry(out, metricsKey, each(others, metricToV1))
	}
	if spec.Behavior != nil {
		carry(out, behaviorKey, spec.Behavior)
	}
	for _, m := range status.CurrentMetrics {
		if m.Type == v2.ResourceMetricSourceType && m.Resource != nil && m.Resource.Name == corev1.ResourceCPU && m.Resource.Current.AverageUtilization != nil {
			out.Status.CurrentCPUUtilizationPercentage = m.Resource.Current.AverageUtilization
		}
	}
	if len(status.CurrentMetrics) > 0 {
		carry(out, currentMetricsKey, each(status.CurrentMetrics, readingToV1))
	}
	if len(status.Conditions) > 0 {
		carry(out, conditionsKey, status.Conditions)
	}
	return out
}

// FromV1 shares memory with its argument, and does not change it.
func FromV1(a *v1.HorizontalPodAutoscaler) *v2.HorizontalPodAutoscaler {
	spec, status := &a.Spec, &a.Status
	out := &v2.HorizontalPodAutoscaler{
		ObjectMeta: a.ObjectMeta,
		Spec: v2.HorizontalPodAutoscalerSpec{
			ScaleTargetRef: v2.CrossVersionObjectReference(spec.ScaleTargetRef), MinReplicas: spec.MinReplicas, MaxReplicas: spec.MaxReplicas,
			Metrics:  each(carried[[]v1.MetricSpec](a, metricsKey), metricFromV1),
			Behavior: carried[*v2.HorizontalPodAutoscalerBehavior](a, behaviorKey),
		},
		Status: v2.HorizontalPodAutoscalerStatus{
			ObservedGeneration: status.ObservedGeneration, LastScaleTime: status.LastScaleTime,
			CurrentReplicas: status.CurrentReplicas, DesiredReplicas: status.DesiredReplicas,
			CurrentMetrics: each(carried[[]v1.MetricStatus](a, currentMetricsKey), readingFromV1),
			Conditions:     carried[[]v2.HorizontalPodAutoscalerCondition](a, conditionsKey),
		},
	}
	if percent := spec.TargetCPUUtilizationPercentage; percent != nil {
		out.Spec.Metrics = append(out.Spec.Metrics, cpuTarget(*percent))
	}
	if percent := status.CurrentCPUUtilizationPercentage; percent != nil && out.Status.CurrentMetrics == nil {
		out.Status.CurrentMetrics = []v2.MetricStatus{{
			Type:     v2.ResourceMetricSourceType,
			Resource: &v2.ResourceMetricStatus{Name: corev1.ResourceCPU, Current: v2.MetricValueStatus{AverageUtilization: percent}},
		}}
	}
	Default(out)
	return out
}
