package pods

import (
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/agent/cri"
)

// resume picks up where an earlier agent left the pod, if one had it.
func (w *worker) resume(held cri.Pod) {
	status := &w.wanted.Status
	if held.Sandbox.ID == "" && len(held.Containers) == 0 && status.StartTime == nil {
		return
	}
	w.refresher.due, w.publisher.holdUntil = true, time.Time{}
	if held.Sandbox.ID != "" || len(held.Containers) > 0 {
		w.granted = asRun(w.wanted, held.Containers)
	}
	if status.Reason == reasonEvicted || status.Reason == reasonPreempted {
		w.known.verdict, w.known.evicted = &verdict{reason: status.Reason, message: status.Message}, status.Reason == reasonEvicted
	}
	for _, reported := range slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses) {
		id := containerID(reported.ContainerID)
		if id == "" {
			continue
		}
		// Assuming less than was last reported would take a healthy pod out of its Services.
		w.known.health[id] = health{started: reported.Started != nil && *reported.Started, ready: reported.Ready}
		if !slices.ContainsFunc(held.Containers, func(run cri.Container) bool { return run.Name == reported.Name && run.Attempt >= reported.RestartCount }) {
			w.remembered = append(w.remembered, rememberRun(w.wanted, reported))
		}
	}
}

func containerID(reported string) string {
	_, id, _ := strings.Cut(reported, "://")
	return id
}

// rememberRun stands in for a run whose record the node has lost, so that it is
// counted and, if it was to run once, does not run again. It has no sandbox.
func rememberRun(pod *corev1.Pod, reported corev1.ContainerStatus) cri.Container {
	run := cri.Container{
		ID: containerID(reported.ContainerID), Name: reported.Name, Attempt: reported.RestartCount, ImageRef: reported.ImageID,
		Exit: &cri.Exit{At: time.Now(), Code: lostCode, Reason: reasonLost, Message: "The container could not be located when the node came back"},
	}
	for _, m := range members(pod) {
		if m.Name == run.Name {
			run.Image = m.Image
		}
	}
	ended := reported.State.Terminated
	if reported.State.Waiting != nil {
		ended = reported.LastTerminationState.Terminated
	}
	if ended != nil {
		run.StartedAt = ended.StartedAt.Time
		run.Exit = &cri.Exit{At: ended.FinishedAt.Time, Code: ended.ExitCode, Reason: ended.Reason, Message: ended.Message}
	} else if reported.State.Running != nil {
		run.StartedAt = reported.State.Running.StartedAt.Time
	}
	return run
}

// holdVariables follows the objects that the pod's variables come from, so that
// an adopted container can restart while the master is away.
func (w *worker) holdVariables(pod *corev1.Pod) {
	for _, m := range members(pod) {
		for _, from := range m.EnvFrom {
			if from.ConfigMapRef != nil {
				w.configMaps.Hold(w.active, w.uid, w.namespace, from.ConfigMapRef.Name)
			} else if from.SecretRef != nil {
				w.secrets.Hold(w.active, w.uid, w.namespace, from.SecretRef.Name)
			}
		}
		for _, variable := range m.Env {
			if from := variable.ValueFrom; from != nil && from.ConfigMapKeyRef != nil {
				w.configMaps.Hold(w.active, w.uid, w.namespace, from.ConfigMapKeyRef.Name)
			} else if from != nil && from.SecretKeyRef != nil {
				w.secrets.Hold(w.active, w.uid, w.namespace, from.SecretKeyRef.Name)
			}
		}
	}
}
