// Package daemonsets runs a DaemonSet's pod on each node that it fits. Start at plan.
package daemonsets

import (
	"cmp"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/pods"
)

const hashLabel = appsv1.DefaultDaemonSetUniqueLabelKey

// site is a node with the set's pods that are on it, or meant for it.
type site struct {
	node string
	// A pod may stay on a node that takes no new one.
	wanted, mayStay bool
	pods            []*corev1.Pod
}

// state is a DaemonSet with its sites.
type state struct {
	*appsv1.DaemonSet
	sites []site
	hash  string
	now   time.Time
}

// occupants returns the site's oldest active pod of the current template, the
// oldest of any other, and the rest of the active ones.
func (s state) occupants(at site) (current, old *corev1.Pod, extra []*corev1.Pod) {
	for _, pod := range slices.SortedFunc(slices.Values(at.pods), func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(b.Spec.NodeName, a.Spec.NodeName), a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	}) {
		switch isCurrent := pod.Labels[hashLabel] == s.hash; {
		case !pods.Active(pod):
		case isCurrent && current == nil:
			current = pod
		case !isCurrent && old == nil:
			old = pod
		default:
			extra = append(extra, pod)
		}
	}
	return current, old, extra
}

func (s state) available(pod *corev1.Pod) bool {
	if pod == nil {
		return false
	}
	available, _ := pods.Available(pod, s.Spec.MinReadySeconds, s.now)
	return available
}

// slack is how many nodes may have two pods, and how many none that is available.
func (s state) slack() (surge, unavailable int) {
	limits := s.Spec.UpdateStrategy.RollingUpdate
	if s.Spec.UpdateStrategy.Type != appsv1.RollingUpdateDaemonSetStrategyType || limits == nil {
		return 0, 0
	}
	wanted := 0
	for _, at := range s.sites {
		if at.wanted {
			wanted++
		}
	}
	// Validation has checked both.
	surge, _ = intstr.GetScaledValueFromIntOrPercent(ptr.To(ptr.Deref(limits.MaxSurge, intstr.IntOrString{})), wanted, true)
	unavailable, _ = intstr.GetScaledValueFromIntOrPercent(limits.MaxUnavailable, wanted, true)
	if surge == 0 {
		unavailable = max(unavailable, 1)
	}
	return surge, unavailable
}

// plan returns the nodes that need a pod of the current template, and the pods to delete.
func (s state) plan() (create []string, remove []*corev1.Pod) {
	surge, unavailable := s.slack()
	rolling, surging := surge+unavailable > 0, surge > 0
	var healthyOld []*corev1.Pod
	for _, at := range s.sites {
		current, old, extra := s.occupants(at)
		remove = append(remove, extra...)
		// Without surge a new pod waits for the last to go, since they may want the same host port.
		blocked := false
		for _, pod := range at.pods {
			if pod.DeletionTimestamp == nil && (pods.Finished(pod) || !at.mayStay && (pod == current || pod == old)) {
				remove = append(remove, pod)
			}
			blocked = blocked || !pods.Active(pod) && !surging
		}
		switch {
		case !at.wanted:
		case current != nil && old != nil && (!surging || s.available(current)):
			remove = append(remove, old)
		case current != nil && old != nil:
			surge--
		case old == nil:
			if current == nil && !blocked {
				create = append(create, at.node)
			}
			if !s.available(current) {
				unavailable--
			}
		case !rolling:
		case s.available(old):
			healthyOld = append(healthyOld, old)
		case surging:
			create = append(create, at.node)
		default:
			remove, unavailable = append(remove, old), unavailable-1
		}
	}
	if !surging {
		return create, append(remove, healthyOld[:max(0, min(unavailable, len(healthyOld)))]...)
	}
	for _, old := range healthyOld[:max(0, min(surge, len(healthyOld)))] {
		create = append(create, nodeOf(old))
	}
	return create, remove
}

func (s state) status() (status appsv1.DaemonSetStatus, recheckIn time.Duration) {
	status = appsv1.DaemonSetStatus{ObservedGeneration: s.Generation, Conditions: s.Status.Conditions}
	count := func(counter *int32, holds bool) {
		if holds {
			*counter++
		}
	}
	for _, at := range s.sites {
		current, old, _ := s.occupants(at)
		for _, pod := range at.pods {
			_, in := pods.Available(pod, s.Spec.MinReadySeconds, s.now)
			recheckIn = control.Sooner(recheckIn, in)
		}
		count(&status.NumberMisscheduled, !at.wanted && cmp.Or(old, current) != nil)
		if !at.wanted {
			continue
		}
		status.DesiredNumberScheduled++
		if serving := cmp.Or(old, current); serving != nil {
			status.CurrentNumberScheduled++
			count(&status.NumberReady, pods.Ready(serving))
			count(&status.NumberAvailable, s.available(serving))
			count(&status.UpdatedNumberScheduled, serving == current)
		}
	}
	status.NumberUnavailable = status.DesiredNumberScheduled - status.NumberAvailable
	return status, recheckIn
}
