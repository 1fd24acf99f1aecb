package registry

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/store"
)

const budgetRetrySeconds = 10

var evictionKind = policyv1.SchemeGroupVersion.WithKind("Eviction")

// evict deletes a pod and charges its disruption budget in one transaction.
func (r *Registry) evict(ctx context.Context, call *Call, obj kinds.Object) (runtime.Object, error) {
	options := ptr.Deref(obj.(*policyv1.Eviction).DeleteOptions, metav1.DeleteOptions{})
	if faults := validation.ValidateDeleteOptions(&options); len(faults) > 0 {
		return nil, apierrors.NewInvalid(metav1.SchemeGroupVersion.WithKind("DeleteOptions").GroupKind(), "", faults)
	}
	call, err := r.onPod(call, obj)
	if err != nil {
		return nil, err
	}
	call.DryRun = call.DryRun || slices.Contains(options.DryRun, metav1.DryRunAll)
	_, err = untilSettled(func() (Deletion, error) {
		entry, old, err := call.read()
		if err == nil {
			err = call.checkPreconditions(old, options.Preconditions)
		}
		if err != nil {
			return Deletion{}, err
		}
		pod := deepCopy(old).(*corev1.Pod)
		request := &Request{Call: call}
		if request.Ledgers, err = r.chargeBudget(pod); err != nil {
			return Deletion{}, err
		}
		if pod.DeletionTimestamp == nil {
			pods.MarkDisrupted(pod, "EvictionByEvictionAPI", "Eviction API: evicting")
		}
		return r.remove(ctx, request, entry, pod, &options)
	})
	return created(), err
}

func (r *Registry) chargeBudget(pod *corev1.Pod) ([]store.Write, error) {
	if !pods.Active(pod) || pod.Status.Phase == corev1.PodPending {
		return nil, nil
	}
	table := r.Store.Table(kinds.PodDisruptionBudgets.Kind)
	covering := slices.DeleteFunc(table.Select(store.Query{Namespace: pod.Namespace}).Entries, func(entry *store.Entry) bool {
		budget, readable := entry.Object.(*policyv1.PodDisruptionBudget)
		if !readable {
			return true
		}
		selector, err := metav1.LabelSelectorAsSelector(budget.Spec.Selector)
		return err != nil || !selector.Matches(labels.Set(pod.Labels))
	})
	if len(covering) == 0 {
		return nil, nil
	}
	if len(covering) > 1 {
		return nil, errors.New("this pod has more than one PodDisruptionBudget, which the eviction subresource does not support")
	}
	budget := covering[0].Object.(*policyv1.PodDisruptionBudget).DeepCopy()
	status := &budget.Status
	alwaysAllowed := ptr.Deref(budget.Spec.UnhealthyPodEvictionPolicy, "") == policyv1.AlwaysAllow
	switch {
	case !pods.Ready(pod) && (alwaysAllowed || status.DesiredHealthy > 0 && status.CurrentHealthy >= status.DesiredHealthy):
		return nil, nil
	case status.ObservedGeneration < budget.Generation:
		return nil, overBudget(budgetRetrySeconds, "The disruption budget %s is still being processed by the server.", budget.Name)
	case status.DisruptionsAllowed <= 0:
		return nil, overBudget(0, "The disruption budget %s needs %d healthy pods and has %d currently", budget.Name, status.DesiredHealthy, status.CurrentHealthy)
	}
	status.DisruptionsAllowed--
	return []store.Write{{Table: table, Old: covering[0], New: budget}}, nil
}

func overBudget(retrySeconds int, cause string, details ...any) error {
	refusal := apierrors.NewTooManyRequests("Cannot evict pod as it would violate the pod's disruption budget.", retrySeconds)
	refusal.ErrStatus.Details.Causes = []metav1.StatusCause{{Type: policyv1.DisruptionBudgetCause, Message: fmt.Sprintf(cause, details...)}}
	return refusal
}
