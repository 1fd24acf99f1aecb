package admission

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/admission"

	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

var permanentNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic}

func (c *Chain) checkNamespace(_ context.Context, request *registry.Request) error {
	if request.Resource.Kind == kinds.Namespaces.Kind && request.Operation == admission.Delete && slices.Contains(permanentNamespaces, request.Object) {
		return forbid(request, "this namespace may not be deleted")
	}
	_, err := c.openNamespace(request)
	return err
}

func stores(request *registry.Request) bool {
	return request.Operation == admission.Create && request.Act == nil
}

// openNamespace returns the namespace that a creation goes into, or nil for any other request.
func (c *Chain) openNamespace(request *registry.Request) (*store.Entry, error) {
	if !stores(request) || !request.Resource.Namespaced {
		return nil, nil
	}
	entry := c.store.Table(kinds.Namespaces.Kind).Get("", request.Namespace)
	switch {
	case entry == nil:
		return nil, apierrors.NewNotFound(corev1.Resource("namespaces"), request.Namespace)
	case entry.Err != nil:
		return nil, entry.Err
	case entry.Object.GetDeletionTimestamp() != nil:
		refusal := forbid(request, "unable to create new content in namespace %s because it is being terminated", request.Namespace)
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{
			Type: corev1.NamespaceTerminatingCause, Field: "metadata.namespace", Message: fmt.Sprintf("namespace %s is being terminated", request.Namespace),
		}}
		return nil, refusal
	}
	return entry, nil
}

// guardParents ties a creation to its namespace and definition, so that nothing
// can slip in behind the controller that empties them.
func (c *Chain) guardParents(_ context.Context, request *registry.Request) error {
	namespace, err := c.openNamespace(request)
	if namespace != nil {
		request.Guards = append(request.Guards, store.Guard{Table: c.store.Table(kinds.Namespaces.Kind), Entry: namespace})
	}
	if err != nil || !stores(request) || request.Resource.Custom == nil {
		return err
	}
	definitions := c.store.Table(kinds.CustomResourceDefinitions.Kind)
	definition := definitions.Get("", request.Resource.GroupResource().String())
	if definition == nil || definition.Object == nil || definition.Object.GetDeletionTimestamp() != nil {
		return forbid(request, "create not allowed while custom resource definition is terminating")
	}
	request.Guards = append(request.Guards, store.Guard{Table: definitions, Entry: definition})
	return nil
}
