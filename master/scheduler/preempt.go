package scheduler

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
)

// clearance is a way to make room for a pod on one node.
type clearance struct {
	host *host
	// victims are the pods that have to be told to go, most important first.
	victims    []*tenant
	overBudget int
	// displaced are nominees, which lose nothing but their place.
	displaced []*tenant
}

func (a clearance) compare(b clearance) int {
	if len(a.victims) == 0 || len(b.victims) == 0 {
		return cmp.Or(cmp.Compare(len(a.victims), len(b.victims)), cmp.Compare(len(a.displaced), len(b.displaced)))
	}
	return cmp.Or(cmp.Compare(a.overBudget, b.overBudget), cmp.Compare(a.victims[0].priority, b.victims[0].priority), cmp.Compare(len(a.victims), len(b.victims)),
		b.victims[0].pod.CreationTimestamp.Compare(a.victims[0].pod.CreationTimestamp.Time))
}

func (s *search) mayPreempt() bool {
	outranksSome := false
	for priority := range s.cluster.priorities {
		outranksSome = outranksSome || priority < s.priority
	}
	return outranksSome && s.problem == ""
}

// preempt returns the least harmful clearance for a pod that fits nowhere. Its
// host is nil if there is none. Pods that are leaving anyway cost nothing, so a
// pod that waits for its victims finds the same node again and takes no more.
func (s *search) preempt(nominated string) (best clearance) {
	c := s.cluster
	if !s.mayPreempt() {
		return best
	}
	if h := c.byName[nominated]; h != nil && h.node != nil {
		if best = s.clear(h); best.host != nil && len(best.victims) == 0 {
			return best
		}
	}
	for _, h := range c.hosts {
		if found := s.clear(h); found.host != nil && (best.host == nil || found.compare(best) < 0) {
			best = found
		}
	}
	return best
}

// suppose takes a pod out of the search's counts and its node's, or puts it back.
func (s *search) suppose(other *tenant, by int) {
	s.cluster.charge(other, by)
	recount := func(c *census) {
		if c.picks(other) {
			c.add(other.host, by)
		}
	}
	for _, all := range [][]*census{s.sought, s.shunned, s.barring} {
		for _, c := range all {
			recount(c)
		}
	}
	// Their limits stand: a domain that falls below the emptiest one has room anyway.
	for _, one := range s.limits {
		recount(one.census)
	}
}

// clear takes away every lesser pod, and puts back as many as still leave room.
// All counts are as before when it returns.
func (s *search) clear(h *host) clearance {
	if s.verdicts[h.index].refusal != "" {
		return clearance{}
	}
	var lesser []*tenant
	polite := ptr.Deref(s.pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever // it still goes before a nominee
	for _, other := range h.tenants {
		if other.priority < s.priority && (other.nominee || !polite) {
			lesser = append(lesser, other)
			s.suppose(other, -1)
		}
	}
	away := lesser
	defer func() {
		for _, other := range away {
			s.suppose(other, 1)
		}
	}()
	if s.refusalOf(h).cause != 0 {
		return clearance{}
	}
	slices.SortFunc(lesser, func(a, b *tenant) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.pod.Name, b.pod.Name))
	})
	found, protected := clearance{host: h}, s.cluster.protected(lesser)
	// Those that a budget protects come back first, and those that are leaving anyway last.
	rank := func(other *tenant) int {
		return slices.Index([]bool{protected[other], !other.leaving() && !other.nominee, other.nominee, true}, true)
	}
	slices.SortStableFunc(lesser, func(a, b *tenant) int { return cmp.Compare(rank(a), rank(b)) })
	away = nil
	for _, other := range lesser {
		if s.suppose(other, 1); s.refusalOf(h).cause == 0 {
			continue
		}
		s.suppose(other, -1)
		switch away = append(away, other); {
		case other.nominee:
			found.displaced = append(found.displaced, other)
		case !other.leaving():
			if found.victims = append(found.victims, other); protected[other] {
				found.overBudget++
			}
		}
	}
	slices.SortStableFunc(found.victims, func(a, b *tenant) int { return cmp.Compare(b.priority, a.priority) })
	return found
}

// protected picks the pods that their budgets could not spare, if the lesser ones went first.
func (c *cluster) protected(ranked []*tenant) map[*tenant]bool {
	found, spent := map[*tenant]bool{}, map[*budget]int32{}
	for _, t := range slices.Backward(ranked) {
		for _, b := range c.budgets[t.pod.Namespace] {
			if !t.leaving() && !t.nominee && b.selector.Matches(labels.Set(t.pod.Labels)) {
				spent[b]++
				found[t] = found[t] || spent[b] > b.allowed
			}
		}
	}
	return found
}

// budget is a PodDisruptionBudget.
type budget struct {
	selector labels.Selector
	allowed  int32
}

// evict outlasts other writers, since a failure costs the preemptor its place.
func (s *scheduler) evict(ctx context.Context, victim, preemptor *corev1.Pod, node string) error {
	for {
		pod := s.pods.Get(victim.Namespace, victim.Name)
		if pod == nil || pod.UID != victim.UID || pod.DeletionTimestamp != nil {
			return nil
		}
		marked, err := s.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) {
			pods.MarkDisrupted(pod, corev1.PodReasonPreemptionByScheduler, "default-scheduler: preempting to accommodate a higher priority pod")
		})
		if err == nil {
			if marked.ResourceVersion != pod.ResourceVersion {
				s.events.Normal(pod, "Preempted", "Preempted by pod %s on node %s", preemptor.UID, node)
			}
			err = s.pods.Delete(ctx, pod)
		}
		if !s.overtook(pod, err) {
			return err
		}
	}
}

// overtook reports whether a write failed because the pod has changed, so that it is worth repeating at once.
func (s *scheduler) overtook(pod *corev1.Pod, err error) bool {
	return control.Overtaken(err) && s.actor.Unchanged(kinds.Pods.Kind, pod) != nil
}
