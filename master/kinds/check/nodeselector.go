package check

import corev1 "k8s.io/api/core/v1"

// NodeSelector checks a selector that nodes must match.
func (a At) NodeSelector(selector *corev1.NodeSelector) {
	terms := a.Field("nodeSelectorTerms")
	terms.RequireIf(len(selector.NodeSelectorTerms) == 0, "must have at least one node selector term")
	for i, term := range selector.NodeSelectorTerms {
		terms.Index(i).NodeSelectorTerm(term, true)
	}
}

// NodeSelectorTerm checks one alternative. A mere preference may name label
// values that no node could have, so its caller turns checkValues off.
func (a At) NodeSelectorTerm(term corev1.NodeSelectorTerm, checkValues bool) {
	for i, requirement := range term.MatchExpressions {
		at := a.Field("matchExpressions").Index(i)
		values, count := at.Field("values"), len(requirement.Values)
		switch requirement.Operator {
		case corev1.NodeSelectorOpIn, corev1.NodeSelectorOpNotIn:
			values.RequireIf(count == 0, "must be specified when `operator` is 'In' or 'NotIn'")
		case corev1.NodeSelectorOpExists, corev1.NodeSelectorOpDoesNotExist:
			values.ForbidIf(count > 0, "may not be specified when `operator` is 'Exists' or 'DoesNotExist'")
		case corev1.NodeSelectorOpGt, corev1.NodeSelectorOpLt:
			values.RequireIf(count != 1, "must be a single value when `operator` is 'Lt' or 'Gt'")
		default:
			at.Field("operator").Invalid(requirement.Operator, "not a valid selector operator")
		}
		at.Field("key").QualifiedName(requirement.Key)
		for j := 0; checkValues && j < count; j++ {
			values.Index(j).LabelValue(requirement.Values[j])
		}
	}
	for i, requirement := range term.MatchFields {
		at := a.Field("matchFields").Index(i)
		if requirement.Operator != corev1.NodeSelectorOpIn && requirement.Operator != corev1.NodeSelectorOpNotIn {
			at.Field("operator").Invalid(requirement.Operator, "not a valid selector operator")
		} else {
			at.Field("values").RequireIf(len(requirement.Values) != 1, "must be exactly one node name")
		}
		if requirement.Key != "metadata.name" {
			at.Field("key").Invalid(requirement.Key, "not a valid field selector key")
			continue
		}
		for j, name := range requirement.Values {
			at.Field("values").Index(j).DNSSubdomain(name)
		}
	}
}
