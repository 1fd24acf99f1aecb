package registry

import (
	"context"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/admission"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/store"
)

const modifiedSince = "the object has been modified; please apply your changes to the latest version and try again"

// Result is the outcome of an update or a patch.
type Result struct {
	Object  kinds.Object
	Created bool
}

// edit returns the object that a caller wants in place of old, with its defaults
// and managed fields. Old has no UID if there is no such object yet.
type edit func(old kinds.Object) (kinds.Object, error)

// Update replaces an object. It takes obj over.
func (r *Registry) Update(ctx context.Context, call *Call, obj kinds.Object) (Result, error) {
	if err := call.checkName(obj); err != nil {
		return Result{}, err
	}
	obj.GetObjectKind().SetGroupVersionKind(call.GVK)
	call.applyDefaults(obj)
	return r.modify(ctx, call, call.Resource.CreateOnUpdate, func(old kinds.Object) (kinds.Object, error) {
		if err := call.checkUID(obj, old); err != nil {
			return nil, err
		}
		if old.GetUID() != "" {
			if err := call.checkVersion(obj, old); err != nil {
				return nil, err
			}
		}
		wanted := deepCopy(obj)
		return wanted, call.track(old, wanted)
	})
}

func (r *Registry) modify(ctx context.Context, call *Call, mayCreate bool, change edit) (Result, error) {
	return untilSettled(func() (Result, error) {
		entry, old, err := call.read()
		if apierrors.IsNotFound(err) && mayCreate && call.Name == "" {
			created, err := r.insertByEdit(ctx, call, change)
			return Result{created, true}, err
		}
		if err != nil {
			return Result{}, err
		}
		updated, err := r.attemptUpdate(ctx, call, entry, old, change)
		if err != nil {
			return Result{}, err
		}
		shown, err := call.show(updated, false)
		return Result{Object: shown}, err
	})
}

func (r *Registry) insertByEdit(ctx context.Context, call *Call, change edit) (kinds.Object, error) {
	if call.MayCreate != nil {
		if err := call.MayCreate(); err != nil {
			return nil, err
		}
	}
	obj, err := change(call.Resource.New())
	if err != nil {
		return nil, err
	}
	obj.SetResourceVersion("")
	created, err := r.insert(ctx, call, obj)
	if apierrors.IsAlreadyExists(err) {
		err = store.ErrStale
	}
	return created, err
}

func (r *Registry) attemptUpdate(ctx context.Context, call *Call, entry *store.Entry, old kinds.Object, change edit) (kinds.Object, error) {
	shown, err := call.show(old, true)
	if err != nil {
		return nil, err
	}
	wanted, err := change(shown)
	if err != nil {
		return nil, err
	}
	request := &Request{Call: call, Operation: admission.Update, New: wanted, Old: shown}
	defer request.finish()
	if err := r.mutate(ctx, request); err != nil {
		return nil, err
	}
	if err := call.checkVersion(wanted, old); err != nil {
		return nil, err
	}
	obj := wanted
	if call.Name == Scale {
		if err := call.checkUID(wanted, old); err != nil {
			return nil, err
		}
		if obj, err = call.Resource.scaled(old, wanted); err != nil {
			return nil, err
		}
		// Validating admission judges the outcome, with its status.
		if request.New, err = call.show(obj, false); err != nil {
			return nil, err
		}
	}
	carrySystemFields(obj, old)
	if call.prepare != nil {
		call.prepare(obj, old)
	}
	if err := r.Admission.Allocate(ctx, request); err != nil {
		return nil, err
	}
	if err := call.check(ctx, obj, old); err != nil {
		return nil, err
	}
	if err := r.Admission.Validate(ctx, request); err != nil {
		return nil, err
	}
	return r.replace(ctx, request, entry, old, obj)
}

// replace stores an accepted update, which may also be a deletion's last step.
func (r *Registry) replace(ctx context.Context, request *Request, entry *store.Entry, old, obj kinds.Object) (kinds.Object, error) {
	resource := request.Resource
	if grace := old.GetDeletionGracePeriodSeconds(); old.GetDeletionTimestamp() != nil && (grace == nil || *grace == 0) && !resource.held(obj) {
		_, err := r.commit(ctx, request, entry, nil)
		return obj, err
	}
	stored, err := resource.toStored(obj)
	if err != nil {
		return nil, err
	}
	if resource.Table.Same(entry, withTimesOf(entry.Object, stored)) {
		return old, nil
	}
	if entry, err = r.commit(ctx, request, entry, stored); err != nil {
		return nil, err
	}
	return resource.serveOne(entry)
}

func (r *Resource) held(obj kinds.Object) bool {
	return len(obj.GetFinalizers()) > 0 || r.Held != nil && r.Held(obj)
}

func (c *Call) checkUID(obj, old kinds.Object) error {
	if uid := obj.GetUID(); uid != "" && uid != old.GetUID() {
		return c.conflict("Precondition failed: UID in precondition: %s, UID in object meta: %s", uid, old.GetUID())
	}
	return nil
}

func (c *Call) checkVersion(obj, old kinds.Object) error {
	given := obj.GetResourceVersion()
	if given == old.GetResourceVersion() {
		return nil
	}
	revision, err := strconv.ParseUint(given, 10, 64)
	switch {
	case given != "" && err != nil:
		return err
	case revision != 0:
		return c.conflict(modifiedSince)
	case c.Resource.UpdateNeedsVersion && c.Name != Scale:
		resource := c.Resource.GroupResource()
		return apierrors.NewInvalid(schema.GroupKind{Group: resource.Group, Kind: resource.Resource}, c.Object,
			field.ErrorList{field.Invalid(metadataPath.Child("resourceVersion"), revision, "must be specified for an update")})
	}
	return nil
}

func carrySystemFields(obj, old kinds.Object) {
	obj.SetResourceVersion(old.GetResourceVersion())
	obj.SetGeneration(old.GetGeneration())
	obj.SetCreationTimestamp(old.GetCreationTimestamp())
	obj.SetSelfLink("")
	if obj.GetUID() == "" {
		obj.SetUID(old.GetUID())
	}
	if since := old.GetDeletionTimestamp(); since != nil {
		obj.SetDeletionTimestamp(since)
	}
	if obj.GetDeletionGracePeriodSeconds() == nil {
		obj.SetDeletionGracePeriodSeconds(old.GetDeletionGracePeriodSeconds())
	}
}

func (r *Resource) prepareUpdate(obj, old kinds.Object) {
	if r.Status != nil {
		copySection(obj, old, Status)
	}
	if r.PrepareUpdate != nil {
		r.PrepareUpdate(obj, old)
	}
	if r.NewGeneration != nil && r.NewGeneration(obj, old) {
		obj.SetGeneration(old.GetGeneration() + 1)
	}
}

func (r *Resource) prepareStatus(obj, old kinds.Object) {
	for _, name := range sectionNames(obj, old) {
		if name != Status {
			copySection(obj, old, name)
		}
	}
	if r.Status.Prepare != nil {
		r.Status.Prepare(obj, old)
	}
}

func (r *Resource) validateUpdate(obj, old kinds.Object) field.ErrorList {
	switch {
	case r.ValidateUpdate != nil:
		return r.ValidateUpdate(obj, old)
	case r.Validate != nil:
		return r.Validate(obj)
	}
	return nil
}

// usableInPath is all that an update asks of a name, which was checked when it was given.
func usableInPath(name string, _ bool) []string { return content.IsPathSegmentName(name) }

func (c *Call) check(ctx context.Context, obj, old kinds.Object) error {
	faults := apivalidation.ValidateObjectMetaAccessor(obj, c.Resource.Namespaced, usableInPath, metadataPath)
	faults = append(faults, apivalidation.ValidateObjectMetaAccessorUpdate(obj, old, metadataPath)...)
	if c.validate != nil {
		faults = append(faults, c.validate(obj, old)...)
	}
	if len(faults) > 0 {
		return c.Resource.invalid(obj, faults)
	}
	if c.Name == "" {
		c.Resource.warn(ctx, obj, old)
	}
	return nil
}

// amend stores the master's own change to a copy of an object, as part of a
// request that was admitted in another form.
func (r *Registry) amend(ctx context.Context, call *Call, ledgers []store.Write, change func(obj kinds.Object) error) (kinds.Object, error) {
	entry, old, err := call.read()
	if err != nil {
		return nil, err
	}
	obj := codec.Shallow(old)
	if err := change(obj); err != nil {
		return nil, err
	}
	return r.replace(ctx, &Request{Call: call, Ledgers: ledgers}, entry, old, obj)
}
