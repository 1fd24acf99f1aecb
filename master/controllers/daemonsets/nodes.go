package daemonsets

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"
)

// tolerations adds to a template's own what lets a daemon run on a node in trouble.
func tolerations(spec *corev1.PodSpec) []corev1.Toleration {
	all := slices.Clone(spec.Tolerations)
	add := func(effect corev1.TaintEffect, keys ...string) {
		for _, key := range keys {
			toleration := corev1.Toleration{Key: key, Operator: corev1.TolerationOpExists, Effect: effect}
			all = append(slices.DeleteFunc(all, func(own corev1.Toleration) bool { return own.MatchToleration(&toleration) }), toleration)
		}
	}
	add(corev1.TaintEffectNoExecute, corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable)
	add(corev1.TaintEffectNoSchedule, corev1.TaintNodeDiskPressure, corev1.TaintNodeMemoryPressure, corev1.TaintNodePIDPressure, corev1.TaintNodeUnschedulable)
	if spec.HostNetwork {
		add(corev1.TaintEffectNoSchedule, corev1.TaintNodeNetworkUnavailable)
	}
	return all
}

// survey sorts a set's pods onto the nodes. The pod collector sees to those that run on a node that is gone.
func survey(spec *corev1.PodSpec, nodes []*corev1.Node, owned []*corev1.Pod) (sites []site) {
	byNode := map[string][]*corev1.Pod{}
	for _, pod := range owned {
		byNode[nodeOf(pod)] = append(byNode[nodeOf(pod)], pod)
	}
	required, tolerated := nodeaffinity.NewRequiredNodeAffinity(spec.NodeSelector, spec.Affinity), tolerations(spec)
	for _, node := range nodes {
		selected, _ := required.Match(node) // a malformed term matches nothing
		selected = selected && (spec.NodeName == "" || spec.NodeName == node.Name)
		at := site{node.Name, selected, selected, byNode[node.Name]}
		for _, taint := range node.Spec.Taints {
			if taint.Effect != corev1.TaintEffectPreferNoSchedule && !schedulinghelper.TolerationsTolerateTaint(klog.Background(), tolerated, &taint, false) {
				at.wanted, at.mayStay = false, at.mayStay && taint.Effect != corev1.TaintEffectNoExecute
			}
		}
		sites = append(sites, at)
		delete(byNode, node.Name)
	}
	for name, stranded := range byNode {
		sites = append(sites, site{node: name, pods: slices.DeleteFunc(stranded, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })})
	}
	return sites
}

// pin leaves the pod to the scheduler, with only one node to choose.
func pin(pod *corev1.Pod, node string) {
	if pod.Spec.Affinity == nil {
		pod.Spec.Affinity = &corev1.Affinity{}
	}
	if pod.Spec.Affinity.NodeAffinity == nil {
		pod.Spec.Affinity.NodeAffinity = &corev1.NodeAffinity{}
	}
	pod.Spec.Affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution = &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
		MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
	}}}
}

// nodeOf returns the node that a pod is on, or is pinned to.
func nodeOf(pod *corev1.Pod) string {
	if affinity := pod.Spec.Affinity; pod.Spec.NodeName == "" && affinity != nil && affinity.NodeAffinity != nil && affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution != nil {
		for _, term := range affinity.NodeAffinity.RequiredDuringSchedulingIgnoredDuringExecution.NodeSelectorTerms {
			if len(term.MatchFields) > 0 && len(term.MatchFields[0].Values) == 1 {
				return term.MatchFields[0].Values[0]
			}
		}
	}
	return pod.Spec.NodeName
}
