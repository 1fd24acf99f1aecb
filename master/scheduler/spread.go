package scheduler

import (
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/control"
)

// spread is a topology spread constraint, with the pods that it finds in each domain.
type spread struct {
	corev1.TopologySpreadConstraint
	counts map[string]int
	// limit is the most that a domain may hold for this pod to join it.
	limit int
}

func (s *search) surveySpread() {
	for _, constraint := range s.pod.Spec.TopologySpreadConstraints {
		selector := control.Selector(constraint.LabelSelector)
		found := spread{constraint, map[string]int{}, int(constraint.MaxSkew)}
		for _, h := range s.cluster.hosts {
			if !s.counts(h, constraint) {
				continue
			}
			count := 0
			for _, other := range h.tenants {
				if pod := other.pod; pod.Namespace == s.pod.Namespace && pod.DeletionTimestamp == nil && selector.Matches(labels.Set(pod.Labels)) {
					count++
				}
			}
			found.counts[h.node.Labels[constraint.TopologyKey]] += count
		}
		if len(found.counts) >= int(ptr.Deref(constraint.MinDomains, 1)) {
			found.limit += slices.Min(slices.Collect(maps.Values(found.counts)))
		}
		if selector.Matches(labels.Set(s.pod.Labels)) {
			found.limit--
		}
		s.spreads = append(s.spreads, found)
	}
}

// counts reports whether a node takes part in a constraint.
func (s *search) counts(h *host, constraint corev1.TopologySpreadConstraint) bool {
	for _, other := range s.pod.Spec.TopologySpreadConstraints {
		if _, labelled := h.node.Labels[other.TopologyKey]; !labelled && other.WhenUnsatisfiable == constraint.WhenUnsatisfiable {
			return false
		}
	}
	const honor, ignore = corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore
	return (ptr.Deref(constraint.NodeAffinityPolicy, honor) == ignore || s.selects(h)) &&
		(ptr.Deref(constraint.NodeTaintsPolicy, ignore) == ignore || s.untolerated(h) == nil)
}

func (s *search) spreadRefusal(h *host) string {
	const refusal = "node(s) didn't match pod topology spread constraints"
	for _, found := range s.spreads {
		switch value, labelled := h.node.Labels[found.TopologyKey]; {
		case found.WhenUnsatisfiable != corev1.DoNotSchedule:
		case !labelled:
			return refusal + " (missing required label)"
		case found.counts[value] > found.limit:
			return refusal
		}
	}
	return ""
}

func (s *search) spreadScore(h *host) (score float64) {
	for _, found := range s.spreads {
		if value, labelled := h.node.Labels[found.TopologyKey]; labelled {
			score -= float64(found.counts[value])
		} else {
			score -= float64(slices.Max(append(slices.Collect(maps.Values(found.counts)), 0)) + 1)
		}
	}
	return score
}
