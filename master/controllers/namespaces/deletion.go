// Package namespaces furnishes each namespace with what its pods need, and
// empties it when it is deleted.
package namespaces

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// gatherDeletions spares a large namespace a recount for every object that goes.
const gatherDeletions = 50 * time.Millisecond

type emptier struct {
	actor      registry.Actor
	namespaces registry.Writer[*corev1.Namespace]
}

// remainder counts what is left in a namespace.
type remainder struct {
	byResource, byFinalizer map[string]int
}

func empty(ctx context.Context, h *control.Host) {
	actor := h.Actor("namespace-controller")
	e := emptier{actor, registry.WriterOf(actor, kinds.Namespaces)}
	loop := control.Watch(ctx, h, "namespace", 4, e.namespaces.View, e.sync)
	h.Store.OnChange(ctx, func(_ *store.Table, old, obj kinds.Object) {
		if obj != nil || old.GetNamespace() == "" {
			return
		}
		if namespace := e.namespaces.Get("", old.GetNamespace()); namespace != nil && namespace.DeletionTimestamp != nil {
			loop.AddAfter(control.Key{Name: namespace.Name}, gatherDeletions)
		}
	})
}

func (e emptier) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	namespace := e.namespaces.Get("", key.Name)
	if namespace == nil || namespace.DeletionTimestamp == nil || !slices.Contains(namespace.Spec.Finalizers, corev1.FinalizerKubernetes) {
		return 0, nil
	}
	s, left := e.actor.Registry.Store, remainder{map[string]int{}, map[string]int{}}
	// Pods go first, so that none runs on without its policies and secrets.
	err := e.clear(ctx, s.Table(kinds.Pods.Kind), key.Name, left)
	if err == nil && len(left.byResource) == 0 {
		for _, table := range s.Tables() {
			err = errors.Join(err, e.clear(ctx, table, key.Name, left))
		}
	}
	if conditions := left.conditions(namespace.Status.Conditions, err); !equality.Semantic.DeepEqual(conditions, namespace.Status.Conditions) {
		var statusErr error
		namespace, statusErr = e.namespaces.EditStatus(ctx, namespace, func(namespace *corev1.Namespace) { namespace.Status.Conditions = conditions })
		err = errors.Join(err, statusErr)
	}
	if err != nil || len(left.byResource) > 0 {
		return 0, err
	}
	_, err = e.namespaces.EditPart(ctx, "finalize", namespace, func(namespace *corev1.Namespace) {
		namespace.Spec.Finalizers = slices.DeleteFunc(namespace.Spec.Finalizers, func(name corev1.FinalizerName) bool { return name == corev1.FinalizerKubernetes })
	})
	return 0, err
}

func (e emptier) clear(ctx context.Context, table *store.Table, namespace string, left remainder) error {
	resource, inside := e.actor.Registry.ForTable(table), store.Query{Namespace: namespace}
	if resource == nil {
		return nil
	}
	err := control.Each(table.Select(inside).Entries, func(entry *store.Entry) error {
		if entry.Err != nil || entry.Object.GetDeletionTimestamp() != nil {
			return entry.Err
		}
		return e.actor.Delete(ctx, resource, entry.Object, metav1.DeleteOptions{PropagationPolicy: new(metav1.DeletePropagationBackground)})
	})
	for _, entry := range table.Select(inside).Entries {
		if left.byResource[table.Resource.Resource+"."+table.Resource.Group]++; entry.Object != nil {
			for _, finalizer := range entry.Object.GetFinalizers() {
				left.byFinalizer[finalizer]++
			}
		}
	}
	return err
}

// conditions tell someone who waits what the deletion waits for.
func (r remainder) conditions(old []corev1.NamespaceCondition, failure error) (conditions []corev1.NamespaceCondition) {
	add := func(conditionType corev1.NamespaceConditionType, fine, troubled, lead, trouble string) {
		condition := corev1.NamespaceCondition{Type: conditionType, Status: corev1.ConditionFalse, Reason: fine, LastTransitionTime: metav1.Now()}
		if trouble != "" {
			condition.Status, condition.Reason, condition.Message = corev1.ConditionTrue, troubled, lead+trouble
		}
		for _, before := range old {
			if before.Type == conditionType && before.Status == condition.Status {
				condition.LastTransitionTime = before.LastTransitionTime
			}
		}
		conditions = append(conditions, condition)
	}
	var problem string
	if failure != nil {
		problem = failure.Error()
	}
	add(corev1.NamespaceDeletionContentFailure, "ContentDeleted", "ContentDeletionFailed", "Failed to delete all resource types: ", problem)
	add(corev1.NamespaceContentRemaining, "ContentRemoved", "SomeResourcesRemain", "Some resources are remaining: ", tally(r.byResource, "has"))
	add(corev1.NamespaceFinalizersRemaining, "ContentHasNoFinalizers", "SomeFinalizersRemain", "Some content in the namespace has finalizers remaining: ", tally(r.byFinalizer, "in"))
	return conditions
}

func tally(counts map[string]int, link string) string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		parts = append(parts, fmt.Sprintf("%s %s %d resource instances", name, link, counts[name]))
	}
	return strings.Join(parts, ", ")
}
