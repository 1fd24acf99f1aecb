package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"skiff/master/control"
)

// host is a node and its pods. The pods of a node that does not exist are held too.
type host struct {
	name        string
	node        *corev1.Node
	index       int // in cluster.hosts, while the node exists
	allocatable amounts
	requested   amounts
	ports       map[hostPort]int
	claims      map[control.Key]int
	tenants     map[types.UID]*tenant
}

// charge counts what the pod takes of its node and of the cluster's claims.
func (c *cluster) charge(t *tenant, by int) {
	h := t.host
	h.requested.add(t.requests, int64(by))
	for _, port := range t.ports {
		count(h.ports, port, by)
	}
	for _, claim := range t.claims {
		count(h.claims, claim, by)
		count(c.claimUsers, claim, by)
	}
}

// cluster is the scheduler's account of where pods are, with those that it has only reserved.
// Its counts follow each change, so that a search costs the same however many pods there are.
type cluster struct {
	settings Settings
	byName   map[string]*host
	hosts    []*host // those whose node exists
	tenants  map[types.UID]*tenant
	budgets  map[string]map[string]*budget // by namespace and name

	priorities map[int32]int
	claimUsers map[control.Key]int
	siblings   map[types.UID]perHost // by owner, without those that are leaving
	stances    map[string]*stance
	tallies    map[string]*tally
	searches   int

	// These are worked out from the nodes, and dropped when one changes.
	topologies map[string]*topology
	outlook    *outlook

	// These look things up in the view.
	namespaceLabels func(name string) labels.Set
	depot           *depot
}

func newCluster(settings Settings) *cluster {
	return &cluster{
		settings: settings, byName: map[string]*host{}, tenants: map[types.UID]*tenant{}, priorities: map[int32]int{}, budgets: map[string]map[string]*budget{},
		siblings: map[types.UID]perHost{}, stances: map[string]*stance{}, tallies: map[string]*tally{}, topologies: map[string]*topology{},
		claimUsers: map[control.Key]int{},
	}
}

func (c *cluster) host(name string) *host {
	if c.byName[name] == nil {
		c.byName[name] = &host{name: name, tenants: map[types.UID]*tenant{}, ports: map[hostPort]int{}, claims: map[control.Key]int{}}
	}
	return c.byName[name]
}

// setNode takes a nil node for a deletion.
func (c *cluster) setNode(name string, node *corev1.Node) {
	clear(c.topologies)
	c.outlook = nil
	h := c.host(name)
	existed := h.node != nil
	switch h.node = node; {
	case node != nil:
		if h.allocatable = amountsOf(node.Status.Allocatable); !existed {
			h.index, c.hosts = len(c.hosts), append(c.hosts, h)
		}
	case existed:
		c.hosts = slices.Delete(c.hosts, h.index, h.index+1)
		for _, later := range c.hosts[h.index:] {
			later.index--
		}
	}
	c.forgetIfEmpty(h)
}

func (c *cluster) forgetIfEmpty(h *host) {
	if h.node == nil && len(h.tenants) == 0 {
		delete(c.byName, h.name)
	}
}

func (c *cluster) place(t *tenant, node string) {
	c.remove(t.pod.UID)
	t.host = c.host(node)
	t.host.tenants[t.pod.UID], c.tenants[t.pod.UID] = t, t
	c.account(t, 1)
}

func (c *cluster) remove(uid types.UID) {
	if t := c.tenants[uid]; t != nil {
		delete(t.host.tenants, uid)
		delete(c.tenants, uid)
		c.account(t, -1)
		c.forgetIfEmpty(t.host)
	}
}

func (c *cluster) account(t *tenant, by int) {
	c.charge(t, by)
	count(c.priorities, t.priority, by)
	if t.owner != "" && !t.leaving() {
		if c.siblings[t.owner] == nil {
			c.siblings[t.owner] = perHost{}
		}
		if count(c.siblings[t.owner], t.host, by); len(c.siblings[t.owner]) == 0 {
			delete(c.siblings, t.owner)
		}
	}
	for _, kept := range c.tallies {
		if kept.picks(t) {
			count(kept.counts, t.host, by)
		}
	}
	c.accountStances(t, by)
}

// count keeps no zeros.
func count[K comparable](counts map[K]int, key K, by int) {
	if counts[key] += by; counts[key] == 0 {
		delete(counts, key)
	}
}
