package autoscale

import (
	"strconv"

	v2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"
)

const unknown = "<unknown>"

// Readings sets the current value of each metric against its target, for a table.
func Readings(a *v2.HorizontalPodAutoscaler) []string {
	readings := make([]string, len(a.Spec.Metrics))
	for i, m := range a.Spec.Metrics {
		var status v2.MetricStatus
		if i < len(a.Status.CurrentMetrics) {
			status = a.Status.CurrentMetrics[i]
		}
		switch m.Type {
		case v2.ExternalMetricSourceType:
			readings[i] = totalOrAverage(ptr.Deref(status.External, v2.ExternalMetricStatus{}).Current, m.External.Target)
		case v2.ObjectMetricSourceType:
			readings[i] = totalOrAverage(ptr.Deref(status.Object, v2.ObjectMetricStatus{}).Current, m.Object.Target)
		case v2.PodsMetricSourceType:
			readings[i] = against(ptr.Deref(status.Pods, v2.PodsMetricStatus{}).Current.AverageValue, m.Pods.Target.AverageValue)
		case v2.ResourceMetricSourceType:
			readings[i] = usage(m.Resource.Name, ptr.Deref(status.Resource, v2.ResourceMetricStatus{}).Current, m.Resource.Target)
		case v2.ContainerResourceMetricSourceType:
			readings[i] = usage(m.ContainerResource.Name, ptr.Deref(status.ContainerResource, v2.ContainerResourceMetricStatus{}).Current, m.ContainerResource.Target)
		}
	}
	return readings
}

func against(current, target *resource.Quantity) string {
	text := func(amount *resource.Quantity) string {
		if amount == nil {
			return unknown
		}
		return new(*amount).String() // of a copy, since String writes to it
	}
	return text(current) + "/" + text(target)
}

func totalOrAverage(current v2.MetricValueStatus, target v2.MetricTarget) string {
	if target.AverageValue != nil {
		return against(current.AverageValue, target.AverageValue) + " (avg)"
	}
	return against(current.Value, target.Value)
}

func usage(name corev1.ResourceName, current v2.MetricValueStatus, target v2.MetricTarget) string {
	if target.AverageValue != nil {
		return string(name) + ": " + against(current.AverageValue, target.AverageValue)
	}
	percent := func(utilization *int32) string {
		if utilization == nil {
			return unknown
		}
		return strconv.Itoa(int(*utilization)) + "%"
	}
	return string(name) + ": " + percent(current.AverageUtilization) + "/" + percent(target.AverageUtilization)
}
