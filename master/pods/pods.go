// Package pods answers the questions about a pod that several parts of the master ask.
package pods

import (
	"iter"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// Finished reports whether the pod's containers have stopped for good.
func Finished(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed
}

// Active reports whether the pod counts as a replica.
func Active(pod *corev1.Pod) bool { return !Finished(pod) && pod.DeletionTimestamp == nil }

// Condition returns nil if the pod has no condition of the type.
func Condition(pod *corev1.Pod, conditionType corev1.PodConditionType) *corev1.PodCondition {
	for i := range pod.Status.Conditions {
		if pod.Status.Conditions[i].Type == conditionType {
			return &pod.Status.Conditions[i]
		}
	}
	return nil
}

// Ready reports whether the pod can serve.
func Ready(pod *corev1.Pod) bool {
	ready := Condition(pod, corev1.PodReady)
	return ready != nil && ready.Status == corev1.ConditionTrue
}

// Containers yields the init containers, the containers, and then the ephemeral ones.
func Containers(spec *corev1.PodSpec) iter.Seq[*corev1.Container] {
	return func(yield func(*corev1.Container) bool) {
		for _, list := range [][]corev1.Container{spec.InitContainers, spec.Containers} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
		for i := range spec.EphemeralContainers {
			if !yield((*corev1.Container)(&spec.EphemeralContainers[i].EphemeralContainerCommon)) {
				return
			}
		}
	}
}

// IsMirror reports whether the pod only reflects one that a node runs from a file.
func IsMirror(pod *corev1.Pod) bool {
	_, mirror := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return mirror
}

// ReadySince is zero for a pod that is not ready.
func ReadySince(pod *corev1.Pod) time.Time {
	if !Ready(pod) {
		return time.Time{}
	}
	return Condition(pod, corev1.PodReady).LastTransitionTime.Time
}

// Available reports whether an active pod has been ready for long enough, and
// otherwise how soon it will have been, if it is ready at all.
func Available(pod *corev1.Pod, minReadySeconds int32, now time.Time) (available bool, in time.Duration) {
	if !Active(pod) || !Ready(pod) {
		return false, 0
	}
	if in = ReadySince(pod).Add(time.Duration(minReadySeconds) * time.Second).Sub(now); minReadySeconds > 0 && in > 0 {
		return false, in
	}
	return true, 0
}
