package pods

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// finding is the content of a condition.
type finding struct {
	holds           bool
	reason, message string
}

func (s *state) setConditions(status *corev1.PodStatus) {
	containersReady := s.containersReady(status.Phase)
	ready := containersReady
	if ready.holds {
		ready = gatesOpen(s.pod)
	}
	s.set(status, corev1.PodReadyToStartContainers, finding{holds: s.sandbox.Ready && (len(s.runs) > 0 || s.prepared)})
	s.set(status, corev1.PodInitialized, s.initialized(status))
	s.set(status, corev1.PodReady, ready)
	s.set(status, corev1.ContainersReady, containersReady)
	s.set(status, corev1.PodScheduled, finding{holds: true})
	if s.verdict != nil && s.verdict.disruption {
		s.set(status, corev1.DisruptionTarget, finding{true, corev1.PodReasonTerminationByKubelet, s.verdict.message})
	}
	if pending := s.resizePending; pending != nil && !terminal(status.Phase) {
		s.set(status, corev1.PodResizePending, finding{true, pending.reason, pending.message})
	} else {
		unset(status, corev1.PodResizePending)
	}
	if o, failed := s.obstacles[resizing]; failed && !terminal(status.Phase) {
		s.set(status, corev1.PodResizeInProgress, finding{true, corev1.PodReasonError, o.message})
	} else if s.resizeUnderWay() {
		s.set(status, corev1.PodResizeInProgress, finding{holds: true})
	} else {
		unset(status, corev1.PodResizeInProgress)
	}
	if s.round() > 0 && len(s.lingering()) > 0 {
		s.set(status, corev1.AllContainersRestarting, finding{true, "RestartAllContainersStarted", "container exited with restart policy rule"})
	} else if s.round() > 0 {
		s.set(status, corev1.AllContainersRestarting, finding{})
	}
}

func conditionIndex(status *corev1.PodStatus, kind corev1.PodConditionType) int {
	return slices.IndexFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
}

func holds(status *corev1.PodStatus, kind corev1.PodConditionType) bool {
	i := conditionIndex(status, kind)
	return i >= 0 && status.Conditions[i].Status == corev1.ConditionTrue
}

func (s *state) set(status *corev1.PodStatus, kind corev1.PodConditionType, f finding) {
	condition := corev1.PodCondition{
		Type: kind, Status: corev1.ConditionFalse, Reason: f.reason, Message: f.message,
		ObservedGeneration: s.pod.Generation, LastTransitionTime: wholeSeconds(s.now),
	}
	if f.holds {
		condition.Status = corev1.ConditionTrue
	}
	i := conditionIndex(status, kind)
	if i < 0 {
		// The scheduler's condition is there first, and is shown last.
		if i = conditionIndex(status, corev1.PodScheduled); i < 0 {
			i = len(status.Conditions)
		}
		status.Conditions = slices.Insert(status.Conditions, i, condition)
		return
	}
	if status.Conditions[i].Status == condition.Status {
		condition.LastTransitionTime = status.Conditions[i].LastTransitionTime
	}
	status.Conditions[i] = condition
}

func unset(status *corev1.PodStatus, kind corev1.PodConditionType) {
	status.Conditions = slices.DeleteFunc(status.Conditions, func(c corev1.PodCondition) bool { return c.Type == kind })
}

func (s *state) initialized(status *corev1.PodStatus) finding {
	if status.Phase == corev1.PodSucceeded {
		return finding{holds: true, reason: "PodCompleted"}
	}
	var incomplete []string
	for _, m := range members(s.pod) {
		run := s.latest(m)
		switch {
		case m.role == regular && run != nil:
			return finding{holds: true}
		case m.role == sidecar && !s.started(m), m.role == initializer && (run == nil || run.Exit == nil || run.Exit.Code != 0):
			incomplete = append(incomplete, m.Name)
		}
	}
	if len(incomplete) > 0 && !holds(status, corev1.PodInitialized) {
		return finding{false, "ContainersNotInitialized", fmt.Sprintf("containers with incomplete status: %s", incomplete)}
	}
	return finding{holds: true}
}

func (s *state) containersReady(phase corev1.PodPhase) finding {
	if terminal(phase) {
		return finding{reason: map[corev1.PodPhase]string{corev1.PodSucceeded: "PodCompleted", corev1.PodFailed: "PodFailed"}[phase]}
	}
	var unready []string
	for _, m := range members(s.pod) {
		if (m.role == sidecar || m.role == regular) && !s.ready(m) {
			unready = append(unready, m.Name)
		}
	}
	if len(unready) > 0 {
		return finding{false, "ContainersNotReady", fmt.Sprintf("containers with unready status: %s", unready)}
	}
	return finding{holds: true}
}

func gatesOpen(pod *corev1.Pod) finding {
	var closed []string
	for _, gate := range pod.Spec.ReadinessGates {
		if i := conditionIndex(&pod.Status, gate.ConditionType); i < 0 {
			closed = append(closed, fmt.Sprintf("corresponding condition of pod readiness gate %q does not exist.", gate.ConditionType))
		} else if status := pod.Status.Conditions[i].Status; status != corev1.ConditionTrue {
			closed = append(closed, fmt.Sprintf("the status of pod readiness gate %q is not \"True\", but %s", gate.ConditionType, cmp.Or(status, corev1.ConditionUnknown)))
		}
	}
	if len(closed) > 0 {
		return finding{false, "ReadinessGatesNotReady", strings.Join(closed, ", ")}
	}
	return finding{holds: true}
}
