package store

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"skiff/master/kinds"
)

type indexClass uint8

const (
	byLabel indexClass = iota
	byOwner
	byField
	byClaim
	byDeclared
	unreadable
)

type indexKey struct {
	class                  indexClass
	namespace, name, value string
}

// slotSet is a slice while it is small, as most are: a map costs ten times more.
type slotSet struct {
	few  []*slot
	many map[*slot]struct{}
}

const fewSlots = 16

func (s *slotSet) add(member *slot) {
	if s.many == nil && len(s.few) == fewSlots {
		s.many = make(map[*slot]struct{}, 2*fewSlots)
		for _, other := range s.few {
			s.many[other] = struct{}{}
		}
		s.few = nil
	}
	if s.many != nil {
		s.many[member] = struct{}{}
	} else if !slices.Contains(s.few, member) {
		s.few = append(s.few, member)
	}
}

func (s *slotSet) remove(member *slot) {
	delete(s.many, member)
	s.few = slices.DeleteFunc(s.few, func(other *slot) bool { return other == member })
}

func (s *slotSet) size() int {
	if s == nil {
		return 0
	}
	return len(s.few) + len(s.many)
}

func (s *slotSet) entries() []*Entry {
	if s == nil {
		return nil
	}
	entries := make([]*Entry, 0, s.size())
	for _, member := range s.few {
		entries = append(entries, member.entry)
	}
	for member := range s.many {
		entries = append(entries, member.entry)
	}
	return entries
}

func (t *Table) indexKeys(entry *Entry) map[indexKey]struct{} {
	if entry == nil {
		return nil
	}
	obj := entry.Object
	if obj == nil {
		return map[indexKey]struct{}{{class: unreadable}: {}}
	}
	keys := map[indexKey]struct{}{}
	namespace := obj.GetNamespace()
	for name, value := range obj.GetLabels() {
		keys[indexKey{byLabel, namespace, name, value}] = struct{}{}
	}
	for _, owner := range obj.GetOwnerReferences() {
		keys[indexKey{class: byOwner, value: string(owner.UID)}] = struct{}{}
	}
	if value, ok := t.indexedField(obj); ok {
		keys[indexKey{class: byField, value: value}] = struct{}{}
	}
	for _, claim := range t.claims(obj) {
		keys[indexKey{class: byClaim, value: claim}] = struct{}{}
	}
	if t.kind != nil && t.kind.Indexes != nil {
		for _, key := range t.kind.Indexes(obj) {
			keys[indexKey{class: byDeclared, name: key.Index, value: key.Value}] = struct{}{}
		}
	}
	return keys
}

func (t *Table) indexedField(obj kinds.Object) (string, bool) {
	if t.kind == nil || t.kind.IndexedField == "" {
		return "", false
	}
	return t.kind.Fields[t.kind.IndexedField](obj), true
}

func (t *Table) claims(obj kinds.Object) []string {
	if obj == nil || t.kind == nil || t.kind.Claims == nil {
		return nil
	}
	return t.kind.Claims(obj)
}

func (t *Table) reindex(member *slot, old, entry *Entry) {
	added := t.indexKeys(entry)
	for key := range t.indexKeys(old) {
		if _, kept := added[key]; kept {
			delete(added, key)
			continue
		}
		set := t.indexes[key]
		if set.remove(member); set.size() == 0 {
			delete(t.indexes, key)
		}
	}
	for key := range added {
		if t.indexes[key] == nil {
			t.indexes[key] = &slotSet{}
		}
		t.indexes[key].add(member)
	}
}

func (t *Table) lookUp(key indexKey) []*Entry {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.indexes[key].entries()
}

// Owned returns the objects that name the owner, in no order.
func (t *Table) Owned(owner types.UID) []*Entry {
	return t.lookUp(indexKey{class: byOwner, value: string(owner)})
}

// Indexed returns the objects under a key that their kind declares, in no order.
func (t *Table) Indexed(key kinds.IndexKey) []*Entry {
	return t.lookUp(indexKey{class: byDeclared, name: key.Index, value: key.Value})
}

// WithField returns the objects whose indexed field has the value, in no order.
func (t *Table) WithField(value string) []*Entry {
	return t.lookUp(indexKey{class: byField, value: value})
}

// Claimed reports whether any object holds the claim.
func (t *Table) Claimed(claim string) bool {
	return len(t.lookUp(indexKey{class: byClaim, value: claim})) > 0
}
