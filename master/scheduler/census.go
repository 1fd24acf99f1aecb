package scheduler

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/control"
)

// maxTallies bounds the work of each placement. A tally that is dropped costs one pass over the pods to make again.
const maxTallies = 64

// group picks pods by their labels and namespace.
type group struct {
	id                string // equal for groups that are declared alike
	selector          labels.Selector
	namespaces        []string
	namespaceSelector labels.Selector // nil if there is none
}

func newGroup(selector *metav1.LabelSelector, namespaces []string, namespaceSelector *metav1.LabelSelector) group {
	g := group{selector: control.Selector(selector), namespaces: namespaces}
	if g.id = fmt.Sprintf("%v %t %q", namespaces, selector == nil, g.selector); namespaceSelector != nil {
		g.namespaceSelector = control.Selector(namespaceSelector)
		g.id += fmt.Sprintf(" in %q", g.namespaceSelector)
	}
	return g
}

func (c *cluster) picks(g group, pod *corev1.Pod) bool {
	return (slices.Contains(g.namespaces, pod.Namespace) || g.namespaceSelector != nil && g.namespaceSelector.Matches(c.namespaceLabels(pod.Namespace))) &&
		g.selector.Matches(labels.Set(pod.Labels))
}

func (c *cluster) allPick(groups []group, pod *corev1.Pod) bool {
	return !slices.ContainsFunc(groups, func(g group) bool { return !c.picks(g, pod) })
}

// standing is how firmly a pod has to be on its node to be counted.
type standing byte

const (
	// evenNominated is for rules that keep pods away. A rule that lets a pod in
	// cannot rely on a nominee, which may yet go elsewhere.
	evenNominated standing = iota
	assigned
	staying
)

type perHost map[*host]int

// tally counts the pods that some groups all pick.
type tally struct {
	picks   func(*tenant) bool
	counts  perHost
	lastUse int
}

func (c *cluster) tally(least standing, groups ...group) *tally {
	id := fmt.Sprint(least)
	for _, g := range groups {
		id += "\n" + g.id
	}
	if c.tallies[id] == nil {
		if len(c.tallies) == maxTallies {
			delete(c.tallies, slices.MinFunc(slices.Collect(maps.Keys(c.tallies)), func(a, b string) int { return cmp.Compare(c.tallies[a].lastUse, c.tallies[b].lastUse) }))
		}
		fresh := &tally{counts: perHost{}, picks: func(t *tenant) bool {
			return (least < assigned || !t.nominee) && (least < staying || !t.leaving()) && c.allPick(groups, t.pod)
		}}
		for _, t := range c.tenants {
			if fresh.picks(t) {
				fresh.counts[t.host]++
			}
		}
		c.tallies[id] = fresh
	}
	c.tallies[id].lastUse = c.searches
	return c.tallies[id]
}

// topology sorts the nodes into domains, one for each value of a label.
type topology struct {
	domainOf []int32 // by the host's index; -1 without the label
	size     int
}

func (c *cluster) topology(key string) *topology {
	if c.topologies[key] == nil {
		domainOf, numbers := make([]int32, len(c.hosts)), map[string]int32{}
		for i, h := range c.hosts {
			value, labelled := h.node.Labels[key]
			if _, known := numbers[value]; labelled && !known {
				numbers[value] = int32(len(numbers))
			}
			if domainOf[i] = numbers[value]; !labelled {
				domainOf[i] = -1
			}
		}
		c.topologies[key] = &topology{domainOf, len(numbers)}
	}
	return c.topologies[key]
}

// census is one search's count of some pods in each domain.
type census struct {
	*topology
	counts []int32
	total  int
	picks  func(*tenant) bool
}

// census leaves out the nodes for which skip, if it is given, holds.
func (c *cluster) census(key string, of *tally, skip func(*host) bool) *census {
	taken := &census{topology: c.topology(key), picks: of.picks}
	taken.counts = make([]int32, taken.size)
	for h, pods := range of.counts {
		if h.node != nil && (skip == nil || !skip(h)) {
			taken.add(h, pods)
		}
	}
	return taken
}

func (c *census) add(h *host, pods int) {
	if domain := c.domainOf[h.index]; domain >= 0 {
		c.counts[domain] += int32(pods)
		c.total += pods
	}
}

func (t *topology) labelled(h *host) bool { return t.domainOf[h.index] >= 0 }

// around is the count for the node's domain.
func (c *census) around(h *host) int32 {
	if domain := c.domainOf[h.index]; domain >= 0 {
		return c.counts[domain]
	}
	return 0
}
