package gce

import (
	"context"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"
	compute "google.golang.org/api/compute/v1"
)

// Collection is one kind of resource in one place.
type Collection[T any] struct {
	kind, mark string
	wait       waiter

	identity func(*T) (name, description string)
	get      func(ctx context.Context, name string) (*T, error)
	// list may return others' resources whose names have the cluster's prefix.
	list   func(ctx context.Context, add func([]*T) error) error
	insert func(ctx context.Context, requestID string, resource *T) (*compute.Operation, error)
	delete func(ctx context.Context, requestID, name string) (*compute.Operation, error)
	// update is nil for a kind that cannot change.
	update func(ctx context.Context, requestID string, resource *T) (*compute.Operation, error)
}

// Find returns anyone's resource, or nil if it certainly does not exist.
func (c Collection[T]) Find(ctx context.Context, name string) (*T, error) {
	found, err := Call(ctx, func(ctx context.Context) (*T, error) { return c.get(ctx, name) })
	if absent(err, name) {
		return nil, nil
	}
	return found, Explain(err, "look up the %s %s", c.kind, name)
}

// Get is Find for one of the cluster's.
func (c Collection[T]) Get(ctx context.Context, name string) (*T, error) {
	found, err := c.Find(ctx, name)
	if found != nil && !c.owns(found) {
		return nil, fmt.Errorf("the %s %s was not made for this cluster, and was left alone; rename or delete it", c.kind, name)
	}
	return found, err
}

func (c Collection[T]) owns(resource *T) bool {
	_, description := c.identity(resource)
	return description == c.mark
}

// List returns all of the cluster's.
func (c Collection[T]) List(ctx context.Context) ([]*T, error) {
	all, err := Call(ctx, func(ctx context.Context) (all []*T, err error) {
		err = c.list(ctx, func(page []*T) error { all = append(all, page...); return nil })
		return all, err
	})
	return slices.DeleteFunc(all, func(resource *T) bool { return !c.owns(resource) }), Explain(err, "list each %s", c.kind)
}

// Names are those of List.
func (c Collection[T]) Names(ctx context.Context) (names []string, err error) {
	all, err := c.List(ctx)
	for _, resource := range all {
		name, _ := c.identity(resource)
		names = append(names, name)
	}
	return names, err
}

// Insert succeeds too if there is one of that name.
func (c Collection[T]) Insert(ctx context.Context, wanted *T) error {
	err := c.wait.finish(ctx, func(ctx context.Context, id string) (*compute.Operation, error) { return c.insert(ctx, id, wanted) })
	if name, _ := c.identity(wanted); !because(err, "alreadyexists") {
		return Explain(err, "create the %s %s", c.kind, name)
	}
	return nil
}

// Ensure returns the resource of wanted's name, which it creates if there is none.
func (c Collection[T]) Ensure(ctx context.Context, wanted *T) (*T, error) {
	name, _ := c.identity(wanted)
	found, err := c.Get(ctx, name)
	if found != nil || err != nil {
		return found, err
	}
	if err := c.Insert(ctx, wanted); err != nil {
		return nil, err
	}
	if found, err = c.Get(ctx, name); found == nil && err == nil {
		err = fmt.Errorf("the %s %s went as soon as it was created", c.kind, name)
	}
	return found, err
}

// Keep is Ensure, and then changes or replaces a resource that is not the same as wanted.
func (c Collection[T]) Keep(ctx context.Context, wanted *T, same func(a, b *T) bool) error {
	name, _ := c.identity(wanted)
	switch found, err := c.Get(ctx, name); {
	case err != nil, found != nil && same(found, wanted):
		return err
	case found != nil && c.update != nil:
		err := c.wait.finish(ctx, func(ctx context.Context, id string) (*compute.Operation, error) { return c.update(ctx, id, wanted) })
		return Explain(err, "change the %s %s", c.kind, name)
	case found != nil:
		if err := c.Delete(ctx, found); err != nil {
			return err
		}
	}
	return c.Insert(ctx, wanted)
}

// Delete succeeds too if the resource has gone meanwhile.
func (c Collection[T]) Delete(ctx context.Context, resource *T) error {
	name, _ := c.identity(resource)
	err := c.wait.finish(ctx, func(ctx context.Context, id string) (*compute.Operation, error) { return c.delete(ctx, id, name) })
	if absent(err, name) {
		return nil
	}
	return Explain(err, "delete the %s %s", c.kind, name)
}

// Remove deletes the cluster's resource of that name, if there is one.
func (c Collection[T]) Remove(ctx context.Context, name string) error {
	found, err := c.Find(ctx, name)
	if found == nil || !c.owns(found) {
		return err
	}
	return c.Delete(ctx, found)
}

// Clear deletes all of the cluster's.
func (c Collection[T]) Clear(ctx context.Context) error {
	all, err := c.List(ctx)
	if err != nil {
		return err
	}
	return Each(all, func(resource *T) error { return c.Delete(ctx, resource) })
}

// Each works on several items at once, and on all even if one fails.
func Each[T any](items []T, work func(T) error) error {
	const atOnce = 16
	var group errgroup.Group
	group.SetLimit(atOnce)
	for _, item := range items {
		group.Go(func() error { return work(item) })
	}
	return group.Wait()
}

// SameFirewall compares what a cluster sets.
func SameFirewall(a, b *compute.Firewall) bool {
	return slices.Equal(a.SourceRanges, b.SourceRanges) && slices.Equal(a.DestinationRanges, b.DestinationRanges) && slices.Equal(a.TargetTags, b.TargetTags) &&
		a.Disabled == b.Disabled && slices.EqualFunc(a.Allowed, b.Allowed, func(a, b *compute.FirewallAllowed) bool {
		return a.IPProtocol == b.IPProtocol && slices.Equal(a.Ports, b.Ports)
	})
}
