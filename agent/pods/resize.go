package pods

import (
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubectl/pkg/util/qos"
	"k8s.io/utils/ptr"

	"skiff/agent/cgroups"
	"skiff/agent/cri"
	"skiff/agent/translate"
)

func ownResources(pod *corev1.Pod) corev1.ResourceRequirements {
	return ptr.Deref(pod.Spec.Resources, corev1.ResourceRequirements{})
}

func resourceAnnotations(pod *corev1.Pod, m member) map[string]string {
	return map[string]string{resourcesAnnotation: encode(m.Resources), podResourcesAnnotation: encode(ownResources(pod))}
}

func differ(a, b corev1.ResourceRequirements, name corev1.ResourceName) bool {
	return !a.Requests[name].Equal(b.Requests[name]) || !a.Limits[name].Equal(b.Limits[name])
}

// resized reports whether a run's CPU or memory, or its pod's, differ from what is granted.
func resized(pod *corev1.Pod, m member, run *cri.Container) (changed, needsRestart bool) {
	actual, known := resourcesOf(run)
	podActual, podKnown := podResourcesOf(run)
	// An earlier release did not write that down, and without it no resize of the pod would be seen.
	changed = known && !podKnown && pod.Spec.Resources != nil
	for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
		own, shared := known && differ(actual, m.Resources, name), podKnown && differ(podActual, ownResources(pod), name)
		_, limited := m.Resources.Limits[name]
		changed = changed || own || shared
		needsRestart = needsRestart || (own || shared && !limited) &&
			slices.Contains(m.ResizePolicy, corev1.ContainerResizePolicy{ResourceName: name, RestartPolicy: corev1.RestartContainer})
	}
	return changed, needsRestart
}

// asRun is the pod with the resources that these runs of it have.
func asRun(pod *corev1.Pod, runs []cri.Container) *corev1.Pod {
	byContainer, shared, own := map[string]corev1.ResourceRequirements{}, pod.Spec.Resources, ownResources(pod)
	for _, run := range runs {
		if resources, known := resourcesOf(&run); known {
			byContainer[run.Name] = resources
		}
		if had, known := podResourcesOf(&run); known && (differ(had, own, corev1.ResourceCPU) || differ(had, own, corev1.ResourceMemory)) {
			shared = &had
		}
	}
	pod = withResources(pod, byContainer)
	pod.Spec.Resources = shared
	return pod
}

func live(runs []cri.Container) []cri.Container {
	return slices.DeleteFunc(runs, func(run cri.Container) bool { return run.Exit != nil })
}

// limitPod sets up the pod's cgroup. No container may have more than its pod,
// so a limit comes down only once no running container has the old one.
func (w *worker) limitPod(pod *corev1.Pod) error {
	limits := translate.PodLimits(pod, w.Capacity)
	if runs := live(w.runtime.Pod(w.uid).Containers); len(runs) > 0 {
		wider := func(a, b int64) int64 {
			if a == 0 || b == 0 {
				return 0
			}
			return max(a, b)
		}
		actual := translate.PodLimits(asRun(pod, runs), w.Capacity)
		limits.MilliCPU, limits.MemoryBytes = wider(limits.MilliCPU, actual.MilliCPU), wider(limits.MemoryBytes, actual.MemoryBytes)
	}
	return w.Cgroups.AddPod(w.uid, qos.GetPodQOS(pod), limits)
}

// resize gives the pod and its running containers the resources that have been granted.
func (w *worker) resize(s *state, changed []member) {
	if err := w.tryResize(s, changed); err != nil {
		w.block(resizing, obstacle{message: err.Error()}, time.Second, time.Minute)
		w.warn("", "ResizeError", "Pod resize error: %v", err)
		return
	}
	w.unblock(resizing)
	w.note("", "ResizeCompleted", "Pod resize completed")
	w.RoomFreed()
}

func (w *worker) tryResize(s *state, changed []member) error {
	err := w.limitPod(s.pod)
	if err != nil {
		return err
	}
	limit, before := translate.PodLimits(s.pod, w.Capacity).MemoryBytes, translate.PodLimits(s.actual(), w.Capacity).MemoryBytes
	if err := checkUse(translate.Cgroup(s.pod), "the pod", before, limit); err != nil {
		return err
	}
	for _, m := range changed {
		err = errors.Join(err, w.resizeContainer(s, m))
	}
	return errors.Join(err, w.limitPod(s.pod))
}

func (w *worker) resizeContainer(s *state, m member) error {
	run := s.latest(m)
	resources := translate.Resources(s.pod, m.Container, w.Capacity)
	actual, _ := resourcesOf(run) // with none, any limit counts as a lower one
	if err := checkUse(run.Cgroup, "container "+m.Name, actual.Limits.Memory().Value(), resources.MemoryLimitInBytes); err != nil {
		return err
	}
	return w.runtime.UpdateContainer(w.alive, run.ID, resources, resourceAnnotations(s.pod, m))
}

// checkUse refuses a lower memory limit that would have the kernel kill at once.
func checkUse(group, owner string, before, limit int64) error {
	if limit == 0 || before != 0 && limit >= before {
		return nil
	}
	usage, err := cgroups.Measure(group)
	if err == nil && usage.WorkingSetBytes >= limit {
		return fmt.Errorf("cannot decrease the memory limit of %s to %d bytes, which is less than it uses", owner, limit)
	}
	return err
}

// actual is the pod with the resources that its running containers have.
func (s *state) actual() *corev1.Pod {
	var all []cri.Container
	for _, runs := range s.runs {
		all = append(all, runs...)
	}
	return asRun(s.pod, live(all))
}

// resizeUnderWay reports whether a running container has yet to get what is granted.
func (s *state) resizeUnderWay() bool {
	return slices.ContainsFunc(members(s.pod), func(m member) bool {
		if !s.running(m) || m.role == ephemeral {
			return false
		}
		changed, _ := resized(s.pod, m, s.latest(m))
		return changed
	})
}
