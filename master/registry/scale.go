package registry

import (
	"fmt"
	autoscalingv1 "k8s.io/api/autoscaling/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"math"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"strings"

	"skiff/master/kinds"
)

var scaleKind = autoscalingv1.SchemeGroupVersion.WithKind("Scale")

// noReplicas stands in a Scale for the count that a custom resource lacks, which zero would not.
const noReplicas = math.MinInt32

func newScale() *autoscalingv1.Scale {
	scale := &autoscalingv1.Scale{}
	scale.SetGroupVersionKind(scaleKind)
	return scale
}

// show returns an object as the form presents it, to a reader or for an edit.
func (f *Form) show(obj kinds.Object, forEdit bool) (_ kinds.Object, err error) {
	if f.Name != Scale {
		return obj, nil
	}
	scale := newScale()
	scale.ObjectMeta = metav1.ObjectMeta{
		Name: obj.GetName(), Namespace: obj.GetNamespace(), UID: obj.GetUID(),
		ResourceVersion: obj.GetResourceVersion(), CreationTimestamp: obj.GetCreationTimestamp(),
	}
	scale.Spec.Replicas, scale.Status.Replicas, scale.Status.Selector = f.Resource.Scale.Get(obj)
	if custom, ok := obj.(*unstructured.Unstructured); ok {
		if _, found, _ := unstructured.NestedFieldNoCopy(custom.Object, f.Resource.ReplicasPath...); !found {
			if scale.Spec.Replicas = noReplicas; !forEdit {
				return nil, apierrors.NewInternalError(fmt.Errorf("the spec replicas field %q does not exist", f.Resource.replicasField()))
			}
		}
	}
	if forEdit {
		scale.ManagedFields, err = f.Resource.replicaOwners(obj).ToSubresource()
	}
	return scale, err
}

func (r *Resource) replicasField() string { return "." + strings.Join(r.ReplicasPath, ".") }

// scaled returns a copy of old with the replicas that a Scale asks for.
func (r *Resource) scaled(old, wanted kinds.Object) (kinds.Object, error) {
	scale := wanted.(*autoscalingv1.Scale)
	if scale.Spec.Replicas == noReplicas && r.Custom != nil {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("the spec replicas field %q cannot be empty", r.replicasField()))
	}
	if faults := apivalidation.ValidateNonnegativeField(int64(scale.Spec.Replicas), field.NewPath("spec", "replicas")); len(faults) > 0 {
		return nil, apierrors.NewInvalid(scaleKind.GroupKind(), scale.Name, faults)
	}
	owners, err := r.replicaOwners(old).ToParent(scale.ManagedFields)
	if err != nil {
		return nil, err
	}
	obj := deepCopy(old)
	r.Scale.Set(obj, scale.Spec.Replicas)
	if r.Custom != nil {
		r.Default(obj) // setting the count may have made the objects that lead to it
	}
	obj.SetManagedFields(owners)
	return obj, nil
}

func (r *Resource) replicaOwners(obj kinds.Object) *managedfields.ScaleHandler {
	paths := managedfields.ResourcePathMappings{}
	for _, version := range r.Versions {
		var path fieldpath.Path
		if version.Scale != nil {
			for _, name := range version.ReplicasPath {
				path = append(path, fieldpath.PathElement{FieldName: &name})
			}
		}
		paths[version.GVK.GroupVersion().String()] = path
	}
	return managedfields.NewScaleHandler(obj.GetManagedFields(), r.GVK.GroupVersion(), paths)
}
