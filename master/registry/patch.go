package registry

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/mergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"skiff/master/codec"
	"skiff/master/kinds"
)

// Limits on a JSON patch: its operations, and what its copies may add.
const (
	maxPatchOperations = 10_000
	maxPatchGrowth     = 3 << 20
)

func init() { jsonpatch.AccumulatedCopySizeLimit = maxPatchGrowth }

// Patch is a change in one of the API's four languages.
type Patch struct {
	Type types.PatchType
	Data []byte
	// Force lets an apply take fields from their owners.
	Force bool
}

// Patch changes an object, or with an apply patch creates it.
func (r *Registry) Patch(ctx context.Context, call *Call, patch Patch) (Result, error) {
	isApply := patch.Type == types.ApplyYAMLPatchType
	return r.modify(ctx, call, isApply, func(old kinds.Object) (obj kinds.Object, err error) {
		if isApply {
			obj, err = call.apply(ctx, old, patch)
		} else {
			obj, err = call.patch(ctx, old, patch)
		}
		if err != nil {
			return nil, err
		}
		if uid := obj.GetUID(); uid != "" && old.GetUID() == "" {
			return nil, call.conflict("uid mismatch: the provided object specified UID %s, and no existing object was found", uid)
		}
		return obj, call.checkName(obj)
	})
}

func (c *Call) apply(ctx context.Context, old kinds.Object, patch Patch) (kinds.Object, error) {
	intent := &unstructured.Unstructured{}
	faults, err := codec.YAML.Decode(patch.Data, intent)
	if err == nil {
		err = report(ctx, faults, c.Validation)
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("error decoding YAML: " + err.Error())
	}
	manager, err := c.fieldManager()
	if err != nil {
		return nil, err
	}
	// The merged object shares memory with its input, and is then defaulted.
	merged, err := manager.Apply(deepCopy(old), intent, c.Manager, patch.Force)
	if err != nil {
		return nil, err
	}
	obj := merged.(kinds.Object)
	_, err = c.conform(obj, nil)
	return obj, err
}

func (c *Call) patch(ctx context.Context, old kinds.Object, patch Patch) (kinds.Object, error) {
	// Only what the patch can reach makes the trip through JSON.
	base := codec.Shallow(old)
	if !bytes.Contains(patch.Data, []byte("managedFields")) {
		base.SetManagedFields(nil)
	}
	var changes unstructured.Unstructured
	var faults []error
	var spared []string
	if patch.Type != types.JSONPatchType {
		var err error
		if faults, err = codec.JSON.Decode(patch.Data, &changes); err != nil {
			return nil, apierrors.NewBadRequest("error decoding patch: " + err.Error())
		}
		spared = unreached(old, changes.Object)
	}
	blank := c.New().(kinds.Object)
	for _, name := range spared {
		copySection(base, blank, name)
	}
	obj, moreFaults, err := c.patched(base, patch, changes.Object)
	if err != nil {
		return nil, err
	}
	if len(spared) > 0 {
		whole := deepCopy(old)
		for _, name := range spared {
			copySection(obj, whole, name)
		}
	}
	if faults, err = c.conform(obj, append(faults, moreFaults...)); err == nil {
		err = report(ctx, faults, c.Validation)
	}
	if apierrors.IsInvalid(err) {
		return nil, err
	} else if err != nil {
		return nil, invalidPatch(patch, err)
	}
	c.applyDefaults(obj)
	return obj, c.track(old, obj)
}

// unreached lists the sections that a merge patch leaves alone.
func unreached(old kinds.Object, changes map[string]any) []string {
	for key := range changes {
		if len(key) > 0 && key[0] == '$' {
			return nil // a directive, which can reach any of them
		}
	}
	return slices.DeleteFunc(sectionNames(old, old), func(name string) bool {
		_, named := changes[name]
		return named
	})
}

func (c *Call) patched(base kinds.Object, patch Patch, changes map[string]any) (kinds.Object, []error, error) {
	obj := c.Empty().(kinds.Object)
	if patch.Type == types.StrategicMergePatchType {
		faults, err := mergeStrategically(base, patch, changes, obj)
		return obj, faults, err
	}
	text, err := codec.JSON.Append(nil, c.GVK, base)
	if err != nil {
		return nil, nil, err
	}
	if patch.Type == types.JSONPatchType {
		text, err = applyOperations(text, patch.Data)
	} else if text, err = jsonpatch.MergePatch(text, patch.Data); err != nil {
		err = apierrors.NewBadRequest(err.Error())
	}
	if err != nil {
		return nil, nil, err
	}
	faults, err := codec.JSON.Decode(text, obj)
	if err != nil {
		return nil, nil, invalidPatch(patch, err)
	}
	return obj, faults, nil
}

func applyOperations(text, patch []byte) ([]byte, error) {
	operations, err := jsonpatch.DecodePatch(patch)
	if err != nil {
		return nil, apierrors.NewBadRequest(err.Error())
	}
	if len(operations) > maxPatchOperations {
		return nil, apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("The allowed maximum operations in a JSON patch is %d, got %d", maxPatchOperations, len(operations)))
	}
	if text, err = operations.Apply(text); err != nil {
		return nil, unprocessable(err)
	}
	return text, nil
}

func mergeStrategically(base kinds.Object, patch Patch, changes map[string]any, into kinds.Object) ([]error, error) {
	original, err := runtime.DefaultUnstructuredConverter.ToUnstructured(base)
	if err != nil {
		return nil, err
	}
	merged, err := strategicpatch.StrategicMergeMapPatch(original, changes, into)
	if err != nil {
		return nil, explainMergeFailure(err)
	}
	err = runtime.DefaultUnstructuredConverter.FromUnstructuredWithValidation(merged, into, true)
	if strict, ok := runtime.AsStrictDecodingError(err); ok {
		return strict.Errors(), nil
	} else if err != nil {
		return nil, invalidPatch(patch, err)
	}
	return nil, nil
}

func explainMergeFailure(err error) error {
	is := func(target error) bool { return errors.Is(err, target) }
	switch {
	case slices.ContainsFunc([]error{
		mergepatch.ErrBadJSONDoc, mergepatch.ErrBadPatchFormatForPrimitiveList, mergepatch.ErrBadPatchFormatForRetainKeys,
		mergepatch.ErrBadPatchFormatForSetElementOrderList, mergepatch.ErrUnsupportedStrategicMergePatchFormat,
	}, is):
		return apierrors.NewBadRequest(err.Error())
	case is(mergepatch.ErrNoListOfLists), is(mergepatch.ErrPatchContentNotMatchRetainKeys):
		return unprocessable(err)
	}
	return err
}

func unprocessable(err error) error {
	refusal := apierrors.NewGenericServerResponse(http.StatusUnprocessableEntity, "", schema.GroupResource{}, "", err.Error(), 0, false)
	refusal.ErrStatus.Message += ": " + err.Error()
	return refusal
}

func invalidPatch(patch Patch, err error) error {
	return apierrors.NewInvalid(schema.GroupKind{}, "", field.ErrorList{field.Invalid(field.NewPath("patch"), string(patch.Data), err.Error())})
}

// PatchTypes lists the languages in which the form can be patched.
func (f *Form) PatchTypes() []types.PatchType {
	if f.Resource.Custom != nil {
		return []types.PatchType{types.JSONPatchType, types.MergePatchType, types.ApplyYAMLPatchType}
	}
	return []types.PatchType{types.JSONPatchType, types.MergePatchType, types.StrategicMergePatchType, types.ApplyYAMLPatchType}
}
