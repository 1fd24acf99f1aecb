package kinds

import (
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/podspec"
)

// Pods are groups of containers that run together on a node.
var Pods = declare(Declaration[*corev1.Pod]{
	Traits: Traits{
		Resource: corev1.SchemeGroupVersion.WithResource("pods"), Namespaced: true,
		ShortNames: []string{"po"}, Categories: inAll, ReturnDeleted: true,
	},
	Default: func(pod *corev1.Pod) {
		podspec.DefaultPod(pod)
		podspec.DefaultStatus(&pod.Status)
	},
	PrepareCreate:  preparePod,
	NewGeneration:  func(pod, old *corev1.Pod) bool { return !check.Same(&pod.Spec, &old.Spec) },
	Validate:       rules(validateNewPod),
	ValidateUpdate: changeRules(podspec.ValidateUpdate),
	Warnings: func(pod, old *corev1.Pod) []string {
		if old != nil {
			return nil
		}
		return append(hostnameWarning(pod), podspec.Warnings(nil, pod.Annotations, &pod.Spec)...)
	},
	Status: &Status[*corev1.Pod]{Prepare: podspec.PrepareStatus, Validate: changeRules(podspec.ValidateStatus)},
	Parts: []Part[*corev1.Pod]{{
		Name: "ephemeralcontainers", Verbs: readAndWrite, Ignores: []string{"status"},
		Prepare: func(pod, old *corev1.Pod) {
			spec := old.Spec
			spec.EphemeralContainers = pod.Spec.EphemeralContainers
			keepAllButSpec(pod, old, spec)
		},
		Validate: changeRules(podspec.ValidateEphemeralUpdate),
	}, {
		Name: "resize", Verbs: readAndWrite, Ignores: []string{"status"},
		Prepare:  func(pod, old *corev1.Pod) { keepAllButSpec(pod, old, podspec.Resized(&pod.Spec, &old.Spec)) },
		Validate: changeRules(podspec.ValidateResize),
	}},
	GracePeriod:   podGracePeriod,
	Columns:       podColumns(),
	RowConditions: podRowConditions,
	IndexedField:  "spec.nodeName",
	Indexes:       podIndexes,
	Fields: map[string]func(*corev1.Pod) string{
		"spec.nodeName":            func(pod *corev1.Pod) string { return pod.Spec.NodeName },
		"spec.host":                func(pod *corev1.Pod) string { return pod.Spec.NodeName },
		"spec.restartPolicy":       func(pod *corev1.Pod) string { return string(pod.Spec.RestartPolicy) },
		"spec.schedulerName":       func(pod *corev1.Pod) string { return pod.Spec.SchedulerName },
		"spec.serviceAccountName":  func(pod *corev1.Pod) string { return pod.Spec.ServiceAccountName },
		"spec.hostNetwork":         func(pod *corev1.Pod) string { return strconv.FormatBool(pod.Spec.HostNetwork) },
		"status.phase":             func(pod *corev1.Pod) string { return string(pod.Status.Phase) },
		"status.podIP":             func(pod *corev1.Pod) string { return pod.Status.PodIP },
		"status.podIPs":            func(*corev1.Pod) string { return "" }, // upstream accepts it, and never fills it in
		"status.nominatedNodeName": func(pod *corev1.Pod) string { return pod.Status.NominatedNodeName },
	},
})

// PodTemplates hold a description of a pod for others to copy.
var PodTemplates = declare(Declaration[*corev1.PodTemplate]{
	Traits:         Traits{Resource: corev1.SchemeGroupVersion.WithResource("podtemplates"), Namespaced: true, ReturnDeleted: true},
	Default:        func(t *corev1.PodTemplate) { podspec.Default(&t.Template.Spec) },
	NewGeneration:  func(t, old *corev1.PodTemplate) bool { return !check.Same(&t.Template, &old.Template) },
	Validate:       rules(validatePodTemplate),
	ValidateUpdate: stillValid(validatePodTemplate),
	Warnings:       templateWarnings(func(t *corev1.PodTemplate) *corev1.PodTemplateSpec { return &t.Template }, "template"),
	Columns: []Column[*corev1.PodTemplate]{
		nameColumn[*corev1.PodTemplate](),
		containersColumn(podTemplateSpec).narrow(),
		imagesColumn(podTemplateSpec).narrow(),
		column("Pod Labels", "The labels that its pods get.", func(t *corev1.PodTemplate) string { return labels.FormatLabels(t.Template.Labels) }),
	},
})

func podTemplateSpec(t *corev1.PodTemplate) *corev1.PodSpec { return &t.Template.Spec }

func validatePodTemplate(root check.At, t *corev1.PodTemplate) {
	podspec.ValidateTemplate(root.Field("template"), &t.Template)
}

func preparePod(pod *corev1.Pod) {
	pod.Status = corev1.PodStatus{Phase: corev1.PodPending, QOSClass: podspec.QOSClass(pod)}
	if len(pod.Spec.SchedulingGates) > 0 {
		pod.Status.Conditions = []corev1.PodCondition{{
			Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonSchedulingGated,
			Message: "Scheduling is blocked due to non-empty scheduling gates", LastTransitionTime: *now(),
		}}
	}
	podspec.MergeLabelKeys(pod)
	podspec.AdoptAppArmorAnnotations(pod)
}

func validateNewPod(root check.At, pod *corev1.Pod) {
	podspec.ValidatePod(root, pod)
	podspec.ValidateProfilesMatch(root, pod)
	if len(pod.Spec.EphemeralContainers) > 0 {
		root.Field("spec", "ephemeralContainers").Forbidden("cannot be set on create; use the ephemeralcontainers subresource instead")
	}
	if pod.Spec.NodeName != "" && len(pod.Spec.SchedulingGates) > 0 {
		root.Field("spec", "nodeName").Forbidden("cannot be set until all schedulingGates have been cleared")
	}
}

// keepAllButSpec makes pod the old one with another spec.
func keepAllButSpec(pod, old *corev1.Pod, spec corev1.PodSpec) {
	version, managers := pod.ResourceVersion, pod.ManagedFields
	pod.ObjectMeta, pod.Spec, pod.Status = old.ObjectMeta, spec, old.Status
	pod.ResourceVersion, pod.ManagedFields = version, managers
	if !check.Same(&pod.Spec, &old.Spec) {
		pod.Generation++
	}
}

// podGracePeriod allows no time to a pod that has nothing to stop.
func podGracePeriod(pod *corev1.Pod, requested *int64) int64 {
	if pod.Spec.NodeName == "" || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return 0
	}
	seconds := ptr.Deref(requested, ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, 0))
	if seconds < 0 {
		return 1
	}
	return seconds
}

// hostnameWarning is for an object whose name ends up in the hostnames of pods.
func hostnameWarning(obj Object) []string {
	if check.IsDNSLabel(obj.GetName()) {
		return nil
	}
	return []string{"metadata.name: this is used in pod names and hostnames, which can result in surprising behavior; a DNS label is recommended: " +
		validation.IsDNS1123Label(obj.GetName())[0]}
}
