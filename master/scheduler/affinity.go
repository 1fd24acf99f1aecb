package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/control"
)

// term picks the pods that one wants to be near to, or far from.
type term struct {
	key               string
	selector          labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector
	weight            float64 // of a preference: negative for far
}

// domain is the nodes that have one value for one label.
type domain struct{ key, value string }

// company is what other pods mean for the one being placed.
type company struct {
	near             map[domain]bool
	shunned, barring map[domain]bool
	scores           map[domain]float64
}

func (t *tenant) readAffinity() {
	affinity := ptr.Deref(t.pod.Spec.Affinity, corev1.Affinity{})
	read := func(declared corev1.PodAffinityTerm, weight int32) term {
		namespaces := declared.Namespaces
		if len(namespaces) == 0 && declared.NamespaceSelector == nil {
			namespaces = []string{t.pod.Namespace}
		}
		return term{declared.TopologyKey, control.Selector(declared.LabelSelector), namespaces, control.Selector(declared.NamespaceSelector), float64(weight)}
	}
	readAll := func(required []corev1.PodAffinityTerm, preferred []corev1.WeightedPodAffinityTerm, sign int32) (terms []term) {
		for _, declared := range required {
			terms = append(terms, read(declared, 0))
		}
		for _, declared := range preferred {
			t.preferences = append(t.preferences, read(declared.PodAffinityTerm, sign*declared.Weight))
		}
		return terms
	}
	if near := affinity.PodAffinity; near != nil {
		t.near = readAll(near.RequiredDuringSchedulingIgnoredDuringExecution, near.PreferredDuringSchedulingIgnoredDuringExecution, 1)
	}
	if far := affinity.PodAntiAffinity; far != nil {
		t.far = readAll(far.RequiredDuringSchedulingIgnoredDuringExecution, far.PreferredDuringSchedulingIgnoredDuringExecution, -1)
	}
}

func (c *cluster) picks(t term, pod *corev1.Pod) bool {
	return t.selector.Matches(labels.Set(pod.Labels)) && (slices.Contains(t.namespaces, pod.Namespace) || t.namespaceSelector.Matches(c.namespaceLabels(pod.Namespace)))
}

func (c *cluster) allPick(terms []term, pod *corev1.Pod) bool {
	return !slices.ContainsFunc(terms, func(t term) bool { return !c.picks(t, pod) })
}

func (s *search) surveyCompany() {
	c := s.cluster
	own := len(s.near)+len(s.far)+len(s.preferences) > 0
	if !own && len(c.choosy) == 0 {
		return
	}
	s.company = company{map[domain]bool{}, map[domain]bool{}, map[domain]bool{}, map[domain]float64{}}
	// each visits the domains of a placed pod, for the terms that pick the subject.
	each := func(terms []term, subject *corev1.Pod, placed *tenant, visit func(domain, term)) {
		for _, t := range terms {
			if placed.host.node == nil {
				return
			}
			if value, labelled := placed.host.node.Labels[t.key]; labelled && c.picks(t, subject) {
				visit(domain{t.key, value}, t)
			}
		}
	}
	score := func(d domain, t term) { s.company.scores[d] += t.weight }
	for _, other := range c.choosy {
		each(other.far, s.pod, other, func(d domain, _ term) { s.company.barring[d] = true })
		each(other.preferences, s.pod, other, score)
	}
	if !own {
		return
	}
	for _, other := range c.tenants {
		if c.allPick(s.near, other.pod) {
			each(s.near, other.pod, other, func(d domain, _ term) { s.company.near[d] = true })
		}
		each(s.far, other.pod, other, func(d domain, _ term) { s.company.shunned[d] = true })
		each(s.preferences, other.pod, other, score)
	}
}

func (s *search) companyRefusal(h *host) string {
	if s.company.scores == nil {
		return ""
	}
	for _, t := range s.near {
		value, labelled := h.node.Labels[t.key]
		// The first of a set of pods that want each other has to go somewhere.
		isFirst := len(s.company.near) == 0 && s.cluster.allPick(s.near, s.pod)
		if !labelled || !s.company.near[domain{t.key, value}] && !isFirst {
			return "node(s) didn't match pod affinity rules"
		}
	}
	barred := false
	for key, value := range h.node.Labels {
		if s.company.shunned[domain{key, value}] {
			return "node(s) didn't match pod anti-affinity rules"
		}
		barred = barred || s.company.barring[domain{key, value}]
	}
	if barred {
		return "node(s) didn't satisfy existing pods anti-affinity rules"
	}
	return ""
}

func (s *search) companyScore(h *host) (score float64) {
	if len(s.company.scores) == 0 {
		return 0
	}
	for key, value := range h.node.Labels {
		score += s.company.scores[domain{key, value}]
	}
	return score
}
