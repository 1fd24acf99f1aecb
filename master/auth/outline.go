package auth

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
)

// HiddenFrom reports whether a watcher may see only the pod's [Outline]: it is a
// node, and the pod is not its own.
func HiddenFrom(who user.Info, pod *corev1.Pod) bool {
	node, isNode := NodeName(who)
	return isNode && pod.Spec.NodeName != node
}

// Outline is as much of a pod as a node needs to enforce NetworkPolicies.
func Outline(pod *corev1.Pod) *corev1.Pod {
	var ports []corev1.ContainerPort
	for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
		ports = append(ports, container.Ports...)
	}
	return &corev1.Pod{
		TypeMeta:   pod.TypeMeta,
		ObjectMeta: metav1.ObjectMeta{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID, ResourceVersion: pod.ResourceVersion, Labels: pod.Labels},
		Spec:       corev1.PodSpec{HostNetwork: pod.Spec.HostNetwork, Containers: []corev1.Container{{Ports: ports}}},
		Status:     corev1.PodStatus{Phase: pod.Status.Phase, PodIP: pod.Status.PodIP, PodIPs: pod.Status.PodIPs},
	}
}
