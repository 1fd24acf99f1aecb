// Package garbage deletes what has no further use: objects whose owners are
// gone, old events, and pods that no node will finish.
package garbage

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/lru"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

const (
	workers = 16
	// rememberedOwners bounds the UIDs kept of deleted custom objects, whose
	// definition may be gone before their dependents are looked at.
	rememberedOwners = 4096
)

// item is an object of any kind.
type item struct {
	table *store.Table
	path  string
}

func (i item) String() string { return i.table.Resource.String() + " " + i.path }

func (i item) object() kinds.Object {
	if entry := i.table.At(i.path); entry != nil {
		return entry.Object
	}
	return nil
}

// standing is what an owner means for its dependents.
type standing int

const (
	// solid also covers an owner that cannot be looked up, which must not count as gone.
	solid standing = iota
	gone
	// waiting is being deleted in the foreground.
	waiting
)

// collector needs no graph of its own: the view indexes objects by owner.
type collector struct {
	actor   registry.Actor
	store   *store.Store
	loop    *control.Loop[item]
	deleted *lru.Cache
}

// Retention says what is kept. A field that is zero has its default.
type Retention struct {
	// Events is how long one lasts after it was last written.
	Events time.Duration
	// FinishedPods is how many are kept for their logs and status.
	FinishedPods int
	// AbsentNode is how long a node that was deleted has to register again and keep its pods.
	AbsentNode time.Duration
}

// Start runs the collectors.
func Start(ctx context.Context, h *control.Host, kept Retention) {
	c := &collector{actor: h.Actor("generic-garbage-collector"), store: h.Store, deleted: lru.New(rememberedOwners)}
	c.loop = control.NewLoop(ctx, h, "garbage-collector", workers, c.sync)
	h.Store.OnChange(ctx, c.changed)
	kept = Retention{cmp.Or(kept.Events, time.Hour), cmp.Or(kept.FinishedPods, 12_500), cmp.Or(kept.AbsentNode, 40*time.Second)}
	expireEvents(ctx, h, kept.Events)
	collectPods(ctx, h, kept)
}

func (c *collector) changed(table *store.Table, old, obj kinds.Object) {
	ownersChanged := old == nil || obj == nil || !reflect.DeepEqual(old.GetOwnerReferences(), obj.GetOwnerReferences())
	if old != nil && ownersChanged {
		for _, ref := range old.GetOwnerReferences() {
			if owner, state := c.owner(old, ref); state == waiting {
				c.loop.Add(owner)
			}
		}
	}
	if obj == nil {
		dependents := c.dependents(old)
		if table.IsCustom() && len(dependents) > 0 {
			c.deleted.Add(old.GetUID(), nil)
		}
		c.addAll(dependents)
		return
	}
	foreground := finalizing(obj, metav1.FinalizerDeleteDependents)
	if foreground && (old == nil || !finalizing(old, metav1.FinalizerDeleteDependents)) {
		c.addAll(c.dependents(obj))
	}
	if foreground || finalizing(obj, metav1.FinalizerOrphanDependents) || ownersChanged && len(c.lapsed(obj)) > 0 {
		c.loop.Add(item{table, store.Path(obj.GetNamespace(), obj.GetName())})
	}
}

func (c *collector) addAll(items []item) {
	for _, next := range items {
		c.loop.Add(next)
	}
}

func finalizing(obj kinds.Object, finalizer string) bool {
	return obj.GetDeletionTimestamp() != nil && slices.Contains(obj.GetFinalizers(), finalizer)
}

func (c *collector) dependents(owner kinds.Object) (found []item) {
	for _, table := range c.store.Tables() {
		for _, entry := range table.Owned(owner.GetUID()) {
			if owner.GetNamespace() == "" || owner.GetNamespace() == entry.Object.GetNamespace() {
				found = append(found, item{table, entry.Path})
			}
		}
	}
	return found
}

func (c *collector) owner(dependent kinds.Object, ref metav1.OwnerReference) (item, standing) {
	resource := c.actor.Registry.Catalog().FindKind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	if resource == nil || resource.Table == nil {
		if _, known := c.deleted.Get(ref.UID); known {
			return item{}, gone
		}
		return item{}, solid
	}
	owner := item{resource.Table, ref.Name}
	if resource.Namespaced {
		if dependent.GetNamespace() == "" {
			return owner, solid
		}
		owner.path = store.Path(dependent.GetNamespace(), ref.Name)
	}
	switch entry := owner.table.At(owner.path); {
	case entry != nil && entry.Err != nil:
		return owner, solid
	case entry == nil || entry.Object.GetUID() != ref.UID:
		return owner, gone
	case finalizing(entry.Object, metav1.FinalizerDeleteDependents):
		return owner, waiting
	}
	return owner, solid
}

// lapsed returns the standing of each owner that no longer keeps obj, by its place in the list.
func (c *collector) lapsed(obj kinds.Object) (found map[int]standing) {
	for i, ref := range obj.GetOwnerReferences() {
		if _, state := c.owner(obj, ref); state != solid {
			if found == nil {
				found = map[int]standing{}
			}
			found[i] = state
		}
	}
	return found
}

func (c *collector) sync(ctx context.Context, next item) (time.Duration, error) {
	obj := next.object()
	switch {
	case obj == nil:
		return 0, nil
	case finalizing(obj, metav1.FinalizerOrphanDependents):
		return 0, c.orphan(ctx, next, obj)
	case finalizing(obj, metav1.FinalizerDeleteDependents):
		if c.blocked(obj, obj, 0) {
			return 0, nil
		}
		return 0, c.release(ctx, next, obj, metav1.FinalizerDeleteDependents)
	case obj.GetDeletionTimestamp() != nil:
		return 0, nil
	}
	return 0, c.collect(ctx, next, obj)
}

// blocked reports whether a dependent holds up owner's deletion. One that waits
// in turn for root does not, or objects that own each other would never go.
func (c *collector) blocked(root, owner kinds.Object, depth int) bool {
	const maxCycle = 8
	return slices.ContainsFunc(c.dependents(owner), func(dependent item) bool {
		obj := dependent.object()
		if obj == nil || obj.GetUID() == root.GetUID() || !slices.ContainsFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool {
			return ref.UID == owner.GetUID() && ptr.Deref(ref.BlockOwnerDeletion, false)
		}) {
			return false
		}
		return !finalizing(obj, metav1.FinalizerDeleteDependents) || depth == maxCycle || !c.reaches(obj, root, maxCycle) || c.blocked(root, obj, depth+1)
	})
}

// reaches reports whether target is among from's dependents, at some depth.
func (c *collector) reaches(from, target kinds.Object, depth int) bool {
	return depth > 0 && slices.ContainsFunc(c.dependents(from), func(dependent item) bool {
		obj := dependent.object()
		return obj != nil && (obj.GetUID() == target.GetUID() || finalizing(obj, metav1.FinalizerDeleteDependents) && c.reaches(obj, target, depth-1))
	})
}

func (c *collector) collect(ctx context.Context, next item, obj kinds.Object) error {
	lapsed, refs := c.lapsed(obj), obj.GetOwnerReferences()
	if len(lapsed) == 0 {
		return nil
	}
	if len(lapsed) < len(refs) {
		return c.edit(ctx, next, obj, func(obj kinds.Object) {
			var kept []metav1.OwnerReference
			for i, ref := range refs {
				if lapsed[i] == solid {
					kept = append(kept, ref)
				}
			}
			obj.SetOwnerReferences(kept)
		})
	}
	resource := c.actor.Registry.ForTable(next.table)
	if resource == nil {
		return nil
	}
	policy := metav1.DeletePropagationBackground
	for _, state := range lapsed {
		if state == waiting && len(c.dependents(obj)) > 0 {
			policy = metav1.DeletePropagationForeground
		}
	}
	if slices.Contains(obj.GetFinalizers(), metav1.FinalizerOrphanDependents) {
		policy = metav1.DeletePropagationOrphan
	}
	// The version matters: obj may have been given a new owner since it was read.
	unchanged := &metav1.Preconditions{UID: new(obj.GetUID()), ResourceVersion: new(obj.GetResourceVersion())}
	return c.actor.Delete(ctx, resource, obj, metav1.DeleteOptions{PropagationPolicy: &policy, Preconditions: unchanged})
}

func (c *collector) orphan(ctx context.Context, next item, owner kinds.Object) error {
	err := control.Each(c.dependents(owner), func(dependent item) error {
		if obj := dependent.object(); obj != nil {
			return c.edit(ctx, dependent, obj, func(obj kinds.Object) { control.Disown(obj, owner) })
		}
		return nil
	})
	if err != nil {
		return err
	}
	if len(c.dependents(owner)) > 0 { // made in the meantime
		c.loop.Add(next)
		return nil
	}
	return c.release(ctx, next, owner, metav1.FinalizerOrphanDependents)
}

func (c *collector) release(ctx context.Context, next item, obj kinds.Object, finalizer string) error {
	return c.edit(ctx, next, obj, func(obj kinds.Object) {
		obj.SetFinalizers(slices.DeleteFunc(obj.GetFinalizers(), func(name string) bool { return name == finalizer }))
	})
}

// edit changes the metadata of a stored object, if it is still as it was read.
func (c *collector) edit(ctx context.Context, next item, read kinds.Object, change func(kinds.Object)) error {
	r := c.actor.Registry
	resource := r.ForTable(next.table)
	if resource == nil {
		return nil
	}
	served, err := r.Get(ctx, c.actor.Call(resource, "", read.GetNamespace(), read.GetName()), "")
	if err != nil {
		return err
	}
	obj := served.DeepCopyObject().(kinds.Object)
	obj.SetResourceVersion(read.GetResourceVersion())
	change(obj)
	_, err = c.actor.Update(ctx, resource, "", obj)
	return err
}
