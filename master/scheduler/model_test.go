package scheduler

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skiff/master/control"
)

// model says where a pod may go by looking at every pod each time. It keeps no counts.
type model struct {
	nodes map[string]*corev1.Node
	pods  map[types.UID]*corev1.Pod
}

func termPicks(term corev1.PodAffinityTerm, holder, other *corev1.Pod) bool {
	inNamespace := other.Namespace == holder.Namespace
	if term.NamespaceSelector != nil {
		inNamespace = control.Selector(term.NamespaceSelector).Matches(labels.Set{"name": other.Namespace})
	}
	return inNamespace && control.Selector(term.LabelSelector).Matches(labels.Set(other.Labels))
}

func (m model) together(key string, node *corev1.Node, other *corev1.Pod) bool {
	theirs := m.nodes[other.Spec.NodeName]
	return theirs != nil && node.Labels[key] != "" && node.Labels[key] == theirs.Labels[key]
}

func (m model) allows(pod *corev1.Pod, node *corev1.Node) bool {
	selects := func(node *corev1.Node) bool {
		return labels.SelectorFromSet(pod.Spec.NodeSelector).Matches(labels.Set(node.Labels))
	}
	cpu := func(pod *corev1.Pod) int64 { return pod.Spec.Containers[0].Resources.Requests.Cpu().Value() }
	free := node.Status.Allocatable.Cpu().Value() - cpu(pod)
	for _, other := range m.pods {
		if other.Spec.NodeName == node.Name {
			if free -= cpu(other); len(pod.Spec.Containers[0].Ports)*len(other.Spec.Containers[0].Ports) > 0 {
				return false
			}
		}
		for _, pair := range [][2]*corev1.Pod{{pod, other}, {other, pod}} {
			for _, term := range pair[0].Spec.Affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
				if termPicks(term, pair[0], pair[1]) && m.together(term.TopologyKey, node, other) {
					return false
				}
			}
		}
	}
	return free >= 0 && selects(node) && m.hasCompany(pod, node) && m.keepsSpread(pod, node, selects)
}

func (m model) hasCompany(pod *corev1.Pod, node *corev1.Node) bool {
	for _, term := range pod.Spec.Affinity.PodAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		var here, anywhere bool
		for _, other := range m.pods {
			if theirs := m.nodes[other.Spec.NodeName]; termPicks(term, pod, other) && theirs != nil && theirs.Labels[term.TopologyKey] != "" {
				here, anywhere = here || m.together(term.TopologyKey, node, other), true
			}
		}
		if node.Labels[term.TopologyKey] == "" || !here && (anywhere || !termPicks(term, pod, pod)) {
			return false
		}
	}
	return true
}

func (m model) keepsSpread(pod *corev1.Pod, node *corev1.Node, selects func(*corev1.Node) bool) bool {
	for _, rule := range pod.Spec.TopologySpreadConstraints {
		selector, counts := control.Selector(rule.LabelSelector), map[string]int32{}
		for _, each := range m.nodes {
			if domain := each.Labels[rule.TopologyKey]; domain != "" && selects(each) {
				counts[domain] += 0
				for _, other := range m.pods {
					if other.Spec.NodeName == each.Name && other.Namespace == pod.Namespace && other.DeletionTimestamp == nil && selector.Matches(labels.Set(other.Labels)) {
						counts[domain]++
					}
				}
			}
		}
		skew, labelled := counts[node.Labels[rule.TopologyKey]]
		if !labelled {
			return false
		}
		if selector.Matches(labels.Set(pod.Labels)) {
			skew++
		}
		if len(counts) >= int(*rule.MinDomains) {
			skew -= slices.Min(slices.Collect(maps.Values(counts)))
		}
		if skew > rule.MaxSkew {
			return false
		}
	}
	return true
}

func randomPod(t *testing.T, random *rand.Rand, number int) *corev1.Pod {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	sometimes := func(text string) string { return pick(text, "", "", "") }
	// The unused label makes for more groups than the cluster keeps tallies of.
	group := func() string {
		return fmt.Sprintf("topologyKey: %s, labelSelector: {matchLabels: {app: %s}, matchExpressions: [{key: unused%d, operator: DoesNotExist}]}", pick("zone", "host"), pick("a", "b", "c"), random.IntN(8))
	}
	term := func() string { return "{" + group() + sometimes(", namespaceSelector: {}") + "}" }
	pod := parse[corev1.Pod](t, strings.Join([]string{
		fmt.Sprintf("metadata: {name: p%d, uid: p%[1]d, namespace: %s, labels: {app: %s}}", number, pick("one", "two"), pick("a", "b", "c")),
		"spec:", "  priority: " + pick("0", "1", "2"), "  nodeSelector: {" + sometimes("disk: fast") + "}",
		"  containers: [{resources: {requests: {cpu: " + pick("1", "2") + "}}, ports: [" + sometimes("{hostPort: 80}") + "]}]",
		"  affinity: {podAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + sometimes(term()) + "]}, podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [" + sometimes(term()) + "]}}",
		"  topologySpreadConstraints: [" + pick("", "{whenUnsatisfiable: DoNotSchedule, maxSkew: "+pick("1", "2")+", minDomains: "+pick("1", "3")+", "+group()+"}") + "]",
	}, "\n"))
	return pod
}

func TestSearchAndPreemptionAgreeWithAModel(t *testing.T) {
	var placed, preempted, refused int
	for seed := range uint64(12) {
		random := rand.New(rand.NewPCG(seed, 0))
		c, m := emptyCluster(t, ""), model{map[string]*corev1.Node{}, map[types.UID]*corev1.Pod{}}
		for step := range 400 {
			switch uids := slices.Sorted(maps.Keys(m.pods)); {
			case step < 8 || random.IntN(12) == 0:
				m.changeNode(t, c, random)
			case len(uids) > 0 && random.IntN(4) == 0:
				m.retire(c, m.pods[uids[random.IntN(len(uids))]])
			default:
				pod := randomPod(t, random, step)
				switch fitted, cleared := m.check(t, c, pod, fmt.Sprint("seed ", seed, ", step ", step)); {
				case fitted:
					placed++
				case cleared:
					preempted++
				default:
					refused++
				}
			}
		}
	}
	if min(placed, preempted, refused) < 100 {
		t.Errorf("too few cases of one sort: %d placed, %d by preemption, %d refused", placed, preempted, refused)
	}
}

func (m model) changeNode(t *testing.T, c *cluster, random *rand.Rand) {
	name := fmt.Sprint("n", random.IntN(7))
	if delete(m.nodes, name); random.IntN(5) > 0 {
		m.nodes[name] = parse[corev1.Node](t, fmt.Sprintf("metadata: {name: %s, labels: {host: %[1]s, disk: %s, %s}}\nstatus: {allocatable: {cpu: 6, pods: 99}}",
			name, []string{"fast", "slow"}[random.IntN(2)], []string{"zone: east", "zone: west", "zone: north", ""}[random.IntN(4)]))
	}
	c.setNode(name, m.nodes[name])
}

// retire takes a pod one step towards being gone.
func (m model) retire(c *cluster, pod *corev1.Pod) {
	if pod.DeletionTimestamp != nil {
		delete(m.pods, pod.UID)
		c.remove(pod.UID)
		return
	}
	pod = pod.DeepCopy()
	pod.DeletionTimestamp, m.pods[pod.UID] = ptr.To(metav1.Now()), pod
	c.place(newTenant(pod, c.tenants[pod.UID]), pod.Spec.NodeName)
}

func (m model) without(gone func(*corev1.Pod) bool) model {
	m.pods = maps.Clone(m.pods)
	maps.DeleteFunc(m.pods, func(_ types.UID, pod *corev1.Pod) bool { return gone(pod) })
	return m
}

// check places the pod if it fits.
func (m model) check(t *testing.T, c *cluster, pod *corev1.Pod, where string) (fitted, cleared bool) {
	look := c.search(newTenant(pod, nil))
	compare := func() {
		for _, h := range c.hosts {
			if refused := look.refusalOf(h); (refused.cause == 0) != m.allows(pod, h.node) {
				t.Fatalf("%s: node %s answers %+v, and the model the opposite", where, h.name, refused)
			}
		}
	}
	compare()
	if best, _ := look.choose(); best != nil {
		pod.Spec.NodeName, m.pods[pod.UID] = best.name, pod
		c.place(look.tenant, best.name)
		return true, false
	}
	room := look.preempt("")
	compare()
	lesserOn := func(node string, other *corev1.Pod) bool {
		return other.Spec.NodeName == node && *other.Spec.Priority < *pod.Spec.Priority
	}
	if room.host == nil {
		for name, node := range m.nodes {
			if m.without(func(other *corev1.Pod) bool { return lesserOn(name, other) }).allows(pod, node) {
				t.Fatalf("%s: preemption missed node %s", where, name)
			}
		}
		return false, false
	}
	victims := map[*corev1.Pod]bool{}
	for _, victim := range room.victims {
		if victims[victim.pod] = true; !lesserOn(room.host.name, victim.pod) {
			t.Fatalf("%s: %s is no lesser pod on %s", where, victim.pod.Name, room.host.name)
		}
	}
	if !m.without(func(other *corev1.Pod) bool {
		return victims[other] || lesserOn(room.host.name, other) && other.DeletionTimestamp != nil
	}).allows(pod, room.host.node) {
		t.Fatalf("%s: the victims on %s make too little room", where, room.host.name)
	}
	return false, true
}
