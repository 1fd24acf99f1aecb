package pods

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	"k8s.io/kubectl/pkg/util/qos"

	"skiff/agent/cri"
	"skiff/agent/images"
	"skiff/agent/translate"
	"skiff/internal/ranges"
)

const (
	reasonCrashLoop   = "CrashLoopBackOff"
	reasonPullFailed  = "ErrImagePull"
	reasonPullBackOff = "ImagePullBackOff"
	reasonConfig      = "CreateContainerConfigError"
	reasonNoDevice    = "DeviceUnavailable"
	reasonDeadline    = "DeadlineExceeded"
	reasonOutOf       = "OutOf" // and the resource
	reasonEvicted     = "Evicted"
	reasonUnsupported = "Unsupported"
	reasonLost        = "ContainerStatusUnknown"
	lostCode          = 137

	// pullErrorShown is how long a failed pull is shown as that, before it is a back-off.
	pullErrorShown = 2 * time.Second
)

// report is the pod's status. Fields and conditions that others own are kept.
func report(s *state, node ranges.Addresses) corev1.PodStatus {
	status := *s.pod.Status.DeepCopy()
	if terminal(status.Phase) && status.StartTime != nil && !slices.ContainsFunc(status.ContainerStatuses, isRunning) {
		return status
	}
	status.ObservedGeneration, status.QOSClass = s.pod.Generation, qos.GetPodQOS(s.pod)
	status.StartTime = cmp.Or(status.StartTime, new(wholeSeconds(s.now)))
	setAddresses(&status, s.pod, s.sandbox, node)
	status.AllocatedResources = resource.PodRequests(s.pod, resource.PodResourcesOptions{ExcludeOverhead: true})
	if s.pod.Spec.Resources != nil {
		status.Resources = s.actual().Spec.Resources.DeepCopy()
	}

	outcome := s.outcome()
	// Controllers take a final phase to mean that the pod holds nothing any more.
	finished := terminal(status.Phase) || outcome != "" && s.released && !s.anyRunning()
	status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses = nil, nil, nil
	waiting := false
	for _, m := range members(s.pod) {
		one := s.containerStatus(m, outcome != "", finished)
		switch m.role {
		case regular:
			status.ContainerStatuses = append(status.ContainerStatuses, one)
			waiting = waiting || one.State.Waiting != nil && one.LastTerminationState.Terminated == nil
		case ephemeral:
			status.EphemeralContainerStatuses = append(status.EphemeralContainerStatuses, one)
		default:
			status.InitContainerStatuses = append(status.InitContainerStatuses, one)
		}
	}
	switch {
	case finished:
		status.Phase = outcome
	case waiting && status.Phase != corev1.PodRunning:
		status.Phase = corev1.PodPending
	default:
		status.Phase = corev1.PodRunning
	}
	status.Reason, status.Message = "", ""
	if failure := s.failure(); failure != nil {
		status.Reason, status.Message = failure.reason, failure.message
	}
	s.setConditions(&status)
	return status
}

func terminal(phase corev1.PodPhase) bool {
	return phase == corev1.PodSucceeded || phase == corev1.PodFailed
}

func isRunning(status corev1.ContainerStatus) bool { return status.State.Running != nil }

// wholeSeconds is a time as the API stores it, so that an unchanged status compares equal.
func wholeSeconds(at time.Time) metav1.Time { return metav1.NewTime(at.Truncate(time.Second)) }

func setAddresses(status *corev1.PodStatus, pod *corev1.Pod, sandbox cri.Sandbox, node ranges.Addresses) {
	status.HostIP, status.HostIPs = node[0].String(), nil
	for _, address := range node.Strings() {
		status.HostIPs = append(status.HostIPs, corev1.HostIP{IP: address})
	}
	own := sandbox.IPs
	if pod.Spec.HostNetwork {
		own = node
	}
	if own.IsValid() {
		status.PodIP, status.PodIPs = own[0].String(), nil
	}
	for _, address := range own.Strings() {
		status.PodIPs = append(status.PodIPs, corev1.PodIP{IP: address})
	}
}

func (s *state) containerStatus(m member, ending, finished bool) corev1.ContainerStatus {
	status := corev1.ContainerStatus{Name: m.Name, Image: m.Image, Ready: m.role != initializer && m.role != ephemeral && s.ready(m)}
	if m.role != ephemeral {
		status.Started, status.VolumeMounts, status.AllocatedResourcesStatus = new(s.started(m)), s.mountStatuses(m), s.devices[m.Name]
	}
	if m.Lifecycle != nil {
		status.StopSignal = m.Lifecycle.StopSignal
	}
	runs := s.runs[m.Name]
	if s.launching == m.Name && s.running(m) {
		runs = runs[:len(runs)-1]
	}
	if len(runs) == 0 {
		if status.State.Waiting = s.waiting(m); finished && m.role != ephemeral && s.pod.Status.StartTime != nil && s.deleted() {
			status.State = corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{
				ExitCode: lostCode, Reason: reasonLost, Message: "The container could not be located when the pod was terminated",
			}}
		}
		return status
	}
	run := &runs[len(runs)-1]
	status.ContainerID, status.ImageID, status.RestartCount = s.reportedID(run), run.ImageRef, run.Attempt
	status.Image = displayImage(run.Image)
	if run.User != nil {
		status.User = &corev1.ContainerUser{Linux: &corev1.LinuxContainerUser{UID: run.User.UID, GID: run.User.GID, SupplementalGroups: run.User.Groups}}
	}
	if resources, known := resourcesOf(run); known && m.role != ephemeral {
		status.Resources, status.AllocatedResources = &resources, m.Resources.Requests.DeepCopy()
	}
	if len(runs) > 1 {
		status.LastTerminationState.Terminated = s.terminated(&runs[len(runs)-2])
	}
	switch {
	case run.Exit == nil:
		status.State.Running = &corev1.ContainerStateRunning{StartedAt: wholeSeconds(run.StartedAt)}
	case !ending && (s.running(m) || s.restarts(m) && s.delayed(m)):
		status.State.Waiting, status.LastTerminationState.Terminated = s.waiting(m), s.terminated(run)
	default:
		status.State.Terminated = s.terminated(run)
		status.Ready = m.role == initializer && run.Exit.Code == 0
	}
	return status
}

func (s *state) reportedID(run *cri.Container) string { return s.runtime.Name + "://" + run.ID }

func displayImage(name string) string {
	if full, err := images.Normalize(name); err == nil {
		return full
	}
	return name
}

func (s *state) mountStatuses(m member) (statuses []corev1.VolumeMountStatus) {
	for _, mount := range m.VolumeMounts {
		status := corev1.VolumeMountStatus{Name: mount.Name, MountPath: mount.MountPath, ReadOnly: mount.ReadOnly}
		if translate.RecursivelyReadOnly(mount, s.runtime) {
			status.RecursiveReadOnly = new(corev1.RecursiveReadOnlyEnabled)
		} else if mount.ReadOnly {
			status.RecursiveReadOnly = new(corev1.RecursiveReadOnlyDisabled)
		}
		if run := s.latest(m); run != nil && run.Annotations[imageAnnotation+mount.Name] != "" {
			status.VolumeStatus = &corev1.VolumeStatus{Image: &corev1.ImageVolumeStatus{ImageRef: run.Annotations[imageAnnotation+mount.Name]}}
		}
		statuses = append(statuses, status)
	}
	return statuses
}

func (s *state) terminated(run *cri.Container) *corev1.ContainerStateTerminated {
	if run.Exit == nil {
		return nil
	}
	message := run.Exit.Message
	if said := s.messages[run.ID]; said != "" {
		message = strings.TrimPrefix(message+": ", ": ") + said
	}
	return &corev1.ContainerStateTerminated{
		ExitCode: run.Exit.Code, Reason: run.Exit.Reason, Message: message, ContainerID: s.reportedID(run),
		StartedAt: wholeSeconds(run.StartedAt), FinishedAt: wholeSeconds(run.Exit.At),
	}
}

// delayed reports whether a container that is to restart cannot do so at once.
func (s *state) delayed(m member) bool {
	_, blocked := s.obstacleTo(m)
	delay, _ := s.backOff(m)
	return blocked || delay > 0 || s.superseded(m)
}

func (s *state) waiting(m member) *corev1.ContainerStateWaiting {
	if o, blocked := s.obstacleTo(m); blocked {
		if o.reason == reasonPullFailed && !s.now.Before(o.at.Add(pullErrorShown)) {
			return &corev1.ContainerStateWaiting{Reason: reasonPullBackOff, Message: fmt.Sprintf("Back-off pulling image %q: %s: %s", m.Image, o.reason, o.message)}
		}
		return &corev1.ContainerStateWaiting{Reason: o.reason, Message: o.message}
	}
	if o := s.obstacles[wholePod]; o.reason != "" {
		return &corev1.ContainerStateWaiting{Reason: o.reason, Message: o.message}
	}
	if run := s.latest(m); run != nil && run.Exit != nil {
		delay, _ := s.backOff(m)
		if s.superseded(m) && (!s.restartsItself(m) || delay == 0) {
			return &corev1.ContainerStateWaiting{Reason: "RestartingAllContainers", Message: "The container waits its turn, as all are restarted in place"}
		}
		return &corev1.ContainerStateWaiting{Reason: reasonCrashLoop, Message: fmt.Sprintf("back-off %s restarting failed container=%s pod=%s", delay, m.Name, describe(s.pod))}
	}
	if len(s.pod.Spec.InitContainers) > 0 {
		return &corev1.ContainerStateWaiting{Reason: "PodInitializing"}
	}
	return &corev1.ContainerStateWaiting{Reason: "ContainerCreating"}
}

func describe(pod *corev1.Pod) string {
	return fmt.Sprintf("%s_%s(%s)", pod.Name, pod.Namespace, pod.UID)
}
