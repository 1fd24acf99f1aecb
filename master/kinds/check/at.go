// Package check is the vocabulary in which kinds state their rules.
//
// Start at [At], a place in an object. Its methods either move to a place
// below it or record an error there, so rules return nothing.
package check

import (
	"bytes"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/api/equality"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	apiservercel "k8s.io/apiserver/pkg/cel"
)

// At is a field path together with the list that collects errors.
type At struct {
	path *field.Path
	errs *field.ErrorList
}

// Run applies rules to the root of an object, and returns what they found.
func Run(rules func(root At)) field.ErrorList {
	var errs field.ErrorList
	rules(At{errs: &errs})
	return errs
}

// Field moves down through the named fields.
func (a At) Field(name string, more ...string) At { return At{a.path.Child(name, more...), a.errs} }

// Index moves to an item of a list.
func (a At) Index(i int) At { return At{a.path.Index(i), a.errs} }

// Key moves to an entry of a map.
func (a At) Key(key string) At { return At{a.path.Key(key), a.errs} }

// Root moves back to the top of the object.
func (a At) Root() At { return At{errs: a.errs} }

// Path is the place in the form that library validators take.
func (a At) Path() *field.Path { return a.path }

// Errors counts the errors so far, in the whole object.
func (a At) Errors() int { return len(*a.errs) }

// Add records what a library validator found.
func (a At) Add(errs field.ErrorList) { *a.errs = append(*a.errs, errs...) }

func (a At) add(err *field.Error) { *a.errs = append(*a.errs, err) }

// Required records a missing value.
func (a At) Required(detail string) { a.add(field.Required(a.path, detail)) }

// Forbidden records a value that is well formed but not allowed here.
func (a At) Forbidden(detail string) { a.add(field.Forbidden(a.path, detail)) }

// Invalid records a malformed value.
func (a At) Invalid(value any, detail string) { a.add(field.Invalid(a.path, value, detail)) }

// Invalidf is Invalid with a formatted detail.
func (a At) Invalidf(value any, format string, args ...any) {
	a.Invalid(value, fmt.Sprintf(format, args...))
}

// Duplicate records a value that must be unique and is not.
func (a At) Duplicate(value any) { a.add(field.Duplicate(a.path, value)) }

// NotFound records a reference to something that the object lacks.
func (a At) NotFound(value any) { a.add(field.NotFound(a.path, value)) }

// Unsupported records a value outside a fixed set.
func (a At) Unsupported(value any, supported ...string) {
	a.add(field.NotSupported(a.path, value, supported))
}

// Problems records each complaint of a format check, and reports whether there were none.
func (a At) Problems(value string, problems []string) bool {
	for _, problem := range problems {
		a.Invalid(value, problem)
	}
	return len(problems) == 0
}

// RequireIf records a missing value when the condition holds, and returns the condition.
func (a At) RequireIf(missing bool, detail string) bool {
	if missing {
		a.Required(detail)
	}
	return missing
}

// ForbidIf records a forbidden value when the condition holds, and returns the condition.
func (a At) ForbidIf(present bool, detail string) bool {
	if present {
		a.Forbidden(detail)
	}
	return present
}

// NotEmpty requires a value, and reports whether there is one.
func (a At) NotEmpty(value string) bool { return !a.RequireIf(value == "", "") }

// MaxLength limits a length in bytes, and reports whether it is within the limit.
func (a At) MaxLength(length, limit int) bool {
	if length > limit {
		a.add(field.TooLong(a.path, "", limit))
	}
	return length <= limit
}

// MaxItems limits the size of a list or map, and reports whether it is within the limit.
func (a At) MaxItems(count, limit int) bool {
	if count > limit {
		a.add(field.TooMany(a.path, count, limit))
	}
	return count <= limit
}

// Immutable refuses a change.
func (a At) Immutable(value, old any) {
	a.Add(apivalidation.ValidateImmutableField(value, old, a.path))
}

// Equal compares as the API does: quantities by value, and empty like nil.
func Equal[T any](a, b T) bool { return equality.Semantic.DeepEqual(a, b) }

// Same is Equal for large API structs. Most updates leave those untouched,
// which their encodings show several times sooner than reflection.
func Same[T interface{ Marshal() ([]byte, error) }](a, b T) bool {
	first, errFirst := a.Marshal()
	second, errSecond := b.Marshal()
	return errFirst == nil && errSecond == nil && bytes.Equal(first, second) || Equal(a, b)
}

// Seen holds the values met so far in a list whose items must differ.
type Seen[T comparable] map[T]struct{}

// Add remembers value, and reports whether it is new.
func (s Seen[T]) Add(value T) bool {
	before := len(s)
	s[value] = struct{}{}
	return len(s) > before
}

// Has reports whether value was added.
func (s Seen[T]) Has(value T) bool {
	_, found := s[value]
	return found
}

// Once remembers value, and records a duplicate if it is not new.
func (s Seen[T]) Once(at At, value T) bool {
	isNew := s.Add(value)
	if !isNew {
		at.Duplicate(value)
	}
	return isNew
}

// OneOf requires a value from a fixed set, and reports whether it is one.
func OneOf[T ~string](at At, value T, supported ...T) bool {
	found := slices.Contains(supported, value)
	if !found {
		at.add(field.NotSupported(at.path, value, supported))
	}
	return found
}

// RequiredOneOf is OneOf, but reports an empty value as missing.
func RequiredOneOf[T ~string](at At, value T, supported ...T) bool {
	return at.NotEmpty(string(value)) && OneOf(at, value, supported...)
}

// OptionalOneOf is OneOf for a field that may be unset.
func OptionalOneOf[T ~string](at At, value *T, supported ...T) {
	if value != nil {
		OneOf(at, *value, supported...)
	}
}

// Count returns how many of the conditions hold, as for the members of a union.
func Count(conditions ...bool) (count int) {
	for _, holds := range conditions {
		if holds {
			count++
		}
	}
	return count
}

// Union tracks the members of a struct in which only one may be set.
type Union struct {
	At
	// What names the members in messages, as in "volume type".
	What string

	members int
}

// Member returns the place of a member that is set. It refuses every member
// after the first, whose contents then need no checks.
func (u *Union) Member(name string) (At, bool) {
	at := u.Field(name)
	u.members++
	return at, !at.ForbidIf(u.members > 1, "may not specify more than 1 "+u.What)
}

// Empty reports whether no member was set.
func (u *Union) Empty() bool { return u.members == 0 }

// Member checks the member of a union, if it is set. Rules may be nil.
func Member[T any](u *Union, name string, value *T, rules func(At, *T)) {
	if value == nil {
		return
	}
	if at, first := u.Member(name); first && rules != nil {
		rules(at, value)
	}
}

// Sorted lists what was seen.
func Sorted(s Seen[string]) []string { return slices.Sorted(maps.Keys(s)) }

// Compiled records why a CEL expression did not compile, if it did not.
func (a At) Compiled(expression string, err *apiservercel.Error) {
	switch {
	case err == nil:
	case err.Type == apiservercel.ErrorTypeRequired:
		a.Required(err.Detail)
	case err.Type == apiservercel.ErrorTypeInvalid:
		a.Invalid(expression, err.Detail)
	default:
		a.Add(field.ErrorList{field.InternalError(a.Path(), err)})
	}
}
