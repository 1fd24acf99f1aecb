package quota

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/kinds/podspec"
)

func inScope(limit *corev1.ResourceQuota, obj kinds.Object) bool {
	terms := slices.Clone(ptr.Deref(limit.Spec.ScopeSelector, corev1.ScopeSelector{}).MatchExpressions)
	for _, scope := range limit.Spec.Scopes {
		terms = append(terms, corev1.ScopedResourceSelectorRequirement{ScopeName: scope, Operator: corev1.ScopeSelectorOpExists})
	}
	return !slices.ContainsFunc(terms, func(term corev1.ScopedResourceSelectorRequirement) bool { return !satisfies(obj, term) })
}

func satisfies(obj kinds.Object, term corev1.ScopedResourceSelectorRequirement) bool {
	if claim, ok := obj.(*corev1.PersistentVolumeClaim); ok {
		return term.ScopeName == corev1.ResourceQuotaScopeVolumeAttributesClass && classMatches(ptr.Deref(claim.Spec.VolumeAttributesClassName, ""), term)
	}
	pod, ok := obj.(*corev1.Pod)
	if !ok {
		return false
	}
	switch term.ScopeName {
	case corev1.ResourceQuotaScopeTerminating:
		return pod.Spec.ActiveDeadlineSeconds != nil
	case corev1.ResourceQuotaScopeNotTerminating:
		return pod.Spec.ActiveDeadlineSeconds == nil
	case corev1.ResourceQuotaScopeBestEffort:
		return podspec.QOSClass(pod) == corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopeNotBestEffort:
		return podspec.QOSClass(pod) != corev1.PodQOSBestEffort
	case corev1.ResourceQuotaScopePriorityClass:
		return classMatches(pod.Spec.PriorityClassName, term)
	case corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
		return crossesNamespaces(ptr.Deref(pod.Spec.Affinity, corev1.Affinity{}))
	}
	return false
}

func classMatches(class string, term corev1.ScopedResourceSelectorRequirement) bool {
	switch term.Operator {
	case corev1.ScopeSelectorOpIn:
		return slices.Contains(term.Values, class)
	case corev1.ScopeSelectorOpNotIn:
		return !slices.Contains(term.Values, class)
	case corev1.ScopeSelectorOpDoesNotExist:
		return class == ""
	}
	return class != ""
}

func crossesNamespaces(affinity corev1.Affinity) bool {
	near, far := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{}), ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{})
	terms := slices.Concat(near.RequiredDuringSchedulingIgnoredDuringExecution, far.RequiredDuringSchedulingIgnoredDuringExecution)
	for _, weighted := range slices.Concat(near.PreferredDuringSchedulingIgnoredDuringExecution, far.PreferredDuringSchedulingIgnoredDuringExecution) {
		terms = append(terms, weighted.PodAffinityTerm)
	}
	return slices.ContainsFunc(terms, func(term corev1.PodAffinityTerm) bool {
		return len(term.Namespaces) > 0 || term.NamespaceSelector != nil
	})
}
