// Package fill sets defaults.
//
// Nothing here writes to a field that already has its value, so defaulting an
// object that shares memory with a stored one does not race with its readers.
package fill

import (
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

// Zero sets a field that holds its zero value.
func Zero[T comparable](field *T, value T) {
	var zero T
	if *field == zero && value != zero {
		*field = value
	}
}

// Nil sets an optional field that is unset.
func Nil[T any](field **T, value T) {
	if *field == nil {
		*field = new(value)
	}
}

// Set makes a field hold a value.
func Set[T comparable](field *T, value T) {
	if *field != value {
		*field = value
	}
}

// Clear unsets an optional field.
func Clear[T any](field **T) { Set(field, nil) }

// Key adds an entry that a map lacks.
func Key[M ~map[K]V, K comparable, V any](entries *M, key K, value V) {
	if _, found := (*entries)[key]; found {
		return
	}
	if *entries == nil {
		*entries = M{}
	}
	(*entries)[key] = value
}

// Resources rounds amounts up to thousandths, the finest that the API keeps.
func Resources(lists ...corev1.ResourceList) {
	for _, list := range lists {
		for name, amount := range list {
			if exact := amount.RoundUp(resource.Milli); !exact {
				list[name] = amount
			}
		}
	}
}

// FirstOf reconciles a field with the list that succeeded it. The older field
// wins a disagreement, since an old client changes only that one.
func FirstOf(single *string, list *[]string) {
	switch {
	case *single != "" && (len(*list) == 0 || (*list)[0] != *single):
		*list = []string{*single}
	case len(*list) > 0:
		Set(single, (*list)[0])
	}
}

// Entry makes a map hold a value. It changes a copy, since the map may be shared.
func Entry(entries *map[string]string, key, value string) {
	if current, found := (*entries)[key]; !found || current != value {
		changed := map[string]string{}
		maps.Copy(changed, *entries)
		changed[key] = value
		*entries = changed
	}
}

// Empty unsets a list.
func Empty[T any](list *[]T) {
	if *list != nil {
		*list = nil
	}
}
