// Package registry gives every kind the API's verbs: the rules of create,
// update, patch, delete, list and watch, without HTTP.
//
// Start at [Registry.Create]. The API server and the controllers (through a
// [Writer]) take the same path: default, track fields, mutate, prepare,
// allocate, validate, commit. Objects that come back belong to the view and
// must not be changed.
package registry

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/kinds"
	"skiff/master/store"
)

// Registry knows every resource that is served.
type Registry struct {
	Store *store.Store
	// Admission has to be set before the first write.
	Admission Admission

	builtin map[*kinds.Kind]*Resource

	changing  sync.Mutex
	fixed     []*Resource            // the built-in resources that are switched on
	custom    map[string][]*Resource // those served, by the name of their definition
	versions  sync.Map               // a definition's name to all its versions
	published atomic.Pointer[Catalog]
}

// Catalog is the set of served resources at one moment. It never changes, so
// its address identifies what was derived from it.
type Catalog struct {
	// Resources are ordered by group, version and name.
	Resources []*Resource
	byName    map[schema.GroupVersionResource]*Resource
	byKind    map[schema.GroupKind]*Resource
}

// New serves the built-in kinds for which enabled holds. The master's own
// writers can use the others too.
func New(s *store.Store, enabled func(schema.GroupVersionResource) bool) *Registry {
	r := &Registry{Store: s, builtin: map[*kinds.Kind]*Resource{}, custom: map[string][]*Resource{}}
	families := map[*kinds.Kind][]*Resource{}
	for _, kind := range kinds.All() {
		resource := newResource(kind, s.Table(kind), func() kinds.Object { return kind.New() })
		r.builtin[kind] = resource
		families[kind.Stored()] = append(families[kind.Stored()], resource)
	}
	for _, family := range families {
		relateBuiltin(family)
	}
	for _, resource := range append(slices.Collect(maps.Values(r.builtin)), r.addPodActions()) {
		if enabled(resource.Resource) {
			r.fixed = append(r.fixed, resource)
		}
	}
	r.publish()
	return r
}

// AddComputed serves a kind whose objects are made for each get and list.
func (r *Registry) AddComputed(kind *kinds.Kind, empty func() kinds.Object, compute Compute) {
	resource := newResource(kind, nil, empty)
	resource.Forms[0].Verbs, resource.compute = []string{"get", "list"}, compute
	r.changing.Lock()
	defer r.changing.Unlock()
	r.fixed = append(r.fixed, resource)
	r.publish()
}

// Of returns the resource of a built-in kind.
func (r *Registry) Of(kind *kinds.Kind) *Resource { return r.builtin[kind] }

// Catalog returns what is served now.
func (r *Registry) Catalog() *Catalog { return r.published.Load() }

// Find returns nil if the resource is not served.
func (c *Catalog) Find(name schema.GroupVersionResource) *Resource { return c.byName[name] }

// FindKind returns any version of a kind, or nil.
func (c *Catalog) FindKind(kind schema.GroupKind) *Resource { return c.byKind[kind] }

// SetCustom replaces the versions that one definition has, and those that it serves.
func (r *Registry) SetCustom(definition string, all, served []*Resource) {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.custom[definition] = served
	r.versions.Store(definition, all)
	if len(all) == 0 {
		delete(r.custom, definition)
		r.versions.Delete(definition)
	}
	r.publish()
}

func (r *Registry) publish() {
	catalog := &Catalog{byName: map[schema.GroupVersionResource]*Resource{}, byKind: map[schema.GroupKind]*Resource{}}
	// The built-in resources come last, so that no definition can displace one.
	for _, resource := range append(slices.Concat(slices.Collect(maps.Values(r.custom))...), r.fixed...) {
		catalog.byName[resource.Resource], catalog.byKind[resource.GVK.GroupKind()] = resource, resource
	}
	catalog.Resources = slices.SortedFunc(maps.Values(catalog.byName), func(a, b *Resource) int {
		return cmp.Or(cmp.Compare(a.Resource.Group, b.Resource.Group),
			cmp.Compare(a.Resource.Version, b.Resource.Version),
			cmp.Compare(a.Resource.Resource, b.Resource.Resource))
	})
	r.published.Store(catalog)
}

// ForTable returns a resource through which a table's objects can be written,
// or nil if their definition is gone.
func (r *Registry) ForTable(table *store.Table) *Resource {
	if !table.IsCustom() {
		return r.builtin[table.Kind()]
	}
	versions, defined := r.versions.Load(table.Resource.String())
	if !defined {
		return nil
	}
	return versions.([]*Resource)[0]
}
