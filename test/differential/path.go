package main

import (
	"fmt"
	"maps"
	"slices"
	"strings"
)

// path leads into decoded JSON, by string keys and int indexes.
type path []any

func (p path) with(step any) path { return append(slices.Clip(p), step) }

func (p path) String() string {
	var text strings.Builder
	for _, step := range p {
		if index, isIndex := step.(int); isIndex {
			fmt.Fprintf(&text, "[%d]", index)
		} else {
			fmt.Fprintf(&text, ".%s", step)
		}
	}
	return strings.TrimPrefix(text.String(), ".")
}

// find returns the zero value if there is nothing of that type at the path.
func find[T any](value any, steps ...any) T {
	for _, step := range steps {
		if index, isIndex := step.(int); !isIndex {
			fields, _ := value.(object)
			value = fields[step.(string)]
		} else if items, _ := value.([]any); index < len(items) {
			value = items[index]
		} else {
			value = nil
		}
	}
	found, _ := value.(T)
	return found
}

// replaced returns root with value at the path, or without what was there if
// value is nil. It adds missing parents, and shares the rest with root.
func replaced(root object, at path, value any) object { return replaceIn(root, at, value).(object) }

func replaceIn(parent any, at path, value any) any {
	if len(at) == 0 {
		return value
	}
	if index, isIndex := at[0].(int); isIndex {
		items := slices.Clone(find[[]any](parent))
		if index >= len(items) {
			index, items = len(items), append(items, nil)
		}
		if items[index] = replaceIn(items[index], at[1:], value); items[index] == nil {
			return slices.Delete(items, index, index+1)
		}
		return items
	}
	key, fields := at[0].(string), object{}
	maps.Copy(fields, find[object](parent))
	if fields[key] = replaceIn(fields[key], at[1:], value); fields[key] == nil {
		delete(fields, key)
	}
	return fields
}

func sortedKeys[V any](m map[string]V) []string { return slices.Sorted(maps.Keys(m)) }
