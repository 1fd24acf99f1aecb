package pods

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// SetCondition replaces the pod's list of conditions, which it may share with the view.
func SetCondition(pod *corev1.Pod, condition corev1.PodCondition) {
	pod.Status.Conditions = slices.Clone(pod.Status.Conditions)
	condition.LastTransitionTime = metav1.Now().Rfc3339Copy()
	existing := Condition(pod, condition.Type)
	if existing == nil {
		pod.Status.Conditions = append(pod.Status.Conditions, condition)
		return
	}
	if existing.Status == condition.Status {
		condition.LastTransitionTime = existing.LastTransitionTime
	}
	*existing = condition
}

// MarkDisrupted says why the master is about to delete the pod.
func MarkDisrupted(pod *corev1.Pod, reason, message string) {
	SetCondition(pod, corev1.PodCondition{
		Type: corev1.DisruptionTarget, Status: corev1.ConditionTrue, Reason: reason, Message: message, ObservedGeneration: pod.Generation,
	})
}
