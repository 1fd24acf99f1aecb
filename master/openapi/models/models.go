// Package models hands out the schemas of the built-in types, a few at a time.
// All of them together take megabytes, so they are not kept.
package models

import (
	"fmt"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/util"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"skiff/master/openapi/generated"
)

// KindExtension is the schema property that lists the kinds a model describes.
const KindExtension = "x-kubernetes-group-version-kind"

// RefPrefix starts every reference to a model.
const RefPrefix = "#/definitions/"

// keptFor spans a burst of first uses, such as a chart's installation.
const keptFor = 5 * time.Second

var recent struct {
	sync.Mutex
	definitions map[string]common.OpenAPIDefinition
}

func all() map[string]common.OpenAPIDefinition {
	recent.Lock()
	defer recent.Unlock()
	if recent.definitions == nil {
		recent.definitions = generated.GetOpenAPIDefinitions(Referrer(RefPrefix))
		time.AfterFunc(keptFor, func() {
			recent.Lock()
			defer recent.Unlock()
			recent.definitions = nil
		})
	}
	return recent.definitions
}

// Referrer makes references below a prefix, parsing each only once.
func Referrer(prefix string) common.ReferenceCallback {
	made := map[string]spec.Ref{}
	return func(name string) spec.Ref {
		ref, ok := made[name]
		if !ok {
			ref = spec.MustCreateRef(prefix + name)
			made[name] = ref
		}
		return ref
	}
}

// Name is the name of an API type's model.
func Name(obj runtime.Object) string { return obj.(util.OpenAPIModelNamer).OpenAPIModelName() }

// CustomName is the name of a custom kind's model.
func CustomName(gvk schema.GroupVersionKind) string {
	return util.ToRESTFriendlyName(gvk.Group + "/" + gvk.Version + "." + gvk.Kind)
}

// Ref is a schema that only refers to the named model.
func Ref(name string) *spec.Schema {
	return &spec.Schema{SchemaProps: spec.SchemaProps{Ref: spec.MustCreateRef(RefPrefix + name)}}
}

// Collect adds the named model to schemas, with all that it refers to.
func Collect(schemas map[string]*spec.Schema, name string) error {
	if schemas[name] != nil {
		return nil
	}
	definition, ok := all()[name]
	if !ok {
		return fmt.Errorf("no schema is known for %s", name)
	}
	schemas[name] = &definition.Schema
	for _, dependency := range definition.Dependencies {
		if err := Collect(schemas, dependency); err != nil {
			return err
		}
	}
	return nil
}

// KindList is the value of KindExtension.
func KindList(gvks ...schema.GroupVersionKind) []any {
	list := make([]any, len(gvks))
	for i, gvk := range gvks {
		list[i] = map[string]any{"group": gvk.Group, "version": gvk.Version, "kind": gvk.Kind}
	}
	return list
}

// TypeConverter gives field management the schemas of the objects' types.
func TypeConverter(examples map[schema.GroupVersionKind]runtime.Object) (managedfields.TypeConverter, error) {
	schemas := map[string]*spec.Schema{}
	for gvk, example := range examples {
		name := Name(example)
		if err := Collect(schemas, name); err != nil {
			return nil, err
		}
		schemas[name].Extensions = spec.Extensions{KindExtension: KindList(gvk)}
	}
	return managedfields.NewTypeConverter(schemas, false)
}
