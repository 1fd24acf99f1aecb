package kinds

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

// Deployments roll pods from one template to the next, through ReplicaSets.
var Deployments = declare(Declaration[*appsv1.Deployment]{
	Traits:  Traits{Resource: appsv1.SchemeGroupVersion.WithResource("deployments"), Namespaced: true, ShortNames: []string{"deploy"}, Categories: inAll},
	Default: defaultDeployment,
	// Annotations count, because they are copied to the ReplicaSets.
	NewGeneration: func(d, old *appsv1.Deployment) bool {
		return !check.Same(&d.Spec, &old.Spec) || !maps.Equal(d.Annotations, old.Annotations)
	},
	Validate: rules(validateDeployment),
	ValidateUpdate: stillValid(validateDeployment, func(root check.At, d, old *appsv1.Deployment) {
		root.Field("spec", "selector").Immutable(d.Spec.Selector, old.Spec.Selector)
	}),
	Warnings: workloadWarnings(func(d *appsv1.Deployment) *corev1.PodTemplateSpec { return &d.Spec.Template }, "template"),
	Status: &Status[*appsv1.Deployment]{
		Prepare:  func(d, old *appsv1.Deployment) { d.Labels = old.Labels },
		Validate: changeRules(validateDeploymentStatus),
	},
	Scale: &Scale[*appsv1.Deployment]{
		Get: func(d *appsv1.Deployment) (int32, int32, string) {
			return *d.Spec.Replicas, d.Status.Replicas, selectorText(d.Spec.Selector)
		},
		Set: func(d *appsv1.Deployment, replicas int32) { d.Spec.Replicas = &replicas },
	},
	Columns: table(
		column("Ready", "How many of the wanted pods are ready.", func(d *appsv1.Deployment) string { return ratio(d.Status.ReadyReplicas, *d.Spec.Replicas) }),
		count("Up-to-date", "The number of pods made from the current template.", func(d *appsv1.Deployment) int32 { return d.Status.UpdatedReplicas }).as("string"),
		count("Available", "The number of pods ready for long enough.", func(d *appsv1.Deployment) int32 { return d.Status.AvailableReplicas }).as("string"),
		containersColumn(deploymentPod), imagesColumn(deploymentPod),
		selectorColumn(func(d *appsv1.Deployment) *metav1.LabelSelector { return d.Spec.Selector }),
	),
})

func deploymentPod(d *appsv1.Deployment) *corev1.PodSpec { return &d.Spec.Template.Spec }

func defaultDeployment(d *appsv1.Deployment) {
	spec := &d.Spec
	fill.Nil(&spec.Replicas, 1)
	fill.Nil(&spec.RevisionHistoryLimit, 10)
	fill.Nil(&spec.ProgressDeadlineSeconds, 600)
	fill.Zero(&spec.Strategy.Type, appsv1.RollingUpdateDeploymentStrategyType)
	if spec.Strategy.Type == appsv1.RollingUpdateDeploymentStrategyType {
		fill.Nil(&spec.Strategy.RollingUpdate, appsv1.RollingUpdateDeployment{})
		fill.Nil(&spec.Strategy.RollingUpdate.MaxUnavailable, intstr.FromString("25%"))
		fill.Nil(&spec.Strategy.RollingUpdate.MaxSurge, intstr.FromString("25%"))
	}
	podspec.Default(&spec.Template.Spec)
}

func validateDeployment(root check.At, d *appsv1.Deployment) {
	at, spec := root.Field("spec"), &d.Spec
	check.OptionalAtLeast(at.Field("replicas"), spec.Replicas, 0)
	validateReplicated(at, &spec.Template, validateSelector(at, spec.Selector))
	switch rolling := at.Field("strategy", "rollingUpdate"); spec.Strategy.Type {
	case appsv1.RecreateDeploymentStrategyType:
		rolling.ForbidIf(spec.Strategy.RollingUpdate != nil, "may not be specified when strategy `type` is 'Recreate'")
	case appsv1.RollingUpdateDeploymentStrategyType:
		limits := spec.Strategy.RollingUpdate
		unavailable, surge := rolling.Field("maxUnavailable").Portion(*limits.MaxUnavailable), rolling.Field("maxSurge").CountOrPercent(*limits.MaxSurge)
		if unavailable == 0 && surge == 0 {
			rolling.Field("maxUnavailable").Invalid(limits.MaxUnavailable, "may not be 0 when `maxSurge` is 0")
		}
	default:
		check.OneOf(at.Field("strategy"), spec.Strategy.Type, appsv1.RecreateDeploymentStrategyType, appsv1.RollingUpdateDeploymentStrategyType)
	}
	check.AtLeast(at.Field("minReadySeconds"), spec.MinReadySeconds, 0)
	check.OptionalAtLeast(at.Field("revisionHistoryLimit"), spec.RevisionHistoryLimit, 0)
	check.OptionalAtLeast(at.Field("progressDeadlineSeconds"), spec.ProgressDeadlineSeconds, 0)
	if *spec.ProgressDeadlineSeconds <= spec.MinReadySeconds {
		at.Field("progressDeadlineSeconds").Invalid(*spec.ProgressDeadlineSeconds, "must be greater than minReadySeconds")
	}
}

func validateDeploymentStatus(root check.At, d, old *appsv1.Deployment) {
	at, s := root.Field("status"), &d.Status
	counts := replicaCounts{s.ObservedGeneration, s.Replicas, s.ReadyReplicas, s.AvailableReplicas}
	counts.validate(at)
	counts.part(at.Field("updatedReplicas"), s.UpdatedReplicas)
	check.AtLeast(at.Field("unavailableReplicas"), s.UnavailableReplicas, 0)
	check.OptionalAtLeast(at.Field("terminatingReplicas"), s.TerminatingReplicas, 0)
	validateCollisions(at, s.CollisionCount, old.Status.CollisionCount)
}
