package scheduler

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// spread is a topology spread constraint, with the pods that it finds in each domain.
type spread struct {
	*census
	group group
	// limit is the most that a domain may hold for this pod to join it.
	limit int32
	// crowdCost is what each pod there counts against a node. A choice among many domains matters more.
	crowdCost float64
}

func (s *search) surveySpread() {
	s.limits, s.leanings = s.spreads(corev1.DoNotSchedule), s.spreads(corev1.ScheduleAnyway)
}

func (s *search) spreads(action corev1.UnsatisfiableConstraintAction) (found []spread) {
	c := s.cluster
	constraints := slices.DeleteFunc(slices.Clone(s.pod.Spec.TopologySpreadConstraints), func(constraint corev1.TopologySpreadConstraint) bool { return constraint.WhenUnsatisfiable != action })
	var needed []*topology
	for _, constraint := range constraints {
		needed = append(needed, c.topology(constraint.TopologyKey))
	}
	for _, constraint := range constraints {
		const honor, ignore = corev1.NodeInclusionPolicyHonor, corev1.NodeInclusionPolicyIgnore
		bySelector, byTaints := ptr.Deref(constraint.NodeAffinityPolicy, honor) == honor, ptr.Deref(constraint.NodeTaintsPolicy, ignore) == honor
		skip := func(h *host) bool {
			own := &s.verdicts[h.index]
			return bySelector && !own.selected || byTaints && !own.tolerated || slices.ContainsFunc(needed, func(t *topology) bool { return !t.labelled(h) })
		}
		selector := constraint.LabelSelector
		if selector != nil && len(selector.MatchLabels)+len(selector.MatchExpressions) == 0 {
			selector = nil // here, an empty one picks no pod
		}
		one := spread{group: newGroup(selector, []string{s.pod.Namespace}, nil), limit: constraint.MaxSkew}
		one.census = c.census(constraint.TopologyKey, c.tally(staying, one.group), skip)
		domains, fewest, seen := int32(0), int32(math.MaxInt32), make([]bool, one.size)
		for _, h := range c.hosts {
			if domain := one.domainOf[h.index]; !skip(h) && !seen[domain] {
				domains, fewest, seen[domain] = domains+1, min(fewest, one.counts[domain]), true
			}
		}
		if domains >= ptr.Deref(constraint.MinDomains, 1) {
			one.limit += min(fewest, math.MaxInt32-one.limit)
		}
		if c.picks(one.group, s.pod) {
			one.limit--
		}
		one.crowdCost = math.Log(float64(domains + 2))
		found = append(found, one)
	}
	return found
}

func (s *search) spreadRefusal(h *host) refusal {
	const text = "node(s) didn't match pod topology spread constraints"
	for i := range s.limits {
		if one := &s.limits[i]; !one.labelled(h) {
			return refusal{theNode, text + " (missing required label)"}
		} else if one.around(h) > one.limit {
			return refusal{otherPods, text}
		}
	}
	return refusal{}
}

func (s *search) spreadScore(h *host) (score float64) {
	for i := range s.leanings {
		if one := &s.leanings[i]; one.labelled(h) {
			score -= one.crowdCost * float64(one.around(h))
		} else {
			score -= one.crowdCost * float64(one.total+1)
		}
	}
	return score
}
