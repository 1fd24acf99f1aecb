// Package deployments rolls a Deployment's pods from one template to the next,
// by sizing a ReplicaSet for each. Start at plan.
package deployments

import (
	"math"
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"
)

// rollout is a Deployment with its ReplicaSets.
type rollout struct {
	*appsv1.Deployment
	// sets are oldest first, except that current comes last.
	sets []*appsv1.ReplicaSet
	// current has the Deployment's template. It is nil only while none may be made.
	current *appsv1.ReplicaSet
}

func (r rollout) old() []*appsv1.ReplicaSet {
	if r.current == nil {
		return r.sets
	}
	return r.sets[:len(r.sets)-1]
}

func (r rollout) wanted() int32 { return *r.Spec.Replicas }

// slack is how many pods there may be over, and how many available ones under, the wanted number.
func (r rollout) slack() (surge, unavailable int32) {
	limits := r.Spec.Strategy.RollingUpdate
	if limits == nil || r.wanted() == 0 {
		return 0, 0
	}
	// Validation has checked both.
	over, _ := intstr.GetScaledValueFromIntOrPercent(limits.MaxSurge, int(r.wanted()), true)
	under, _ := intstr.GetScaledValueFromIntOrPercent(limits.MaxUnavailable, int(r.wanted()), false)
	if over == 0 && under == 0 {
		under = 1
	}
	return int32(min(over, math.MaxInt32-int(r.wanted()))), int32(min(under, int(r.wanted()))) //nolint:gosec // bounded here
}

// plan returns the next size of each of the sets.
func (r rollout) plan() []int32 {
	sizes := make([]int32, len(r.sets))
	for i, set := range r.sets {
		sizes[i] = *set.Spec.Replicas
	}
	switch {
	case r.DeletionTimestamp != nil, len(sizes) == 0:
	case r.Spec.Paused, r.resized():
		r.resize(sizes)
	case r.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType:
		clear(sizes[:len(r.old())])
		if r.current != nil && !slices.ContainsFunc(r.old(), hasPods) {
			sizes[len(sizes)-1] = r.wanted()
		}
	default:
		r.roll(sizes)
	}
	return sizes
}

// hasPods holds until the set's own controller has seen the last one go.
func hasPods(set *appsv1.ReplicaSet) bool {
	return *set.Spec.Replicas > 0 || set.Status.ObservedGeneration < set.Generation || set.Status.Replicas+ptr.Deref(set.Status.TerminatingReplicas, 0) > 0
}

// resized reports whether the wanted number has changed since the sets were sized.
func (r rollout) resized() bool {
	return slices.ContainsFunc(r.sets, func(set *appsv1.ReplicaSet) bool {
		sizedFor, known := set.Annotations[desiredAnnotation]
		return *set.Spec.Replicas > 0 && known && sizedFor != strconv.Itoa(int(r.wanted()))
	})
}

func sum(sizes []int32) (total int32) {
	for _, size := range sizes {
		total += size
	}
	return total
}

// resize spreads a new number over the sets in proportion, without moving the rollout on.
func (r rollout) resize(sizes []int32) {
	total, largest := sum(sizes), len(sizes)-1
	for i, size := range sizes {
		if size > sizes[largest] {
			largest = i
		}
	}
	if sizes[largest] == total {
		sizes[largest] = r.wanted()
		return
	}
	if !r.resized() {
		return
	}
	surge, _ := r.slack()
	allowed := r.wanted() + surge
	for i, size := range sizes {
		// Each goes by the bound that it was sized under, since only some may have been written at the last try.
		before, err := strconv.Atoi(r.sets[i].Annotations[maxAnnotation])
		if err != nil || before < int(size) {
			before = int(total)
		}
		sizes[i] = int32(math.Round(float64(size) * float64(allowed) / float64(max(before, 1))))
	}
	// What rounding has left over goes to the largest, and what it has added comes from the largest that there then is.
	sizes[largest] += max(0, allowed-sum(sizes))
	for sum(sizes) > allowed {
		sizes[slices.Index(sizes, slices.Max(sizes))]--
	}
}

// roll grows the current set as far as the surge allows, and shrinks the old
// ones as far as availability does.
func (r rollout) roll(sizes []int32) {
	surge, unavailable := r.slack()
	last := len(sizes) - 1
	room := r.wanted() + surge - sum(sizes)
	for i, set := range r.old() {
		// Room is free only once the set's own controller has deleted the pods.
		if room -= max(0, set.Status.Replicas-sizes[i]); set.Status.ObservedGeneration < set.Generation {
			room = min(room, 0)
		}
	}
	sizes[last] = min(r.wanted(), sizes[last]+max(0, room))
	// A set's status may still count pods that its spec has given up.
	available := make([]int32, len(sizes))
	for i, set := range r.sets {
		available[i] = min(set.Status.AvailableReplicas, sizes[i])
	}
	least := r.wanted() - unavailable
	// Unavailable old pods go first, but only as new ones prove themselves.
	removable := sum(sizes[:last]) + available[last] - least
	spare := sum(available) - least
	for i := range last {
		cut := max(0, min(removable, sizes[i]-available[i]))
		sizes[i], removable = sizes[i]-cut, removable-cut
	}
	for i := range last {
		cut := max(0, min(spare, sizes[i]))
		sizes[i], spare = sizes[i]-cut, spare-cut
	}
}

// expired returns the old sets past the history limit.
func (r rollout) expired() []*appsv1.ReplicaSet {
	old := slices.SortedFunc(slices.Values(r.old()), byRevision)
	excess := len(old) - int(ptr.Deref(r.Spec.RevisionHistoryLimit, math.MaxInt32))
	return slices.DeleteFunc(old[:max(0, excess)], func(set *appsv1.ReplicaSet) bool { return hasPods(set) || set.DeletionTimestamp != nil })
}
