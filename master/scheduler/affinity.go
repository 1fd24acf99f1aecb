package scheduler

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"
)

// term picks the pods that one wants to be near to, or far from.
type term struct {
	group
	key string
	// weight is negative for far, and zero where that is a rule and not a wish.
	weight int32
	stance string // equal for terms that mean the same to other pods
}

// terms are what a pod says about other pods.
type terms struct{ near, far, wishes []term }

var noTerms terms

func termsOf(pod *corev1.Pod) *terms {
	affinity := ptr.Deref(pod.Spec.Affinity, corev1.Affinity{})
	if affinity.PodAffinity == nil && affinity.PodAntiAffinity == nil {
		return &noTerms
	}
	read := func(declared corev1.PodAffinityTerm, weight int32) term {
		if len(declared.Namespaces) == 0 && declared.NamespaceSelector == nil {
			declared.Namespaces = []string{pod.Namespace}
		}
		g := newGroup(declared.LabelSelector, declared.Namespaces, declared.NamespaceSelector)
		return term{g, declared.TopologyKey, weight, fmt.Sprintln(weight, declared.TopologyKey, g.id)}
	}
	all := &terms{}
	near, far := ptr.Deref(affinity.PodAffinity, corev1.PodAffinity{}), ptr.Deref(affinity.PodAntiAffinity, corev1.PodAntiAffinity{})
	for _, declared := range near.RequiredDuringSchedulingIgnoredDuringExecution {
		all.near = append(all.near, read(declared, 1)) // it also draws the others a little
	}
	for _, declared := range far.RequiredDuringSchedulingIgnoredDuringExecution {
		all.far = append(all.far, read(declared, 0))
	}
	for _, declared := range near.PreferredDuringSchedulingIgnoredDuringExecution {
		all.wishes = append(all.wishes, read(declared.PodAffinityTerm, declared.Weight))
	}
	for _, declared := range far.PreferredDuringSchedulingIgnoredDuringExecution {
		all.wishes = append(all.wishes, read(declared.PodAffinityTerm, -declared.Weight))
	}
	return all
}

func (t *terms) nearGroups() (groups []group) {
	for _, near := range t.near {
		groups = append(groups, near.group)
	}
	return groups
}

// stance is a term of placed pods, with where those are. It bears on each pod that it picks.
type stance struct {
	term
	holders tally
}

func (c *cluster) accountStances(t *tenant, by int) {
	held := slices.Concat(t.near, t.far, t.wishes)
	for i, own := range held {
		same := func(other term) bool { return other.stance == own.stance }
		if slices.ContainsFunc(held[:i], same) {
			continue
		}
		if c.stances[own.stance] == nil {
			c.stances[own.stance] = &stance{own, tally{counts: perHost{}, picks: func(t *tenant) bool { return slices.ContainsFunc(t.far, same) }}}
		}
		holders := c.stances[own.stance].holders.counts
		if count(holders, t.host, by); len(holders) == 0 {
			delete(c.stances, own.stance)
		}
	}
}

// company is what other pods mean for the one being placed.
type company struct {
	sought, shunned, barring []*census
	// ownCompany lets the first of a set of pods that want each other go somewhere.
	ownCompany bool
	draws      []draw
}

type draw struct {
	*census
	weight int32
}

func (s *search) surveyCompany() {
	c := s.cluster
	for _, placed := range c.stances {
		if !c.picks(placed.group, s.pod) {
			continue
		}
		if holders := c.census(placed.key, &placed.holders, nil); placed.weight == 0 {
			s.barring = append(s.barring, holders)
		} else {
			s.draws = append(s.draws, draw{holders, placed.weight})
		}
	}
	groups := s.nearGroups()
	s.ownCompany = c.allPick(groups, s.pod)
	for _, near := range s.near {
		s.sought = append(s.sought, c.census(near.key, c.tally(assigned, groups...), nil))
	}
	for _, far := range s.far {
		s.shunned = append(s.shunned, c.census(far.key, c.tally(evenNominated, far.group), nil))
	}
	for _, wish := range s.wishes {
		s.draws = append(s.draws, draw{c.census(wish.key, c.tally(assigned, wish.group), nil), wish.weight})
	}
}

func (s *search) companyRefusal(h *host) refusal {
	for _, sought := range s.sought {
		isFirst := s.ownCompany && !slices.ContainsFunc(s.sought, func(c *census) bool { return c.total > 0 })
		if !sought.labelled(h) || sought.around(h) == 0 && !isFirst {
			return refusal{otherPods, "node(s) didn't match pod affinity rules"}
		}
	}
	present := func(c *census) bool { return c.around(h) > 0 }
	if slices.ContainsFunc(s.shunned, present) {
		return refusal{crowding, "node(s) didn't match pod anti-affinity rules"}
	}
	if slices.ContainsFunc(s.barring, present) {
		return refusal{crowding, "node(s) didn't satisfy existing pods anti-affinity rules"}
	}
	return refusal{}
}

func (s *search) companyScore(h *host) (score float64) {
	for _, d := range s.draws {
		score += float64(d.weight) * float64(d.around(h))
	}
	return score
}
