package policies

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

type budgeter struct {
	registry *registry.Registry
	budgets  registry.Writer[*policyv1.PodDisruptionBudget]
	pods     store.View[*corev1.Pod]
	events   control.Recorder
}

func countBudgets(ctx context.Context, h *control.Host) {
	const name = "disruption-controller"
	b := budgeter{h.Registry, registry.WriterOf(h.Actor(name), kinds.PodDisruptionBudgets), store.ViewOf(h.Store, kinds.Pods), h.Recorder(name, kinds.PodDisruptionBudgets.Kind)}
	loop := control.Watch(ctx, h, name, 2, b.budgets.View, b.sync)
	b.pods.OnChange(ctx, func(old, pod *corev1.Pod) {
		if b.budgets.Table.Len() == 0 {
			return
		}
		for _, version := range control.Present(old, pod) {
			for _, budget := range b.budgets.List(version.Namespace) {
				if control.Selector(budget.Spec.Selector).Matches(labels.Set(version.Labels)) {
					loop.AddAfter(control.KeyOf(budget, budget), control.Gather(int(budget.Status.ExpectedPods)))
				}
			}
		}
	})
}

// sync reads the budget before the pods, so an eviction in between makes its write fail.
func (b budgeter) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	budget := b.budgets.Get(key.Namespace, key.Name)
	if budget == nil {
		return 0, nil
	}
	covered := b.pods.Select(key.Namespace, control.Selector(budget.Spec.Selector))
	status := policyv1.PodDisruptionBudgetStatus{ObservedGeneration: budget.Generation, Conditions: slices.Clone(budget.Status.Conditions)}
	for _, pod := range covered {
		if pod.DeletionTimestamp == nil && pods.Ready(pod) {
			status.CurrentHealthy++
		}
	}
	verdict := metav1.Condition{Type: policyv1.DisruptionAllowedCondition, Status: metav1.ConditionFalse, Reason: policyv1.InsufficientPodsReason, ObservedGeneration: budget.Generation}
	var problem error
	if status.ExpectedPods, status.DesiredHealthy, problem = b.expectations(budget.Spec, covered); problem != nil {
		verdict.Reason, verdict.Message = policyv1.SyncFailedReason, problem.Error()
	} else if status.ExpectedPods > 0 && status.CurrentHealthy > status.DesiredHealthy {
		status.DisruptionsAllowed, verdict.Status, verdict.Reason = status.CurrentHealthy-status.DesiredHealthy, metav1.ConditionTrue, policyv1.SufficientPodsReason
	}
	meta.SetStatusCondition(&status.Conditions, verdict)
	b.explain(budget, covered, problem)
	if equality.Semantic.DeepEqual(status, budget.Status) {
		return 0, nil
	}
	_, err := b.budgets.EditStatus(ctx, budget, func(budget *policyv1.PodDisruptionBudget) { budget.Status = status })
	return 0, err
}

// explain says why a budget may not do what was meant. The recorder folds repeats and limits floods.
func (b budgeter) explain(budget *policyv1.PodDisruptionBudget, covered []*corev1.Pod, problem error) {
	bare := slices.IndexFunc(covered, func(pod *corev1.Pod) bool { return metav1.GetControllerOfNoCopy(pod) == nil })
	switch {
	case problem != nil:
		b.events.Warning(budget, "CalculateExpectedPodCountFailed", "Failed to calculate the number of expected pods: %v", problem)
	case len(covered) == 0:
		b.events.Normal(budget, "NoPods", "No matching pods found")
	case bare >= 0 && !countsPods(budget.Spec):
		b.events.Warning(budget, "UnmanagedPods", "The pod %s has no controller to say how many there should be; give minAvailable as a number", covered[bare].Name)
	}
}

// countsPods holds if the budget needs no controller's number of replicas.
func countsPods(spec policyv1.PodDisruptionBudgetSpec) bool {
	return spec.MinAvailable != nil && spec.MinAvailable.Type == intstr.Int
}

func (b budgeter) expectations(spec policyv1.PodDisruptionBudgetSpec, covered []*corev1.Pod) (expected, healthy int32, err error) {
	switch {
	case spec.MinAvailable == nil && spec.MaxUnavailable == nil:
		return 0, 0, nil
	case countsPods(spec):
		return int32(len(covered)), spec.MinAvailable.IntVal, nil
	}
	scales := map[types.UID]int32{}
	for _, pod := range covered {
		if err := b.addScale(scales, pod); err != nil {
			return 0, 0, err
		}
	}
	for _, scale := range scales {
		expected += scale
	}
	if spec.MinAvailable != nil {
		least, err := intstr.GetScaledValueFromIntOrPercent(spec.MinAvailable, int(expected), true)
		return expected, int32(least), err
	}
	most, err := intstr.GetScaledValueFromIntOrPercent(spec.MaxUnavailable, int(expected), true)
	return expected, max(0, expected-int32(most)), err
}

// addScale records how many replicas obj's controller wants. A Deployment speaks for its ReplicaSets.
func (b budgeter) addScale(scales map[types.UID]int32, obj kinds.Object) error {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil {
		return nil
	}
	resource := b.registry.Catalog().FindKind(schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind())
	if resource == nil || resource.Scale == nil {
		return fmt.Errorf("%s does not implement the scale subresource", ref.Kind)
	}
	entry := resource.Table.Get(obj.GetNamespace(), ref.Name)
	if entry == nil || entry.Object == nil || entry.Object.GetUID() != ref.UID {
		return fmt.Errorf("found no controllers for %q", obj.GetName())
	}
	if _, deployed := control.ControllerOf(entry.Object, kinds.Deployments.Kind); deployed && resource.Kind == kinds.ReplicaSets.Kind {
		return b.addScale(scales, entry.Object)
	}
	scales[ref.UID], _, _ = resource.Scale.Get(entry.Object)
	return nil
}
