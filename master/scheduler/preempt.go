package scheduler

import (
	"cmp"
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/pods"
)

// clearance is a way to make room for a pod on one node.
type clearance struct {
	host *host
	// victims are most important first.
	victims    []*tenant
	overBudget int
}

func (a clearance) compare(b clearance) int {
	return cmp.Or(cmp.Compare(a.overBudget, b.overBudget), cmp.Compare(a.victims[0].priority, b.victims[0].priority), cmp.Compare(len(a.victims), len(b.victims)))
}

// preempt returns the least harmful clearance for a pod that fits nowhere. Its host is nil if there is none.
func (c *cluster) preempt(t *tenant) (best clearance) {
	outranksSome := slices.ContainsFunc(slices.Collect(maps.Keys(c.priorities)), func(priority int32) bool { return priority < t.priority })
	if !outranksSome || ptr.Deref(t.pod.Spec.PreemptionPolicy, "") == corev1.PreemptNever || c.claimRefusal(t) != "" {
		return best
	}
	for _, h := range c.hosts {
		if found := c.clear(h, t); len(found.victims) > 0 && (best.host == nil || found.compare(best) < 0) {
			best = found
		}
	}
	return best
}

// clear takes away every lesser pod, and puts back as many as still leave room.
// The cluster is as before when it returns.
func (c *cluster) clear(h *host, t *tenant) clearance {
	var lesser []*tenant
	for _, other := range h.tenants {
		if other.priority < t.priority {
			lesser = append(lesser, other)
		}
	}
	if len(lesser) == 0 {
		return clearance{}
	}
	slices.SortFunc(lesser, func(a, b *tenant) int {
		return cmp.Or(cmp.Compare(b.priority, a.priority), a.pod.CreationTimestamp.Compare(b.pod.CreationTimestamp.Time), cmp.Compare(a.pod.Name, b.pod.Name))
	})
	defer func() {
		for _, other := range lesser {
			c.place(other, h.name)
		}
	}()
	for _, other := range lesser {
		c.remove(other.pod.UID)
	}
	fits := func() bool { return c.search(t).refusal(h) == "" }
	if !fits() {
		return clearance{}
	}
	found, protected := clearance{host: h}, c.protected(lesser)
	// Those that a budget protects come back first, and those that are leaving anyway last.
	rank := func(other *tenant) int {
		return slices.Index([]bool{protected[other], other.pod.DeletionTimestamp == nil, true}, true)
	}
	for _, other := range slices.SortedStableFunc(slices.Values(lesser), func(a, b *tenant) int { return cmp.Compare(rank(a), rank(b)) }) {
		if c.place(other, h.name); !fits() {
			c.remove(other.pod.UID)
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
	found, spent := map[*tenant]bool{}, map[*policyv1.PodDisruptionBudget]int32{}
	for _, t := range slices.Backward(ranked) {
		for _, budget := range c.budgets(t.pod.Namespace) {
			if t.pod.DeletionTimestamp == nil && control.Selector(budget.Spec.Selector).Matches(labels.Set(t.pod.Labels)) {
				spent[budget]++
				found[t] = found[t] || spent[budget] > budget.Status.DisruptionsAllowed
			}
		}
	}
	return found
}

// awaitsVictims reports whether a lesser pod is still on its way off the node.
func (h *host) awaitsVictims(t *tenant) bool {
	for _, other := range h.tenants {
		if other.priority < t.priority && other.pod.DeletionTimestamp != nil {
			return true
		}
	}
	return false
}

func (s *scheduler) evict(ctx context.Context, victim, preemptor *corev1.Pod, node string) error {
	pod := s.pods.Get(victim.Namespace, victim.Name)
	if pod == nil || pod.UID != victim.UID || pod.DeletionTimestamp != nil {
		return nil
	}
	if _, err := s.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) {
		pods.MarkDisrupted(pod, corev1.PodReasonPreemptionByScheduler, "default-scheduler: preempting to accommodate a higher priority pod")
	}); err != nil {
		return err
	}
	s.events.Normal(pod, "Preempted", "Preempted by pod %s on node %s", preemptor.UID, node)
	return s.pods.Delete(ctx, pod)
}
