package codec

import (
	"maps"
	"reflect"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Shallow copies an object's top level and its metadata, so that their fields
// can be replaced. Everything below stays shared with obj.
func Shallow[T runtime.Object](obj T) T {
	if custom, ok := runtime.Object(obj).(*unstructured.Unstructured); ok {
		content := maps.Clone(custom.Object)
		if metadata, ok := content["metadata"].(map[string]any); ok {
			content["metadata"] = maps.Clone(metadata)
		}
		return runtime.Object(&unstructured.Unstructured{Object: content}).(T)
	}
	source := reflect.ValueOf(obj).Elem()
	target := reflect.New(source.Type())
	target.Elem().Set(source)
	return target.Interface().(T)
}

// Labelled returns obj, or a shallow copy of it, whose type fields say gvk.
func Labelled[T runtime.Object](obj T, gvk schema.GroupVersionKind) T {
	if obj.GetObjectKind().GroupVersionKind() == gvk {
		return obj
	}
	obj = Shallow(obj)
	obj.GetObjectKind().SetGroupVersionKind(gvk)
	return obj
}
