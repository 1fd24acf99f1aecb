package kinds

import (
	"cmp"
	"reflect"
	"slices"
	"strings"

	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Kind is a declaration with its Go type erased, for code that serves all
// kinds alike. A function that the declaration left out is nil here too,
// except that a stored kind can always be validated.
type Kind struct {
	Declaration[Object]
	GVK      schema.GroupVersionKind
	Singular string

	goType reflect.Type
}

// Typed is a Kind that remembers its Go type, for code that handles one kind.
type Typed[T Object] struct{ *Kind }

var declared []*Kind

// All returns every built-in kind, by group, version and resource.
func All() []*Kind {
	return slices.SortedFunc(slices.Values(declared), func(a, b *Kind) int {
		return cmp.Or(cmp.Compare(a.Resource.Group, b.Resource.Group),
			cmp.Compare(a.Resource.Version, b.Resource.Version),
			cmp.Compare(a.Resource.Resource, b.Resource.Resource))
	})
}

// New returns an empty object of the kind.
func (k *Kind) New() Object { return reflect.New(k.goType).Interface().(Object) }

// Stored returns the kind under which k's objects are kept.
func (k *Kind) Stored() *Kind {
	if k.StoredAs != nil {
		return k.StoredAs.Stored
	}
	return k
}

// declare adds a kind to All.
func declare[T Object](d Declaration[T]) Typed[T] {
	goType := reflect.TypeFor[T]().Elem()
	kind := &Kind{
		Declaration: erase(d),
		GVK:         d.Resource.GroupVersion().WithKind(goType.Name()),
		Singular:    strings.ToLower(goType.Name()),
		goType:      goType,
	}
	if kind.ValidName == nil {
		kind.ValidName = apivalidation.NameIsDNSSubdomain
	}
	if !d.Transient {
		withMetadataRules(&kind.Declaration)
	}
	declared = append(declared, kind)
	return Typed[T]{kind}
}

func erase[T Object](d Declaration[T]) Declaration[Object] {
	erased := Declaration[Object]{
		Traits:         d.Traits,
		ValidName:      d.ValidName,
		Default:        eraseEdit(d.Default),
		Restore:        eraseEdit(d.Restore),
		PrepareCreate:  eraseEdit(d.PrepareCreate),
		PrepareUpdate:  eraseCarry(d.PrepareUpdate),
		NewGeneration:  eraseCompare(d.NewGeneration),
		Validate:       eraseRead(d.Validate),
		ValidateUpdate: eraseCompare(d.ValidateUpdate),
		Warnings:       eraseCompare(d.Warnings),
		MarkDeleting:   eraseEdit(d.MarkDeleting),
		Held:           eraseRead(d.Held),
		RowConditions:  eraseRead(d.RowConditions),
		Fields:         make(map[string]func(Object) string, len(d.Fields)),
		IndexedField:   d.IndexedField,
		Indexes:        eraseRead(d.Indexes),
		Claims:         eraseRead(d.Claims),
	}
	if s := d.Status; s != nil {
		erased.Status = &Status[Object]{s.SetOnCreate, eraseCarry(s.Prepare), eraseCompare[T, field.ErrorList](s.Validate)}
	}
	for _, p := range d.Parts {
		erased.Parts = append(erased.Parts, Part[Object]{p.Name, p.Verbs, eraseCarry(p.Prepare), eraseCompare(p.Validate), p.Ignores})
	}
	if s := d.Scale; s != nil {
		erased.Scale = &Scale[Object]{
			Get: func(obj Object) (int32, int32, string) { return s.Get(obj.(T)) },
			Set: func(obj Object, replicas int32) { s.Set(obj.(T), replicas) },
		}
	}
	if d.GracePeriod != nil {
		erased.GracePeriod = func(obj Object, requested *int64) int64 { return d.GracePeriod(obj.(T), requested) }
	}
	for _, c := range d.Columns {
		erased.Columns = append(erased.Columns, Column[Object]{c.TableColumnDefinition, eraseRead(c.Cell)})
	}
	for name, value := range d.Fields {
		erased.Fields[name] = eraseRead(value)
	}
	if c := d.StoredAs; c != nil {
		erased.StoredAs = &Conversion[Object]{c.Stored, eraseRead(c.ToStored), func(stored Object) Object { return c.FromStored(stored) }}
	}
	return erased
}

func eraseEdit[T Object](f func(T)) func(Object) {
	if f == nil {
		return nil
	}
	return func(obj Object) { f(obj.(T)) }
}

func eraseCarry[T Object](f func(obj, old T)) func(obj, old Object) {
	if f == nil {
		return nil
	}
	return func(obj, old Object) { f(obj.(T), old.(T)) }
}

func eraseRead[T Object, R any](f func(T) R) func(Object) R {
	if f == nil {
		return nil
	}
	return func(obj Object) R { return f(obj.(T)) }
}

func eraseCompare[T Object, R any](f func(obj, old T) R) func(obj, old Object) R {
	if f == nil {
		return nil
	}
	return func(obj, old Object) R {
		typedOld, _ := old.(T) // nil on create
		return f(obj.(T), typedOld)
	}
}
