package kinds

import (
	"maps"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

// ReplicaSets keep a number of identical pods running.
var ReplicaSets = declare(Declaration[*appsv1.ReplicaSet]{
	Traits: Traits{Resource: appsv1.SchemeGroupVersion.WithResource("replicasets"), Namespaced: true, ShortNames: []string{"rs"}, Categories: inAll},
	Default: func(rs *appsv1.ReplicaSet) {
		fill.Nil(&rs.Spec.Replicas, 1)
		podspec.Default(&rs.Spec.Template.Spec)
	},
	NewGeneration: func(rs, old *appsv1.ReplicaSet) bool { return !check.Same(&rs.Spec, &old.Spec) },
	Validate:      rules(validateReplicaSet),
	ValidateUpdate: stillValid(validateReplicaSet, func(root check.At, rs, old *appsv1.ReplicaSet) {
		root.Field("spec", "selector").Immutable(rs.Spec.Selector, old.Spec.Selector)
	}),
	Warnings: workloadWarnings(func(rs *appsv1.ReplicaSet) *corev1.PodTemplateSpec { return &rs.Spec.Template }, "template"),
	Status: &Status[*appsv1.ReplicaSet]{Validate: stillValid(func(root check.At, rs *appsv1.ReplicaSet) {
		at, s := root.Field("status"), &rs.Status
		counts := replicaCounts{s.ObservedGeneration, s.Replicas, s.ReadyReplicas, s.AvailableReplicas}
		counts.validate(at)
		counts.part(at.Field("fullyLabeledReplicas"), s.FullyLabeledReplicas)
		check.OptionalAtLeast(at.Field("terminatingReplicas"), s.TerminatingReplicas, 0)
	})},
	Scale: &Scale[*appsv1.ReplicaSet]{
		Get: func(rs *appsv1.ReplicaSet) (int32, int32, string) {
			return *rs.Spec.Replicas, rs.Status.Replicas, selectorText(rs.Spec.Selector)
		},
		Set: func(rs *appsv1.ReplicaSet, replicas int32) { rs.Spec.Replicas = &replicas },
	},
	Columns: table(
		count("Desired", "The number of pods wanted.", func(rs *appsv1.ReplicaSet) int32 { return *rs.Spec.Replicas }),
		count("Current", "The number of pods that exist.", func(rs *appsv1.ReplicaSet) int32 { return rs.Status.Replicas }),
		count("Ready", "The number of pods that are ready.", func(rs *appsv1.ReplicaSet) int32 { return rs.Status.ReadyReplicas }),
		containersColumn(replicaSetPod), imagesColumn(replicaSetPod),
		selectorColumn(func(rs *appsv1.ReplicaSet) *metav1.LabelSelector { return rs.Spec.Selector }),
	),
})

func replicaSetPod(rs *appsv1.ReplicaSet) *corev1.PodSpec { return &rs.Spec.Template.Spec }

func validateReplicaSet(root check.At, rs *appsv1.ReplicaSet) {
	at := root.Field("spec")
	check.OptionalAtLeast(at.Field("replicas"), rs.Spec.Replicas, 0)
	check.AtLeast(at.Field("minReadySeconds"), rs.Spec.MinReadySeconds, 0)
	validateReplicated(at, &rs.Spec.Template, validateSelector(at, rs.Spec.Selector))
}

type controller = corev1.ReplicationController

// ReplicationControllers are the forerunners of ReplicaSets.
var ReplicationControllers = declare(Declaration[*controller]{
	Traits: Traits{
		Resource: corev1.SchemeGroupVersion.WithResource("replicationcontrollers"), Namespaced: true,
		ShortNames: []string{"rc"}, Categories: inAll, OrphanByDefault: true,
	},
	Default:        defaultController,
	NewGeneration:  func(rc, old *controller) bool { return !check.Same(&rc.Spec, &old.Spec) },
	Validate:       rules(validateController),
	ValidateUpdate: stillValid(validateController),
	Warnings:       workloadWarnings(func(rc *controller) *corev1.PodTemplateSpec { return rc.Spec.Template }, "template"),
	Status: &Status[*controller]{Validate: stillValid(func(root check.At, rc *controller) {
		at, s := root.Field("status"), &rc.Status
		counts := replicaCounts{s.ObservedGeneration, s.Replicas, s.ReadyReplicas, s.AvailableReplicas}
		counts.validate(at)
		counts.part(at.Field("fullyLabeledReplicas"), s.FullyLabeledReplicas)
	})},
	Scale: &Scale[*controller]{
		Get: func(rc *controller) (int32, int32, string) {
			return *rc.Spec.Replicas, rc.Status.Replicas, labels.Set(rc.Spec.Selector).String()
		},
		Set: func(rc *controller, replicas int32) { rc.Spec.Replicas = &replicas },
	},
	Columns: table(
		count("Desired", "The number of pods wanted.", func(rc *controller) int32 { return *rc.Spec.Replicas }),
		count("Current", "The number of pods that exist.", func(rc *controller) int32 { return rc.Status.Replicas }),
		count("Ready", "The number of pods that are ready.", func(rc *controller) int32 { return rc.Status.ReadyReplicas }),
		containersColumn(controllerPod), imagesColumn(controllerPod),
		column("Selector", "The labels of the pods that it manages.", func(rc *controller) string { return labels.FormatLabels(rc.Spec.Selector) }).wide(),
	),
	Fields: map[string]func(*controller) string{
		"status.replicas": func(rc *controller) string { return decimal(rc.Status.Replicas) },
	},
})

func controllerPod(rc *controller) *corev1.PodSpec { return &rc.Spec.Template.Spec }

func defaultController(rc *controller) {
	fill.Nil(&rc.Spec.Replicas, 1)
	template := rc.Spec.Template
	if template == nil {
		return
	}
	podspec.Default(&template.Spec)
	if len(rc.Spec.Selector) == 0 && template.Labels != nil {
		rc.Spec.Selector = maps.Clone(template.Labels)
	}
	if len(rc.Labels) == 0 && template.Labels != nil {
		rc.Labels = maps.Clone(template.Labels)
	}
}

func validateController(root check.At, rc *controller) {
	at := root.Field("spec")
	check.OptionalAtLeast(at.Field("replicas"), rc.Spec.Replicas, 0)
	check.AtLeast(at.Field("minReadySeconds"), rc.Spec.MinReadySeconds, 0)
	at.Field("selector").RequireIf(len(rc.Spec.Selector) == 0, "")
	if !at.Field("template").RequireIf(rc.Spec.Template == nil, "") {
		validateReplicated(at, rc.Spec.Template, labels.SelectorFromValidatedSet(rc.Spec.Selector))
	}
}
