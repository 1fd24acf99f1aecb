package scheduler

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/storage"
	"skiff/master/store"
)

// observe keeps the cluster and the queue in step with the view.
func (s *scheduler) observe(ctx context.Context, view *store.Store) {
	namespaces := store.ViewOf(view, kinds.Namespaces)
	s.cluster.namespaceLabels = func(name string) labels.Set {
		if namespace := namespaces.Get("", name); namespace != nil {
			return namespace.Labels
		}
		return nil
	}
	s.cluster.depot = newDepot(view)
	namespaces.OnChange(ctx, locked(s, func(old, namespace *corev1.Namespace) {
		if old == nil || namespace == nil || !maps.Equal(old.Labels, namespace.Labels) {
			clear(s.cluster.tallies)
			s.queue.retryParked(crowding | otherPods)
		}
	}))
	s.observeStorage(ctx)
	store.ViewOf(view, kinds.PodDisruptionBudgets).OnChange(ctx, locked(s, s.budgetChanged))
	store.ViewOf(view, kinds.Nodes).OnChange(ctx, locked(s, s.nodeChanged))
	s.pods.OnChange(ctx, locked(s, s.podChanged))
}

func locked[T kinds.Object](s *scheduler, handle func(old, obj T)) func(old, obj T) {
	return func(old, obj T) {
		s.mu.Lock()
		defer s.mu.Unlock()
		handle(old, obj)
	}
}

// followSettings keeps the last good settings while the ConfigMap's are faulty.
func (s *scheduler) followSettings(ctx context.Context, h *control.Host, fallback Settings) {
	events := h.Recorder(corev1.DefaultSchedulerName, kinds.ConfigMaps.Kind)
	store.ViewOf(h.Store, kinds.ConfigMaps).OnChange(ctx, func(old, object *corev1.ConfigMap) {
		if control.KeyOf(old, object) != settingsMap {
			return
		}
		settings := fallback
		if object != nil {
			var err error
			if settings, err = settingsIn(object); err != nil {
				events.Warning(object, "InvalidSettings", "The scheduler keeps its settings: %v", err)
				return
			}
			events.Normal(object, "SettingsApplied", "The scheduler uses these settings")
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		s.cluster.settings = settings
	})
}

func (s *scheduler) budgetChanged(old, declared *policyv1.PodDisruptionBudget) {
	key, all := control.KeyOf(old, declared), s.cluster.budgets
	if all[key.Namespace] == nil {
		all[key.Namespace] = map[string]*budget{}
	}
	if declared != nil {
		all[key.Namespace][key.Name] = &budget{control.Selector(declared.Spec.Selector), declared.Status.DisruptionsAllowed}
	} else if delete(all[key.Namespace], key.Name); len(all[key.Namespace]) == 0 {
		delete(all, key.Namespace)
	}
}

func (s *scheduler) nodeChanged(old, node *corev1.Node) {
	same := equality.Semantic.DeepEqual
	mayFit := old == nil || node == nil || !maps.Equal(old.Labels, node.Labels) || !same(old.Spec, node.Spec) || !same(old.Status.Allocatable, node.Status.Allocatable) ||
		storage.MakesLocal(old) != storage.MakesLocal(node)
	if mayFit || !same(old.Status.Images, node.Status.Images) {
		s.cluster.setNode(control.Latest(old, node).Name, node)
	}
	if mayFit {
		s.queue.retryParked(anyCause)
	}
}

func (s *scheduler) podChanged(old, pod *corev1.Pod) {
	uid := control.Latest(old, pod).UID
	before := s.cluster.tenants[uid]
	switch {
	case pod != nil && pod.Spec.NodeName != "" && !pods.Finished(pod):
		s.queue.drop(uid)
		placed := newTenant(pod, before)
		s.cluster.place(placed, pod.Spec.NodeName)
		if before != nil && placed.frees(before) {
			s.queue.retryParked(crowding | otherPods)
		} else if before == nil || before.nominee {
			s.arrived(placed)
		}
	case pod != nil && pods.Active(pod) && pod.Spec.SchedulerName == corev1.DefaultSchedulerName && len(pod.Spec.SchedulingGates) == 0:
		s.queue.offer(pod, old == nil || old.Generation != pod.Generation || !maps.Equal(old.Labels, pod.Labels))
	default:
		s.queue.drop(uid)
		if s.cluster.remove(uid); before != nil {
			s.queue.retryParked(crowding | otherPods)
		}
	}
}

// frees reports whether the pod has changed in a way that may let another in.
func (t *tenant) frees(before *tenant) bool {
	return t.host.name != before.host.name || t.leaving() != before.leaving() || !maps.Equal(t.pod.Labels, before.pod.Labels) ||
		t.requests.cpu < before.requests.cpu || t.requests.memory < before.requests.memory
}

// arrived wakes the pods that wait for such a one.
func (s *scheduler) arrived(t *tenant) {
	for _, c := range s.queue.parked {
		if c.causes&otherPods != 0 && slices.ContainsFunc(c.counted, func(g group) bool { return s.cluster.picks(g, t.pod) }) {
			s.queue.retry(c)
		}
	}
}
