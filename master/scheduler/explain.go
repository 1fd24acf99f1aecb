package scheduler

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/pods"
)

// whyNot counts the nodes by their reasons to refuse, and gives the amounts that fall short.
func (s *search) whyNot() string {
	hosts := s.cluster.hosts
	if len(hosts) == 0 {
		return "no nodes available to schedule pods"
	}
	lead := fmt.Sprintf("0/%d nodes are available: ", len(hosts))
	if s.problem != "" {
		return lead + s.problem + "."
	}
	refusals, short, mostFree := map[string]int{}, map[corev1.ResourceName]int{}, map[corev1.ResourceName]int64{}
	for _, h := range hosts {
		if text := s.refusalOf(h).text; text != "" {
			refusals[text]++
			continue
		}
		for _, name := range s.lacking(h, nil) {
			short[name]++
			mostFree[name] = max(mostFree[name], h.allocatable.of(name)-h.requested.of(name))
		}
	}
	var reasons []string
	var shortfalls string
	for _, name := range slices.Sorted(maps.Keys(short)) {
		if name == corev1.ResourcePods {
			refusals["Too many pods"] = short[name]
			continue
		}
		refusals["Insufficient "+string(name)] = short[name]
		shortfalls += fmt.Sprintf(" The pod requests %s of %s, and the most that such a node has free is %s.", spell(name, s.requests.of(name)), name, spell(name, mostFree[name]))
	}
	for _, text := range slices.Sorted(maps.Keys(refusals)) {
		reasons = append(reasons, fmt.Sprint(refusals[text], " ", text))
	}
	return lead + strings.Join(reasons, ", ") + "." + shortfalls
}

// explanation is what a waiting pod's status says.
type explanation struct{ whyNot, nominated string }

func explanationOn(pod *corev1.Pod) explanation {
	said := explanation{nominated: pod.Status.NominatedNodeName}
	if condition := pods.Condition(pod, corev1.PodScheduled); condition != nil {
		said.whyNot = condition.Message
	}
	return said
}

// explain writes the candidate's newest explanation, so that writes which overtake each other end alike.
func (s *scheduler) explain(ctx context.Context, c *candidate) {
	for ctx.Err() == nil {
		s.mu.Lock()
		pod, wanted, waits := c.pod, c.explanation, s.queue.holds(c)
		s.mu.Unlock()
		if !waits || explanationOn(pod) == wanted {
			return
		}
		_, err := s.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) {
			pod.Status.NominatedNodeName = wanted.nominated
			pods.SetCondition(pod, corev1.PodCondition{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: wanted.whyNot, ObservedGeneration: pod.Generation,
			})
		})
		if s.overtook(pod, err) {
			continue
		}
		if s.events.Warning(pod, "FailedScheduling", "%s", wanted.whyNot); err != nil && ctx.Err() == nil {
			slog.Warn("cannot say why a pod waits", "namespace", pod.Namespace, "name", pod.Name, "error", err)
		}
		return
	}
}
