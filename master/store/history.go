package store

import (
	"sort"
	"time"
)

// A table remembers changes, for watches that resume, up to these limits.
const (
	historyAge   = 5 * time.Minute
	historyBytes = 8 << 20
	// changeOverhead is charged for each change, besides the object that it keeps alive.
	changeOverhead = 128
)

// Change is one write to one object. Old is nil for a creation, New for a deletion.
type Change struct {
	Old, New *Entry
	Revision int64
}

type history struct {
	changes []datedChange
	bytes   int
	floor   int64 // every change after this revision is held
	expiry  *time.Timer
}

type datedChange struct {
	Change
	at time.Time
}

func (c Change) weight() int {
	if c.Old == nil {
		return changeOverhead
	}
	return changeOverhead + c.Old.size
}

func (t *Table) remember(change Change) {
	now := time.Now()
	t.history.changes = append(t.history.changes, datedChange{change, now})
	t.history.bytes += change.weight()
	t.forget(now)
}

// forget drops what is past the limits, and arranges to be called again.
func (t *Table) forget(now time.Time) {
	h := &t.history
	for len(h.changes) > 0 && (h.bytes > historyBytes || now.Sub(h.changes[0].at) >= historyAge) {
		h.floor, h.bytes = h.changes[0].Revision, h.bytes-h.changes[0].weight()
		h.changes[0] = datedChange{}
		h.changes = h.changes[1:]
	}
	if len(h.changes) == 0 {
		h.changes = nil
	} else if h.expiry == nil {
		h.expiry = time.AfterFunc(historyAge, func() {
			t.mu.Lock()
			defer t.mu.Unlock()
			h.expiry = nil
			t.forget(time.Now())
		})
	}
}

func (h *history) after(revision int64) []datedChange {
	return h.changes[sort.Search(len(h.changes), func(i int) bool { return h.changes[i].Revision > revision }):]
}
