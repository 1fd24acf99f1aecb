package registry

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/master/kinds"
	"skiff/master/store"
)

// Actor is a part of the master that writes: a controller, or the scheduler.
type Actor struct {
	Registry *Registry
	User     user.Info
	Manager  string
	// Term fences the actor's writes.
	Term store.Term
}

// Call addresses one object in the actor's name.
func (a Actor) Call(resource *Resource, subresource, namespace, name string) *Call {
	return &Call{Form: resource.Form(subresource), Namespace: namespace, Object: name, User: a.User, Manager: a.Manager, term: a.Term}
}

// Update writes obj, a changed copy of an object from the view, and takes it over.
func (a Actor) Update(ctx context.Context, resource *Resource, subresource string, obj kinds.Object) (kinds.Object, error) {
	call := a.Call(resource, subresource, obj.GetNamespace(), obj.GetName())
	call.Options = &metav1.UpdateOptions{}
	call.MayCreate = func() error { return apierrors.NewNotFound(resource.GroupResource(), obj.GetName()) }
	result, err := a.Registry.Update(ctx, call, obj)
	return result.Object, err
}

// Delete removes this very object, not a later one of its name. It is no error
// if the object has already gone.
func (a Actor) Delete(ctx context.Context, resource *Resource, obj kinds.Object, options metav1.DeleteOptions) error {
	if options.Preconditions == nil {
		options.Preconditions = metav1.NewUIDPreconditions(string(obj.GetUID()))
	}
	call := a.Call(resource, "", obj.GetNamespace(), obj.GetName())
	call.Options = &options
	if _, err := a.Registry.Delete(ctx, call, &options); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}

// Writer is an actor's access to one kind. Reads come from the view, and show
// every write that has returned.
type Writer[T kinds.Object] struct {
	store.View[T]
	actor    Actor
	resource *Resource
}

// WriterOf returns the actor's writer for a built-in kind.
func WriterOf[T kinds.Object](actor Actor, kind kinds.Typed[T]) Writer[T] {
	return Writer[T]{store.ViewOf(actor.Registry.Store, kind), actor, actor.Registry.Of(kind.Kind)}
}

// Create takes obj over.
func (w Writer[T]) Create(ctx context.Context, obj T) (T, error) {
	call := w.actor.Call(w.resource, "", obj.GetNamespace(), "")
	call.Options = &metav1.CreateOptions{}
	result, err := w.actor.Registry.Create(ctx, call, obj)
	created, _ := result.(T)
	return created, err
}

// Edit changes a copy of obj and stores it. It conflicts if obj is out of date.
func (w Writer[T]) Edit(ctx context.Context, obj T, change func(T)) (T, error) {
	return w.EditPart(ctx, "", obj, change)
}

// EditStatus is Edit for the status subresource.
func (w Writer[T]) EditStatus(ctx context.Context, obj T, change func(T)) (T, error) {
	return w.EditPart(ctx, Status, obj, change)
}

// EditPart is Edit for any subresource that takes the whole object.
func (w Writer[T]) EditPart(ctx context.Context, subresource string, obj T, change func(T)) (T, error) {
	obj = obj.DeepCopyObject().(T)
	change(obj)
	result, err := w.actor.Update(ctx, w.resource, subresource, obj)
	updated, _ := result.(T)
	return updated, err
}

// Delete removes obj as [Actor.Delete] does, and its dependents in the background.
func (w Writer[T]) Delete(ctx context.Context, obj T) error {
	return w.DeleteWith(ctx, obj, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
}

// DeleteWith is Delete with the caller's options.
func (w Writer[T]) DeleteWith(ctx context.Context, obj T, options metav1.DeleteOptions) error {
	return w.actor.Delete(ctx, w.resource, obj, options)
}

// Actor returns who writes.
func (w Writer[T]) Actor() Actor { return w.actor }

// Unchanged returns a conflict unless obj is still the current version.
func (a Actor) Unchanged(kind *kinds.Kind, obj kinds.Object) error {
	entry := a.Registry.Store.Table(kind).Get(obj.GetNamespace(), obj.GetName())
	if entry == nil || entry.Err != nil || entry.Object.GetResourceVersion() != obj.GetResourceVersion() {
		return apierrors.NewConflict(kind.Resource.GroupResource(), obj.GetName(), store.ErrStale)
	}
	return nil
}
