package custom

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// resources returns every version, the stored one first, and those of them that are served.
func (d *definition) resources(s *store.Store) (all, served []*registry.Resource) {
	names := d.crd.Status.AcceptedNames
	table := s.CustomTable(schema.GroupResource{Group: d.crd.Spec.Group, Resource: names.Plural})
	for _, declared := range d.crd.Spec.Versions {
		resource := registry.NewCustom(d.kind(d.versions[declared.Name]), table, d)
		resource.ListKind = names.ListKind
		if declared.Deprecated {
			resource.Deprecation = ptr.Deref(declared.DeprecationWarning, fmt.Sprintf("%s %s is deprecated", resource.GVK.GroupVersion(), names.Kind))
		}
		if resource.Scale != nil {
			resource.ReplicasPath = steps(declared.Subresources.Scale.SpecReplicasPath)
		}
		if declared.Storage {
			all = slices.Insert(all, 0, resource)
		} else {
			all = append(all, resource)
		}
		if declared.Served {
			served = append(served, resource)
		}
	}
	for _, resource := range all {
		resource.Versions = all
	}
	return all, served
}

func (d *definition) kind(v *version) *kinds.Kind {
	names, groupVersion := d.crd.Status.AcceptedNames, schema.GroupVersion{Group: d.crd.Spec.Group, Version: v.Name}
	subresources := ptr.Deref(v.Subresources, apiextensionsv1.CustomResourceSubresources{})
	declaration := kinds.Declaration[kinds.Object]{
		Traits: kinds.Traits{
			Resource: groupVersion.WithResource(names.Plural), Namespaced: d.crd.Spec.Scope == apiextensionsv1.NamespaceScoped,
			ShortNames: names.ShortNames, Categories: names.Categories, UpdateNeedsVersion: true,
		},
		ValidName: apivalidation.NameIsDNSSubdomain,
		// Pruning here too covers what a webhook adds. A schema that fails is reported by validation.
		Default: func(obj kinds.Object) { _ = v.settle(obj.(*unstructured.Unstructured)) },
		NewGeneration: func(obj, old kinds.Object) bool {
			return !reflect.DeepEqual(withoutMetadata(obj), withoutMetadata(old))
		},
		Validate:       func(obj kinds.Object) field.ErrorList { return v.validate(obj, nil) },
		ValidateUpdate: v.validate,
		Columns:        columns(v.AdditionalPrinterColumns),
		Fields:         map[string]func(kinds.Object) string{},
	}
	for _, selectable := range v.SelectableFields {
		declaration.Fields[strings.TrimPrefix(selectable.JSONPath, ".")] = func(obj kinds.Object) string {
			if value, _, _ := unstructured.NestedFieldNoCopy(contentOf(obj), steps(selectable.JSONPath)...); value != nil {
				return fmt.Sprint(value)
			}
			return ""
		}
	}
	if subresources.Status != nil {
		declaration.Status = &kinds.Status[kinds.Object]{Prepare: keepMetadata, Validate: v.validateStatus}
		// Creation has just cleared the status, whose defaults a reader must see.
		declaration.PrepareCreate = func(obj kinds.Object) { _ = v.applyDefaults(obj.(*unstructured.Unstructured)) }
	}
	if subresources.Scale != nil {
		declaration.Scale = scale(subresources.Scale)
	}
	return &kinds.Kind{Declaration: declaration, GVK: groupVersion.WithKind(names.Kind), Singular: names.Singular}
}

func withoutMetadata(obj kinds.Object) map[string]any {
	content := maps.Clone(contentOf(obj))
	delete(content, "metadata")
	return content
}

func keepMetadata(obj, old kinds.Object) {
	owners := obj.GetManagedFields()
	contentOf(obj)["metadata"] = contentOf(codec.Shallow(old))["metadata"]
	obj.SetManagedFields(owners)
}

func scale(paths *apiextensionsv1.CustomResourceSubresourceScale) *kinds.Scale[kinds.Object] {
	count := func(obj kinds.Object, path string) int32 {
		replicas, _, _ := unstructured.NestedInt64(contentOf(obj), steps(path)...)
		return int32(replicas)
	}
	return &kinds.Scale[kinds.Object]{
		Get: func(obj kinds.Object) (wanted, observed int32, selector string) {
			if paths.LabelSelectorPath != nil {
				selector, _, _ = unstructured.NestedString(contentOf(obj), steps(*paths.LabelSelectorPath)...)
			}
			return count(obj, paths.SpecReplicasPath), count(obj, paths.StatusReplicasPath), selector
		},
		Set: func(obj kinds.Object, replicas int32) {
			// It fails only below a value that is no object, which validateScale refuses.
			_ = unstructured.SetNestedField(contentOf(obj), int64(replicas), steps(paths.SpecReplicasPath)...)
		},
	}
}
