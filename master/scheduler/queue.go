package scheduler

import (
	"time"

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
	failures int     // to write
	tried    *tenant // as it was last tried
	timer    *time.Timer

	// While it is parked: why, and the pods whose coming may help.
	causes  cause
	counted []group

	// These are about its wait for volumes.
	heldSince  time.Time
	toldOfWait bool

	explanation explanation
	quiet       time.Duration
	quietUntil  time.Time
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

// offer adds a pod, or updates it. It is tried again if it has changed in a way that may help.
func (q *queue) offer(pod *corev1.Pod, changed bool) {
	c := q.all[pod.UID]
	if c == nil {
		q.arrived++
		c = &candidate{priority: schedulinghelper.PodPriority(pod), arrival: q.arrived}
		q.all[pod.UID], q.parked[pod.UID], changed = c, c, true
	}
	if c.pod = pod; changed {
		q.retry(c)
	}
}

func (q *queue) holds(c *candidate) bool { return q.all[c.pod.UID] == c }

func (q *queue) park(c *candidate, causes cause, counted []group) {
	if q.holds(c) {
		q.ready.Delete(c)
		q.parked[c.pod.UID], c.causes, c.counted = c, causes, counted
	}
}

// retry does nothing unless the pod is parked.
func (q *queue) retry(c *candidate) {
	if q.parked[c.pod.UID] != c {
		return
	}
	delete(q.parked, c.pod.UID)
	q.ready.ReplaceOrInsert(c)
	select {
	case q.wake <- struct{}{}:
	default:
	}
}

func (q *queue) retryParked(lapsed cause) {
	for _, c := range q.parked {
		if c.causes&lapsed != 0 {
			q.retry(c)
		}
	}
}

func (q *queue) drop(uid types.UID) {
	if c := q.all[uid]; c != nil {
		if c.timer != nil {
			c.timer.Stop()
		}
		q.ready.Delete(c)
		delete(q.all, uid)
		delete(q.parked, uid)
	}
}
