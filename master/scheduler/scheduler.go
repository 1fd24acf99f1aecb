// Package scheduler gives each pod a node.
//
// Start at search.choose, which filters the nodes and weighs those that remain.
// One goroutine chooses and reserves in memory; the bindings are written concurrently.
package scheduler

import (
	"cmp"
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const (
	maxWrites = 64
	// A failed write is tried again after this, times the square of its failures.
	bindRetry    = 50 * time.Millisecond
	maxBindRetry = 10 * time.Second
	// The time for which a waiting pod's explanation stands doubles between these.
	firstQuiet, longestQuiet = 100 * time.Millisecond, time.Minute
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

// Start runs the default scheduler. The settings hold while no ConfigMap has others.
func Start(ctx context.Context, h *control.Host, settings Settings) {
	actor := h.ActorAs(&user.DefaultInfo{Name: user.KubeScheduler, Groups: []string{user.AllAuthenticated}}, "kube-scheduler")
	s := &scheduler{
		actor: actor, pods: registry.WriterOf(actor, kinds.Pods), events: h.Recorder(corev1.DefaultSchedulerName, kinds.Pods.Kind),
		cluster: newCluster(settings), queue: newQueue(),
	}
	s.observe(ctx, h.Store)
	s.followSettings(ctx, h, settings)
	h.Go(ctx, func() { s.run(ctx) })
}

func (s *scheduler) run(ctx context.Context) {
	var writes errgroup.Group
	writes.SetLimit(maxWrites)
	for ctx.Err() == nil {
		write, found := s.next(ctx)
		if write != nil {
			writes.Go(func() error { write(); return nil })
		}
		if found {
			continue
		}
		select {
		case <-s.queue.wake:
		case <-ctx.Done():
		}
	}
	_ = writes.Wait() // none returns an error
}

// next decides about one pod and returns the write that says so, if one is needed.
func (s *scheduler) next(ctx context.Context) (write func(), found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c, found := s.queue.ready.DeleteMin()
	if !found {
		return nil, false
	}
	reserved, held := newTenant(c.pod, c.tried), s.cluster.tenants[c.pod.UID]
	if s.cluster.ordered(reserved) {
		s.queue.park(c, itsClaims, nil)
		return nil, true
	}
	c.tried = reserved
	s.cluster.remove(c.pod.UID)
	look := s.cluster.search(reserved)
	chosen, causes := look.choose()
	room := clearance{host: chosen}
	if chosen == nil {
		room = look.preempt(cmp.Or(c.explanation.nominated, c.pod.Status.NominatedNodeName))
	}
	if held != nil && held.host != room.host {
		s.queue.retryParked(crowding)
	}
	if chosen != nil && len(look.awaited) > 0 {
		return s.awaitVolumes(ctx, c, look, chosen), true
	}
	if chosen != nil {
		s.cluster.place(reserved, chosen.name)
		s.arrived(reserved)
		return func() { s.settle(c, reserved, s.bind(ctx, reserved.pod, chosen.name)) }, true
	}
	said := explanation{whyNot: look.whyNot()}
	if room.host == nil && look.mayPreempt() {
		causes |= otherPods // a full node may be worth clearing once they have come
	}
	s.queue.park(c, causes, look.counted())
	// A pod that preempts holds its place, or lesser ones would take it as the victims leave.
	if room.host != nil {
		reserved.nominee, said.nominated = true, room.host.name
		s.cluster.place(reserved, room.host.name)
	}
	for _, other := range room.displaced {
		s.cluster.remove(other.pod.UID)
		s.queue.retry(s.queue.all[other.pod.UID])
		s.queue.retryParked(crowding)
	}
	if !s.worthSaying(c, said) && len(room.victims) == 0 {
		return nil, true
	}
	return func() {
		s.explain(ctx, c)
		s.settle(c, reserved, control.Each(room.victims, func(victim *tenant) error { return s.evict(ctx, victim.pod, reserved.pod, said.nominated) }))
	}, true
}

// worthSaying adopts a new explanation, unless the last one is too recent. The
// free amounts change with each pod that ends, and a long queue would all be rewritten each time.
func (s *scheduler) worthSaying(c *candidate, said explanation) bool {
	if said == c.explanation {
		return false
	}
	if left := time.Until(c.quietUntil); left > 0 && said.nominated == c.explanation.nominated {
		s.retryIn(c, left)
		return false
	}
	c.quiet = min(max(2*c.quiet, firstQuiet), longestQuiet)
	c.explanation, c.quietUntil = said, time.Now().Add(c.quiet)
	return true
}

func (s *scheduler) retryIn(c *candidate, delay time.Duration) {
	if c.timer != nil {
		c.timer.Stop()
	}
	c.timer = time.AfterFunc(delay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.queue.retry(c)
	})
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
	if c.tried != reserved {
		return // it has been tried again meanwhile
	}
	if s.cluster.tenants[pod.UID] == reserved {
		s.cluster.remove(pod.UID)
		s.queue.retryParked(crowding | otherPods)
	}
	c.failures++
	s.queue.park(c, 0, nil)
	s.retryIn(c, min(bindRetry*time.Duration(c.failures*c.failures), maxBindRetry))
}
