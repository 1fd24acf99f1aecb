package store

import (
	"sync"

	"github.com/google/btree"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/kinds"
)

// Table is the view of one resource.
type Table struct {
	Resource schema.GroupResource

	store  *Store
	kind   *kinds.Kind // nil for a custom resource
	prefix string

	mu       sync.RWMutex
	slots    *btree.BTreeG[pathSlot]
	indexes  map[indexKey]*slotSet
	changed  int64 // no change is newer than this revision
	history  history
	watchers map[watchKey]map[*Watcher]struct{}

	handlers []*handler // guarded by the store's applying lock
}

// slot stands for an object through all its versions, so that an update
// touches only the index entries that differ.
type slot struct{ entry *Entry }

type pathSlot struct {
	path string
	*slot
}

func (s *Store) newTable(root string, resource schema.GroupResource, kind *kinds.Kind) *Table {
	const degree = 16
	return &Table{
		Resource: resource, store: s, kind: kind, prefix: tablePrefix(root, resource),
		slots:    btree.NewG(degree, func(a, b pathSlot) bool { return a.path < b.path }),
		indexes:  map[indexKey]*slotSet{},
		watchers: map[watchKey]map[*Watcher]struct{}{},
		changed:  s.loaded, history: history{floor: s.loaded},
	}
}

// Kind is nil for a custom resource.
func (t *Table) Kind() *kinds.Kind { return t.kind }

// IsCustom reports whether a definition declares the resource.
func (t *Table) IsCustom() bool { return t.kind == nil }

// Get returns nil if there is no such object.
func (t *Table) Get(namespace, name string) *Entry { return t.At(Path(namespace, name)) }

// At is Get by path.
func (t *Table) At(path string) *Entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	if found, ok := t.slots.Get(pathSlot{path: path}); ok {
		return found.entry
	}
	return nil
}

// Len counts the objects.
func (t *Table) Len() int {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.slots.Len()
}

// apply records a change, where a nil entry is a deletion, and returns what it replaced.
// LastChange is a revision than which no change to the table is newer.
func (t *Table) LastChange() int64 {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.changed
}

func (t *Table) apply(path string, entry *Entry, revision int64) *Entry {
	t.mu.Lock()
	defer t.mu.Unlock()
	old := t.set(path, entry)
	t.changed = revision
	change := Change{Old: old, New: entry, Revision: revision}
	t.remember(change)
	t.deliver(change)
	return old
}

func (t *Table) set(path string, entry *Entry) (old *Entry) {
	found, exists := t.slots.Get(pathSlot{path: path})
	switch {
	case exists && entry == nil:
		t.slots.Delete(found)
	case !exists && entry == nil:
		return nil
	case !exists:
		found = pathSlot{path, &slot{}}
		t.slots.ReplaceOrInsert(found)
	}
	old, found.entry = found.entry, entry
	t.reindex(found.slot, old, entry)
	return old
}

// revisionLocked is the revision that the table shows. The store publishes its
// own only after every table has the change.
func (t *Table) revisionLocked() int64 { return max(t.changed, t.store.Revision()) }
