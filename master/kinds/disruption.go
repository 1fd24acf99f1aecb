package kinds

import (
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skiff/master/kinds/check"
)

type budget = policyv1.PodDisruptionBudget

// PodDisruptionBudgets limit how many of a set of pods may be evicted at once.
var PodDisruptionBudgets = declare(Declaration[*budget]{
	Traits: Traits{
		Resource: policyv1.SchemeGroupVersion.WithResource("poddisruptionbudgets"), Namespaced: true,
		ShortNames: []string{"pdb"}, UpdateNeedsVersion: true, AnyFinalizer: true,
	},
	ValidName:      anyPathSegment,
	NewGeneration:  func(b, old *budget) bool { return !check.Same(&b.Spec, &old.Spec) },
	Validate:       rules(validateBudget),
	ValidateUpdate: stillValid(validateBudget),
	Status: &Status[*budget]{Validate: stillValid(func(root check.At, b *budget) {
		at := root.Field("status")
		at.Field("conditions").Conditions(b.Status.Conditions)
		check.AtLeast(at.Field("disruptionsAllowed"), b.Status.DisruptionsAllowed, 0)
		check.AtLeast(at.Field("currentHealthy"), b.Status.CurrentHealthy, 0)
		check.AtLeast(at.Field("desiredHealthy"), b.Status.DesiredHealthy, 0)
		check.AtLeast(at.Field("expectedPods"), b.Status.ExpectedPods, 0)
	})},
	Columns: table(
		column("Min Available", "How many pods must stay available.", func(b *budget) string { return portionText(b.Spec.MinAvailable) }),
		column("Max Unavailable", "How many pods may be unavailable.", func(b *budget) string { return portionText(b.Spec.MaxUnavailable) }),
		count("Allowed Disruptions", "How many pods may be evicted now.", func(b *budget) int32 { return b.Status.DisruptionsAllowed }),
	),
})

func portionText(portion *intstr.IntOrString) string {
	if portion == nil {
		return "N/A"
	}
	return portion.String()
}

func validateBudget(root check.At, b *budget) {
	at, spec := root.Field("spec"), &b.Spec
	if spec.MinAvailable != nil && spec.MaxUnavailable != nil {
		at.Invalid(spec, "minAvailable and maxUnavailable cannot be both set")
	}
	if spec.MinAvailable != nil {
		at.Field("minAvailable").Portion(*spec.MinAvailable)
	}
	if spec.MaxUnavailable != nil {
		at.Field("maxUnavailable").Portion(*spec.MaxUnavailable)
	}
	at.Field("selector").Selector(spec.Selector)
	check.OptionalOneOf(at.Field("unhealthyPodEvictionPolicy"), spec.UnhealthyPodEvictionPolicy, policyv1.AlwaysAllow, policyv1.IfHealthyBudget)
}
