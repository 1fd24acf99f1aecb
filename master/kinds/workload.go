package kinds

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/podspec"
)

// What follows is shared by the kinds that make pods from a template.

// validateSelector requires a selector that picks some pods and not all. It
// returns nil for one that cannot be evaluated.
func validateSelector(spec check.At, selector *metav1.LabelSelector) labels.Selector {
	at := spec.Field("selector")
	if !at.RequireIf(selector == nil, "") {
		at.Selector(selector)
		if len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
			at.Invalid(selector, "empty selector is invalid")
		}
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		at.Invalid(selector, "invalid label selector")
	}
	return parsed
}

func validateSelected(template check.At, podLabels map[string]string, selector labels.Selector) {
	if selector != nil && !selector.Matches(labels.Set(podLabels)) {
		template.Field("metadata", "labels").Invalid(podLabels, "`selector` does not match template `labels`")
	}
}

// validateLongRunning requires pods that never finish.
func validateLongRunning(template check.At, spec *corev1.PodSpec) {
	check.OneOf(template.Field("spec", "restartPolicy"), spec.RestartPolicy, corev1.RestartPolicyAlways)
	template.Field("spec", "activeDeadlineSeconds").ForbidIf(spec.ActiveDeadlineSeconds != nil, "is not supported for pods that are kept running")
}

// validateReplicated checks the template of interchangeable pods.
func validateReplicated(spec check.At, template *corev1.PodTemplateSpec, selector labels.Selector) {
	if selector == nil {
		return
	}
	at := spec.Field("template")
	validateSelected(at, template.Labels, selector)
	podspec.ValidateTemplate(at, template)
	validateLongRunning(at, &template.Spec)
}

// replicaCounts are the figures that the status of every such kind has.
type replicaCounts struct {
	observedGeneration      int64
	total, ready, available int32
}

func (c replicaCounts) validate(status check.At) {
	check.AtLeast(status.Field("observedGeneration"), c.observedGeneration, 0)
	check.AtLeast(status.Field("replicas"), c.total, 0)
	c.part(status.Field("readyReplicas"), c.ready)
	c.part(status.Field("availableReplicas"), c.available)
	check.NotAbove(status.Field("availableReplicas"), c.available, c.ready, "readyReplicas")
}

func (c replicaCounts) part(at check.At, count int32) {
	check.AtLeast(at, count, 0)
	check.NotAbove(at, count, c.total, "status.replicas")
}

func validateCollisions(status check.At, count, old *int32) {
	at := status.Field("collisionCount")
	check.OptionalAtLeast(at, count, 0)
	if old != nil && (count == nil || *count < *old) {
		at.Invalid(ptr.Deref(count, 0), "cannot be decremented")
	}
}

// templateWarnings warns about a template when it is new or has changed.
func templateWarnings[T Object](template func(T) *corev1.PodTemplateSpec, path string, more ...string) func(obj, old T) []string {
	return func(obj, old T) []string {
		var absent T
		if any(old) != any(absent) && obj.GetGeneration() == old.GetGeneration() {
			return nil
		}
		t := template(obj)
		return podspec.Warnings(field.NewPath(path, more...), t.Annotations, &t.Spec)
	}
}

// workloadWarnings adds, for a new object, that its name should suit a hostname.
func workloadWarnings[T Object](template func(T) *corev1.PodTemplateSpec, path ...string) func(obj, old T) []string {
	ofTemplate := templateWarnings(template, "spec", path...)
	return func(obj, old T) []string {
		if absent := *new(T); any(old) == any(absent) {
			return append(hostnameWarning(obj), ofTemplate(obj, old)...)
		}
		return ofTemplate(obj, old)
	}
}

func count[T Object](name, description string, cell func(T) int32) Column[T] {
	return column(name, description, func(obj T) int64 { return int64(cell(obj)) })
}
