package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/store"
)

// Call is who asks for what. Authorization has already allowed it.
type Call struct {
	*Form
	Namespace, Object string
	User              user.Info
	// Manager is the name under which changed fields are recorded. Without one they are not.
	Manager string
	DryRun  bool
	// Options are the request's own, for webhooks.
	Options runtime.Object
	// Validation says what to do about unknown fields in a patch.
	Validation string
	// MayCreate is asked when an update or a patch turns out to be a creation.
	MayCreate func() error

	term store.Term
}

// Internal reports whether one of the master's controllers makes the call.
func (c *Call) Internal() bool { return c.term != 0 }

// Request is one attempt at a write, as admission sees it.
type Request struct {
	*Call
	Operation admission.Operation
	// New is nil for a deletion, and Old for a creation. Only New may be changed.
	New, Old runtime.Object

	// Guards and Ledgers join the write's transaction.
	Guards  []store.Guard
	Ledgers []store.Write
	after   []func()
}

// Admission holds the rules that depend on the rest of the cluster.
type Admission interface {
	Mutate(ctx context.Context, request *Request) error
	// Allocate supplies what the object needs from a shared pool, before it is validated.
	Allocate(ctx context.Context, request *Request) error
	Validate(ctx context.Context, request *Request) error
}

// Afterwards runs release once the attempt has been committed or given up.
func (r *Request) Afterwards(release func()) { r.after = append(r.after, release) }

func (r *Request) finish() {
	for _, release := range slices.Backward(r.after) {
		release()
	}
}

// Admit runs admission for a request that stores nothing itself.
func (r *Registry) Admit(ctx context.Context, request *Request) error {
	defer request.finish()
	if err := r.Admission.Mutate(ctx, request); err != nil {
		return err
	}
	return r.Admission.Validate(ctx, request)
}

// commit stores obj in place of old, or deletes old if there is none. A dry run only pretends to.
func (r *Registry) commit(ctx context.Context, request *Request, old *store.Entry, stored kinds.Object) (*store.Entry, error) {
	switch {
	case request.DryRun && stored == nil:
		return nil, nil
	case request.DryRun:
		return request.Resource.Table.Preview(stored)
	}
	entry, err := r.Store.Commit(ctx, store.Transaction{
		Write:  store.Write{Table: request.Resource.Table, Old: old, New: stored},
		Guards: request.Guards, Ledgers: request.Ledgers, Term: request.term,
	})
	if errors.Is(err, store.ErrTooLarge) {
		err = apierrors.NewRequestEntityTooLargeError(err.Error())
	}
	return entry, err
}

// untilSettled repeats an attempt for as long as other writers get in first.
func untilSettled[T any](attempt func() (T, error)) (T, error) {
	for {
		if result, err := attempt(); !errors.Is(err, store.ErrStale) {
			return result, err
		}
	}
}

// placeIn gives obj the call's namespace, unless it names another.
func (c *Call) placeIn(obj kinds.Object) error {
	if named := obj.GetNamespace(); c.Resource.Namespaced && named != "" && named != c.Namespace {
		return apierrors.NewBadRequest("the namespace of the provided object does not match the namespace sent on the request")
	}
	obj.SetNamespace(c.Namespace)
	return nil
}

func (c *Call) checkName(obj kinds.Object) error {
	if obj.GetName() != c.Object {
		return apierrors.NewBadRequest(fmt.Sprintf("the name of the object (%s) does not match the name on the URL (%s)", obj.GetName(), c.Object))
	}
	return c.placeIn(obj)
}

// read returns the object that the call names, fit to be the Old of a Request.
func (c *Call) read() (*store.Entry, kinds.Object, error) {
	entry := c.Resource.Table.Get(c.Namespace, c.Object)
	if entry == nil {
		return nil, nil, apierrors.NewNotFound(c.Resource.GroupResource(), c.Object)
	}
	obj, err := c.Resource.labelled(entry)
	return entry, obj, err
}

func (c *Call) conflict(reason string, details ...any) error {
	return apierrors.NewConflict(c.Resource.GroupResource(), c.Object, fmt.Errorf(reason, details...))
}

func deepCopy(obj kinds.Object) kinds.Object { return obj.DeepCopyObject().(kinds.Object) }

func atVersion(obj kinds.Object, resourceVersion string) kinds.Object {
	obj = codec.Shallow(obj)
	obj.SetResourceVersion(resourceVersion)
	return obj
}
