// Package custom serves the resources that CustomResourceDefinitions declare.
//
// Start at [Serve]. Each definition becomes registry resources with the same
// hooks that a built-in kind declares. Objects are held as stored, and pruned,
// defaulted and converted on the way out.
package custom

import (
	"errors"
	"fmt"
	"strconv"
	"sync"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"skiff/master/kinds"
	"skiff/master/store"
)

// definition implements registry.Custom for one generation of one CRD.
type definition struct {
	crd *apiextensionsv1.CustomResourceDefinition
	// since is a revision after which every object was written under this generation.
	since    int64
	versions map[string]*version
	storage  string
	retired  chan struct{}

	converter     func() (runtime.ObjectConvertor, error)
	typeConverter func() (managedfields.TypeConverter, error)
}

// newConverter makes the converter of a definition, which may call its webhook.
type newConverter func(*apiextensionsv1.CustomResourceDefinition) (runtime.ObjectConvertor, error)

func newDefinition(crd *apiextensionsv1.CustomResourceDefinition, since int64, converterFor newConverter) *definition {
	d := &definition{crd: crd, since: since, versions: map[string]*version{}, retired: make(chan struct{})}
	for i := range crd.Spec.Versions {
		declared := &crd.Spec.Versions[i]
		d.versions[declared.Name] = newVersion(crd, declared)
		if declared.Storage {
			d.storage = declared.Name
		}
	}
	d.converter = sync.OnceValues(func() (runtime.ObjectConvertor, error) { return converterFor(crd) })
	d.typeConverter = sync.OnceValues(d.newTypeConverter)
	return d
}

func (d *definition) Retired() <-chan struct{} { return d.retired }

func (d *definition) Fingerprint() string {
	return string(d.crd.UID) + "/" + strconv.FormatInt(d.crd.Generation, 10)
}

func (d *definition) TypeConverter() (managedfields.TypeConverter, error) { return d.typeConverter() }

func (d *definition) versionOf(obj kinds.Object) (*version, error) {
	name := obj.GetObjectKind().GroupVersionKind().Version
	if found := d.versions[name]; found != nil {
		return found, nil
	}
	return nil, fmt.Errorf("%s %s is in version %q, which its definition no longer lists", d.crd.Spec.Names.Kind, obj.GetName(), name)
}

func (d *definition) Prune(obj kinds.Object) ([]error, error) {
	own, err := d.versionOf(obj)
	if err != nil {
		return nil, err
	}
	return own.prune(obj.(*unstructured.Unstructured), false)
}

func (d *definition) Serve(entries []*store.Entry, wanted string) ([]kinds.Object, error) {
	objects := make([]kinds.Object, len(entries))
	var foreign unstructured.UnstructuredList
	var places []int
	for i, entry := range entries {
		own, err := d.versionOf(entry.Object)
		if err != nil {
			return nil, err
		}
		obj := entry.Object.(*unstructured.Unstructured)
		if entry.Revision <= d.since || own.Name != wanted {
			obj = obj.DeepCopy()
			if err := own.settle(obj); err != nil {
				return nil, err
			}
		}
		if objects[i] = obj; own.Name != wanted {
			foreign.Items, places = append(foreign.Items, *obj), append(places, i)
		}
	}
	if len(places) == 0 {
		return objects, nil
	}
	converted, err := d.convertAll(&foreign, wanted)
	for i := range converted {
		objects[places[i]] = &converted[i]
	}
	return objects, err
}

// convertAll takes the list over.
func (d *definition) convertAll(list *unstructured.UnstructuredList, wanted string) ([]unstructured.Unstructured, error) {
	converter, err := d.converter()
	if err != nil {
		return nil, err
	}
	list.SetGroupVersionKind(schema.GroupVersionKind{Group: d.crd.Spec.Group, Version: d.storage, Kind: d.crd.Spec.Names.ListKind})
	result, err := converter.ConvertToVersion(list, schema.GroupVersion{Group: d.crd.Spec.Group, Version: wanted})
	if err != nil {
		return nil, err
	}
	items := result.(*unstructured.UnstructuredList).Items
	for i := range items {
		_, pruneErr := d.versions[wanted].prune(&items[i], true)
		err = errors.Join(err, pruneErr)
	}
	return items, err
}

func (d *definition) Convert(obj kinds.Object, wanted string) (kinds.Object, error) {
	if obj.GetObjectKind().GroupVersionKind().Version == wanted {
		return obj, nil
	}
	items, err := d.convertAll(&unstructured.UnstructuredList{Items: []unstructured.Unstructured{*obj.(*unstructured.Unstructured).DeepCopy()}}, wanted)
	if err != nil {
		return nil, err
	}
	return &items[0], nil
}

// Store settles what it converts, so that Serve can hand it out as it is.
func (d *definition) Store(obj kinds.Object) (kinds.Object, error) {
	stored, err := d.Convert(obj, d.storage)
	if err == nil && stored != obj {
		err = d.versions[d.storage].settle(stored.(*unstructured.Unstructured))
	}
	return stored, err
}
