package pods

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/kubectl/pkg/util/qos"
)

const reasonPreempted = "Preempting"

// victimsFor picks the pods whose going makes room for a critical pod, which no
// scheduler has done if it is a static one. It returns none if that cannot be done.
func victimsFor(pod *corev1.Pod, others []*corev1.Pod, leaving func(*corev1.Pod) bool, allocatable corev1.ResourceList) (victims []*corev1.Pod) {
	classes, worth := []corev1.PodQOSClass{corev1.PodQOSBestEffort, corev1.PodQOSBurstable, corev1.PodQOSGuaranteed}, map[*corev1.Pod]int{}
	var staying, candidates []*corev1.Pod
	for _, other := range others {
		switch {
		case leaving(other):
			worth[other], candidates = -1, append(candidates, other)
		case critical(other):
			staying = append(staying, other)
		default:
			worth[other], candidates = slices.Index(classes, qos.GetPodQOS(other)), append(candidates, other)
		}
	}
	// Only a shortage can be made up for before the victims have stopped, and not a clash of ports.
	if noRoom(pod, staying, allocatable) != nil || portsTaken(pod, others) {
		return nil
	}
	// All that can stay do, the most valued first.
	slices.SortFunc(candidates, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(worth[b], worth[a]), cmp.Compare(scheduling.PodPriority(b), scheduling.PodPriority(a)), strings.Compare(string(a.UID), string(b.UID)))
	})
	for _, other := range candidates {
		if with := append(slices.Clip(staying), other); noRoom(pod, with, allocatable) == nil {
			staying = with
		} else {
			victims = append(victims, other)
		}
	}
	return victims
}

// preemptFor ends other pods so that a critical one fits, and reports whether it could.
func (m *Manager) preemptFor(pod *corev1.Pod, others []*corev1.Pod) bool {
	victims := victimsFor(pod, others, m.leaving, m.offered())
	for _, victim := range victims {
		if w := m.worker(string(victim.UID)); w != nil {
			w.condemn(verdict{reason: reasonPreempted, message: "Preempted in order to admit critical pod", disruption: true})
		}
	}
	return len(victims) > 0
}

// leaving reports whether a pod will give its share back in any case.
func (m *Manager) leaving(pod *corev1.Pod) bool {
	w := m.worker(string(pod.UID))
	if w == nil {
		return true
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.known.verdict != nil || !w.known.endingSince.IsZero()
}
