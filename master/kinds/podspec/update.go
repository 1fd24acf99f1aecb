package podspec

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/diff"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

// ValidateUpdate allows only the few changes that a running pod can follow.
func ValidateUpdate(root check.At, pod, old *corev1.Pod) {
	ValidateFixedAnnotations(root, pod, old)
	if check.Same(&pod.Spec, &old.Spec) {
		ValidateAnnotations(root.Field("metadata", "annotations"), pod.Annotations, &pod.Spec)
		return
	}
	ValidatePod(root, pod)
	at, spec, was := root.Field("spec"), &pod.Spec, &old.Spec
	const fixedList = "pod updates may not add or remove containers"
	if at.Field(regularContainers).ForbidIf(len(spec.Containers) != len(was.Containers), fixedList) ||
		at.Field(initContainers).ForbidIf(len(spec.InitContainers) != len(was.InitContainers), fixedList) {
		return
	}
	switch deadline, before := spec.ActiveDeadlineSeconds, was.ActiveDeadlineSeconds; {
	case deadline != nil && *deadline < 0:
		return
	case before != nil && deadline == nil:
		at.Field("activeDeadlineSeconds").Invalid(nil, "must not be removed once set")
	case before != nil && *deadline > *before:
		at.Field("activeDeadlineSeconds").Invalid(*deadline, "must be less than or equal to previous value")
		return
	}
	for _, before := range was.Tolerations {
		if at.Field("tolerations").ForbidIf(!slices.ContainsFunc(spec.Tolerations, func(t corev1.Toleration) bool { return t.MatchToleration(&before) }),
			"existing toleration can not be modified except its tolerationSeconds") {
			break
		}
	}
	for i, gate := range spec.SchedulingGates {
		at.Field("schedulingGates").Index(i).Field("name").ForbidIf(!slices.Contains(was.SchedulingGates, gate), "scheduling gates may only be removed")
	}

	// With the allowed changes undone, nothing else may differ.
	rest := spec.DeepCopy()
	for i := range rest.Containers {
		rest.Containers[i].Image = was.Containers[i].Image
	}
	for i := range rest.InitContainers {
		rest.InitContainers[i].Image = was.InitContainers[i].Image
	}
	rest.ActiveDeadlineSeconds, rest.Tolerations, rest.SchedulingGates = was.ActiveDeadlineSeconds, was.Tolerations, was.SchedulingGates
	if len(was.SchedulingGates) > 0 {
		narrowPlacement(at, rest, was)
	}
	if !check.Equal(rest, was) {
		at.Forbidden("pod updates may not change fields other than `spec.containers[*].image`,`spec.initContainers[*].image`," +
			"`spec.activeDeadlineSeconds`,`spec.tolerations` (only additions to existing tolerations)\n" + diff.Diff(was.DeepCopy(), rest))
	}
}

// narrowPlacement lets a gated pod narrow its choice of nodes, and undoes that change in spec.
func narrowPlacement(at check.At, spec, was *corev1.PodSpec) {
	for key, value := range was.NodeSelector {
		if now, kept := spec.NodeSelector[key]; !kept || now != value {
			at.Field("nodeSelector").Invalid(spec.NodeSelector, "only additions to spec.nodeSelector are allowed")
			break
		}
	}
	spec.NodeSelector = was.NodeSelector

	affinity, before := ptr.Deref(spec.Affinity, corev1.Affinity{}), ptr.Deref(was.Affinity, corev1.Affinity{})
	terms, termsBefore := requiredTerms(affinity), requiredTerms(before)
	list := at.Field("affinity", "nodeAffinity", required, "nodeSelectorTerms")
	extends := func(now, before []corev1.NodeSelectorRequirement) bool {
		return len(now) >= len(before) && check.Equal(now[:len(before)], before)
	}
	if len(termsBefore) > 0 && len(terms) != len(termsBefore) {
		list.Invalid(terms, "terms may not be added or removed")
	} else {
		for i, term := range termsBefore {
			matchedNothing := len(term.MatchExpressions)+len(term.MatchFields) == 0
			if matchedNothing && !check.Equal(terms[i], term) ||
				!extends(terms[i].MatchExpressions, term.MatchExpressions) || !extends(terms[i].MatchFields, term.MatchFields) {
				list.Index(i).Invalid(terms[i], "only additions are allowed")
			}
		}
	}
	if affinity.NodeAffinity = before.NodeAffinity; check.Equal(affinity, before) {
		spec.Affinity = was.Affinity
	}
}

func requiredTerms(affinity corev1.Affinity) []corev1.NodeSelectorTerm {
	if a := affinity.NodeAffinity; a != nil && a.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		return a.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms
	}
	return nil
}

// ValidateFixedAnnotations refuses changes to the annotations that a node reads only once.
func ValidateFixedAnnotations(root check.At, pod, old *corev1.Pod) {
	isFixed := func(key string) bool {
		return key == corev1.MirrorPodAnnotationKey || strings.HasPrefix(key, appArmorPrefix)
	}
	at := root.Field("metadata", "annotations")
	for key, before := range old.Annotations {
		if value, kept := pod.Annotations[key]; isFixed(key) && (!kept || value != before) {
			at.Key(key).Forbidden("may not be removed or changed")
		}
	}
	for key := range pod.Annotations {
		if _, had := old.Annotations[key]; !had && isFixed(key) {
			at.Key(key).Forbidden("may not be added")
		}
	}
}

func isMirror(pod *corev1.Pod) bool {
	_, found := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return found
}

// ValidateEphemeralUpdate lets ephemeral containers be added, and nothing more.
func ValidateEphemeralUpdate(root check.At, pod, old *corev1.Pod) {
	if root.Field("").ForbidIf(isMirror(pod), "static pods do not support ephemeral containers") {
		return
	}
	ValidatePod(root, pod)
	for _, before := range old.Spec.EphemeralContainers {
		kept := slices.ContainsFunc(pod.Spec.EphemeralContainers, func(c corev1.EphemeralContainer) bool { return check.Equal(c, before) })
		root.Field("spec", ephemeralContainers).ForbidIf(!kept, "existing ephemeral container "+before.Name+" may not be changed or removed")
	}
}

// Resized returns old's spec with the resources of wanted and its containers. If the
// containers do not pair up it returns wanted, for ValidateResize to refuse.
func Resized(wanted, old *corev1.PodSpec) corev1.PodSpec {
	if !pairUp(wanted.Containers, old.Containers) || !pairUp(wanted.InitContainers, old.InitContainers) {
		return *wanted
	}
	resize := func(wanted, old []corev1.Container) []corev1.Container {
		resized := slices.Clone(old)
		for i := range resized {
			resized[i].Resources, resized[i].ResizePolicy = wanted[i].Resources, wanted[i].ResizePolicy
		}
		return resized
	}
	spec := *old
	spec.Resources = wanted.Resources
	spec.Containers, spec.InitContainers = resize(wanted.Containers, old.Containers), resize(wanted.InitContainers, old.InitContainers)
	return spec
}

func pairUp(a, b []corev1.Container) bool {
	return slices.EqualFunc(a, b, func(a, b corev1.Container) bool { return a.Name == b.Name })
}

func sameContainers(list check.At, containers, old []corev1.Container) {
	if list.ForbidIf(len(containers) != len(old), "containers may not be added or removed on resize") {
		return
	}
	for i := range containers {
		list.Index(i).Field("name").ForbidIf(containers[i].Name != old[i].Name, "containers may not be renamed or reordered on resize")
	}
}

// ValidateResize allows changes to the CPU and memory of containers that keep running.
func ValidateResize(root check.At, pod, old *corev1.Pod) {
	at := root.Field("spec")
	if root.Field("").ForbidIf(isMirror(old) || isWindows(&old.Spec), "static and Windows pods cannot be resized") {
		return
	}
	ValidatePod(root, pod)
	own, ownBefore := ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{}), ptr.Deref(old.Spec.Resources, corev1.ResourceRequirements{})
	hugePagesKept := resizeList(at.Field("resources", "requests"), own.Requests, ownBefore.Requests)
	at.ForbidIf(!resizeList(at.Field("resources", "limits"), own.Limits, ownBefore.Limits) || !hugePagesKept, "only cpu and memory resources are mutable")
	if class := QOSClass(pod); class != QOSClass(old) {
		at.Invalid(class, "Pod QOS Class may not change as a result of resizing")
	}
	sameContainers(at.Field(regularContainers), pod.Spec.Containers, old.Spec.Containers)
	sameContainers(at.Field(initContainers), pod.Spec.InitContainers, old.Spec.InitContainers)
	if !pairUp(pod.Spec.Containers, old.Spec.Containers) || !pairUp(pod.Spec.InitContainers, old.Spec.InitContainers) {
		return
	}
	for c := range allContainers(&pod.Spec) {
		var before *corev1.Container
		switch c.list {
		case regularContainers:
			before = &old.Spec.Containers[c.index]
		case initContainers:
			before = &old.Spec.InitContainers[c.index]
			at.ForbidIf(!c.isSidecar() && !check.Equal(c.Container, before), "resources for non-sidecar init containers are immutable")
		default:
			continue
		}
		at.ForbidIf(!slices.Equal(c.ResizePolicy, before.ResizePolicy), "resizePolicy is immutable")
		resources := c.in(at).Field("resources")
		othersKept := resizeList(resources.Field("requests"), c.Resources.Requests, before.Resources.Requests)
		othersKept = resizeList(resources.Field("limits"), c.Resources.Limits, before.Resources.Limits) && othersKept
		at.ForbidIf(!othersKept || len(c.Resources.Claims)+len(before.Resources.Claims) > 0, "only cpu and memory resources are mutable, in a container without claims")
	}
}

// resizeList refuses removals, and reports whether all but CPU and memory stayed as it was.
func resizeList(at check.At, list, old corev1.ResourceList) bool {
	for name := range old {
		if _, kept := list[name]; at.ForbidIf(!kept, string(name)+" cannot be removed") {
			break
		}
	}
	others := func(list corev1.ResourceList) corev1.ResourceList {
		list = maps.Clone(list)
		delete(list, corev1.ResourceCPU)
		delete(list, corev1.ResourceMemory)
		return list
	}
	return check.Equal(others(list), others(old))
}
