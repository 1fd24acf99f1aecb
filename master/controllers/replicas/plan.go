// Package replicas keeps the pods of ReplicaSets and ReplicationControllers at their number.
package replicas

import (
	"cmp"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/control"
	"skiff/master/pods"
)

// maxChanges bounds one sync, so that a change of mind takes effect soon. It
// grows with the set, since each sync reads all of the pods.
func maxChanges(active int) int { return max(500, active/4) }

// wish is the spec that the two kinds share.
type wish struct {
	replicas, observed int32
	selector           labels.Selector
	template           *corev1.PodTemplateSpec
	minReady           int32 // seconds
}

// census is the status that they share.
type census struct {
	replicas, fullyLabeled, ready, available, terminating int32
	// recheckIn is when the next ready pod becomes available.
	recheckIn time.Duration
}

// plan says how many pods to create, and which to delete.
func plan(wanted int32, owned []*corev1.Pod) (create int, remove []*corev1.Pod) {
	active := slices.DeleteFunc(slices.Clone(owned), func(pod *corev1.Pod) bool { return !pods.Active(pod) })
	if len(active) <= int(wanted) {
		return min(int(wanted)-len(active), maxChanges(len(active))), nil
	}
	slices.SortFunc(active, func(a, b *corev1.Pod) int { return cmp.Or(compareWorth(a, b), compareAge(a, b)) })
	// A pod's depth is how many more deserving ones share its node. The deepest go first, which keeps the rest spread.
	depth, onNode := map[*corev1.Pod]int{}, map[string]int{}
	for _, pod := range slices.Backward(active) {
		depth[pod] = onNode[pod.Spec.NodeName]
		onNode[pod.Spec.NodeName]++
	}
	slices.SortStableFunc(active, func(a, b *corev1.Pod) int { return cmp.Or(compareWorth(a, b), cmp.Compare(depth[b], depth[a])) })
	return 0, active[:min(len(active)-int(wanted), maxChanges(len(active)))]
}

// compareWorth puts first the pod that has come least far, or that its user values least.
func compareWorth(a, b *corev1.Pod) int {
	return cmp.Or(cmp.Compare(progress(a), progress(b)), cmp.Compare(deletionCost(a), deletionCost(b)))
}

func compareAge(a, b *corev1.Pod) int {
	return cmp.Or(pods.ReadySince(b).Compare(pods.ReadySince(a)), cmp.Compare(restarts(b), restarts(a)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
}

func progress(pod *corev1.Pod) int {
	switch {
	case pod.Spec.NodeName == "":
		return 0
	case pod.Status.Phase != corev1.PodRunning:
		return 1
	case !pods.Ready(pod):
		return 2
	}
	return 3
}

func deletionCost(pod *corev1.Pod) (cost int) {
	if text, has := pod.Annotations[corev1.PodDeletionCost]; has {
		cost, _ = strconv.Atoi(text) // validation has checked it
	}
	return cost
}

func restarts(pod *corev1.Pod) (most int32) {
	for _, container := range pod.Status.ContainerStatuses {
		most = max(most, container.RestartCount)
	}
	return most
}

func count(w wish, owned []*corev1.Pod, now time.Time) (c census) {
	templateLabels := labels.SelectorFromValidatedSet(w.template.Labels)
	for _, pod := range owned {
		if !pods.Active(pod) {
			if !pods.Finished(pod) {
				c.terminating++
			}
			continue
		}
		if c.replicas++; templateLabels.Matches(labels.Set(pod.Labels)) {
			c.fullyLabeled++
		}
		if !pods.Ready(pod) {
			continue
		}
		c.ready++
		available, in := pods.Available(pod, w.minReady, now)
		if c.recheckIn = control.Sooner(c.recheckIn, in); available {
			c.available++
		}
	}
	return c
}
