package kinds

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/podspec"
)

func podColumns() []Column[*corev1.Pod] {
	return table(
		column("Ready", "How many of the pod's containers are ready.", func(pod *corev1.Pod) string {
			s := summarize(pod)
			return ratio(s.ready, s.total)
		}),
		column("Status", "The state of the pod's containers, in a word.", func(pod *corev1.Pod) string { return summarize(pod).status }),
		column("Restarts", "How often its containers restarted, and when one last did.", func(pod *corev1.Pod) string {
			return summarize(pod).restarts.String()
		}),
		column("IP", "The pod's address.", func(pod *corev1.Pod) string { return cmp.Or(pod.Status.PodIP, none) }).wide(),
		column("Node", "The node that runs the pod.", func(pod *corev1.Pod) string { return cmp.Or(pod.Spec.NodeName, none) }).wide(),
		column("Nominated Node", "The node on which room is being made for the pod.", func(pod *corev1.Pod) string {
			return cmp.Or(pod.Status.NominatedNodeName, none)
		}).wide(),
		column("Readiness Gates", "How many of its readiness gates the pod has passed.", readinessGates).wide(),
	)
}

func podRowConditions(pod *corev1.Pod) []metav1.TableRowCondition {
	var message string
	switch pod.Status.Phase {
	case corev1.PodSucceeded:
		message = "The pod has completed successfully."
	case corev1.PodFailed:
		message = "The pod failed."
	default:
		return nil
	}
	return []metav1.TableRowCondition{{Type: metav1.RowCompleted, Status: metav1.ConditionTrue, Reason: string(pod.Status.Phase), Message: message}}
}

func podHas(pod *corev1.Pod, condition corev1.PodConditionType) bool {
	return slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

func readinessGates(pod *corev1.Pod) string {
	if len(pod.Spec.ReadinessGates) == 0 {
		return none
	}
	passed := 0
	for _, gate := range pod.Spec.ReadinessGates {
		if podHas(pod, gate.ConditionType) {
			passed++
		}
	}
	return ratio(passed, len(pod.Spec.ReadinessGates))
}

type restarts struct {
	count int32
	last  time.Time
}

func (r *restarts) add(c *corev1.ContainerStatus) {
	r.count += c.RestartCount
	if ended := c.LastTerminationState.Terminated; ended != nil && ended.FinishedAt.After(r.last) {
		r.last = ended.FinishedAt.Time
	}
}

func (r restarts) String() string {
	if r.count == 0 || r.last.IsZero() {
		return decimal(r.count)
	}
	return decimal(r.count) + " (" + since(r.last) + " ago)"
}

type podSummary struct {
	ready, total int
	status       string
	restarts     restarts
}

func summarize(pod *corev1.Pod) podSummary {
	s := podSummary{total: len(pod.Spec.Containers), status: cmp.Or(pod.Status.Reason, string(pod.Status.Phase))}
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonSchedulingGated {
			s.status = condition.Reason
		}
	}
	sidecarRestarts, initializing := s.addInitContainers(pod)
	if !initializing || podHas(pod, corev1.PodInitialized) {
		s.restarts = sidecarRestarts
		s.addContainers(pod)
	}
	switch {
	case pod.DeletionTimestamp == nil:
	case pod.Status.Reason == "NodeLost":
		s.status = "Unknown"
	case pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed:
		s.status = "Terminating"
	}
	return s
}

// addInitContainers stops at the first one that the pod still waits for.
func (s *podSummary) addInitContainers(pod *corev1.Pod) (ofSidecars restarts, initializing bool) {
	var sidecars []string
	for i := range pod.Spec.InitContainers {
		if c := &pod.Spec.InitContainers[i]; podspec.IsSidecar(c) {
			sidecars = append(sidecars, c.Name)
		}
	}
	s.total += len(sidecars)
	for i := range pod.Status.InitContainerStatuses {
		c := &pod.Status.InitContainerStatuses[i]
		isSidecar := slices.Contains(sidecars, c.Name)
		s.restarts.add(c)
		if isSidecar {
			ofSidecars.add(c)
		}
		switch ended, waiting := c.State.Terminated, c.State.Waiting; {
		case ended != nil && ended.ExitCode == 0:
			continue
		case isSidecar && ptr.Deref(c.Started, false):
			if c.Ready {
				s.ready++
			}
			continue
		case ended != nil:
			s.status = "Init:" + exitReason(ended)
		case waiting != nil && waiting.Reason != "" && waiting.Reason != "PodInitializing":
			s.status = "Init:" + waiting.Reason
		default:
			s.status = "Init:" + ratio(i, len(pod.Spec.InitContainers))
		}
		return ofSidecars, true
	}
	return ofSidecars, false
}

// addContainers lets the first container that is not running name the status.
func (s *podSummary) addContainers(pod *corev1.Pod) {
	running, failure := false, ""
	for i := len(pod.Status.ContainerStatuses) - 1; i >= 0; i-- {
		c := &pod.Status.ContainerStatuses[i]
		s.restarts.add(c)
		switch state := c.State; {
		case state.Waiting != nil && state.Waiting.Reason != "":
			s.status = state.Waiting.Reason
		case state.Terminated != nil:
			s.status = exitReason(state.Terminated)
			if state.Terminated.ExitCode != 0 {
				failure = s.status
			}
		case c.Ready && state.Running != nil:
			running = true
			s.ready++
		}
	}
	switch {
	case s.status != "Completed":
	case running && podHas(pod, corev1.PodReady):
		s.status = "Running"
	case failure != "":
		s.status = failure
	case running:
		s.status = "NotReady"
	}
}

func exitReason(ended *corev1.ContainerStateTerminated) string {
	switch {
	case ended.Reason != "":
		return ended.Reason
	case ended.Signal != 0:
		return "Signal:" + decimal(ended.Signal)
	}
	return "ExitCode:" + decimal(ended.ExitCode)
}
