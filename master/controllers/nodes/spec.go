package nodes

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/ranges"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const controllerName = "node-controller"

// conditionTaints gives the taint that keeps pods away while each condition holds.
var conditionTaints = map[corev1.NodeConditionType]string{
	corev1.NodeMemoryPressure: corev1.TaintNodeMemoryPressure, corev1.NodeDiskPressure: corev1.TaintNodeDiskPressure,
	corev1.NodePIDPressure: corev1.TaintNodePIDPressure, corev1.NodeNetworkUnavailable: corev1.TaintNodeNetworkUnavailable,
}

// keeper owns the parts of a node's spec that follow from the cluster.
type keeper struct {
	nodes    registry.Writer[*corev1.Node]
	events   control.Recorder
	podRange ranges.Prefixes

	mu       sync.Mutex
	promised map[string]ranges.Prefixes // by node, until the write has returned
}

// Start runs the controllers.
func Start(ctx context.Context, h *control.Host, tunnels Tunnels, podRange ranges.Prefixes) {
	k := &keeper{nodes: registry.WriterOf(h.Actor(controllerName), kinds.Nodes), events: h.Recorder(controllerName, kinds.Nodes.Kind), podRange: podRange, promised: map[string]ranges.Prefixes{}}
	loop := control.Watch(ctx, h, "node", 8, k.nodes.View, k.sync)
	k.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		if old == nil || node != nil && IsReady(old) == IsReady(node) {
			return
		}
		for _, other := range k.nodes.List("") {
			if !IsReady(other) || other.Spec.PodCIDR == "" {
				loop.AddAfter(control.Key{Name: other.Name}, 100*time.Millisecond)
			}
		}
	})
	watchLiveness(ctx, h, tunnels)
	evictByTaints(ctx, h)
}

// IsReady reports whether the node last said that it can run pods.
func IsReady(node *corev1.Node) bool { return readiness(node).Status == corev1.ConditionTrue }

// OutOfService holds once an operator has vouched that the node is off.
func OutOfService(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return taint.Key == corev1.TaintNodeOutOfService }) && !IsReady(node)
}

func (k *keeper) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	node := k.nodes.Get("", key.Name)
	if node == nil {
		return 0, nil
	}
	evict := !IsReady(node) && !lostWithMost(node, k.nodes.List(""))
	taints, changed := taintsFor(node, evict, metav1.Now())
	var given []string
	if node.Spec.PodCIDR == "" && k.podRange.IsValid() {
		defer k.settle(node.Name)
		if free, err := k.promise(node.Name); err != nil {
			k.events.Warning(node, "CIDRNotAvailable", "%v", err)
		} else {
			given, changed = free.Strings(), true
		}
	}
	if !changed {
		return 0, nil
	}
	_, err := k.nodes.Edit(ctx, node, func(node *corev1.Node) {
		if node.Spec.Taints = taints; given != nil {
			node.Spec.PodCIDR, node.Spec.PodCIDRs = given[0], given
		}
	})
	return 0, err
}

// lostWithMost reports whether the node went down together with more nodes than
// are left. The fault is then likelier here than there, and evicting helps nobody.
func lostWithMost(node *corev1.Node, all []*corev1.Node) bool {
	const together = time.Minute
	left, lost := 0, 0
	for _, other := range all {
		if IsReady(other) {
			left++
		} else if readiness(other).LastTransitionTime.Sub(readiness(node).LastTransitionTime.Time).Abs() < together {
			lost++
		}
	}
	return lost > left
}

func (k *keeper) promise(name string) (free ranges.Prefixes, err error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	taken := slices.Collect(maps.Values(k.promised))
	for _, node := range k.nodes.List("") {
		taken = append(taken, ranges.PodRangesOf(node))
	}
	for i, whole := range k.podRange.All() {
		for index := 0; !free[i].IsValid(); index++ {
			if index == ranges.Shares(whole) {
				return ranges.Prefixes{}, fmt.Errorf("every /%d of the pod range %s belongs to a node", ranges.Share(whole, 0).Bits(), whole)
			}
			if share := ranges.Share(whole, index); !slices.ContainsFunc(taken, func(own ranges.Prefixes) bool { return own[0].Overlaps(share) || own[1].Overlaps(share) }) {
				free[i] = share
			}
		}
	}
	k.promised[name] = free
	return free, nil
}

func (k *keeper) settle(name string) {
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.promised, name)
}

// taintsFor returns the node's taints with those that its state calls for, and without the lapsed ones.
func taintsFor(node *corev1.Node, evict bool, now metav1.Time) (taints []corev1.Taint, changed bool) {
	const noSchedule, noExecute = corev1.TaintEffectNoSchedule, corev1.TaintEffectNoExecute
	taints = slices.Clone(node.Spec.Taints)
	keep := func(key string, effect corev1.TaintEffect, wanted bool) {
		index := slices.IndexFunc(taints, func(taint corev1.Taint) bool { return taint.Key == key && taint.Effect == effect })
		if wanted && index < 0 {
			taints, changed = append(taints, corev1.Taint{Key: key, Effect: effect, TimeAdded: &now}), true
		} else if !wanted && index >= 0 {
			taints, changed = slices.Delete(taints, index, index+1), true
		}
	}
	ready := readiness(node).Status
	keep(corev1.TaintNodeNotReady, noSchedule, ready == corev1.ConditionFalse || ready == "")
	keep(corev1.TaintNodeNotReady, noExecute, ready == corev1.ConditionFalse && evict)
	keep(corev1.TaintNodeUnreachable, noSchedule, ready == corev1.ConditionUnknown)
	keep(corev1.TaintNodeUnreachable, noExecute, ready == corev1.ConditionUnknown && evict)
	keep(corev1.TaintNodeUnschedulable, noSchedule, node.Spec.Unschedulable)
	for conditionType, key := range conditionTaints {
		keep(key, noSchedule, slices.ContainsFunc(node.Status.Conditions, func(condition corev1.NodeCondition) bool {
			return condition.Type == conditionType && condition.Status == corev1.ConditionTrue
		}))
	}
	return taints, changed
}
