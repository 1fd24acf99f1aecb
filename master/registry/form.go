package registry

import (
	"context"
	"fmt"
	"sync"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/warning"

	"skiff/master/codec"
	"skiff/master/kinds"
)

// Names of the subresources that many kinds have.
const (
	Status = "status"
	Scale  = "scale"
)

// Form is a resource or one of its subresources: one type of object, and the
// verbs that take it.
type Form struct {
	Resource *Resource
	// Name is empty for the resource itself.
	Name  string
	GVK   schema.GroupVersionKind
	Verbs []string
	// Empty returns a new object of the form's Go type.
	Empty func() runtime.Object
	// Act, if set, answers a create in place of storing it.
	Act func(ctx context.Context, call *Call, obj kinds.Object) (runtime.Object, error)
	// Stream marks a form that the API server answers with a stream of bytes.
	Stream bool

	prepare  func(obj, old kinds.Object)
	validate func(obj, old kinds.Object) field.ErrorList
	// ignores lists the top-level fields that a write cannot change.
	ignores      []string
	fieldManager func() (*managedfields.FieldManager, error)
}

// AddForm adds a subresource. It is for use before the resource is served.
func (r *Resource) AddForm(form *Form) {
	form.Resource = r
	form.fieldManager = sync.OnceValues(form.newFieldManager)
	r.Forms = append(r.Forms, form)
}

func (r *Resource) addDeclaredForms(emptyObject func() kinds.Object) {
	empty := func() runtime.Object { return emptyObject() }
	whole := &Form{GVK: r.GVK, Empty: empty, prepare: r.prepareUpdate, validate: r.validateUpdate, ignores: r.Ignores}
	switch {
	case r.Transient:
		whole.Verbs = []string{"create"}
	case r.NoDeleteCollection:
		whole.Verbs = []string{"create", "delete", "get", "list", "patch", "update", "watch"}
	default:
		whole.Verbs = []string{"create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"}
	}
	r.AddForm(whole)
	readWrite := []string{"get", "patch", "update"}
	if r.Status != nil {
		whole.ignores = append([]string{Status}, r.Ignores...)
		r.AddForm(&Form{Name: Status, GVK: r.GVK, Verbs: readWrite, Empty: empty, prepare: r.prepareStatus, validate: r.Status.Validate, ignores: []string{"spec"}})
	}
	for _, part := range r.Parts {
		r.AddForm(&Form{Name: part.Name, GVK: r.GVK, Verbs: part.Verbs, Empty: empty, prepare: part.Prepare, validate: part.Validate, ignores: part.Ignores})
	}
	if r.Scale != nil {
		r.AddForm(&Form{
			Name: Scale, GVK: scaleKind, Verbs: readWrite, prepare: r.prepareUpdate, validate: r.validateUpdate,
			Empty: func() runtime.Object { return &autoscalingv1.Scale{} },
		})
	}
}

// New returns an empty object whose type fields are set.
func (f *Form) New() runtime.Object {
	obj := f.Empty()
	obj.GetObjectKind().SetGroupVersionKind(f.GVK)
	return obj
}

// IsCustom reports whether the form's objects have no Go type.
func (f *Form) IsCustom() bool { return f.Resource.Custom != nil && f.Name != Scale }

// Decode reads a request's object. Validation says what to do about unknown
// and repeated fields.
func (f *Form) Decode(ctx context.Context, format codec.Format, data []byte, validation string) (kinds.Object, error) {
	obj := f.Empty().(kinds.Object)
	faults, err := format.Decode(data, obj)
	if err == nil {
		faults, err = f.conform(obj, faults)
	}
	if err == nil {
		err = report(ctx, faults, validation)
	}
	if _, isStatus := err.(apierrors.APIStatus); err != nil && !isStatus {
		err = apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %s: %v", f.GVK.Kind, f.GVK.Version, f.GVK.Kind, err))
	}
	return obj, err
}

// conform checks a decoded object's type fields, and prunes it if it is custom.
func (f *Form) conform(obj kinds.Object, faults []error) ([]error, error) {
	apiVersion, kind := typeFields(obj)
	expected := f.GVK.GroupVersion().String()
	switch {
	case kind == "" && f.IsCustom():
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the object provided is unrecognized (must be of type %s): Object 'Kind' is missing", f.GVK.Kind))
	case apiVersion != expected && (apiVersion != "" || f.IsCustom()) && !f.acceptsOlder(apiVersion):
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the API version in the data (%s) does not match the expected API version (%s)", apiVersion, expected))
	case kind != "" && kind != f.GVK.Kind && f.IsCustom():
		return nil, apierrors.NewInvalid(f.GVK.GroupKind(), obj.GetName(), field.ErrorList{field.Invalid(field.NewPath("kind"), kind, "must be "+f.GVK.Kind)})
	case kind != "" && kind != f.GVK.Kind:
		return nil, apierrors.NewBadRequest(fmt.Sprintf("%s in version %q cannot be handled as a %s", kind, f.GVK.Version, f.GVK.Kind))
	}
	obj.GetObjectKind().SetGroupVersionKind(f.GVK)
	if !f.IsCustom() {
		return faults, nil
	}
	unknown, err := f.Resource.Custom.Prune(obj)
	return append(faults, unknown...), err
}

// acceptsOlder holds for the one older version that upstream still reads.
func (f *Form) acceptsOlder(apiVersion string) bool {
	return f.GVK == evictionKind && apiVersion == "policy/v1beta1"
}

func typeFields(obj kinds.Object) (apiVersion, kind string) {
	switch typed := obj.GetObjectKind().(type) {
	case *metav1.TypeMeta:
		return typed.APIVersion, typed.Kind
	case metav1.Type:
		return typed.GetAPIVersion(), typed.GetKind()
	}
	return "", ""
}

func report(ctx context.Context, faults []error, validation string) error {
	switch {
	case len(faults) == 0, validation == metav1.FieldValidationIgnore:
	case validation == metav1.FieldValidationStrict:
		return runtime.NewStrictDecodingError(faults)
	default:
		for _, fault := range faults {
			warning.AddWarning(ctx, "", fault.Error())
		}
	}
	return nil
}

func (f *Form) applyDefaults(obj kinds.Object) {
	if f.GVK == f.Resource.GVK && f.Resource.Default != nil {
		f.Resource.Default(obj)
	}
}
