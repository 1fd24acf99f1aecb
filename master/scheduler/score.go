package scheduler

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/utils/ptr"
)

// A pod that requests nothing still counts for this much when nodes are compared.
const (
	assumedCPU    = 100
	assumedMemory = 200 << 20
)

// best weighs the preferences as upstream does. Each is scaled to the range
// that it spans among these nodes, except for room, which is a fraction already.
func (s *search) best(fitting []*host) *host {
	if len(fitting) == 1 {
		return fitting[0]
	}
	totals, values := make([]float64, len(fitting)), make([]float64, len(fitting))
	for i, h := range fitting {
		totals[i] = s.room(h)
	}
	weigh := func(weight float64, value func(*host) float64) {
		for i, h := range fitting {
			values[i] = value(h)
		}
		if least, most := slices.Min(values), slices.Max(values); most > least {
			for i := range totals {
				totals[i] += weight * (values[i] - least) / (most - least)
			}
		}
	}
	weigh(3, s.welcome)
	weigh(2, s.companyScore)
	if len(s.pod.Spec.TopologySpreadConstraints) > 0 {
		weigh(2, s.spreadScore)
	} else if s.owner != "" {
		weigh(1.5, s.apartFromSiblings(fitting))
	}
	wishes := ptr.Deref(ptr.Deref(s.pod.Spec.Affinity, corev1.Affinity{}).NodeAffinity, corev1.NodeAffinity{}).PreferredDuringSchedulingIgnoredDuringExecution
	if preferred, err := nodeaffinity.NewPreferredSchedulingTerms(wishes); len(wishes) > 0 && err == nil {
		weigh(2, func(h *host) float64 { return float64(preferred.Score(h.node)) })
	}
	return fitting[slices.Index(totals, slices.Max(totals))]
}

// room is high for a node that would be empty, and evenly used.
func (s *search) room(h *host) float64 {
	used := func(requested, assumed, allocatable int64) float64 {
		return min(1, float64(max(requested, assumed*(h.requested.pods+1)))/float64(max(allocatable, 1)))
	}
	cpu := used(h.requested.cpu+s.requests.cpu, assumedCPU, h.allocatable.cpu)
	memory := used(h.requested.memory+s.requests.memory, assumedMemory, h.allocatable.memory)
	// The count of pods tells apart the nodes that the assumed amounts have filled.
	return 2 - (cpu+memory)/2 - math.Abs(cpu-memory)/2 - 0.1*float64(h.requested.pods)/float64(h.allocatable.pods)
}

func (s *search) welcome(h *host) (score float64) {
	for i := range h.node.Spec.Taints {
		if taint := &h.node.Spec.Taints[i]; taint.Effect == corev1.TaintEffectPreferNoSchedule && !s.tolerates(taint) {
			score--
		}
	}
	return score
}

// apartFromSiblings spreads an owner's pods over zones and nodes.
func (s *search) apartFromSiblings(fitting []*host) func(*host) float64 {
	inZone := map[string]int{}
	for _, h := range fitting {
		if zone := h.node.Labels[corev1.LabelTopologyZone]; zone != "" {
			inZone[zone] += h.siblings[s.owner]
		}
	}
	return func(h *host) float64 {
		return -float64(h.siblings[s.owner] + inZone[h.node.Labels[corev1.LabelTopologyZone]])
	}
}
