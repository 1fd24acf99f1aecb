// Package store keeps the cluster's objects in etcd, and one indexed view of
// them in memory that every reader shares.
//
// Start at [Store.Table] to read and [Store.Commit] to write. Objects from the
// view are immutable: copy one before changing it. A write returns only once
// the view shows it, so with one master every read of the view is consistent.
package store

import (
	"context"
	"crypto/cipher"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/kinds"
)

// Roots of etcd's key space. Custom resources have their own, so that a
// definition can never reach the objects of a built-in kind.
const (
	builtinRoot = "/builtin/"
	customRoot  = "/custom/"
	claimRoot   = "/claims/"
	leaderKey   = "/leader"

	loadBatch = 2000
)

// Backend is what the store needs of etcd.
type Backend interface {
	Txn(context.Context, *etcdserverpb.TxnRequest) (*etcdserverpb.TxnResponse, error)
	Range(ctx context.Context, start, end string, options mvcc.RangeOptions) (*mvcc.RangeResult, error)
	Revision() int64
	Watch(ctx context.Context, after int64) (mvcc.WatchStream, error)
}

// Store is the cluster's state.
type Store struct {
	backend Backend
	sealer  cipher.AEAD
	stream  mvcc.WatchStream
	builtin map[*kinds.Kind]*Table
	loaded  int64 // the revision at which the view began

	tablesMu sync.RWMutex
	tables   map[string]*Table // by key prefix

	// applying is held while changes are applied and handlers run.
	applying sync.Mutex
	handlers []*handler // of every table

	revision atomic.Int64
	advanced atomic.Pointer[chan struct{}] // closed when revision next rises
	stopped  chan struct{}
}

// Open loads the view. Run must then be called to keep it current. The key
// encrypts the kinds that ask for it.
func Open(ctx context.Context, backend Backend, key []byte) (*Store, error) {
	sealer, err := newSealer(key)
	if err != nil {
		return nil, err
	}
	s := &Store{
		backend: backend, sealer: sealer, loaded: backend.Revision(), stopped: make(chan struct{}),
		builtin: map[*kinds.Kind]*Table{}, tables: map[string]*Table{},
	}
	s.advanced.Store(new(make(chan struct{})))
	for _, kind := range kinds.All() {
		if !kind.Transient && kind.StoredAs == nil {
			table := s.newTable(builtinRoot, kind.Resource.GroupResource(), kind)
			s.builtin[kind], s.tables[table.prefix] = table, table
		}
	}
	if err := s.load(ctx); err != nil {
		return nil, fmt.Errorf("load objects: %w", err)
	}
	if s.stream, err = backend.Watch(ctx, s.loaded); err != nil {
		return nil, fmt.Errorf("watch etcd: %w", err)
	}
	s.revision.Store(s.loaded)
	return s, nil
}

func (s *Store) load(ctx context.Context) error {
	for start := "/"; ; {
		batch, err := s.backend.Range(ctx, start, prefixEnd("/"), mvcc.RangeOptions{Rev: s.loaded, Limit: loadBatch})
		if err != nil {
			return err
		}
		for _, kv := range batch.KVs {
			if table, path := s.locate(string(kv.Key)); table != nil {
				table.set(path, table.decode(path, kv.Value, kv.ModRevision))
			}
		}
		if len(batch.KVs) < loadBatch {
			return nil
		}
		start = string(batch.KVs[loadBatch-1].Key) + "\x00"
	}
}

// Run applies etcd's changes to the view until ctx ends.
func (s *Store) Run(ctx context.Context) error {
	defer close(s.stopped)
	defer s.stream.Close()
	for {
		select {
		case <-ctx.Done():
			return nil
		case response, open := <-s.stream.Chan():
			if !open || response.CompactRevision != 0 {
				return errors.New("the view lost its watch on etcd")
			}
			s.apply(response.Events)
		}
	}
}

func (s *Store) apply(events []*mvccpb.Event) {
	if len(events) == 0 {
		return
	}
	s.applying.Lock()
	for _, event := range events {
		table, path := s.locate(string(event.Kv.Key))
		if table == nil {
			continue
		}
		var entry *Entry
		if event.Type == mvccpb.Event_PUT {
			entry = table.decode(path, event.Kv.Value, event.Kv.ModRevision)
		}
		s.notify(table, table.apply(path, entry, event.Kv.ModRevision), entry)
	}
	s.applying.Unlock()
	s.revision.Store(events[len(events)-1].Kv.ModRevision)
	close(*s.advanced.Swap(new(make(chan struct{}))))
}

// Revision is the newest revision that the whole view shows.
func (s *Store) Revision() int64 { return s.revision.Load() }

// WaitFor returns once the view shows the revision.
func (s *Store) WaitFor(ctx context.Context, revision int64) error {
	for {
		advanced := *s.advanced.Load()
		if s.revision.Load() >= revision {
			return nil
		}
		select {
		case <-advanced:
		case <-s.stopped:
			return errors.New("the master is stopping")
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// Table returns the objects of a built-in kind, or nil if it is not stored.
func (s *Store) Table(kind *kinds.Kind) *Table { return s.builtin[kind.Stored()] }

// CustomTable returns the objects of a custom resource, in whichever versions
// they were stored.
func (s *Store) CustomTable(resource schema.GroupResource) *Table {
	s.tablesMu.Lock()
	defer s.tablesMu.Unlock()
	prefix := tablePrefix(customRoot, resource)
	if s.tables[prefix] == nil {
		s.tables[prefix] = s.newTable(customRoot, resource, nil)
	}
	return s.tables[prefix]
}

// Tables returns every table, in no order.
func (s *Store) Tables() []*Table {
	s.tablesMu.RLock()
	defer s.tablesMu.RUnlock()
	return slices.Collect(maps.Values(s.tables))
}

// locate splits a key of the form /root/group/resource/path.
func (s *Store) locate(key string) (*Table, string) {
	parts := strings.SplitN(key, "/", 5)
	if len(parts) < 5 {
		return nil, ""
	}
	path := parts[4]
	s.tablesMu.RLock()
	table := s.tables[key[:len(key)-len(path)]]
	s.tablesMu.RUnlock()
	if table == nil && strings.HasPrefix(key, customRoot) {
		table = s.CustomTable(schema.GroupResource{Group: parts[2], Resource: parts[3]})
	}
	return table, path
}

func tablePrefix(root string, resource schema.GroupResource) string {
	if resource.Group == "" {
		resource.Group = "core"
	}
	return root + resource.Group + "/" + resource.Resource + "/"
}

// prefixEnd is the first key past those that start with prefix, which ends in a slash.
func prefixEnd(prefix string) string { return prefix[:len(prefix)-1] + "0" }
