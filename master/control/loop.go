// Package control is what all controllers share: one loop, an identity, events.
//
// Start at [NewLoop]. A controller is given keys, not events, and works from the
// view as it is now. It wakes on changes and on its own deadlines, never on a poll.
package control

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/record"
	"k8s.io/client-go/util/workqueue"

	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// Bounds of the wait before a failed key is tried again.
const (
	firstRetry = 5 * time.Millisecond
	lastRetry  = time.Minute
)

// Host runs the controllers of one leadership.
type Host struct {
	Registry *registry.Registry
	Store    *store.Store

	term    store.Term
	events  record.EventBroadcaster
	workers sync.WaitGroup
	ready   chan struct{}
}

// NewHost takes the lead. Its loops begin at Start, and end with ctx.
func NewHost(ctx context.Context, r *registry.Registry) (*Host, error) {
	term, err := r.Store.Lead(ctx)
	if err != nil {
		return nil, err
	}
	h := &Host{Registry: r, Store: r.Store, term: term, events: record.NewBroadcaster(record.WithContext(ctx)), ready: make(chan struct{})}
	h.events.StartRecordingToSink(eventSink{ctx, h.Actor(eventRecorder)})
	return h, nil
}

// Start lets the loops work, once all of them have seen what there is.
func (h *Host) Start() { close(h.ready) }

// Go runs work after Start. It has to return once ctx ends.
func (h *Host) Go(ctx context.Context, work func()) {
	h.workers.Go(func() {
		select {
		case <-h.ready:
			work()
		case <-ctx.Done():
		}
	})
}

// Wait returns when every loop has ended.
func (h *Host) Wait() { h.workers.Wait() }

// Actor writes under the name that the controller has upstream, which webhooks may expect.
func (h *Host) Actor(controller string) registry.Actor {
	const namespace = "kube-system"
	who := &user.DefaultInfo{Name: serviceaccount.MakeUsername(namespace, controller), Groups: append(serviceaccount.MakeGroupNames(namespace), user.AllAuthenticated)}
	return h.ActorAs(who, "kube-controller-manager")
}

// ActorAs is Actor for any user and field manager.
func (h *Host) ActorAs(who user.Info, manager string) registry.Actor {
	return registry.Actor{Registry: h.Registry, User: who, Manager: manager, Term: h.term}
}

// Key names an object.
type Key = types.NamespacedName

// KeyOf returns the key of the object that a change is about.
func KeyOf[T Shape](old, obj T) Key {
	obj = Latest(old, obj)
	return Key{Namespace: obj.GetNamespace(), Name: obj.GetName()}
}

// Shape is a pointer to an API type.
type Shape interface {
	kinds.Object
	comparable
}

// Latest returns obj, or old after a deletion.
func Latest[T comparable](old, obj T) T {
	var none T
	if obj == none {
		return old
	}
	return obj
}

// Sync brings one key's state in line, and says when to look again, if ever.
type Sync[K comparable] func(ctx context.Context, key K) (recheckIn time.Duration, err error)

// Loop gives each key to one worker at a time.
type Loop[K comparable] struct {
	queue workqueue.TypedRateLimitingInterface[K]
}

// NewLoop starts the workers.
func NewLoop[K comparable](ctx context.Context, h *Host, name string, workers int, sync Sync[K]) *Loop[K] {
	loop := &Loop[K]{workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[K](firstRetry, lastRetry))}
	context.AfterFunc(ctx, loop.queue.ShutDown)
	for range workers {
		h.Go(ctx, func() {
			for ctx.Err() == nil {
				loop.work(ctx, name, sync)
			}
		})
	}
	return loop
}

// Watch is a loop over the objects of one kind, which wakes for each change to one.
func Watch[T Shape](ctx context.Context, h *Host, name string, workers int, view store.View[T], sync Sync[Key]) *Loop[Key] {
	loop := NewLoop(ctx, h, name, workers, sync)
	view.OnChange(ctx, func(old, obj T) { loop.Add(KeyOf(old, obj)) })
	return loop
}

// Add never blocks, so a handler of the view can call it.
func (l *Loop[K]) Add(key K) { l.queue.Add(key) }

// AddAfter adds the key later, unless it is due sooner anyway.
func (l *Loop[K]) AddAfter(key K, delay time.Duration) { l.queue.AddAfter(key, delay) }

func (l *Loop[K]) work(ctx context.Context, name string, sync Sync[K]) {
	key, closed := l.queue.Get()
	if closed {
		return
	}
	defer l.queue.Done(key)
	recheckIn, err := sync.contained(ctx, key)
	if recheckIn > 0 {
		l.queue.AddAfter(key, recheckIn)
	}
	if err == nil {
		l.queue.Forget(key)
		return
	}
	if ctx.Err() == nil && !Overtaken(err) {
		slog.Warn("will try again", "controller", name, "key", key, "error", err)
	}
	l.queue.AddRateLimited(key)
}

// contained keeps one odd object from ending the master, at this start and every later one.
func (sync Sync[K]) contained(ctx context.Context, key K) (recheckIn time.Duration, err error) {
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("panic: %v\n%s", problem, debug.Stack())
		}
	}()
	return sync(ctx, key)
}

// Overtaken reports whether a write failed only because the cluster moved on.
func Overtaken(err error) bool {
	return apierrors.IsConflict(err) || apierrors.IsNotFound(err) || apierrors.IsAlreadyExists(err) ||
		apierrors.HasStatusCause(err, "NamespaceTerminating") || errors.Is(err, context.Canceled)
}

// Sooner combines two waits, where zero means never.
func Sooner(a, b time.Duration) time.Duration {
	if a <= 0 || b > 0 && b < a {
		return max(b, 0)
	}
	return a
}
