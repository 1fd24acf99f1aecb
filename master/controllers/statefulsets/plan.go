// Package statefulsets gives each ordinal of a StatefulSet one pod and its claims. Start at plan.
//
// A pod's name is its identity, so the API itself lets no second one exist, and a
// pod is replaced only once it has gone.
package statefulsets

import (
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/pods"
)

const (
	revisionLabel = appsv1.StatefulSetRevisionLabel
	// maxCreations bounds one sync.
	maxCreations = 500
)

// state is a StatefulSet with its pods.
type state struct {
	*appsv1.StatefulSet
	pods map[int]*corev1.Pod // by ordinal
	// Names of the revision that the set is leaving, and of the one that it is taking.
	current, update string
	now             time.Time
}

func ordinalOf(set *appsv1.StatefulSet, name string) (ordinal int, isMember bool) {
	ordinal, err := strconv.Atoi(strings.TrimPrefix(name, set.Name+"-"))
	return ordinal, err == nil && ordinal >= 0 && name == podName(set, ordinal)
}

func podName(set *appsv1.StatefulSet, ordinal int) string {
	return set.Name + "-" + strconv.Itoa(ordinal)
}

// bounds returns the first wanted ordinal, and the one after the last.
func (s state) bounds() (first, end int) {
	first = int(ptr.Deref(s.Spec.Ordinals, appsv1.StatefulSetOrdinals{}).Start)
	return first, first + int(*s.Spec.Replicas)
}

func (s state) wanted(ordinal int) bool {
	first, end := s.bounds()
	return first <= ordinal && ordinal < end
}

func (s state) available(pod *corev1.Pod) bool {
	if pod == nil {
		return false
	}
	available, _ := pods.Available(pod, s.Spec.MinReadySeconds, s.now)
	return available
}

func (s state) rolling() appsv1.RollingUpdateStatefulSetStrategy {
	return ptr.Deref(s.Spec.UpdateStrategy.RollingUpdate, appsv1.RollingUpdateStatefulSetStrategy{})
}

// revisionFor keeps the pods below the partition as they were.
func (s state) revisionFor(ordinal int) string {
	if first, _ := s.bounds(); ordinal < first+int(ptr.Deref(s.rolling().Partition, 0)) {
		return s.current
	}
	return s.update
}

// plan makes up the wanted pods, then removes the unwanted, then updates. An
// ordered set takes one step at a time, and only while all before it is well.
func (s state) plan() (create []int, remove []*corev1.Pod) {
	ordered := s.Spec.PodManagementPolicy != appsv1.ParallelPodManagement
	first, end := s.bounds()
	for ordinal := first; ordinal < end && len(create) < maxCreations; ordinal++ {
		pod := s.pods[ordinal]
		if pod == nil {
			create = append(create, ordinal)
		} else if pods.Finished(pod) && pod.DeletionTimestamp == nil {
			remove = append(remove, pod)
		}
		if ordered && !s.available(pod) {
			return create, remove
		}
	}
	unwanted := slices.DeleteFunc(slices.Sorted(maps.Keys(s.pods)), s.wanted)
	for i, ordinal := range slices.Backward(unwanted) {
		pod := s.pods[ordinal]
		othersWell := !slices.ContainsFunc(unwanted[:i], func(other int) bool { return !s.available(s.pods[other]) })
		if pod.DeletionTimestamp == nil && (!ordered || othersWell || s.available(pod)) {
			remove = append(remove, pod)
		}
		if ordered {
			return create, remove
		}
	}
	if len(create) == maxCreations {
		return create, remove
	}
	return create, append(remove, s.outdated()...)
}

// outdated returns the pods to replace now, from the highest down.
func (s state) outdated() (remove []*corev1.Pod) {
	if s.Spec.UpdateStrategy.Type == appsv1.OnDeleteStatefulSetStrategyType {
		return nil
	}
	first, end := s.bounds()
	allowed, _ := intstr.GetScaledValueFromIntOrPercent(ptr.To(ptr.Deref(s.rolling().MaxUnavailable, intstr.FromInt32(1))), end-first, false) // validated
	allowed = max(allowed, 1)
	room, underWay := allowed, 0
	for ordinal := first; ordinal < end; ordinal++ {
		if !s.available(s.pods[ordinal]) {
			room--
		}
	}
	for ordinal := end - 1; ordinal >= first+int(ptr.Deref(s.rolling().Partition, 0)) && underWay < allowed; ordinal-- {
		pod := s.pods[ordinal]
		stale := pod != nil && pods.Active(pod) && pod.Labels[revisionLabel] != s.update
		switch {
		case !s.available(pod): // replacing it costs no availability
			if underWay++; stale {
				remove = append(remove, pod)
			}
		case stale && room > 0:
			remove, room, underWay = append(remove, pod), room-1, underWay+1
		}
	}
	return remove
}

func (s state) status() (status appsv1.StatefulSetStatus, recheckIn time.Duration) {
	status = appsv1.StatefulSetStatus{ObservedGeneration: s.Generation, CurrentRevision: s.current, UpdateRevision: s.update, Conditions: s.Status.Conditions}
	count := func(counter *int32, holds bool) {
		if holds {
			*counter++
		}
	}
	for _, pod := range s.pods {
		available, in := pods.Available(pod, s.Spec.MinReadySeconds, s.now)
		recheckIn = control.Sooner(recheckIn, in)
		status.Replicas++
		count(&status.ReadyReplicas, pods.Ready(pod))
		count(&status.AvailableReplicas, available)
		count(&status.CurrentReplicas, pod.DeletionTimestamp == nil && pod.Labels[revisionLabel] == s.current)
		count(&status.UpdatedReplicas, pod.DeletionTimestamp == nil && pod.Labels[revisionLabel] == s.update)
	}
	if wanted := *s.Spec.Replicas; status.Replicas == wanted && status.UpdatedReplicas == wanted && status.ReadyReplicas == wanted {
		status.CurrentRevision, status.CurrentReplicas = s.update, wanted
	}
	return status, recheckIn
}
