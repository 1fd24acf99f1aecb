package admission

import (
	"context"

	resourcev1 "k8s.io/api/resource/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// checkAdminAccess lets a claim ask for a device that others use only in a namespace marked for that.
func (c *Chain) checkAdminAccess(_ context.Context, request *registry.Request) error {
	asked := adminAccessIn(request)
	if asked == nil {
		return nil
	}
	if namespace := store.ViewOf(c.store, kinds.Namespaces).Get("", request.Namespace); namespace != nil && namespace.Labels[resourcev1.DRAAdminNamespaceLabelKey] == "true" {
		return nil
	}
	return apierrors.NewInvalid(request.GVK.GroupKind(), request.Object, field.ErrorList{field.Forbidden(asked.Child("adminAccess"),
		"admin access to devices requires the `"+resourcev1.DRAAdminNamespaceLabelKey+": true` label on the containing namespace")})
}

// adminAccessIn returns where a write newly asks for or grants such access, or nil.
func adminAccessIn(request *registry.Request) *field.Path {
	var spec resourcev1.ResourceClaimSpec
	path := specPath
	switch obj := request.New.(type) {
	case *resourcev1.ResourceClaim:
		spec = obj.Spec
		if old, isUpdate := request.Old.(*resourcev1.ResourceClaim); isUpdate && old.Status.Allocation == nil && obj.Status.Allocation != nil {
			for i, result := range obj.Status.Allocation.Devices.Results {
				if ptr.Deref(result.AdminAccess, false) {
					return field.NewPath("status", "allocation", "devices", "results").Index(i)
				}
			}
		}
	case *resourcev1.ResourceClaimTemplate:
		spec, path = obj.Spec.Spec, specPath.Child("spec")
	}
	for i, wanted := range spec.Devices.Requests {
		if stores(request) && wanted.Exactly != nil && ptr.Deref(wanted.Exactly.AdminAccess, false) {
			return path.Child("devices", "requests").Index(i)
		}
	}
	return nil
}
