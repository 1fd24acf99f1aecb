// Package scheduler gives each pod a node.
//
// Start at cluster.choose, which filters the nodes and weighs those that remain.
// One goroutine chooses and reserves in memory; the bindings are written concurrently.
package scheduler

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
)

const (
	maxWrites = 64
	// A failed write is tried again after this, times the square of its failures.
	bindRetry    = 50 * time.Millisecond
	maxBindRetry = 10 * time.Second
)

type scheduler struct {
	actor  registry.Actor
	pods   registry.Writer[*corev1.Pod]
	events control.Recorder

	// mu is taken by the view's handlers, so no write may be made under it.
	mu      sync.Mutex
	cluster *cluster
	queue   *queue
}

// Start runs the default scheduler.
func Start(ctx context.Context, h *control.Host) {
	actor := h.ActorAs(&user.DefaultInfo{Name: user.KubeScheduler, Groups: []string{user.AllAuthenticated}}, "kube-scheduler")
	s := &scheduler{
		actor: actor, pods: registry.WriterOf(actor, kinds.Pods), events: h.Recorder(corev1.DefaultSchedulerName, kinds.Pods.Kind),
		cluster: newCluster(), queue: newQueue(),
	}
	s.observe(ctx, h.Store)
	h.Go(ctx, func() { s.run(ctx) })
}

func (s *scheduler) run(ctx context.Context) {
	var writes errgroup.Group
	writes.SetLimit(maxWrites)
	for ctx.Err() == nil {
		if write := s.next(ctx); write != nil {
			writes.Go(func() error { write(); return nil })
			continue
		}
		select {
		case <-s.queue.wake:
		case <-ctx.Done():
		}
	}
	_ = writes.Wait() // none returns an error
}

// next decides about one pod and returns the write that says so, or nil if no pod is ready.
func (s *scheduler) next(ctx context.Context) (write func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, found := s.queue.ready.DeleteMin()
	if !found {
		return nil
	}
	reserved, held := newTenant(c.pod), s.cluster.tenants[c.pod.UID]
	s.cluster.remove(c.pod.UID)
	chosen, whyNot := s.cluster.choose(reserved)
	var room clearance
	switch {
	case chosen != nil:
		room.host = chosen
	case held != nil && held.host.node != nil && held.host.awaitsVictims(reserved):
		room.host = held.host
	default:
		room = s.cluster.preempt(reserved)
	}
	if held != nil && held.host != room.host {
		s.queue.retryParked(anyPod)
	}
	// A pod that preempts holds its place too, or lesser ones would take it as the victims leave.
	var node string
	if room.host != nil {
		node = room.host.name
		s.cluster.place(reserved, node)
	}
	if chosen != nil {
		return func() { s.settle(c, reserved, s.bind(ctx, reserved.pod, node)) }
	}
	s.queue.parked[c.pod.UID] = c
	return func() {
		s.explain(ctx, reserved.pod, whyNot, node)
		s.settle(c, reserved, control.Each(room.victims, func(victim *tenant) error { return s.evict(ctx, victim.pod, reserved.pod, node) }))
	}
}

func (s *scheduler) bind(ctx context.Context, pod *corev1.Pod, node string) error {
	r := s.actor.Registry
	call := s.actor.Call(r.Of(kinds.Pods.Kind), "binding", pod.Namespace, pod.Name)
	call.Options = &metav1.CreateOptions{}
	_, err := r.Create(ctx, call, &corev1.Binding{ObjectMeta: metav1.ObjectMeta{Name: pod.Name, UID: pod.UID}, Target: corev1.ObjectReference{Kind: "Node", Name: node}})
	if err == nil {
		s.events.Normal(pod, "Scheduled", "Successfully assigned %s/%s to %s", pod.Namespace, pod.Name, node)
	}
	return err
}

// settle gives up a reservation whose write has failed, and tries the pod again later.
func (s *scheduler) settle(c *candidate, reserved *tenant, err error) {
	pod := reserved.pod
	if err == nil {
		return
	}
	if !control.Overtaken(err) {
		s.events.Warning(pod, "FailedScheduling", "Binding or preemption was refused: %v", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.cluster.tenants[pod.UID] == reserved {
		s.cluster.remove(pod.UID)
		s.queue.retryParked(anyPod)
	}
	c.failures++
	time.AfterFunc(min(bindRetry*time.Duration(c.failures*c.failures), maxBindRetry), func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.queue.retry(c)
	})
}

// explain tells the user why the pod waits, unless it already says so.
func (s *scheduler) explain(ctx context.Context, waiting *corev1.Pod, whyNot, nominated string) {
	for ctx.Err() == nil {
		pod := s.pods.Get(waiting.Namespace, waiting.Name)
		if pod == nil || pod.UID != waiting.UID || pod.Spec.NodeName != "" {
			return
		}
		if known := pods.Condition(pod, corev1.PodScheduled); known != nil && known.Message == whyNot && pod.Status.NominatedNodeName == nominated {
			return
		}
		_, err := s.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) {
			pod.Status.NominatedNodeName = nominated
			pods.SetCondition(pod, corev1.PodCondition{
				Type: corev1.PodScheduled, Status: corev1.ConditionFalse, Reason: corev1.PodReasonUnschedulable, Message: whyNot, ObservedGeneration: pod.Generation,
			})
		})
		if control.Overtaken(err) {
			continue
		}
		if s.events.Warning(pod, "FailedScheduling", "%s", whyNot); err != nil {
			slog.Warn("cannot say why a pod waits", "namespace", pod.Namespace, "name", pod.Name, "error", err)
		}
		return
	}
}
