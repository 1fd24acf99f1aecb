package kinds

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// ResourceQuotas cap what a namespace may use in total.
var ResourceQuotas = declare(Declaration[*corev1.ResourceQuota]{
	Traits:   Traits{Resource: corev1.SchemeGroupVersion.WithResource("resourcequotas"), Namespaced: true, ShortNames: []string{"quota"}, ReturnDeleted: true},
	Default:  func(q *corev1.ResourceQuota) { fill.Resources(q.Spec.Hard, q.Status.Hard, q.Status.Used) },
	Validate: rules(validateQuota),
	ValidateUpdate: stillValid(validateQuota, func(root check.At, q, old *corev1.ResourceQuota) {
		if !sameSet(q.Spec.Scopes, old.Spec.Scopes) {
			root.Field("spec", "scopes").Invalid(q.Spec.Scopes, "field is immutable")
		}
	}),
	Status: &Status[*corev1.ResourceQuota]{Validate: stillValid(func(root check.At, q *corev1.ResourceQuota) {
		validateQuotaAmounts(root.Field("status", "hard"), q.Status.Hard)
		validateQuotaAmounts(root.Field("status", "used"), q.Status.Used)
	})},
	Columns: table(
		column("Request", "What is used of the caps on requests and counts.", quotaUsage(false)),
		column("Limit", "What is used of the caps on limits.", quotaUsage(true)),
	),
})

func sameSet[T comparable](a, b []T) bool {
	within := func(part, whole []T) bool {
		return !slices.ContainsFunc(part, func(item T) bool { return !slices.Contains(whole, item) })
	}
	return within(a, b) && within(b, a)
}

func validateQuotaAmounts(list check.At, amounts corev1.ResourceList) {
	for name, amount := range amounts {
		at := list.Key(string(name))
		if at.QualifiedName(string(name)) && !strings.Contains(string(name), "/") && !check.IsQuotaResource(name) {
			at.Invalid(name, "must be a standard resource for quota")
		}
		at.ResourceAmount(name, amount)
	}
}

func validateQuota(root check.At, q *corev1.ResourceQuota) {
	validateQuotaAmounts(root.Field("spec", "hard"), q.Spec.Hard)
	scopes := root.Field("spec", "scopes")
	validateScopes(scopes, scopes, q.Spec.Scopes, q.Spec.Hard)
	if q.Spec.ScopeSelector == nil {
		return
	}
	at := root.Field("spec", "scopeSelector", "matchExpressions")
	var selected []corev1.ResourceQuotaScope
	for _, requirement := range q.Spec.ScopeSelector.MatchExpressions {
		selected = append(selected, requirement.ScopeName)
		switch requirement.ScopeName {
		case corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopeTerminating,
			corev1.ResourceQuotaScopeNotTerminating, corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
			if requirement.Operator != corev1.ScopeSelectorOpExists {
				at.Field("operator").Invalid(requirement.Operator, "must be 'Exists' for a scope that has no values")
			}
		}
		switch requirement.Operator {
		case corev1.ScopeSelectorOpIn, corev1.ScopeSelectorOpNotIn:
			at.Field("values").RequireIf(len(requirement.Values) == 0, "must be at least one value when `operator` is 'In' or 'NotIn'")
		case corev1.ScopeSelectorOpExists, corev1.ScopeSelectorOpDoesNotExist:
			if len(requirement.Values) > 0 {
				at.Field("values").Invalid(requirement.Values, "must be no value when `operator` is 'Exists' or 'DoesNotExist'")
			}
		default:
			at.Field("operator").Invalid(requirement.Operator, "not a valid selector operator")
		}
	}
	validateScopes(at, at.Field("scopeName"), selected, q.Spec.Hard)
}

func validateScopes(list, name check.At, scopes []corev1.ResourceQuotaScope, hard corev1.ResourceList) {
	for _, scope := range scopes {
		var covered []corev1.ResourceName
		switch scope {
		case corev1.ResourceQuotaScopeBestEffort:
			covered = []corev1.ResourceName{corev1.ResourcePods}
		case corev1.ResourceQuotaScopeVolumeAttributesClass:
			covered = []corev1.ResourceName{corev1.ResourcePersistentVolumeClaims, corev1.ResourceRequestsStorage}
		case corev1.ResourceQuotaScopeNotBestEffort, corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating,
			corev1.ResourceQuotaScopePriorityClass, corev1.ResourceQuotaScopeCrossNamespacePodAffinity:
			covered = []corev1.ResourceName{corev1.ResourcePods, corev1.ResourceCPU, corev1.ResourceMemory,
				corev1.ResourceRequestsCPU, corev1.ResourceRequestsMemory, corev1.ResourceLimitsCPU, corev1.ResourceLimitsMemory}
		default:
			name.Invalid(scope, "unsupported scope")
			continue
		}
		for resource := range hard {
			if check.IsQuotaResource(resource) && !slices.Contains(covered, resource) {
				list.Invalidf(scope, "unsupported scope applied to resource %s", resource)
			}
		}
	}
	both := func(a, b corev1.ResourceQuotaScope) bool {
		return slices.Contains(scopes, a) && slices.Contains(scopes, b)
	}
	if both(corev1.ResourceQuotaScopeBestEffort, corev1.ResourceQuotaScopeNotBestEffort) || both(corev1.ResourceQuotaScopeTerminating, corev1.ResourceQuotaScopeNotTerminating) {
		list.Invalid(scopes, "conflicting scopes")
	}
}

func quotaUsage(ofLimits bool) func(*corev1.ResourceQuota) string {
	return func(q *corev1.ResourceQuota) string {
		var usage []string
		for _, name := range slices.Sorted(maps.Keys(q.Status.Hard)) {
			if used, hard := q.Status.Used[name], q.Status.Hard[name]; strings.HasPrefix(string(name), "limits.") == ofLimits {
				usage = append(usage, string(name)+": "+used.String()+"/"+hard.String())
			}
		}
		return strings.Join(usage, ", ")
	}
}
