package scheduler

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/klog/v2"

	"skiff/master/pods"
)

const insufficient = "Insufficient "

var cordon = corev1.Taint{Key: corev1.TaintNodeUnschedulable, Effect: corev1.TaintEffectNoSchedule}

// search is one pod's look at the cluster.
type search struct {
	*tenant
	cluster  *cluster
	required nodeaffinity.RequiredNodeAffinity
	company  company
	spreads  []spread
}

func (c *cluster) search(t *tenant) *search {
	s := &search{tenant: t, cluster: c, required: nodeaffinity.GetRequiredNodeAffinity(t.pod)}
	s.surveyCompany()
	s.surveySpread()
	return s
}

func (c *cluster) claimRefusal(t *tenant) string {
	for _, claim := range pods.Referenced(t.pod).Claims {
		if problem := c.claimProblem(t.pod.Namespace, claim); problem != "" {
			return problem
		}
	}
	return ""
}

// choose returns the best node, or else says why there is none.
func (c *cluster) choose(t *tenant) (best *host, whyNot string) {
	if len(c.hosts) == 0 {
		return nil, "no nodes available to schedule pods"
	}
	lead := fmt.Sprintf("0/%d nodes are available: ", len(c.hosts))
	if problem := c.claimRefusal(t); problem != "" {
		return nil, lead + problem + "."
	}
	s := c.search(t)
	fitting, refusals := make([]*host, 0, len(c.hosts)), map[string]int{}
	for _, h := range c.hosts {
		if reason := s.refusal(h); reason == "" {
			fitting = append(fitting, h)
		} else {
			refusals[reason]++
		}
	}
	if len(fitting) > 0 {
		return s.best(fitting), ""
	}
	var reasons []string
	var shortfalls string
	for _, reason := range slices.Sorted(maps.Keys(refusals)) {
		reasons = append(reasons, fmt.Sprintf("%d %s", refusals[reason], reason))
		if name, isShortage := strings.CutPrefix(reason, insufficient); isShortage {
			shortfalls += s.shortfall(corev1.ResourceName(name), reason)
		}
	}
	return nil, lead + strings.Join(reasons, ", ") + "." + shortfalls
}

// shortfall gives the figures of the nodes that refuse for lack of one resource.
func (s *search) shortfall(name corev1.ResourceName, reason string) string {
	var most int64
	for _, h := range s.cluster.hosts {
		if s.refusal(h) == reason {
			most = max(most, h.allocatable.of(name)-h.requested.of(name))
		}
	}
	return fmt.Sprintf(" The pod requests %s of %s, and the most that such a node has free is %s.", spell(name, s.requests.of(name)), name, spell(name, most))
}

func spell(name corev1.ResourceName, amount int64) string {
	if name == corev1.ResourceCPU {
		return resource.NewMilliQuantity(amount, resource.DecimalSI).String()
	}
	return resource.NewQuantity(amount, resource.BinarySI).String()
}

// refusal is the first reason for which the pod cannot go on the node.
func (s *search) refusal(h *host) string {
	if h.node.Spec.Unschedulable && !s.tolerates(&cordon) {
		return "node(s) were unschedulable"
	}
	if taint := s.untolerated(h); taint != nil {
		return fmt.Sprintf("node(s) had untolerated taint {%s: %s}", taint.Key, taint.Value)
	}
	if !s.selects(h) {
		return "node(s) didn't match Pod's node affinity/selector"
	}
	if s.portsClash(h) {
		return "node(s) didn't have free ports for the requested pod ports"
	}
	if reason := s.shortage(h); reason != "" {
		return reason
	}
	if reason := s.spreadRefusal(h); reason != "" {
		return reason
	}
	return s.companyRefusal(h)
}

func (s *search) tolerates(taint *corev1.Taint) bool {
	return schedulinghelper.TolerationsTolerateTaint(klog.Background(), s.pod.Spec.Tolerations, taint, false)
}

func (s *search) untolerated(h *host) *corev1.Taint {
	for i := range h.node.Spec.Taints {
		if taint := &h.node.Spec.Taints[i]; taint.Effect != corev1.TaintEffectPreferNoSchedule && !s.tolerates(taint) {
			return taint
		}
	}
	return nil
}

func (s *search) selects(h *host) bool {
	matches, _ := s.required.Match(h.node) // a malformed term matches nothing
	return matches
}

func (s *search) portsClash(h *host) bool {
	everywhere := func(port corev1.ContainerPort) bool { return port.HostIP == "" || port.HostIP == "0.0.0.0" }
	for _, wanted := range s.ports {
		for _, other := range h.tenants {
			if slices.ContainsFunc(other.ports, func(used corev1.ContainerPort) bool {
				return used.HostPort == wanted.HostPort && used.Protocol == wanted.Protocol && (used.HostIP == wanted.HostIP || everywhere(used) || everywhere(wanted))
			}) {
				return true
			}
		}
	}
	return false
}

func (s *search) shortage(h *host) string {
	lacks := func(wanted, requested, allocatable int64) bool { return wanted > 0 && wanted > allocatable-requested }
	switch {
	case lacks(1, h.requested.pods, h.allocatable.pods):
		return "Too many pods"
	case lacks(s.requests.cpu, h.requested.cpu, h.allocatable.cpu):
		return insufficient + "cpu"
	case lacks(s.requests.memory, h.requested.memory, h.allocatable.memory):
		return insufficient + "memory"
	}
	var short corev1.ResourceName
	for name, wanted := range s.requests.others {
		if lacks(wanted, h.requested.others[name], h.allocatable.others[name]) {
			short = max(short, name) // the same one each time
		}
	}
	if short != "" {
		return insufficient + string(short)
	}
	return ""
}
