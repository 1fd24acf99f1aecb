package addons

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/control"
	"skiff/master/controllers/namespaces"
	"skiff/master/kinds"
	"skiff/master/store"
)

// prunePatience outlasts an editor's save, and the move of a manifest from one file to another.
const prunePatience = 3 * time.Second

// prune returns when there is more to delete. It spares the namesakes of what failed, whose namespace may be misspelt.
func (k *keeper) prune(ctx context.Context, failed map[target]bool, faults map[string]error) (recheckIn time.Duration) {
	k.mu.Lock()
	spare := maps.Clone(k.made)
	maps.DeleteFunc(spare, func(at target, _ bool) bool { return k.wanted[at] || failed[at.anywhere()] })
	k.holding = len(spare) > 0
	k.mu.Unlock()
	maps.DeleteFunc(k.unwanted, func(at target, _ time.Time) bool { return !spare[at] })
	holding := false
	for at := range spare {
		if k.unwanted[at].IsZero() {
			k.unwanted[at] = time.Now()
		}
		entry := at.table.Get(at.namespace, at.name)
		switch left := prunePatience - time.Since(k.unwanted[at]); {
		case entry == nil || entry.Err != nil || entry.Object.GetDeletionTimestamp() != nil || holdsData(at):
		case left > 0:
			recheckIn = control.Sooner(recheckIn, left)
		case k.holdsObjects(at):
			holding = true
		default:
			if err := k.remove(ctx, at, entry.Object); err != nil {
				addFault(faults, ".", fmt.Errorf("delete %s: %w", at, err))
			}
		}
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.holding = holding
	return recheckIn
}

func (k *keeper) remove(ctx context.Context, at target, obj kinds.Object) error {
	resource := k.actor.Registry.ForTable(at.table)
	if resource == nil || k.stale.Load() { // its manifest may be back
		return nil
	}
	err := k.actor.Delete(ctx, resource, obj, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	if err == nil {
		k.events.Normal(about("."), "AddonPruned", "Deleted %s, whose manifest has gone", at)
	}
	return err
}

func holdsData(at target) bool {
	return at.table.Kind() == kinds.PersistentVolumeClaims.Kind || at.table.Kind() == kinds.PersistentVolumes.Kind
}

// holdsObjects reports whether deleting a namespace or a definition would take anyone's objects with it.
func (k *keeper) holdsObjects(at target) bool {
	s := k.actor.Registry.Store
	switch at.table.Kind() {
	case kinds.CustomResourceDefinitions.Kind:
		return s.CustomTable(schema.ParseGroupResource(at.name)).Len() > 0
	case kinds.Namespaces.Kind:
		return slices.ContainsFunc(s.Tables(), func(table *store.Table) bool {
			return table.Kind() != kinds.Events.Kind && slices.ContainsFunc(table.Select(store.Query{Namespace: at.name}).Entries, func(entry *store.Entry) bool {
				return entry.Err != nil || !namespaces.IsFurniture(entry.Object)
			})
		})
	}
	return false
}
