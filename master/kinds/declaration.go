// Package kinds declares every kind that the master serves, once each, on its
// k8s.io/api type. Routes, discovery, OpenAPI and storage follow from [All].
//
// Start at [Declaration]. Its functions are pure: they read no cluster state,
// and never change an argument named old, which is shared with every reader.
// Rules that need the rest of the cluster belong to package admission.
package kinds

import (
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

// Object is a pointer to any API type that has object metadata.
type Object interface {
	metav1.Object
	runtime.Object
}

// Traits are the facts about a kind that do not depend on its Go type.
type Traits struct {
	Resource   schema.GroupVersionResource
	Namespaced bool
	ShortNames []string
	Categories []string

	// Transient kinds (the reviews) are only created, answered and never stored.
	Transient bool
	// NoDeleteCollection leaves out the deletecollection verb.
	NoDeleteCollection bool
	// CreateOnUpdate lets a PUT create the object.
	CreateOnUpdate bool
	// UpdateNeedsVersion refuses an update that carries no resourceVersion.
	UpdateNeedsVersion bool
	// ReturnDeleted answers a completed delete with the object, not a Status.
	ReturnDeleted bool
	// OrphanByDefault spares dependents when a delete names no policy.
	OrphanByDefault bool
	// AnyFinalizer allows a finalizer that has no domain and is not built in.
	AnyFinalizer bool
	// Encrypted values are sealed before they reach the disk.
	Encrypted bool
	// Ignores lists top-level fields, besides the status, that a write takes no ownership of.
	Ignores []string
	// Deprecation, when set, is the warning given on every request.
	Deprecation string
	// Inert, when set, is the warning given on writes: nothing acts on the kind.
	Inert string
}

// Declaration is everything particular to one kind. Only Traits is required.
//
// A write runs Default, mutating admission, Prepare*, allocation, then the
// metadata checks common to all kinds and Validate (create) or ValidateUpdate.
type Declaration[T Object] struct {
	Traits

	// ValidName defaults to a DNS subdomain.
	ValidName apivalidation.ValidateNameFunc
	// Default fills in unset fields. It runs on every write and is idempotent.
	Default func(obj T)
	// Restore puts back, in an object decoded from storage, what protobuf does not keep.
	Restore func(obj T)
	// PrepareCreate sets what the server owns. With Status, the status is already cleared.
	PrepareCreate func(obj T)
	// PrepareUpdate carries over what the server owns. With Status, the status is
	// already old's, and shares its memory.
	PrepareUpdate func(obj, old T)
	// NewGeneration makes the kind count generations, and says when one begins.
	NewGeneration func(obj, old T) bool

	Validate func(obj T) field.ErrorList
	// ValidateUpdate runs instead of Validate, so it calls Validate if it should hold too.
	ValidateUpdate func(obj, old T) field.ErrorList
	// Warnings runs on a valid create, where old is nil, and on a valid update.
	Warnings func(obj, old T) []string

	// Status adds the status subresource, which alone may then change the status.
	Status *Status[T]
	// Parts are further subresources that read and write the whole object.
	Parts []Part[T]
	Scale *Scale[T]

	// GracePeriod makes deletion graceful. It returns the seconds to allow.
	GracePeriod func(obj T, requested *int64) int64
	// MarkDeleting runs when the object gets its deletion timestamp.
	MarkDeleting func(obj T)
	// Held reports that something besides metadata.finalizers delays removal.
	Held func(obj T) bool

	// Columns is the whole table, Name and Age included. Empty means just those two.
	Columns []Column[T]
	// RowConditions marks table rows, as for a completed pod.
	RowConditions func(obj T) []metav1.TableRowCondition
	// Fields are the selectable fields beyond metadata.name and metadata.namespace.
	Fields map[string]func(obj T) string
	// IndexedField names the one of Fields that lists and watches look up by index.
	IndexedField string
	// Indexes lists further keys under which the view finds the object.
	Indexes func(obj T) []IndexKey
	// Claims names what the object holds to the exclusion of all others.
	Claims func(obj T) []string

	// StoredAs makes this kind another face of the kind that is stored.
	StoredAs *Conversion[T]
}

// Status describes the status subresource. A write to it keeps old's spec.
type Status[T Object] struct {
	// SetOnCreate keeps the status that a create supplies.
	SetOnCreate bool
	// Prepare carries over anything else that a status write may not change.
	Prepare  func(obj, old T)
	Validate func(obj, old T) field.ErrorList
}

// Part is a subresource such as a namespace's finalize.
type Part[T Object] struct {
	Name  string
	Verbs []string
	// Prepare restores from old whatever this subresource may not change.
	Prepare  func(obj, old T)
	Validate func(obj, old T) field.ErrorList
	// Ignores lists top-level fields that such a write takes no ownership of.
	Ignores []string
}

// Scale describes the scale subresource.
type Scale[T Object] struct {
	Get func(obj T) (wanted, observed int32, selector string)
	Set func(obj T, replicas int32)
}

// Column is one column of the table that kubectl get prints.
type Column[T Object] struct {
	metav1.TableColumnDefinition
	// Cell returns a string, an int64 or a bool.
	Cell func(obj T) any
}

// Conversion maps a served version to and from the stored one. Results are new
// top-level structs that may share memory with the argument.
type Conversion[T Object] struct {
	Stored     *Kind
	ToStored   func(obj T) Object
	FromStored func(stored Object) T
}

// IndexKey is one entry in one of the view's indexes.
type IndexKey struct{ Index, Value string }
