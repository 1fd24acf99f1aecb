// Package references follows the ConfigMaps and Secrets that the node's pods
// name. Each is watched once, from its first use until its last user has gone.
package references

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"skiff/agent/mirror"
	"skiff/agent/mounts"
)

const patience = 5 * time.Second

// ErrNotFound says that the object does not exist.
var ErrNotFound = errors.New("not found")

// Cache holds the objects of one resource. It is safe for concurrent use.
type Cache[T mirror.Object] struct {
	lifetime context.Context
	client   rest.Interface
	resource string
	dir      string
	onChange func(podUID string)

	mu      sync.Mutex
	watches map[types.NamespacedName]*watch[T]
}

type watch[T mirror.Object] struct {
	*mirror.Mirror[T]
	users map[string]bool
	stop  context.CancelFunc
}

// New returns a cache that keeps copies in dir, unless that is empty. It calls
// onChange for each pod that has asked for an object, when the object changes.
func New[T mirror.Object](lifetime context.Context, client rest.Interface, resource, dir string, onChange func(podUID string)) *Cache[T] {
	return &Cache[T]{lifetime: lifetime, client: client, resource: resource, dir: dir, onChange: onChange, watches: map[types.NamespacedName]*watch[T]{}}
}

// Get returns an object for a pod, which uses it until Release.
func (c *Cache[T]) Get(ctx context.Context, podUID, namespace, name string) (object T, err error) {
	kind := strings.TrimSuffix(c.resource, "s")
	watch, err := c.use(ctx, podUID, types.NamespacedName{Namespace: namespace, Name: name})
	if err != nil {
		return object, err
	}
	select {
	case <-watch.Loaded():
	case <-ctx.Done():
		return object, ctx.Err()
	case <-time.After(patience):
		return object, fmt.Errorf("%s %q: the master has not sent it", kind, name)
	}
	object, found := watch.Get(namespace, name)
	if !found {
		return object, fmt.Errorf("%s %q %w", kind, name, ErrNotFound)
	}
	return object, nil
}

// Hold is Get for a pod that may need the object later.
func (c *Cache[T]) Hold(ctx context.Context, podUID, namespace, name string) {
	_, _ = c.use(ctx, podUID, types.NamespacedName{Namespace: namespace, Name: name}) // it fails only once ctx has ended
}

func (c *Cache[T]) use(ctx context.Context, podUID string, key types.NamespacedName) (*watch[T], error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := ctx.Err(); err != nil {
		return nil, err // Release may have been called already
	}
	if c.watches[key] == nil {
		c.watches[key] = c.start(key)
	}
	c.watches[key].users[podUID] = true
	return c.watches[key], nil
}

func (c *Cache[T]) start(key types.NamespacedName) *watch[T] {
	ctx, stop := context.WithCancel(c.lifetime)
	w := &watch[T]{users: map[string]bool{}, stop: stop}
	began := time.Now()
	w.Mirror = mirror.New(mirror.Options[T]{
		Client:        c.client,
		Resource:      c.resource,
		Namespace:     key.Namespace,
		FieldSelector: fields.OneTermEqualSelector("metadata.name", key.Name).String(),
		Dir:           c.copyDir(key),
		OnChange: func(_, _ T) {
			select {
			case <-w.Loaded():
			default:
				if time.Since(began) < patience {
					return // every user is still waiting in Get
				}
			}
			c.mu.Lock()
			users := slices.Collect(maps.Keys(w.users))
			c.mu.Unlock()
			for _, uid := range users {
				c.onChange(uid)
			}
		},
	})
	go func() {
		w.Run(ctx)
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.dir != "" && c.watches[key] == nil {
			if err := mounts.Remove(c.copyDir(key)); err != nil {
				slog.Warn("remove unused copy", "resource", c.resource, "name", key, "error", err)
			}
		}
	}()
	return w
}

func (c *Cache[T]) copyDir(key types.NamespacedName) string {
	if c.dir == "" {
		return ""
	}
	return filepath.Join(c.dir, fmt.Sprintf("%x", sha256.Sum256([]byte(key.String()))))
}

// Release ends a pod's use of all its objects.
func (c *Cache[T]) Release(podUID string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for key, watch := range c.watches {
		if delete(watch.users, podUID); len(watch.users) == 0 {
			watch.stop()
			delete(c.watches, key)
		}
	}
}

// Prune deletes the copies that an earlier agent made and no pod uses now.
func (c *Cache[T]) Prune() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	used := map[string]bool{}
	for key := range c.watches {
		used[c.copyDir(key)] = true
	}
	names, err := mounts.Names(c.dir)
	for _, name := range names {
		if dir := filepath.Join(c.dir, name); !used[dir] {
			err = errors.Join(err, mounts.Remove(dir))
		}
	}
	return err
}
