package scheduler

import (
	"context"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/store"
)

func anyPod(*corev1.Pod) bool { return true }

func dependsOnOthers(pod *corev1.Pod) bool {
	return pod.Spec.Affinity != nil || len(pod.Spec.TopologySpreadConstraints) > 0
}

// observe keeps the cluster and the queue in step with the view.
func (s *scheduler) observe(ctx context.Context, view *store.Store) {
	namespaces, claims := store.ViewOf(view, kinds.Namespaces), store.ViewOf(view, kinds.PersistentVolumeClaims)
	s.cluster.budgets = store.ViewOf(view, kinds.PodDisruptionBudgets).List
	s.cluster.namespaceLabels = func(name string) labels.Set {
		if namespace := namespaces.Get("", name); namespace != nil {
			return namespace.Labels
		}
		return nil
	}
	s.cluster.claimProblem = func(namespace, name string) string {
		switch claim := claims.Get(namespace, name); {
		case claim == nil:
			return fmt.Sprintf("persistentvolumeclaim %q not found", name)
		case claim.DeletionTimestamp != nil:
			return fmt.Sprintf("persistentvolumeclaim %q is being deleted", name)
		case claim.Status.Phase != corev1.ClaimBound:
			return "pod has unbound immediate PersistentVolumeClaims"
		}
		return ""
	}
	retry := func(*store.Table, kinds.Object, kinds.Object) {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.queue.retryParked(anyPod)
	}
	namespaces.Table.OnChange(ctx, retry)
	claims.Table.OnChange(ctx, retry)
	store.ViewOf(view, kinds.Nodes).OnChange(ctx, s.nodeChanged)
	s.pods.OnChange(ctx, s.podChanged)
}

func (s *scheduler) nodeChanged(old, node *corev1.Node) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cluster.setNode(control.Latest(old, node).Name, node)
	if len(s.queue.parked) > 0 && (old == nil || node == nil || !maps.Equal(old.Labels, node.Labels) ||
		!equality.Semantic.DeepEqual(old.Spec, node.Spec) || !equality.Semantic.DeepEqual(old.Status.Allocatable, node.Status.Allocatable)) {
		s.queue.retryParked(anyPod)
	}
}

func (s *scheduler) podChanged(old, pod *corev1.Pod) {
	var placed *tenant
	if pod != nil && pod.Spec.NodeName != "" && !pods.Finished(pod) {
		placed = newTenant(pod)
	}
	uid := control.Latest(old, pod).UID
	relabelled := old == nil || pod == nil || !maps.Equal(old.Labels, pod.Labels)
	s.mu.Lock()
	defer s.mu.Unlock()
	before := s.cluster.tenants[uid]
	switch {
	case placed != nil:
		s.queue.drop(uid)
		s.cluster.place(placed, pod.Spec.NodeName)
		if before != nil && (relabelled || !equality.Semantic.DeepEqual(before.pod.DeletionTimestamp, pod.DeletionTimestamp) ||
			before.requests.cpu > placed.requests.cpu || before.requests.memory > placed.requests.memory) {
			s.queue.retryParked(anyPod)
		} else if old == nil || old.Spec.NodeName == "" {
			s.queue.retryParked(dependsOnOthers)
		}
	case pod != nil && pods.Active(pod) && pod.Spec.SchedulerName == corev1.DefaultSchedulerName && len(pod.Spec.SchedulingGates) == 0:
		s.queue.offer(pod, relabelled || old.Generation != pod.Generation)
	default:
		s.queue.drop(uid)
		if s.cluster.remove(uid); before != nil {
			s.queue.retryParked(anyPod)
		}
	}
}
