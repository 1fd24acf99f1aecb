package scheduler

import (
	"github.com/google/btree"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
)

// candidate is a pod that waits for a node.
type candidate struct {
	pod      *corev1.Pod
	priority int32
	arrival  int
	failures int // to write
}

// queue orders the candidates by priority and arrival. Each is ready, parked
// until the cluster changes, or neither while it is being bound.
type queue struct {
	all     map[types.UID]*candidate
	ready   *btree.BTreeG[*candidate]
	parked  map[types.UID]*candidate
	arrived int
	wake    chan struct{}
}

func newQueue() *queue {
	const degree = 16
	return &queue{
		all: map[types.UID]*candidate{}, parked: map[types.UID]*candidate{}, wake: make(chan struct{}, 1),
		ready: btree.NewG(degree, func(a, b *candidate) bool {
			return a.priority > b.priority || a.priority == b.priority && a.arrival < b.arrival
		}),
	}
}

// offer adds a pod, or updates it. A parked pod is tried again if it has changed in a way that may help.
func (q *queue) offer(pod *corev1.Pod, changed bool) {
	if known := q.all[pod.UID]; known != nil {
		if known.pod = pod; changed && q.parked[pod.UID] != nil {
			q.retry(known)
		}
		return
	}
	q.arrived++
	q.all[pod.UID] = &candidate{pod: pod, priority: schedulinghelper.PodPriority(pod), arrival: q.arrived}
	q.retry(q.all[pod.UID])
}

func (q *queue) retry(c *candidate) {
	if q.all[c.pod.UID] != c {
		return
	}
	delete(q.parked, c.pod.UID)
	q.ready.ReplaceOrInsert(c)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *queue) retryParked(worth func(*corev1.Pod) bool) {
	for _, c := range q.parked {
		if worth(c.pod) {
			q.retry(c)
		}
	}
}

func (q *queue) drop(uid types.UID) {
	if c := q.all[uid]; c != nil {
		q.ready.Delete(c)
		delete(q.all, uid)
		delete(q.parked, uid)
	}
}
