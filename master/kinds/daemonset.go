package kinds

import (
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

type daemonSet = appsv1.DaemonSet

// DaemonSets run one pod on each node.
var DaemonSets = declare(Declaration[*daemonSet]{
	Traits: Traits{
		Resource: appsv1.SchemeGroupVersion.WithResource("daemonsets"), Namespaced: true,
		ShortNames: []string{"ds"}, Categories: inAll,
	},
	Default:       defaultDaemonSet,
	PrepareCreate: func(d *daemonSet) { setTemplateGeneration(d, max(templateGeneration(d), 1)) },
	PrepareUpdate: func(d, old *daemonSet) {
		generation := templateGeneration(old)
		if !check.Same(&d.Spec.Template, &old.Spec.Template) {
			generation++
		}
		setTemplateGeneration(d, generation)
	},
	NewGeneration: func(d, old *daemonSet) bool { return !check.Same(&d.Spec, &old.Spec) },
	Validate:      rules(validateDaemonSet),
	ValidateUpdate: stillValid(validateDaemonSet, func(root check.At, d, old *daemonSet) {
		root.Field("spec", "selector").Immutable(d.Spec.Selector, old.Spec.Selector)
	}),
	Warnings: templateWarnings(func(d *daemonSet) *corev1.PodTemplateSpec { return &d.Spec.Template }, "spec", "template"),
	Status: &Status[*daemonSet]{
		Prepare:  func(d, old *daemonSet) { setTemplateGeneration(d, templateGeneration(old)) },
		Validate: changeRules(validateDaemonSetStatus),
	},
	Columns: table(
		count("Desired", "The number of nodes that should run the pod.", func(d *daemonSet) int32 { return d.Status.DesiredNumberScheduled }),
		count("Current", "The number of those that do.", func(d *daemonSet) int32 { return d.Status.CurrentNumberScheduled }),
		count("Ready", "The number on which it is ready.", func(d *daemonSet) int32 { return d.Status.NumberReady }),
		count("Up-to-date", "The number that run the current template.", func(d *daemonSet) int32 { return d.Status.UpdatedNumberScheduled }),
		count("Available", "The number on which it has been ready for long enough.", func(d *daemonSet) int32 { return d.Status.NumberAvailable }),
		column("Node Selector", "The labels of the nodes that run the pod.", func(d *daemonSet) string { return labels.FormatLabels(daemonSetPod(d).NodeSelector) }),
		containersColumn(daemonSetPod), imagesColumn(daemonSetPod),
		selectorColumn(func(d *daemonSet) *metav1.LabelSelector { return d.Spec.Selector }),
	),
})

func daemonSetPod(d *daemonSet) *corev1.PodSpec { return &d.Spec.Template.Spec }

func templateGeneration(d *daemonSet) int64 {
	generation, _ := strconv.ParseInt(d.Annotations[appsv1.DeprecatedTemplateGeneration], 10, 64) // zero if absent
	return generation
}

func setTemplateGeneration(d *daemonSet, generation int64) {
	fill.Entry(&d.Annotations, appsv1.DeprecatedTemplateGeneration, decimal(generation))
}

func defaultDaemonSet(d *daemonSet) {
	setTemplateGeneration(d, templateGeneration(d))
	strategy := &d.Spec.UpdateStrategy
	fill.Zero(&strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType)
	if strategy.Type == appsv1.RollingUpdateDaemonSetStrategyType {
		fill.Nil(&strategy.RollingUpdate, appsv1.RollingUpdateDaemonSet{})
		fill.Nil(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(1))
	}
	if strategy.RollingUpdate != nil {
		fill.Nil(&strategy.RollingUpdate.MaxUnavailable, intstr.FromInt32(0))
		fill.Nil(&strategy.RollingUpdate.MaxSurge, intstr.FromInt32(0))
	}
	fill.Nil(&d.Spec.RevisionHistoryLimit, 10)
	podspec.Default(&d.Spec.Template.Spec)
}

func validateDaemonSet(root check.At, d *daemonSet) {
	at, spec := root.Field("spec"), &d.Spec
	at.Field("selector").Selector(spec.Selector)
	if spec.Selector != nil && len(spec.Selector.MatchLabels)+len(spec.Selector.MatchExpressions) == 0 {
		at.Field("selector").Invalid(spec.Selector, "empty selector is invalid")
	}
	selector, err := metav1.LabelSelectorAsSelector(spec.Selector)
	if err != nil { // reported above
		selector = labels.Everything()
	}
	validateReplicated(at, &spec.Template, selector)
	check.AtLeast(at.Field("minReadySeconds"), spec.MinReadySeconds, 0)
	check.OptionalAtLeast(at.Field("revisionHistoryLimit"), spec.RevisionHistoryLimit, 0)

	strategy := spec.UpdateStrategy
	check.OneOf(at.Field("updateStrategy"), strategy.Type, appsv1.RollingUpdateDaemonSetStrategyType, appsv1.OnDeleteDaemonSetStrategyType)
	if strategy.Type != appsv1.RollingUpdateDaemonSetStrategyType {
		return
	}
	unavailable, surge := at.Field("updateStrategy", "rollingUpdate", "maxUnavailable"), at.Field("updateStrategy", "rollingUpdate", "maxSurge")
	stops, surges := unavailable.Portion(*strategy.RollingUpdate.MaxUnavailable) != 0, surge.Portion(*strategy.RollingUpdate.MaxSurge) != 0
	unavailable.RequireIf(!stops && !surges, "cannot be 0 when maxSurge is 0")
	if stops && surges {
		surge.Invalid(strategy.RollingUpdate.MaxSurge, "may not be set when maxUnavailable is non-zero")
	}
}

func validateDaemonSetStatus(root check.At, d, old *daemonSet) {
	at, s := root.Field("status"), &d.Status
	check.AtLeast(at.Field("observedGeneration"), s.ObservedGeneration, 0)
	check.AtLeast(at.Field("currentNumberScheduled"), s.CurrentNumberScheduled, 0)
	check.AtLeast(at.Field("numberMisscheduled"), s.NumberMisscheduled, 0)
	check.AtLeast(at.Field("desiredNumberScheduled"), s.DesiredNumberScheduled, 0)
	check.AtLeast(at.Field("numberReady"), s.NumberReady, 0)
	check.AtLeast(at.Field("updatedNumberScheduled"), s.UpdatedNumberScheduled, 0)
	check.AtLeast(at.Field("numberAvailable"), s.NumberAvailable, 0)
	check.AtLeast(at.Field("numberUnavailable"), s.NumberUnavailable, 0)
	validateCollisions(at, s.CollisionCount, old.Status.CollisionCount)
}
