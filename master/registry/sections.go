package registry

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"skiff/master/kinds"
)

// A section is a top-level field of an object other than its type and metadata,
// such as spec. Most writes touch one, and the others can be left out of the
// costly steps.

var sectionIndexes sync.Map // reflect.Type to map[string]int

func sectionsOf(obj kinds.Object) map[string]int {
	goType := reflect.TypeOf(obj).Elem()
	if known, ok := sectionIndexes.Load(goType); ok {
		return known.(map[string]int)
	}
	indexes := map[string]int{}
	for i := range goType.NumField() {
		if member := goType.Field(i); !member.Anonymous {
			name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
			indexes[name] = i
		}
	}
	sectionIndexes.Store(goType, indexes)
	return indexes
}

// sectionNames lists the sections that either object may have.
func sectionNames(obj, other kinds.Object) []string {
	custom, ok := obj.(*unstructured.Unstructured)
	if !ok {
		return slices.Collect(maps.Keys(sectionsOf(obj)))
	}
	names := slices.AppendSeq(slices.Collect(maps.Keys(custom.Object)), maps.Keys(other.(*unstructured.Unstructured).Object))
	slices.Sort(names)
	return slices.DeleteFunc(slices.Compact(names), func(name string) bool {
		return name == "apiVersion" || name == "kind" || name == "metadata"
	})
}

// copySection makes to share a section with from.
func copySection(to, from kinds.Object, name string) {
	if custom, ok := to.(*unstructured.Unstructured); ok {
		if value, present := from.(*unstructured.Unstructured).Object[name]; present {
			custom.Object[name] = value
		} else {
			delete(custom.Object, name)
		}
	} else if index, ok := sectionsOf(to)[name]; ok {
		reflect.ValueOf(to).Elem().Field(index).Set(reflect.ValueOf(from).Elem().Field(index))
	}
}

func sameSection(a, b kinds.Object, name string) bool {
	if custom, ok := a.(*unstructured.Unstructured); ok {
		first, inFirst := custom.Object[name]
		second, inSecond := b.(*unstructured.Unstructured).Object[name]
		return inFirst == inSecond && reflect.DeepEqual(first, second)
	}
	index := sectionsOf(a)[name]
	return reflect.DeepEqual(reflect.ValueOf(a).Elem().Field(index).Addr().Interface(), reflect.ValueOf(b).Elem().Field(index).Addr().Interface())
}
