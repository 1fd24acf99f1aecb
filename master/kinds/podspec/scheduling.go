package podspec

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/kinds/check"
)

const (
	required  = "requiredDuringSchedulingIgnoredDuringExecution"
	preferred = "preferredDuringSchedulingIgnoredDuringExecution"
)

func (s *subject) scheduling() {
	s.at.Field("nodeSelector").Labels(s.NodeSelector)
	ValidateTolerations(s.at.Field("tolerations"), s.Tolerations)
	ValidatePreemptionPolicy(s.at.Field("preemptionPolicy"), s.PreemptionPolicy)
	gates := check.Seen[string]{}
	for i, gate := range s.SchedulingGates {
		at := s.at.Field("schedulingGates").Index(i)
		at.QualifiedName(gate.Name)
		gates.Once(at, gate.Name)
	}
	for i := range s.TopologySpreadConstraints {
		spread(s.at.Field("topologySpreadConstraints").Index(i), &s.TopologySpreadConstraints[i], s.TopologySpreadConstraints[i+1:])
	}
	if s.Affinity == nil {
		return
	}
	at := s.at.Field("affinity")
	if a := s.Affinity.NodeAffinity; a != nil {
		nodeAffinity(at.Field("nodeAffinity"), a)
	}
	if a := s.Affinity.PodAffinity; a != nil {
		podAffinity(at.Field("podAffinity"), a)
	}
	if a := s.Affinity.PodAntiAffinity; a != nil {
		podAffinity(at.Field("podAntiAffinity"), (*corev1.PodAffinity)(a))
	}
}

// ValidatePreemptionPolicy checks an optional policy.
func ValidatePreemptionPolicy(at check.At, policy *corev1.PreemptionPolicy) {
	if policy != nil {
		check.RequiredOneOf(at, *policy, corev1.PreemptLowerPriority, corev1.PreemptNever)
	}
}

// ValidateTaintEffect requires one of the effects that a taint can have.
func ValidateTaintEffect(at check.At, effect corev1.TaintEffect) {
	check.RequiredOneOf(at, effect, corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute)
}

// ValidateTolerations checks a list of tolerations.
func ValidateTolerations(list check.At, tolerations []corev1.Toleration) {
	for i, toleration := range tolerations {
		at := list.Index(i)
		operator := at.Field("operator")
		if toleration.Key != "" {
			at.Field("key").QualifiedName(toleration.Key)
		} else if toleration.Operator != corev1.TolerationOpExists {
			operator.Invalid(toleration.Operator, "operator must be Exists when `key` is empty")
		}
		if toleration.TolerationSeconds != nil && toleration.Effect != corev1.TaintEffectNoExecute {
			at.Field("effect").Invalid(toleration.Effect, "effect must be 'NoExecute' when `tolerationSeconds` is set")
		}
		switch toleration.Operator {
		case "", corev1.TolerationOpEqual:
			operator.LabelValue(toleration.Value)
		case corev1.TolerationOpExists:
			if toleration.Value != "" {
				operator.Invalid(toleration.Value, "value must be empty when `operator` is 'Exists'")
			}
		default:
			check.OneOf(operator, toleration.Operator, corev1.TolerationOpEqual, corev1.TolerationOpExists)
		}
		if toleration.Effect != "" {
			ValidateTaintEffect(at.Field("effect"), toleration.Effect)
		}
	}
}

func nodeAffinity(at check.At, affinity *corev1.NodeAffinity) {
	if selector := affinity.RequiredDuringSchedulingIgnoredDuringExecution; selector != nil {
		at.Field(required).NodeSelector(selector)
	}
	for i, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		at := at.Field(preferred).Index(i)
		check.Between(at.Field("weight"), term.Weight, 1, 100)
		at.Field("preference").NodeSelectorTerm(term.Preference, false)
	}
}

func podAffinity(at check.At, affinity *corev1.PodAffinity) {
	for i, term := range affinity.RequiredDuringSchedulingIgnoredDuringExecution {
		affinityTerm(at.Field(required).Index(i), term)
	}
	for i, term := range affinity.PreferredDuringSchedulingIgnoredDuringExecution {
		at := at.Field(preferred).Index(i)
		check.Between(at.Field("weight"), term.Weight, 1, 100)
		affinityTerm(at.Field("podAffinityTerm"), term.PodAffinityTerm)
	}
}

func affinityTerm(at check.At, term corev1.PodAffinityTerm) {
	at.Field("labelSelector").Selector(term.LabelSelector)
	at.Field("namespaceSelector").Selector(term.NamespaceSelector)
	for _, namespace := range term.Namespaces {
		at.Field("namespace").DNSLabel(namespace)
	}
	at.Field("topologyKey").NotEmpty(term.TopologyKey)
	at.Field("topologyKey").QualifiedName(term.TopologyKey)
	labelKeys(at.Field("matchLabelKeys"), term.MatchLabelKeys, term.LabelSelector)
	labelKeys(at.Field("mismatchLabelKeys"), term.MismatchLabelKeys, term.LabelSelector)
	keysNotSelected(at, term.MatchLabelKeys, term.LabelSelector)
	for i, key := range term.MatchLabelKeys {
		if slices.Contains(term.MismatchLabelKeys, key) {
			at.Field("matchLabelKeys").Index(i).Invalid(key, "exists in both matchLabelKeys and mismatchLabelKeys")
		}
	}
}

func labelKeys(at check.At, keys []string, selector *metav1.LabelSelector) {
	if len(keys) == 0 || at.ForbidIf(selector == nil, "must not be specified when labelSelector is not set") {
		return
	}
	for i, key := range keys {
		at.Index(i).QualifiedName(key)
	}
}

// keysNotSelected allows each key one mention in the selector: the one that MergeLabelKeys adds.
func keysNotSelected(at check.At, keys []string, selector *metav1.LabelSelector) {
	if selector == nil || len(keys) == 0 {
		return
	}
	mentioned := check.Seen[string]{}
	for _, requirement := range selector.MatchExpressions {
		_, inLabels := selector.MatchLabels[requirement.Key]
		if i := slices.Index(keys, requirement.Key); (!mentioned.Add(requirement.Key) || inLabels) && i >= 0 {
			at.Index(i).Invalid(requirement.Key, "exists in both matchLabelKeys and labelSelector")
		}
	}
}

func spread(at check.At, c *corev1.TopologySpreadConstraint, later []corev1.TopologySpreadConstraint) {
	check.AtLeast(at.Field("maxSkew"), c.MaxSkew, 1)
	at.Field("topologyKey").NotEmpty(c.TopologyKey)
	check.OneOf(at.Field("whenUnsatisfiable"), c.WhenUnsatisfiable, corev1.DoNotSchedule, corev1.ScheduleAnyway)
	if slices.ContainsFunc(later, func(other corev1.TopologySpreadConstraint) bool {
		return other.TopologyKey == c.TopologyKey && other.WhenUnsatisfiable == c.WhenUnsatisfiable
	}) {
		at.Field("{topologyKey, whenUnsatisfiable}").Duplicate("{" + c.TopologyKey + ", " + string(c.WhenUnsatisfiable) + "}")
	}
	check.OptionalAtLeast(at.Field("minDomains"), c.MinDomains, 1)
	if c.MinDomains != nil && c.WhenUnsatisfiable != corev1.DoNotSchedule {
		at.Field("minDomains").Invalid(*c.MinDomains, "can only be used when whenUnsatisfiable is DoNotSchedule")
	}
	check.OptionalOneOf(at.Field("nodeAffinityPolicy"), c.NodeAffinityPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
	check.OptionalOneOf(at.Field("nodeTaintsPolicy"), c.NodeTaintsPolicy, corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore)
	at.Field("labelSelector").Selector(c.LabelSelector)
	labelKeys(at.Field("matchLabelKeys"), c.MatchLabelKeys, c.LabelSelector)
	keysNotSelected(at, c.MatchLabelKeys, c.LabelSelector)
}

// MergeLabelKeys writes a new pod's own label values into the selectors that ask for them.
func MergeLabelKeys(pod *corev1.Pod) {
	merge := func(selector *metav1.LabelSelector, keys []string, operator metav1.LabelSelectorOperator) {
		for _, key := range keys {
			if value, found := pod.Labels[key]; found && selector != nil {
				selector.MatchExpressions = append(selector.MatchExpressions, metav1.LabelSelectorRequirement{Key: key, Operator: operator, Values: []string{value}})
			}
		}
	}
	for _, c := range pod.Spec.TopologySpreadConstraints {
		merge(c.LabelSelector, c.MatchLabelKeys, metav1.LabelSelectorOpIn)
	}
	for _, term := range affinityTerms(pod.Spec.Affinity) {
		merge(term.LabelSelector, term.MatchLabelKeys, metav1.LabelSelectorOpIn)
		merge(term.LabelSelector, term.MismatchLabelKeys, metav1.LabelSelectorOpNotIn)
	}
}

// placedTerm is a pod affinity term with its path below spec.affinity.
type placedTerm struct {
	corev1.PodAffinityTerm
	path string
}

func affinityTerms(affinity *corev1.Affinity) (terms []placedTerm) {
	collect := func(name string, a *corev1.PodAffinity) {
		if a == nil {
			return
		}
		for i, term := range a.RequiredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, placedTerm{term, fmt.Sprintf("%s.%s[%d]", name, required, i)})
		}
		for i, term := range a.PreferredDuringSchedulingIgnoredDuringExecution {
			terms = append(terms, placedTerm{term.PodAffinityTerm, fmt.Sprintf("%s.%s[%d].podAffinityTerm", name, preferred, i)})
		}
	}
	if affinity != nil {
		collect("podAffinity", affinity.PodAffinity)
		collect("podAntiAffinity", (*corev1.PodAffinity)(affinity.PodAntiAffinity))
	}
	return terms
}
