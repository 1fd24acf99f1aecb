package store

import (
	"context"

	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"

	"skiff/master/kinds"
)

// View reads one built-in kind by its Go type. Lists pass over unreadable objects.
type View[T kinds.Object] struct{ Table *Table }

// ViewOf returns the view of a kind that is stored as itself.
func ViewOf[T kinds.Object](s *Store, kind kinds.Typed[T]) View[T] {
	return View[T]{s.Table(kind.Kind)}
}

// Get returns nil if the object is absent or unreadable.
func (v View[T]) Get(namespace, name string) T {
	obj, _ := v.Table.Get(namespace, name).object().(T)
	return obj
}

// Absent is the test to make before acting on an object's being gone.
func (v View[T]) Absent(namespace, name string) bool { return v.Table.Get(namespace, name) == nil }

// List returns a namespace's objects in order, or everyone's.
func (v View[T]) List(namespace string) []T {
	return objects[T](v.Table.Select(Query{Namespace: namespace}).Entries, nil)
}

// Select is List, for the objects with matching labels.
func (v View[T]) Select(namespace string, selector labels.Selector) []T {
	return objects[T](v.Table.Select(Query{Namespace: namespace, Labels: selector}).Entries, selector)
}

// Owned returns the objects that name the owner, in no order.
func (v View[T]) Owned(owner types.UID) []T { return objects[T](v.Table.Owned(owner), nil) }

// WithField returns the objects whose indexed field has the value, in no order.
func (v View[T]) WithField(value string) []T { return objects[T](v.Table.WithField(value), nil) }

// Indexed returns the objects under a key that their kind declares, in no order.
func (v View[T]) Indexed(index, value string) []T {
	return objects[T](v.Table.Indexed(kinds.IndexKey{Index: index, Value: value}), nil)
}

// OnChange registers a typed [Handler].
func (v View[T]) OnChange(ctx context.Context, handle func(old, obj T)) {
	v.Table.OnChange(ctx, func(_ *Table, old, obj kinds.Object) {
		typedOld, _ := old.(T)
		typed, _ := obj.(T)
		handle(typedOld, typed)
	})
}

func objects[T kinds.Object](entries []*Entry, selector labels.Selector) []T {
	result := make([]T, 0, len(entries))
	for _, entry := range entries {
		if obj, ok := entry.Object.(T); ok && (selector == nil || selector.Matches(labels.Set(obj.GetLabels()))) {
			result = append(result, obj)
		}
	}
	return result
}
