package pods

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"skiff/agent/translate"
)

const requestTimeout = 10 * time.Second

// share is the pod with the resources that it holds, or nil if it holds none.
// One that has left the API is not counted, as the scheduler does not count it.
func (w *worker) share() *corev1.Pod {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.known.released || !w.known.goneAt.IsZero() || terminal(w.wanted.Status.Phase) {
		return nil
	}
	return w.granted
}

// effective is the wanted pod with the granted resources. The caller holds the lock.
func (w *worker) effective() *corev1.Pod {
	if w.granted == nil || sameResources(w.wanted, w.granted) {
		return w.wanted
	}
	granted := map[string]corev1.ResourceRequirements{}
	for _, m := range members(w.granted) {
		granted[m.Name] = m.Resources
	}
	pod := withResources(w.wanted, granted)
	pod.Spec.Resources = w.granted.Spec.Resources
	return pod
}

func sameResources(a, b *corev1.Pod) bool {
	same := func(a, b corev1.Container) bool { return apiequality.Semantic.DeepEqual(a.Resources, b.Resources) }
	return a == b || slices.EqualFunc(a.Spec.Containers, b.Spec.Containers, same) &&
		slices.EqualFunc(a.Spec.InitContainers, b.Spec.InitContainers, same) && apiequality.Semantic.DeepEqual(a.Spec.Resources, b.Spec.Resources)
}

func withResources(pod *corev1.Pod, byContainer map[string]corev1.ResourceRequirements) *corev1.Pod {
	pod = pod.DeepCopy()
	for _, m := range members(pod) {
		if resources, found := byContainer[m.Name]; found {
			m.Resources = resources
		}
	}
	return pod
}

// negotiate admits a new pod, or grants a resize, if the node has the room.
func (w *worker) negotiate() {
	w.mu.Lock()
	wanted, granted := w.wanted, w.granted
	over := w.known.verdict != nil || !w.known.goneAt.IsZero() || wanted.DeletionTimestamp != nil || terminal(wanted.Status.Phase)
	settled := granted != nil && sameResources(wanted, granted)
	if settled {
		w.granted, w.known.resizePending = wanted, nil
	}
	w.mu.Unlock()
	if over || settled {
		return
	}
	var refusal *verdict
	if granted == nil {
		refusal = w.unsuitable(wanted)
	}
	w.admitting.Lock()
	defer w.admitting.Unlock()
	var others []*corev1.Pod
	for _, other := range w.allWorkers() {
		if pod := other.share(); pod != nil && other != w {
			others = append(others, pod)
		}
	}
	switch {
	case granted != nil:
		refusal = refuseResize(wanted, others, w.Allocatable)
	case refusal == nil:
		if refusal = noRoom(wanted, others, w.offered()); refusal != nil && critical(wanted) && w.preemptFor(wanted, others) {
			refusal = nil
		}
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case refusal == nil:
		w.granted, w.known.resizePending, w.refresher.due = wanted, nil, granted != nil
	case granted != nil:
		if before := w.known.resizePending; before == nil || before.reason != refusal.reason {
			w.warn("", "Resize"+refusal.reason, "Pod resize %s: %s", strings.ToLower(refusal.reason), refusal.message)
		}
		w.known.resizePending = refusal
	default:
		refusal.message = "Pod was rejected: " + refusal.message
		w.known.verdict = refusal
	}
}

// unsuitable explains why the pod does not belong on this node, however empty.
func (w *worker) unsuitable(pod *corev1.Pod) *verdict {
	if refusal := w.currentPressure().refuses(pod); refusal != nil {
		return refusal
	}
	if refusal := w.unsupported(pod); refusal != nil && !replacedAtOnce(pod) {
		return refusal
	}
	if node := w.Network.Node(); node != nil && mismatch(pod, node) == nil {
		return nil
	}
	// The scheduler may have seen a change to the Node that is still on its way here.
	ctx, cancel := context.WithTimeout(w.alive, requestTimeout)
	defer cancel()
	node, err := w.Client.CoreV1().Nodes().Get(ctx, w.NodeName, metav1.GetOptions{})
	if err != nil {
		return nil // the scheduler's word stands
	}
	return mismatch(pod, node)
}

func (m *Manager) unsupported(pod *corev1.Pod) *verdict {
	if message := translate.ForbiddenSysctl(pod, m.UnsafeSysctls); message != "" {
		return &verdict{reason: "SysctlForbidden", message: message}
	}
	return unsupportedFields(translate.Unsupported(pod))
}

func unsupportedFields(fields []string) *verdict {
	if len(fields) == 0 {
		return nil
	}
	return &verdict{reason: reasonUnsupported, message: "this node does not support " + strings.Join(fields, "; ")}
}

// replacedAtOnce reports whether failing the pod would only have its controller
// make another like it, without end. Such a pod is left waiting instead.
func replacedAtOnce(pod *corev1.Pod) bool {
	return pod.Spec.RestartPolicy == corev1.RestartPolicyAlways && metav1.GetControllerOfNoCopy(pod) != nil
}

func mismatch(pod *corev1.Pod, node *corev1.Node) *verdict {
	if pod.Spec.OS != nil && pod.Spec.OS.Name != corev1.Linux {
		return &verdict{reason: "PodOSNotSupported", message: "Failed to admit pod as the OS field doesn't match node OS"}
	}
	if matches, err := nodeaffinity.GetRequiredNodeAffinity(pod).Match(node); err != nil || !matches {
		return &verdict{reason: "NodeAffinity", message: "Predicate NodeAffinity failed: node(s) didn't match Pod's node affinity/selector"}
	}
	evicts := func(taint *corev1.Taint) bool { return taint.Effect == corev1.TaintEffectNoExecute }
	if _, untolerated := scheduling.FindMatchingUntoleratedTaint(klog.Background(), node.Spec.Taints, pod.Spec.Tolerations, evicts, true); untolerated {
		return &verdict{reason: "TaintToleration", message: "Predicate TaintToleration failed: node(s) had taints that the pod didn't tolerate"}
	}
	return nil
}

func extended(name corev1.ResourceName) bool { return strings.Contains(string(name), "/") }

// offered is what pods may ask for, with the extended resources that were put on the Node through the API.
func (m *Manager) offered() corev1.ResourceList {
	all := maps.Clone(m.Allocatable)
	if node := m.Network.Node(); node != nil {
		for name, amount := range node.Status.Capacity {
			if extended(name) && !m.Devices.Manages(name) {
				all[name] = amount
			}
		}
	}
	return all
}

// warnOfIdleSettings names what Kubernetes, too, runs a pod without.
func (w *worker) warnOfIdleSettings(pod *corev1.Pod) {
	settings, offered := translate.WithoutEffect(pod), w.offered()
	for _, name := range slices.Sorted(maps.Keys(requests(pod))) {
		if _, counted := offered[name]; !counted && !w.Devices.Manages(name) {
			settings = append(settings, "the request for "+string(name)+" (the node does not offer it)")
		}
	}
	if len(settings) > 0 {
		w.warn("", "SettingHasNoEffect", "These have no effect on this node: %s", strings.Join(settings, "; "))
	}
}

// noRoom explains why the pod does not fit beside the others.
func noRoom(pod *corev1.Pod, others []*corev1.Pod, allocatable corev1.ResourceList) *verdict {
	outOf := func(name corev1.ResourceName, requested, used, capacity int64) *verdict {
		message := fmt.Sprintf("Node didn't have enough resource: %s, requested: %d, used: %d, capacity: %d", name, requested, used, capacity)
		return &verdict{reason: reasonOutOf + string(name), message: message}
	}
	if limit := allocatable.Pods().Value(); int64(len(others)) >= limit {
		return outOf(corev1.ResourcePods, 1, int64(len(others)), limit)
	}
	if wanted := requests(pod); len(wanted) > 0 {
		used := map[corev1.ResourceName]int64{}
		for _, other := range others {
			for name, amount := range requests(other) {
				used[name] += amount
			}
		}
		offered := amounts(allocatable)
		for _, name := range slices.Sorted(maps.Keys(wanted)) {
			// An extended resource that is not offered is a device plugin's to count, or a scheduler's.
			if _, counted := allocatable[name]; (counted || !extended(name)) && wanted[name] > offered[name]-used[name] {
				return outOf(name, wanted[name], used[name], offered[name])
			}
		}
	}
	if portsTaken(pod, others) {
		return &verdict{reason: "NodePorts", message: "Predicate NodePorts failed: node(s) didn't have free ports for the requested pod ports"}
	}
	return nil
}

func portsTaken(pod *corev1.Pod, others []*corev1.Pod) bool {
	for _, port := range translate.HostPorts(pod) {
		for _, other := range others {
			if slices.ContainsFunc(translate.HostPorts(other), func(taken corev1.ContainerPort) bool { return clash(port, taken) }) {
				return true
			}
		}
	}
	return false
}

func requests(pod *corev1.Pod) map[corev1.ResourceName]int64 {
	return amounts(resource.PodRequests(pod, resource.PodResourcesOptions{}))
}

// amounts has CPU in thousandths, and leaves out zeros.
func amounts(list corev1.ResourceList) map[corev1.ResourceName]int64 {
	all := map[corev1.ResourceName]int64{}
	for name, quantity := range list {
		switch {
		case quantity.IsZero():
		case name == corev1.ResourceCPU:
			all[name] = quantity.MilliValue()
		default:
			all[name] = quantity.Value()
		}
	}
	return all
}

func clash(a, b corev1.ContainerPort) bool {
	everywhere := func(address string) bool { return address == "" || address == "0.0.0.0" }
	return a.HostPort == b.HostPort && a.Protocol == b.Protocol && (a.HostIP == b.HostIP || everywhere(a.HostIP) || everywhere(b.HostIP))
}

func refuseResize(wanted *corev1.Pod, others []*corev1.Pod, allocatable corev1.ResourceList) *verdict {
	if refusal := noRoom(wanted, nil, allocatable); refusal != nil {
		return &verdict{reason: corev1.PodReasonInfeasible, message: refusal.message}
	}
	if refusal := noRoom(wanted, others, allocatable); refusal != nil {
		return &verdict{reason: corev1.PodReasonDeferred, message: refusal.message}
	}
	return nil
}

// RoomFreed has the resizes and containers that are waiting for room tried again.
func (m *Manager) RoomFreed() {
	for _, w := range m.allWorkers() {
		w.mu.Lock()
		waiting := retryNow(&w.known, func(o obstacle) bool { return o.reason == reasonNoDevice }) || w.known.resizePending != nil
		w.mu.Unlock()
		if waiting {
			w.wake()
		}
	}
}

// DevicesChanged has the pods that wait for a device, or report on one, looked at again.
func (m *Manager) DevicesChanged() {
	m.RoomFreed()
	for _, w := range m.allWorkers() {
		if len(m.Devices.Health(w.uid)) > 0 {
			w.wake()
		}
	}
}
