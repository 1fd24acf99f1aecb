package store

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// maxBacklog bounds the weight of the changes that wait for one watcher. It is
// well above the history's, so a watch that resumes has room.
const maxBacklog = 4 * historyBytes

// ErrTooSlow ends a watcher that fell too far behind. It may resume.
var ErrTooSlow = errors.New("the watcher does not keep up")

// Event is a change on its way to watchers, who share its encodings.
type Event struct {
	Change

	mu        sync.Mutex
	encodings map[string][]byte
}

// Encoded returns what encode gave the first watcher that asked under this name.
func (e *Event) Encoded(name string, encode func() ([]byte, error)) ([]byte, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if data, ok := e.encodings[name]; ok {
		return data, nil
	}
	data, err := encode()
	if err == nil {
		if e.encodings == nil {
			e.encodings = map[string][]byte{}
		}
		e.encodings[name] = data
	}
	return data, err
}

// watchKey groups watchers, so that a change wakes only those it may concern.
type watchKey struct {
	scope watchScope
	value string
}

type watchScope uint8

const (
	everything watchScope = iota
	oneNamespace
	onePath
	oneFieldValue
)

// Watcher receives the changes that may match a query, in order.
type Watcher struct {
	table *Table
	key   watchKey
	after int64
	ready chan struct{}

	mu      sync.Mutex
	backlog []*Event
	room    int
}

// Watch starts with the first change after the revision. The caller tests each
// one against its query, and must call Stop.
func (t *Table) Watch(query Query, after int64) (*Watcher, error) {
	w := &Watcher{table: t, after: after, room: maxBacklog, ready: make(chan struct{}, 1)}
	switch {
	case query.Name != "":
		w.key = watchKey{onePath, Path(query.Namespace, query.Name)}
	case query.Field != nil:
		w.key = watchKey{oneFieldValue, *query.Field}
	case query.Namespace != "":
		w.key = watchKey{oneNamespace, query.Namespace}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if after < t.history.floor {
		return nil, fmt.Errorf("%w: %d (%d)", ErrExpired, after, t.history.floor)
	}
	for _, past := range t.history.after(after) {
		if slices.Contains(t.watchKeys(past.Change), w.key) {
			w.push(&Event{Change: past.Change})
		}
	}
	if t.watchers[w.key] == nil {
		t.watchers[w.key] = map[*Watcher]struct{}{}
	}
	t.watchers[w.key][w] = struct{}{}
	return w, nil
}

func (t *Table) watchKeys(change Change) []watchKey {
	keys := make([]watchKey, 1, 5)
	for _, entry := range [...]*Entry{change.Old, change.New} {
		if entry == nil {
			continue
		}
		if len(keys) == 1 {
			keys = append(keys, watchKey{onePath, entry.Path})
			if namespace, _, ok := strings.Cut(entry.Path, "/"); ok {
				keys = append(keys, watchKey{oneNamespace, namespace})
			}
		}
		if entry.Object != nil {
			if value, ok := t.indexedField(entry.Object); ok {
				keys = append(keys, watchKey{oneFieldValue, value})
			}
		}
	}
	return slices.Compact(keys)
}

func (t *Table) deliver(change Change) {
	if len(t.watchers) == 0 {
		return
	}
	event := &Event{Change: change}
	for _, key := range t.watchKeys(change) {
		for w := range t.watchers[key] {
			if change.Revision > w.after {
				w.push(event)
			}
		}
	}
}

func (w *Watcher) push(event *Event) {
	w.mu.Lock()
	if w.room -= event.weight(); w.room < 0 {
		w.backlog = nil
	} else {
		w.backlog = append(w.backlog, event)
	}
	w.mu.Unlock()
	select {
	case w.ready <- struct{}{}:
	default:
	}
}

// Ready receives when Take has something new.
func (w *Watcher) Ready() <-chan struct{} { return w.ready }

// Take returns the waiting changes, and a revision up to which there are no others.
func (w *Watcher) Take() ([]*Event, int64, error) {
	w.table.mu.RLock()
	defer w.table.mu.RUnlock()
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.room < 0 {
		return nil, 0, ErrTooSlow
	}
	events := w.backlog
	w.backlog, w.room = nil, maxBacklog
	return events, max(w.after, w.table.revisionLocked()), nil
}

// Stop ends delivery.
func (w *Watcher) Stop() {
	w.table.mu.Lock()
	defer w.table.mu.Unlock()
	delete(w.table.watchers[w.key], w)
	if len(w.table.watchers[w.key]) == 0 {
		delete(w.table.watchers, w.key)
	}
}
