package scheduler

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"skiff/master/control"
	"skiff/master/pods"
)

// tenant is a pod, with what placing it takes.
type tenant struct {
	pod      *corev1.Pod
	requests amounts
	ports    []hostPort
	claims   []control.Key
	owner    types.UID
	priority int32
	*terms
	host *host // nil until it is placed
	// nominee marks a pod that only holds its place while its victims leave or its volumes are made.
	nominee bool
}

// hostPort has no address if it takes all of them.
type hostPort struct {
	number   int32
	protocol corev1.Protocol
	address  string
}

// newTenant takes the terms from an earlier version of the pod, if there is one: they cannot change.
func newTenant(pod *corev1.Pod, earlier *tenant) *tenant {
	t := &tenant{pod: pod, requests: amountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}))}
	t.requests.pods, t.priority = 1, schedulinghelper.PodPriority(pod)
	for container := range pods.Containers(&pod.Spec) {
		for _, port := range container.Ports {
			if port.HostIP == "0.0.0.0" {
				port.HostIP = ""
			}
			if port.HostPort != 0 {
				t.ports = append(t.ports, hostPort{port.HostPort, port.Protocol, port.HostIP})
			}
		}
	}
	for _, name := range pods.Claims(pod) {
		t.claims = append(t.claims, control.Key{Namespace: pod.Namespace, Name: name})
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		t.owner = owner.UID
	}
	if earlier != nil {
		t.terms = earlier.terms
	} else {
		t.terms = termsOf(pod)
	}
	return t
}

func (t *tenant) leaving() bool { return t.pod.DeletionTimestamp != nil }
