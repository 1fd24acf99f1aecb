package scheduler

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	resourcehelper "k8s.io/component-helpers/resource"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"

	"skiff/master/pods"
)

// amounts counts CPU in thousandths and everything else in units.
type amounts struct {
	cpu, memory, pods int64
	others            map[corev1.ResourceName]int64
}

func amountsOf(list corev1.ResourceList) (a amounts) {
	for name, quantity := range list {
		switch name {
		case corev1.ResourceCPU:
			a.cpu = quantity.MilliValue()
		case corev1.ResourceMemory:
			a.memory = quantity.Value()
		case corev1.ResourcePods:
			a.pods = quantity.Value()
		default:
			a.addOther(name, quantity.Value())
		}
	}
	return a
}

func (a *amounts) of(name corev1.ResourceName) int64 {
	switch name {
	case corev1.ResourceCPU:
		return a.cpu
	case corev1.ResourceMemory:
		return a.memory
	}
	return a.others[name]
}

func (a *amounts) addOther(name corev1.ResourceName, amount int64) {
	if a.others == nil {
		a.others = map[corev1.ResourceName]int64{}
	}
	a.others[name] += amount
}

func (a *amounts) add(b amounts, sign int64) {
	a.cpu, a.memory, a.pods = a.cpu+sign*b.cpu, a.memory+sign*b.memory, a.pods+sign*b.pods
	for name, amount := range b.others {
		a.addOther(name, sign*amount)
	}
}

// tenant is a pod, with what placing it takes.
type tenant struct {
	pod      *corev1.Pod
	requests amounts
	ports    []corev1.ContainerPort // those on the host
	owner    types.UID
	priority int32
	// Required and preferred terms about other pods.
	near, far, preferences []term
	host                   *host // nil until it is placed
}

func newTenant(pod *corev1.Pod) *tenant {
	t := &tenant{pod: pod, requests: amountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))}
	t.requests.pods, t.priority = 1, schedulinghelper.PodPriority(pod)
	for container := range pods.Containers(&pod.Spec) {
		for _, port := range container.Ports {
			if port.HostPort != 0 {
				t.ports = append(t.ports, port)
			}
		}
	}
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		t.owner = owner.UID
	}
	t.readAffinity()
	return t
}

// host is a node and its pods. The pods of a node that does not exist are held too.
type host struct {
	name        string
	node        *corev1.Node
	allocatable amounts
	requested   amounts
	tenants     map[types.UID]*tenant
	siblings    map[types.UID]int // active pods, by owner
}

// cluster is the scheduler's account of where pods are, with those that it has only reserved.
type cluster struct {
	byName  map[string]*host
	hosts   []*host // those whose node exists
	tenants map[types.UID]*tenant
	// choosy are the placed pods whose terms bear on others.
	choosy map[types.UID]*tenant
	// priorities counts the placed pods.
	priorities map[int32]int
	// These look things up in the view.
	budgets         func(namespace string) []*policyv1.PodDisruptionBudget
	namespaceLabels func(name string) labels.Set
	claimProblem    func(namespace, name string) string
}

func newCluster() *cluster {
	return &cluster{byName: map[string]*host{}, tenants: map[types.UID]*tenant{}, choosy: map[types.UID]*tenant{}, priorities: map[int32]int{}}
}

func (c *cluster) host(name string) *host {
	if c.byName[name] == nil {
		c.byName[name] = &host{name: name, tenants: map[types.UID]*tenant{}, siblings: map[types.UID]int{}}
	}
	return c.byName[name]
}

// setNode takes a nil node for a deletion.
func (c *cluster) setNode(name string, node *corev1.Node) {
	h := c.host(name)
	if h.node == nil && node != nil {
		c.hosts = append(c.hosts, h)
	}
	if h.node = node; node != nil {
		h.allocatable = amountsOf(node.Status.Allocatable)
		return
	}
	c.hosts = slices.DeleteFunc(c.hosts, func(other *host) bool { return other == h })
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
	t.host.requested.add(t.requests, 1)
	c.priorities[t.priority]++
	if t.owner != "" && t.pod.DeletionTimestamp == nil {
		t.host.siblings[t.owner]++
	}
	if len(t.far)+len(t.preferences) > 0 {
		c.choosy[t.pod.UID] = t
	}
}

func (c *cluster) remove(uid types.UID) {
	t := c.tenants[uid]
	if t == nil {
		return
	}
	h := t.host
	delete(h.tenants, uid)
	delete(c.tenants, uid)
	delete(c.choosy, uid)
	h.requested.add(t.requests, -1)
	countDown(c.priorities, t.priority)
	if t.owner != "" && t.pod.DeletionTimestamp == nil {
		countDown(h.siblings, t.owner)
	}
	c.forgetIfEmpty(h)
}

func countDown[K comparable](counts map[K]int, key K) {
	if counts[key]--; counts[key] == 0 {
		delete(counts, key)
	}
}
