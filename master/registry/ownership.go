package registry

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apiserver/pkg/warning"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/openapi/models"
)

var scaleTypeConverter = sync.OnceValues(func() (managedfields.TypeConverter, error) {
	return models.TypeConverter(map[schema.GroupVersionKind]runtime.Object{scaleKind: newScale()})
})

func (f *Form) newFieldManager() (*managedfields.FieldManager, error) {
	load := f.Resource.typeConverter
	if f.Name == Scale {
		load = scaleTypeConverter
	}
	typeConverter, err := load()
	if err != nil {
		return nil, fmt.Errorf("load the schema of %s: %w", f.GVK.Kind, err)
	}
	ignored := fieldpath.NewSet()
	for _, name := range f.ignores {
		ignored.Insert(fieldpath.MakePathOrDie(name))
	}
	if f.Name == Status && f.IsCustom() {
		ignored.Insert(fieldpath.MakePathOrDie("metadata"))
	}
	filters := map[fieldpath.APIVersion]fieldpath.Filter{}
	if !ignored.Empty() {
		for _, version := range f.Resource.Versions {
			filters[fieldpath.APIVersion(version.GVK.GroupVersion().String())] = fieldpath.NewExcludeSetFilter(ignored)
		}
	}
	scheme := Scheme{f}
	return managedfields.NewDefaultCRDFieldManager(typeConverter, scheme, scheme, scheme, f.GVK, f.GVK.GroupVersion(), f.Name, filters)
}

// track records in obj that the call's manager owns what differs from old.
func (c *Call) track(old, obj kinds.Object) error {
	if c.Manager == "" {
		obj.SetManagedFields(old.GetManagedFields())
		return nil
	}
	manager, err := c.fieldManager()
	if err != nil {
		return err
	}
	before, after := codec.Shallow(old), codec.Shallow(obj)
	// Comparing by schema is slow, so it is spared the sections that cannot
	// count. A conversion to another version would need them all.
	if len(c.Resource.Versions) == 1 && old.GetUID() != "" {
		blank := c.New().(kinds.Object)
		for _, name := range sectionNames(obj, old) {
			if slices.Contains(c.ignores, name) || sameSection(obj, old, name) {
				copySection(before, blank, name)
				copySection(after, blank, name)
			}
		}
	}
	obj.SetManagedFields(manager.UpdateNoErrors(before, after, c.Manager).(kinds.Object).GetManagedFields())
	return nil
}

// mutate runs mutating admission, which may not spoil the managed fields.
func (r *Registry) mutate(ctx context.Context, request *Request) error {
	obj := request.New.(kinds.Object)
	before := obj.GetManagedFields()
	if err := r.Admission.Mutate(ctx, request); err != nil {
		return err
	}
	if _, kind := typeFields(obj); kind != request.GVK.Kind && (kind != "" || request.IsCustom()) {
		return apierrors.NewInternalError(fmt.Errorf("admission changed the kind of a %s to %q", request.GVK.Kind, kind))
	}
	dropRepeatedOwners(ctx, obj)
	if after := obj.GetManagedFields(); !reflect.DeepEqual(before, after) {
		if err := managedfields.ValidateManagedFields(after); err != nil {
			obj.SetManagedFields(before)
			warning.AddWarning(ctx, "", ".metadata.managedFields was in an invalid state after admission; this could be caused by an outdated mutating admission controller; please fix your requests: "+err.Error())
		}
	}
	return nil
}

// dropRepeatedOwners helps controllers that append their reference on every pass.
func dropRepeatedOwners(ctx context.Context, obj kinds.Object) {
	owners := obj.GetOwnerReferences()
	if len(owners) < 2 {
		return
	}
	var distinct []metav1.OwnerReference
	seen := map[string]bool{}
	for _, owner := range owners {
		if text := owner.String(); !seen[text] {
			seen[text], distinct = true, append(distinct, owner)
		}
	}
	if len(distinct) < len(owners) {
		obj.SetOwnerReferences(distinct)
		warning.AddWarning(ctx, "", ".metadata.ownerReferences contains duplicate entries, which were dropped")
	}
}

// withTimesOf returns obj with old's managed fields if only their times differ,
// since a time alone is not worth a write.
func withTimesOf(old, obj kinds.Object) kinds.Object {
	before, after := old.GetManagedFields(), obj.GetManagedFields()
	if len(before) != len(after) || len(after) == 0 {
		return obj
	}
	for _, entry := range after {
		if !slices.ContainsFunc(before, func(other metav1.ManagedFieldsEntry) bool {
			other.Time = entry.Time
			return reflect.DeepEqual(entry, other)
		}) {
			return obj
		}
	}
	obj = codec.Shallow(obj)
	obj.SetManagedFields(before)
	return obj
}
