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
func victimsFor(pod *corev1.Pod, others []*corev1.Pod, allocatable corev1.ResourceList) (victims []*corev1.Pod) {
	classes := []corev1.PodQOSClass{corev1.PodQOSBestEffort, corev1.PodQOSBurstable, corev1.PodQOSGuaranteed}
	others = slices.SortedFunc(slices.Values(others), func(a, b *corev1.Pod) int {
		return cmp.Or(
			cmp.Compare(slices.Index(classes, qos.GetPodQOS(a)), slices.Index(classes, qos.GetPodQOS(b))),
			cmp.Compare(scheduling.PodPriority(a), scheduling.PodPriority(b)))
	})
	for refusal := noRoom(pod, others, allocatable); refusal != nil; refusal = noRoom(pod, others, allocatable) {
		name, short := strings.CutPrefix(refusal.reason, reasonOutOf)
		i := slices.IndexFunc(others, func(other *corev1.Pod) bool {
			return short && !critical(other) && (name == string(corev1.ResourcePods) || requests(other)[corev1.ResourceName(name)] > 0)
		})
		if i < 0 {
			return nil
		}
		victims = append(victims, others[i])
		others = slices.Delete(others, i, i+1)
	}
	return victims
}

// preemptFor ends other pods so that a critical one fits, and reports whether it could.
func (m *Manager) preemptFor(pod *corev1.Pod, others []*corev1.Pod) bool {
	victims := victimsFor(pod, others, m.offered())
	for _, victim := range victims {
		if w := m.worker(string(victim.UID)); w != nil {
			w.condemn(verdict{reason: reasonPreempted, message: "Preempted in order to admit critical pod", disruption: true})
		}
	}
	return len(victims) > 0
}
