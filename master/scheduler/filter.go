package scheduler

import (
	corev1 "k8s.io/api/core/v1"
)

// cause says what would have to change for a refusal to lapse.
type cause byte

const (
	theNode   cause = 1 << iota
	crowding        // a pod has to leave or shrink
	otherPods       // a pod that it counts has to come or go
	itsClaims
	supply   // of volumes, or of room for them
	anyCause = theNode | crowding | otherPods | itsClaims | supply
)

// refusal is the zero value if there is none. A lack of resources has no text, since there may be several.
type refusal struct {
	cause cause
	text  string
}

// search is one pod's look at the cluster.
type search struct {
	*tenant
	*outlook
	company
	needs
	cluster *cluster
	// limits are the spread constraints that must hold, and leanings the others.
	limits, leanings []spread
}

func (c *cluster) search(t *tenant) *search {
	c.searches++
	s := &search{tenant: t, cluster: c, outlook: c.outlookFor(t.pod)}
	s.surveyClaims()
	s.surveyCompany()
	s.surveySpread()
	return s
}

// choose returns the best node, or else nil and what stands in the way.
func (s *search) choose() (best *host, causes cause) {
	if s.problem != "" {
		return nil, itsClaims
	}
	fitting := make([]*host, 0, len(s.cluster.hosts))
	for _, h := range s.cluster.hosts {
		if refused := s.refusalOf(h); refused.cause == 0 {
			fitting = append(fitting, h)
		} else {
			causes |= refused.cause
		}
	}
	if len(fitting) == 0 {
		return nil, causes | theNode
	}
	return s.best(fitting), 0
}

// refusalOf is the first reason for which the pod cannot go on the node.
func (s *search) refusalOf(h *host) refusal {
	if text := s.verdicts[h.index].refusal; text != "" {
		return refusal{theNode, text}
	}
	if s.portsClash(h) {
		return refusal{crowding, "node(s) didn't have free ports for the requested pod ports"}
	}
	if len(s.lacking(h, make([]corev1.ResourceName, 0, 4))) > 0 {
		return refusal{cause: crowding}
	}
	if len(s.claims) > 0 {
		if refused := s.storageRefusal(h); refused.cause != 0 {
			return refused
		}
	}
	if refused := s.spreadRefusal(h); refused.cause != 0 {
		return refused
	}
	return s.companyRefusal(h)
}

func (s *search) portsClash(h *host) bool {
	for _, wanted := range s.ports {
		for used := range h.ports {
			if used.number == wanted.number && used.protocol == wanted.protocol && (used.address == wanted.address || used.address == "" || wanted.address == "") {
				return true
			}
		}
	}
	return false
}

// lacking appends the resources of which the node has too little free.
func (s *search) lacking(h *host, short []corev1.ResourceName) []corev1.ResourceName {
	check := func(name corev1.ResourceName, wanted, free int64) {
		if wanted > 0 && wanted > free {
			short = append(short, name)
		}
	}
	check(corev1.ResourcePods, 1, h.allocatable.pods-h.requested.pods)
	check(corev1.ResourceCPU, s.requests.cpu, h.allocatable.cpu-h.requested.cpu)
	check(corev1.ResourceMemory, s.requests.memory, h.allocatable.memory-h.requested.memory)
	if len(s.requests.others) > 0 { // starting a loop over a map is slow enough to show
		for name, wanted := range s.requests.others {
			check(name, wanted, h.allocatable.others[name]-h.requested.others[name])
		}
	}
	return short
}

// counted returns the groups whose pods can let this one in by their coming.
func (s *search) counted() []group {
	groups := s.nearGroups()
	for _, one := range s.limits {
		groups = append(groups, one.group)
	}
	return groups
}
