package registry

import (
	"context"
	"fmt"
	"maps"
	"net/http"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"skiff/master/kinds"
	"skiff/master/pods"
)

var bindingKind = corev1.SchemeGroupVersion.WithKind("Binding")

// addPodActions adds the binding and eviction subresources, and returns the
// older resource that also takes bindings.
func (r *Registry) addPodActions() *Resource {
	create := []string{"create"}
	pod := r.Of(kinds.Pods.Kind)
	pod.AddForm(&Form{Name: "binding", GVK: bindingKind, Verbs: create, Act: r.bind, Empty: func() runtime.Object { return &corev1.Binding{} }})
	pod.AddForm(&Form{Name: "eviction", GVK: evictionKind, Verbs: create, Act: r.evict, Empty: func() runtime.Object { return &policyv1.Eviction{} }})

	kind := &kinds.Kind{GVK: bindingKind, Singular: "binding"}
	kind.Traits = kinds.Traits{Resource: corev1.SchemeGroupVersion.WithResource("bindings"), Namespaced: true, Transient: true}
	bindings := newResource(kind, nil, func() kinds.Object { return &corev1.Binding{} })
	bindings.Forms[0].Act, bindings.Versions = r.bind, []*Resource{bindings}
	return bindings
}

// onPod turns a call to a binding or an eviction into one to its pod.
func (r *Registry) onPod(call *Call, action kinds.Object) (*Call, error) {
	if call.Name != "" && action.GetName() != call.Object {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("name in URL does not match name in %s object", call.GVK.Kind))
	}
	onPod := *call
	onPod.Form, onPod.Object = r.Of(kinds.Pods.Kind).Forms[0], action.GetName()
	return &onPod, nil
}

func created() *metav1.Status {
	return &metav1.Status{Status: metav1.StatusSuccess, Code: http.StatusCreated}
}

func (r *Registry) bind(ctx context.Context, call *Call, obj kinds.Object) (runtime.Object, error) {
	binding := obj.(*corev1.Binding)
	var faults field.ErrorList
	if kind := binding.Target.Kind; kind != "" && kind != "Node" {
		faults = append(faults, field.NotSupported(field.NewPath("target", "kind"), kind, []string{"Node", "<empty>"}))
	}
	if binding.Target.Name == "" {
		faults = append(faults, field.Required(field.NewPath("target", "name"), ""))
	}
	if len(faults) > 0 {
		return nil, apierrors.NewInvalid(bindingKind.GroupKind(), binding.Name, faults)
	}
	call, err := r.onPod(call, binding)
	if err != nil {
		return nil, err
	}
	_, err = untilSettled(func() (kinds.Object, error) {
		return r.amend(ctx, call, nil, func(pod kinds.Object) error { return assign(call, pod.(*corev1.Pod), binding) })
	})
	return created(), err
}

func assign(call *Call, pod *corev1.Pod, binding *corev1.Binding) error {
	switch {
	case binding.UID != "" && binding.UID != pod.UID:
		return call.conflict("Precondition failed: UID in precondition: %s, UID in object meta: %s", binding.UID, pod.UID)
	case binding.ResourceVersion != "" && binding.ResourceVersion != pod.ResourceVersion:
		return call.conflict(modifiedSince)
	case pod.DeletionTimestamp != nil:
		return call.conflict("pod %s is being deleted, cannot be assigned to a host", pod.Name)
	case pod.Spec.NodeName != "":
		return call.conflict("pod %s is already assigned to node %q", pod.Name, pod.Spec.NodeName)
	case len(pod.Spec.SchedulingGates) > 0:
		return call.conflict("pod %s has non-empty .spec.schedulingGates", pod.Name)
	}
	pod.Spec.NodeName, pod.Status.NominatedNodeName = binding.Target.Name, ""
	pod.Annotations, pod.Labels = overlaid(pod.Annotations, binding.Annotations), overlaid(pod.Labels, binding.Labels)
	pods.SetCondition(pod, corev1.PodCondition{Type: corev1.PodScheduled, Status: corev1.ConditionTrue})
	return nil
}

func overlaid(base, top map[string]string) map[string]string {
	if len(top) == 0 {
		return base
	}
	merged := map[string]string{}
	maps.Copy(merged, base)
	maps.Copy(merged, top)
	return merged
}
