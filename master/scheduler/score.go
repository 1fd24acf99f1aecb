package scheduler

import (
	"math"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// A pod that requests nothing still counts for this much when nodes are compared.
const (
	assumedCPU    = 100
	assumedMemory = 200 << 20
)

// best weighs the preferences. Each is scaled to the range that it spans among
// these nodes, except for use and images, which are fractions already.
func (s *search) best(fitting []*host) *host {
	if len(fitting) == 1 {
		return fitting[0]
	}
	weights := &s.cluster.settings.weights
	totals, values := make([]float64, len(fitting)), make([]float64, len(fitting))
	for i, h := range fitting {
		totals[i] = s.useScore(h) + weights.images*s.verdicts[h.index].cached
	}
	weigh := func(weight float64, applies bool, value func(*host) float64) {
		if weight == 0 || !applies {
			return
		}
		for i, h := range fitting {
			values[i] = value(h)
		}
		if least, most := slices.Min(values), slices.Max(values); most > least {
			scale := weight / (most - least)
			for i := range totals {
				totals[i] += scale * (values[i] - least)
			}
		}
	}
	weigh(weights.taints, s.someUnwelcome, func(h *host) float64 { return -s.verdicts[h.index].unwelcome })
	weigh(weights.nodeAffinity, s.someWished, func(h *host) float64 { return s.verdicts[h.index].wished })
	weigh(weights.podAffinity, len(s.draws) > 0, s.companyScore)
	weigh(weights.topologySpread, len(s.leanings) > 0, s.spreadScore)
	if siblings := s.cluster.siblings[s.owner]; siblings != nil && len(s.pod.Spec.TopologySpreadConstraints) == 0 {
		inZone := s.cluster.census(corev1.LabelTopologyZone, &tally{counts: siblings}, nil)
		weigh(weights.siblings, true, func(h *host) float64 { return -float64(siblings[h]) - float64(inZone.around(h)) })
	}
	return fitting[slices.Index(totals, slices.Max(totals))]
}

// useScore is high for a node that would be empty, or full if pods are packed, and evenly used.
func (s *search) useScore(h *host) float64 {
	settings := &s.cluster.settings
	share := func(requested, allocatable int64) float64 {
		return float64(min(requested, allocatable)) / float64(max(allocatable, 1))
	}
	tenants := h.requested.pods + 1
	cpu := share(max(h.requested.cpu+s.requests.cpu, assumedCPU*tenants), h.allocatable.cpu)
	memory := share(max(h.requested.memory+s.requests.memory, assumedMemory*tenants), h.allocatable.memory)
	used, of := settings.cpu*cpu+settings.memory*memory, settings.cpu+settings.memory
	for _, other := range settings.others {
		if wanted := s.requests.others[other.name]; wanted > 0 {
			used, of = used+other.weight*share(h.requested.others[other.name]+wanted, h.allocatable.others[other.name]), of+other.weight
		}
	}
	if of > 0 {
		used /= of
	}
	// The count of pods tells apart the nodes that the assumed amounts have filled.
	if used += 0.1 * share(tenants, h.allocatable.pods); !settings.pack {
		used = -used
	}
	return settings.weights.use*used - settings.weights.balance*math.Abs(cpu-memory)/2
}
