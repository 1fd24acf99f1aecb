package store

import (
	"context"
	"errors"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
)

// ErrExpired says that the revision asked for is no longer kept.
var ErrExpired = errors.New("the revision is too old")

// Query narrows a read. Namespace and After are exact. The rest only picks an
// index: the caller still has to test each object that it gets.
type Query struct {
	Namespace string
	// After leaves out the paths up to and including this one.
	After string
	// Name is of use only with Namespace, or for a kind that has none.
	Name   string
	Labels labels.Selector
	// Field is a value of the kind's indexed field.
	Field *string
}

// Page is part or all of a table at one revision, in order.
type Page struct {
	Entries  []*Entry
	Revision int64
	// Beyond counts the objects in the namespace that follow Entries and were not read.
	Beyond int
}

// Select reads the view.
func (t *Table) Select(query Query) Page {
	page, _ := t.selectWithAge(query)
	return page
}

// SelectAt reads the table as it was. It reads about limit objects if it has to
// go to etcd for them, and otherwise all.
func (t *Table) SelectAt(ctx context.Context, query Query, revision, limit int64) (Page, error) {
	if page, changed := t.selectWithAge(query); changed <= revision {
		page.Revision = revision
		return page, nil
	}
	first, prefix := query.bounds()
	result, err := t.store.backend.Range(ctx, t.prefix+first, prefixEnd(t.prefix+prefix), mvcc.RangeOptions{Rev: revision, Limit: limit, WithTotalCount: true})
	if errors.Is(err, mvcc.ErrCompacted) {
		return Page{}, ErrExpired
	}
	if err != nil {
		return Page{}, err
	}
	page := Page{Revision: revision, Beyond: result.Count - len(result.KVs)}
	for _, kv := range result.KVs {
		page.Entries = append(page.Entries, t.decode(string(kv.Key[len(t.prefix):]), kv.Value, kv.ModRevision))
	}
	return page, nil
}

// bounds returns the first path wanted, and the prefix of all that are.
func (q Query) bounds() (first, prefix string) {
	prefix = Path(q.Namespace, "")
	if q.After == "" {
		return prefix, prefix
	}
	return max(prefix, q.After+"\x00"), prefix
}

func (t *Table) selectWithAge(query Query) (page Page, changed int64) {
	first, prefix := query.bounds()
	t.mu.RLock()
	entries, indexed := t.fromIndex(query)
	if !indexed {
		t.slots.AscendGreaterOrEqual(pathSlot{path: first}, func(found pathSlot) bool {
			inside := strings.HasPrefix(found.path, prefix)
			if inside {
				entries = append(entries, found.entry)
			}
			return inside
		})
	}
	page.Revision, changed = t.revisionLocked(), t.changed
	t.mu.RUnlock()
	if indexed {
		entries = slices.DeleteFunc(entries, func(e *Entry) bool { return e.Path < first || !strings.HasPrefix(e.Path, prefix) })
		slices.SortFunc(entries, func(a, b *Entry) int { return strings.Compare(a.Path, b.Path) })
	}
	page.Entries = entries
	return page, changed
}

// fromIndex uses the index that leaves the fewest objects. Unreadable objects
// come too, since nobody can say that they do not match.
func (t *Table) fromIndex(query Query) (entries []*Entry, indexed bool) {
	if query.Name != "" {
		if found, ok := t.slots.Get(pathSlot{path: Path(query.Namespace, query.Name)}); ok {
			entries = append(entries, found.entry)
		}
		return entries, true
	}
	var smallest *slotSet
	consider := func(key indexKey) {
		if set := t.indexes[key]; !indexed || set.size() < smallest.size() {
			smallest, indexed = set, true
		}
	}
	if query.Field != nil {
		consider(indexKey{class: byField, value: *query.Field})
	}
	if query.Labels != nil && (query.Namespace != "" || t.kind != nil && !t.kind.Namespaced) {
		requirements, _ := query.Labels.Requirements()
		for _, requirement := range requirements {
			operator, values := requirement.Operator(), requirement.ValuesUnsorted()
			if len(values) == 1 && (operator == selection.Equals || operator == selection.DoubleEquals || operator == selection.In) {
				consider(indexKey{byLabel, query.Namespace, requirement.Key(), values[0]})
			}
		}
	}
	if !indexed {
		return nil, false
	}
	return append(smallest.entries(), t.indexes[indexKey{class: unreadable}].entries()...), true
}
