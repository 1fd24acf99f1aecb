// Package autoscale holds the rules for HorizontalPodAutoscalers, and converts
// between their two versions. The stored one is v2.
//
// Start at [Validate] and [FromV1].
package autoscale

import (
	"slices"

	v2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

func cpuTarget(percent int32) v2.MetricSpec {
	return v2.MetricSpec{Type: v2.ResourceMetricSourceType, Resource: &v2.ResourceMetricSource{
		Name: corev1.ResourceCPU, Target: v2.MetricTarget{Type: v2.UtilizationMetricType, AverageUtilization: &percent},
	}}
}

// Default fills in an autoscaler.
func Default(a *v2.HorizontalPodAutoscaler) {
	a.Annotations = withoutCarried(a.Annotations)
	fill.Nil(&a.Spec.MinReplicas, 1)
	if len(a.Spec.Metrics) == 0 {
		a.Spec.Metrics = []v2.MetricSpec{cpuTarget(80)}
	}
	behavior := a.Spec.Behavior
	if behavior == nil {
		return
	}
	rules := func(rules **v2.HPAScalingRules, policies ...v2.HPAScalingPolicy) {
		fill.Nil(rules, v2.HPAScalingRules{})
		fill.Nil(&(*rules).SelectPolicy, v2.MaxChangePolicySelect)
		if (*rules).Policies == nil {
			(*rules).Policies = policies
		}
	}
	all := v2.HPAScalingPolicy{Type: v2.PercentScalingPolicy, Value: 100, PeriodSeconds: 15}
	rules(&behavior.ScaleUp, v2.HPAScalingPolicy{Type: v2.PodsScalingPolicy, Value: 4, PeriodSeconds: 15}, all)
	rules(&behavior.ScaleDown, all)
	fill.Nil(&behavior.ScaleUp.StabilizationWindowSeconds, 0)
}

// Validate checks an autoscaler's spec.
func Validate(root check.At, a *v2.HorizontalPodAutoscaler) {
	at, spec := root.Field("spec"), &a.Spec
	check.OptionalAtLeast(at.Field("minReplicas"), spec.MinReplicas, 1)
	check.AtLeast(at.Field("maxReplicas"), spec.MaxReplicas, max(1, *spec.MinReplicas))
	if *spec.MinReplicas == 0 && !slices.ContainsFunc(spec.Metrics, func(m v2.MetricSpec) bool {
		return m.Type == v2.ObjectMetricSourceType || m.Type == v2.ExternalMetricSourceType
	}) {
		at.Field("metrics").Forbidden("must specify at least one Object or External metric to support scaling to zero replicas")
	}
	reference(at.Field("scaleTargetRef"), spec.ScaleTargetRef, spec.ScaleTargetRef.Kind != "ReplicationController")
	for i := range spec.Metrics {
		metric(at.Field("metrics").Index(i), &spec.Metrics[i])
	}
	if spec.Behavior != nil {
		scalingRules(at.Field("behavior", "scaleUp"), spec.Behavior.ScaleUp)
		scalingRules(at.Field("behavior", "scaleDown"), spec.Behavior.ScaleDown)
	}
}

func reference(at check.At, ref v2.CrossVersionObjectReference, needsGroup bool) {
	at.Field("kind").RequiredPathSegment(ref.Kind)
	at.Field("name").RequiredPathSegment(ref.Name)
	if version, err := schema.ParseGroupVersion(ref.APIVersion); err != nil {
		at.Field("apiVersion").Invalid(ref.APIVersion, err.Error())
	} else if needsGroup && version.Group == "" {
		at.Field("apiVersion").Invalid(ref.APIVersion, "apiVersion must specify API group")
	}
}

func scalingRules(at check.At, rules *v2.HPAScalingRules) {
	check.OptionalBetween(at.Field("stabilizationWindowSeconds"), rules.StabilizationWindowSeconds, 0, 3600)
	check.OptionalOneOf(at.Field("selectPolicy"), rules.SelectPolicy, v2.DisabledPolicySelect, v2.MaxChangePolicySelect, v2.MinChangePolicySelect)
	at.Field("policies").RequireIf(len(rules.Policies) == 0, "must specify at least one Policy")
	for i, policy := range rules.Policies {
		at := at.Field("policies").Index(i)
		check.OneOf(at.Field("type"), policy.Type, v2.PercentScalingPolicy, v2.PodsScalingPolicy)
		check.AtLeast(at.Field("value"), policy.Value, 1)
		check.Between(at.Field("periodSeconds"), policy.PeriodSeconds, 1, 1800)
	}
	if rules.Tolerance != nil {
		at.Field("tolerance").NonNegativeQuantity(*rules.Tolerance)
	}
}

func metric(at check.At, m *v2.MetricSpec) {
	at.Field("type").RequireIf(m.Type == "", "must specify a metric source type")
	check.OneOf(at.Field("type"), m.Type, v2.ContainerResourceMetricSourceType, v2.ExternalMetricSourceType,
		v2.ObjectMetricSourceType, v2.PodsMetricSourceType, v2.ResourceMetricSourceType)
	sources := check.Count(m.Object != nil, m.External != nil, m.Pods != nil, m.Resource != nil, m.ContainerResource != nil)
	checked := false
	source := func(name string, sourceType v2.MetricSourceType, set bool, rules func(at check.At)) {
		at := at.Field(name)
		at.RequireIf(m.Type == sourceType && !set, "must populate information for the given metric source")
		at.ForbidIf(m.Type != sourceType && set && sources > 1, "must populate the given metric source only")
		if set && !checked {
			checked = true
			rules(at)
		}
	}
	source("object", v2.ObjectMetricSourceType, m.Object != nil, func(at check.At) {
		reference(at.Field("describedObject"), m.Object.DescribedObject, false)
		at.Field("metric", "name").RequiredPathSegment(m.Object.Metric.Name)
		t := target(at, &m.Object.Target)
		at.Field("target", "averageValue").RequireIf(t.Value == nil && t.AverageValue == nil, "must set either a target value or averageValue")
	})
	source("external", v2.ExternalMetricSourceType, m.External != nil, func(at check.At) {
		at.Field("metric", "name").RequiredPathSegment(m.External.Metric.Name)
		t := target(at, &m.External.Target)
		at.Field("target", "averageValue").RequireIf(t.Value == nil && t.AverageValue == nil, "must set either a target value or averageValue")
		at.Field("target", "value").ForbidIf(t.Value != nil && t.AverageValue != nil, "may not set both a target value and averageValue")
	})
	source("pods", v2.PodsMetricSourceType, m.Pods != nil, func(at check.At) {
		at.Field("metric", "name").RequiredPathSegment(m.Pods.Metric.Name)
		at.Field("target", "averageValue").RequireIf(target(at, &m.Pods.Target).AverageValue == nil, "must specify a positive target averageValue")
	})
	source("resource", v2.ResourceMetricSourceType, m.Resource != nil, func(at check.At) { resourceMetric(at, m.Resource.Name, &m.Resource.Target) })
	source("containerResource", v2.ContainerResourceMetricSourceType, m.ContainerResource != nil, func(at check.At) {
		resourceMetric(at, m.ContainerResource.Name, &m.ContainerResource.Target)
		if m.ContainerResource.Name != "" {
			at.Field("name").ContainerResourceName(m.ContainerResource.Name)
		}
		at.Field("container").RequiredDNSLabel(m.ContainerResource.Container)
	})
}

func resourceMetric(at check.At, name corev1.ResourceName, t *v2.MetricTarget) {
	at.Field("name").NotEmpty(string(name))
	target(at, t)
	at.Field("target", "averageUtilization").RequireIf(t.AverageUtilization == nil && t.AverageValue == nil, "must set either a target raw value or a target utilization")
	at.Field("target", "averageValue").ForbidIf(t.AverageUtilization != nil && t.AverageValue != nil, "may not set both a target raw value and a target utilization")
}

func target(source check.At, t *v2.MetricTarget) *v2.MetricTarget {
	at := source.Field("target")
	at.Field("type").NotEmpty(string(t.Type))
	if t.Type != v2.UtilizationMetricType && t.Type != v2.ValueMetricType && t.Type != v2.AverageValueMetricType {
		at.Field("type").Invalid(t.Type, "must be either Utilization, Value, or AverageValue")
	}
	if t.Value != nil {
		at.Field("value").PositiveQuantity(*t.Value)
	}
	if t.AverageValue != nil {
		at.Field("averageValue").PositiveQuantity(*t.AverageValue)
	}
	check.OptionalAtLeast(at.Field("averageUtilization"), t.AverageUtilization, 1)
	return t
}
