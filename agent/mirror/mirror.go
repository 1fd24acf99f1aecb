// Package mirror keeps a node's copy of one API resource, in memory and
// optionally on disk, so that the node can work while no master answers.
//
// Start at [New]. The objects handed out are shared: never change them. They
// carry no managedFields, which a node has no use for.
package mirror

import (
	"context"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// masterPatience is how long a silent master may delay the use of the copy on
// disk. That copy can be a moment old, so a master that answers goes first.
const masterPatience = time.Second

// Object is a pointer to a k8s.io/api type, such as *corev1.Pod.
type Object interface {
	metav1.Object
	runtime.Object
	Marshal() ([]byte, error)
	Unmarshal([]byte) error
}

// Options says what to mirror.
type Options[T Object] struct {
	// Client serves the resource's group, as CoreV1Client.RESTClient does.
	Client        rest.Interface
	Resource      string
	Namespace     string
	FieldSelector string
	LabelSelector string
	// Dir keeps the copy on disk, and may be shared. Empty means memory only.
	Dir string
	// OnChange, if set, is called in order after each change is visible, also
	// for what comes from disk. Old is nil on an add, new on a delete; an object
	// replaced by one with another UID is a delete and then an add.
	OnChange func(old, new T)
	// OnRevision, if set, is called once OnChange has been told all up to a master's revision.
	OnRevision func(uint64)
}

// Mirror is the copy. Its methods are safe for concurrent use.
type Mirror[T Object] struct {
	options Options[T]

	// changing orders changes and their callbacks, which may read the mirror.
	changing sync.Mutex
	mu       sync.RWMutex
	objects  map[types.NamespacedName]T

	loaded, synced chan struct{}
	unsaved, hurry chan struct{}
	// behind is nil while a master is being followed. It is closed when one is again, or an attempt fails.
	behind chan struct{}
}

// New returns an empty mirror, which Run fills.
func New[T Object](options Options[T]) *Mirror[T] {
	return &Mirror[T]{
		options: options,
		objects: map[types.NamespacedName]T{},
		loaded:  make(chan struct{}),
		synced:  make(chan struct{}),
		unsaved: make(chan struct{}, 1),
		hurry:   make(chan struct{}, 1),
	}
}

// Run follows the master until ctx ends, and saves before it returns.
func (m *Mirror[T]) Run(ctx context.Context) {
	if m.options.Dir == "" {
		m.follow(ctx, func() {})
		return
	}
	var saver sync.WaitGroup
	saver.Go(func() { m.keepSaving(ctx) })
	fallBack := sync.OnceFunc(m.load)
	timer := time.AfterFunc(masterPatience, fallBack)
	m.follow(ctx, fallBack)
	if !timer.Stop() {
		fallBack() // waits for the timer's call
	}
	saver.Wait()
	select {
	case <-m.unsaved:
		m.save()
	default:
	}
}

// Get returns one object. The namespace is empty for cluster-wide resources.
func (m *Mirror[T]) Get(namespace, name string) (T, bool) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	object, found := m.objects[types.NamespacedName{Namespace: namespace, Name: name}]
	return object, found
}

// List returns every object, in no particular order.
func (m *Mirror[T]) List() []T {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.objects))
}

// Loaded is closed once a whole copy is in, from a master or else from disk.
func (m *Mirror[T]) Loaded() <-chan struct{} { return m.loaded }

// Synced is closed once a whole copy has come from a master. Only then does
// the absence of an object prove that it is gone.
func (m *Mirror[T]) Synced() <-chan struct{} { return m.synced }

// replace makes the mirror hold exactly these objects. The caller holds changing.
func (m *Mirror[T]) replace(objects map[types.NamespacedName]T) {
	for _, old := range m.List() {
		if _, kept := objects[keyOf(old)]; !kept {
			m.remove(old)
		}
	}
	for _, object := range objects {
		m.put(object)
	}
	closeOnce(m.loaded)
}

func (m *Mirror[T]) put(object T) {
	old, found := m.Get(object.GetNamespace(), object.GetName())
	if found && old.GetUID() != object.GetUID() {
		m.remove(old)
		old = *new(T)
	} else if found && old.GetResourceVersion() == object.GetResourceVersion() {
		return
	}
	m.mu.Lock()
	m.objects[keyOf(object)] = object
	m.mu.Unlock()
	m.changed(old, object)
}

func (m *Mirror[T]) remove(object T) {
	old, found := m.Get(object.GetNamespace(), object.GetName())
	if !found {
		return
	}
	m.mu.Lock()
	delete(m.objects, keyOf(object))
	m.mu.Unlock()
	m.changed(old, *new(T))
}

func (m *Mirror[T]) changed(old, current T) {
	if m.options.OnChange != nil {
		m.options.OnChange(old, current)
	}
	if isClosed(m.synced) {
		m.markUnsaved()
	}
}

func (m *Mirror[T]) markUnsaved() {
	select {
	case m.unsaved <- struct{}{}:
	default:
	}
}

func keyOf(object metav1.Object) types.NamespacedName {
	return types.NamespacedName{Namespace: object.GetNamespace(), Name: object.GetName()}
}

func newObject[T Object]() T { return reflect.New(reflect.TypeFor[T]().Elem()).Interface().(T) }

func isClosed(signal chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

func closeOnce(signal chan struct{}) {
	if !isClosed(signal) {
		close(signal)
	}
}
