package registry

import (
	"errors"
	"fmt"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/kinds"
)

// Scheme tells the libraries for field management and webhooks about one form,
// in all its versions. It goes by objects' type fields.
type Scheme struct{ Form *Form }

// formOf returns the same form in another version.
func (s Scheme) formOf(version schema.GroupVersion) (*Form, error) {
	if version == s.Form.GVK.GroupVersion() {
		return s.Form, nil
	}
	if other := s.Form.Resource.version(version); other != nil && s.Form.GVK == s.Form.Resource.GVK {
		return other.Forms[0], nil
	}
	return nil, runtime.NewNotRegisteredErrForKind("skiff", version.WithKind(s.Form.GVK.Kind))
}

// New implements runtime.ObjectCreater.
func (s Scheme) New(gvk schema.GroupVersionKind) (runtime.Object, error) {
	form, err := s.formOf(gvk.GroupVersion())
	if err != nil {
		return nil, err
	}
	return form.New(), nil
}

// Default implements runtime.ObjectDefaulter.
func (s Scheme) Default(in runtime.Object) {
	form, err := s.formOf(in.GetObjectKind().GroupVersionKind().GroupVersion())
	if obj, ok := in.(kinds.Object); ok && err == nil {
		form.applyDefaults(obj)
	}
}

// ObjectKinds implements runtime.ObjectTyper.
func (s Scheme) ObjectKinds(obj runtime.Object) ([]schema.GroupVersionKind, bool, error) {
	return []schema.GroupVersionKind{obj.GetObjectKind().GroupVersionKind()}, false, nil
}

// Recognizes implements runtime.ObjectTyper.
func (s Scheme) Recognizes(gvk schema.GroupVersionKind) bool {
	form, err := s.formOf(gvk.GroupVersion())
	return err == nil && form.GVK == gvk
}

// ConvertToVersion implements runtime.ObjectConvertor. The result may be in itself.
func (s Scheme) ConvertToVersion(in runtime.Object, target runtime.GroupVersioner) (runtime.Object, error) {
	version, ok := target.(schema.GroupVersion)
	if !ok {
		return nil, fmt.Errorf("cannot convert to %v", target)
	}
	from, err := s.formOf(in.GetObjectKind().GroupVersionKind().GroupVersion())
	if err != nil {
		return nil, err
	}
	to, err := s.formOf(version)
	if err != nil {
		return nil, err
	}
	if loose, ok := in.(*unstructured.Unstructured); ok && !from.IsCustom() {
		in = from.Empty()
		if err := runtime.DefaultUnstructuredConverter.FromUnstructured(loose.Object, in); err != nil {
			return nil, err
		}
	}
	if from == to {
		return in, nil
	}
	return from.Resource.convert(in.(kinds.Object), to.Resource)
}

// Convert implements runtime.ObjectConvertor. Out's type fields name the version.
func (s Scheme) Convert(in, out, _ any) error {
	target := out.(runtime.Object)
	converted, err := s.ConvertToVersion(in.(runtime.Object), target.GetObjectKind().GroupVersionKind().GroupVersion())
	if err != nil {
		return err
	}
	reflect.ValueOf(target).Elem().Set(reflect.ValueOf(converted).Elem())
	return nil
}

// ConvertFieldLabel completes runtime.ObjectConvertor. Neither library calls it.
func (s Scheme) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}

// EquivalentResourcesFor implements runtime.EquivalentResourceMapper.
func (s Scheme) EquivalentResourcesFor(_ schema.GroupVersionResource, subresource string) []schema.GroupVersionResource {
	var equivalents []schema.GroupVersionResource
	for _, version := range s.Form.Resource.Versions {
		if version.Form(subresource) != nil {
			equivalents = append(equivalents, version.Resource)
		}
	}
	return equivalents
}

// KindFor implements runtime.EquivalentResourceMapper.
func (s Scheme) KindFor(resource schema.GroupVersionResource, subresource string) schema.GroupVersionKind {
	if version := s.Form.Resource.version(resource.GroupVersion()); version != nil && version.Form(subresource) != nil {
		return version.Form(subresource).GVK
	}
	return schema.GroupVersionKind{}
}
