package store

import (
	"context"
	"slices"

	"skiff/master/kinds"
)

// Handler hears of a change: old is nil for a creation, obj for a deletion.
//
// Handlers run in order, before the write that caused them returns. They may
// read the view, but must not block or write. Unreadable objects are not reported.
type Handler func(table *Table, old, obj kinds.Object)

type handler struct{ call Handler }

// OnChange calls handle for each object there is, and then for each change, until ctx ends.
func (t *Table) OnChange(ctx context.Context, handle Handler) {
	t.store.subscribe(ctx, &t.handlers, func() []*Table { return []*Table{t} }, handle)
}

// OnChange is the same for every table, present and future.
func (s *Store) OnChange(ctx context.Context, handle Handler) {
	s.subscribe(ctx, &s.handlers, s.Tables, handle)
}

func (s *Store) subscribe(ctx context.Context, list *[]*handler, tables func() []*Table, handle Handler) {
	s.applying.Lock()
	defer s.applying.Unlock()
	for _, table := range tables() {
		for _, entry := range table.Select(Query{}).Entries {
			if entry.Object != nil {
				handle(table, nil, entry.Object)
			}
		}
	}
	added := &handler{handle}
	*list = append(*list, added)
	context.AfterFunc(ctx, func() {
		s.applying.Lock()
		defer s.applying.Unlock()
		*list = slices.DeleteFunc(*list, func(other *handler) bool { return other == added })
	})
}

func (s *Store) notify(table *Table, old, entry *Entry) {
	before, after := old.object(), entry.object()
	if after == nil && (entry != nil || before == nil) {
		return
	}
	for _, h := range table.handlers {
		h.call(table, before, after)
	}
	for _, h := range s.handlers {
		h.call(table, before, after)
	}
}

func (e *Entry) object() kinds.Object {
	if e == nil {
		return nil
	}
	return e.Object
}
