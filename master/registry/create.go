package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/uuid"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/warning"

	"skiff/master/kinds"
)

// nameAttempts is how many generated names are tried before a clash is reported.
const nameAttempts = 8

var metadataPath = field.NewPath("metadata")

// Create stores a new object, or performs the form's action. It takes obj over.
func (r *Registry) Create(ctx context.Context, call *Call, obj kinds.Object) (runtime.Object, error) {
	if err := call.placeIn(obj); err != nil {
		return nil, err
	}
	obj.GetObjectKind().SetGroupVersionKind(call.GVK)
	call.applyDefaults(obj)
	// A subresource's object, or a Binding, is an order. Its UID may be a precondition.
	if call.Name == "" && call.GVK != bindingKind {
		clearSystemFields(obj)
		if err := call.track(call.Resource.New(), obj); err != nil {
			return nil, err
		}
	}
	if call.Act != nil {
		return r.act(ctx, call, obj)
	}
	return r.insert(ctx, call, obj)
}

func (r *Registry) act(ctx context.Context, call *Call, obj kinds.Object) (runtime.Object, error) {
	if err := r.Admit(ctx, &Request{Call: call, Operation: admission.Create, New: obj}); err != nil {
		return nil, err
	}
	if validate := call.Resource.Validate; call.Name == "" && validate != nil {
		if faults := validate(obj); len(faults) > 0 {
			return nil, apierrors.NewInvalid(call.GVK.GroupKind(), obj.GetName(), faults)
		}
	}
	return call.Act(ctx, call, obj)
}

func clearSystemFields(obj kinds.Object) {
	obj.SetUID("")
	obj.SetSelfLink("")
	obj.SetCreationTimestamp(metav1.Time{})
	obj.SetDeletionTimestamp(nil)
	obj.SetDeletionGracePeriodSeconds(nil)
}

// insert takes an object that has its defaults and managed fields.
func (r *Registry) insert(ctx context.Context, call *Call, obj kinds.Object) (kinds.Object, error) {
	call.Object = obj.GetName()
	mutation := &Request{Call: call, Operation: admission.Create, New: obj}
	if err := r.mutate(ctx, mutation); err != nil {
		return nil, err
	}
	if err := call.placeIn(obj); err != nil {
		return nil, err
	}
	generated := obj.GetName() == "" && obj.GetGenerateName() != ""
	for attempt := 1; ; attempt++ {
		if generated {
			obj.SetName(names.SimpleNameGenerator.GenerateName(obj.GetGenerateName()))
		}
		call.Object = obj.GetName()
		created, err := untilSettled(func() (kinds.Object, error) { return r.attemptInsert(ctx, call, deepCopy(obj)) })
		switch {
		case !generated || !apierrors.IsAlreadyExists(err):
			return created, err
		case attempt == nameAttempts:
			return nil, apierrors.NewGenerateNameConflict(call.Resource.GroupResource(), call.Object, 1)
		}
	}
}

func (r *Resource) prepareCreate(obj kinds.Object) {
	clearSystemFields(obj)
	obj.SetUID(uuid.NewUUID())
	obj.SetCreationTimestamp(metav1.Now().Rfc3339Copy())
	if r.Status != nil && !r.Status.SetOnCreate {
		copySection(obj, r.New(), Status)
	}
	if r.NewGeneration != nil {
		obj.SetGeneration(1)
	}
	if r.PrepareCreate != nil {
		r.PrepareCreate(obj)
	}
}

func (r *Registry) attemptInsert(ctx context.Context, call *Call, obj kinds.Object) (kinds.Object, error) {
	resource := call.Resource
	resource.prepareCreate(obj)
	request := &Request{Call: call, Operation: admission.Create, New: obj}
	defer request.finish()
	if err := r.Admission.Allocate(ctx, request); err != nil {
		return nil, err
	}
	faults := apivalidation.ValidateObjectMetaAccessor(obj, resource.Namespaced, resource.ValidName, metadataPath)
	if resource.Validate != nil {
		faults = append(faults, resource.Validate(obj)...)
	}
	if len(faults) > 0 {
		return nil, resource.invalid(obj, faults)
	}
	resource.warn(ctx, obj, nil)
	if err := r.Admission.Validate(ctx, request); err != nil {
		return nil, err
	}
	if obj.GetResourceVersion() != "" && !call.DryRun {
		return nil, errors.New("resourceVersion should not be set on objects to be created")
	}
	if existing := resource.Table.Get(call.Namespace, call.Object); existing != nil {
		clash := apierrors.NewAlreadyExists(resource.GroupResource(), call.Object)
		if existing.Object != nil && existing.Object.GetDeletionTimestamp() != nil {
			clash.ErrStatus.Message = fmt.Sprintf("object is being deleted: %s", clash.ErrStatus.Message)
		}
		return nil, clash
	}
	stored, err := resource.toStored(obj)
	if err != nil {
		return nil, err
	}
	entry, err := r.commit(ctx, request, nil, stored)
	if err != nil {
		return nil, err
	}
	return resource.serveOne(entry)
}

// invalid names each fault once: some kinds' own rules repeat those of metadata.
func (r *Resource) invalid(obj kinds.Object, faults field.ErrorList) error {
	seen := map[string]bool{}
	return apierrors.NewInvalid(r.GVK.GroupKind(), obj.GetName(), slices.DeleteFunc(faults, func(fault *field.Error) bool {
		text := fault.Error()
		defer func() { seen[text] = true }()
		return seen[text]
	}))
}

func (r *Resource) warn(ctx context.Context, obj, old kinds.Object) {
	if r.Inert != "" {
		warning.AddWarning(ctx, "", r.Inert)
	}
	if r.Warnings != nil {
		for _, text := range r.Warnings(obj, old) {
			warning.AddWarning(ctx, "", text)
		}
	}
}
