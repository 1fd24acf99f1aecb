package registry

import (
	"context"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/openapi/models"
	"skiff/master/store"
)

// Resource is one version of one kind, as it is served.
type Resource struct {
	*kinds.Kind
	// Table is nil for a kind that is not stored.
	Table    *store.Table
	ListKind string
	// Versions are all the resources that share Table, this one included.
	Versions []*Resource
	// Forms are the resource itself, and then its subresources.
	Forms []*Form
	// Custom is nil for a built-in kind.
	Custom Custom
	// ReplicasPath is the field that the scale subresource sets.
	ReplicasPath []string

	// compute stands in for Table in a resource that can only be read.
	compute       Compute
	typeConverter func() (managedfields.TypeConverter, error)
}

// Compute makes the objects of a namespace, or of all, for one get or list. A name, if given, is a hint.
type Compute func(ctx context.Context, namespace, name string) []kinds.Object

// Custom is what a definition supplies that a built-in kind has from its Go type.
// No method but Prune changes its argument.
type Custom interface {
	// Serve returns stored objects in the version, pruned and defaulted.
	Serve(entries []*store.Entry, version string) ([]kinds.Object, error)
	// Store returns obj in the version that is stored.
	Store(obj kinds.Object) (kinds.Object, error)
	Convert(obj kinds.Object, version string) (kinds.Object, error)
	// Prune removes what obj's schema does not know, and says what that was.
	Prune(obj kinds.Object) (unknown []error, err error)
	TypeConverter() (managedfields.TypeConverter, error)
	// Schema describes a version for OpenAPI, whose version 2 can say less.
	Schema(version string, forV2 bool) *spec.Schema
	// Fingerprint changes when the definition does.
	Fingerprint() string
	// Retired is closed when the definition has changed or gone.
	Retired() <-chan struct{}
}

// NewCustom returns one version of a custom resource. The caller sets Versions.
func NewCustom(kind *kinds.Kind, table *store.Table, custom Custom) *Resource {
	resource := newResource(kind, table, func() kinds.Object { return &unstructured.Unstructured{} })
	resource.Custom, resource.typeConverter = custom, custom.TypeConverter
	return resource
}

func newResource(kind *kinds.Kind, table *store.Table, empty func() kinds.Object) *Resource {
	resource := &Resource{Kind: kind, Table: table, ListKind: kind.GVK.Kind + "List", ReplicasPath: []string{"spec", "replicas"}}
	resource.addDeclaredForms(empty)
	return resource
}

func relateBuiltin(family []*Resource) {
	typeConverter := sync.OnceValues(func() (managedfields.TypeConverter, error) {
		examples := map[schema.GroupVersionKind]runtime.Object{}
		for _, resource := range family {
			examples[resource.GVK] = resource.New()
		}
		return models.TypeConverter(examples)
	})
	for _, resource := range family {
		resource.Versions, resource.typeConverter = family, typeConverter
	}
}

// New returns an empty object whose type fields are set.
func (r *Resource) New() kinds.Object { return r.Forms[0].New().(kinds.Object) }

// Form returns nil if there is no such subresource.
func (r *Resource) Form(subresource string) *Form {
	for _, form := range r.Forms {
		if form.Name == subresource {
			return form
		}
	}
	return nil
}

// GroupResource names the resource in errors.
func (r *Resource) GroupResource() schema.GroupResource { return r.Resource.GroupResource() }

// LoadSchema does ahead of time what the first write would otherwise wait for.
func (r *Resource) LoadSchema() error {
	_, err := r.typeConverter()
	return err
}

// serve turns stored objects into this version.
func (r *Resource) serve(entries ...*store.Entry) ([]kinds.Object, error) {
	objects := make([]kinds.Object, len(entries))
	for i, entry := range entries {
		if entry.Err != nil {
			return nil, entry.Err
		}
		objects[i] = r.fromStored(entry.Object)
	}
	if r.Custom != nil {
		return r.Custom.Serve(entries, r.GVK.Version)
	}
	return objects, nil
}

func (r *Resource) serveOne(entry *store.Entry) (kinds.Object, error) {
	objects, err := r.serve(entry)
	if err != nil {
		return nil, err
	}
	return objects[0], nil
}

// labelled is serveOne for a write, whose libraries go by the type fields.
func (r *Resource) labelled(entry *store.Entry) (kinds.Object, error) {
	obj, err := r.serveOne(entry)
	if err != nil {
		return nil, err
	}
	return codec.Labelled(obj, r.GVK), nil
}

func (r *Resource) fromStored(stored kinds.Object) kinds.Object {
	if r.StoredAs != nil {
		return r.StoredAs.FromStored(stored)
	}
	return stored
}

func (r *Resource) toStored(obj kinds.Object) (kinds.Object, error) {
	switch {
	case r.Custom != nil:
		return r.Custom.Store(obj)
	case r.StoredAs != nil:
		return r.StoredAs.ToStored(obj), nil
	}
	return obj, nil
}

// version returns nil if the kind has no such version.
func (r *Resource) version(version schema.GroupVersion) *Resource {
	index := slices.IndexFunc(r.Versions, func(other *Resource) bool { return other.GVK.GroupVersion() == version })
	if index < 0 {
		return nil
	}
	return r.Versions[index]
}

// convert turns an object of this version into another of the same kind.
func (r *Resource) convert(obj kinds.Object, target *Resource) (kinds.Object, error) {
	if r.Custom != nil {
		return r.Custom.Convert(obj, target.GVK.Version)
	}
	stored, err := r.toStored(obj)
	if err != nil {
		return nil, err
	}
	return codec.Labelled(target.fromStored(stored), target.GVK), nil
}
