package daemonsets

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/util/flowcontrol"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/controllers/revisions"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/store"
)

const generationLabel = "pod-template-generation"

type controller struct {
	*control.Workload[*appsv1.DaemonSet]
	nodes store.View[*corev1.Node]
	// failures slows the replacing of a pod that its node keeps refusing.
	failures *flowcontrol.Backoff
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host) {
	c := controller{
		Workload: control.NewWorkload(h, "daemon-set-controller", kinds.DaemonSets, func(set *appsv1.DaemonSet) (labels.Selector, int32) {
			return control.Selector(set.Spec.Selector), set.Status.DesiredNumberScheduled
		}),
		nodes: store.ViewOf(h.Store, kinds.Nodes), failures: flowcontrol.NewBackOff(time.Second, 15*time.Minute),
	}
	c.Run(ctx, c.sync)
	c.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		if old == nil || node == nil || !maps.Equal(old.Labels, node.Labels) || !equality.Semantic.DeepEqual(old.Spec.Taints, node.Spec.Taints) {
			for _, set := range c.Owners.List("") {
				c.Loop.AddAfter(control.KeyOf(set, set), control.Gather(c.nodes.Table.Len()))
			}
		}
	})
}

func (c controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	set := c.Owners.Get(key.Namespace, key.Name)
	if set == nil || set.DeletionTimestamp != nil {
		return 0, nil
	}
	owned, err := c.Claim(ctx, set)
	if err != nil {
		return 0, err
	}
	history, err := revisions.Record(ctx, c.Actor, revisions.Subject{
		Kind: c.Kind.Kind, Owner: set, Selector: control.Selector(set.Spec.Selector), Template: &set.Spec.Template, Collisions: ptr.Deref(set.Status.CollisionCount, 0),
	})
	if err != nil {
		return 0, err
	}
	s := state{set, survey(&set.Spec.Template.Spec, c.nodes.List(""), owned), history.Newest().Labels[hashLabel], time.Now()}
	status, recheckIn := s.status()
	create, remove := s.plan()
	remove = slices.DeleteFunc(remove, func(pod *corev1.Pod) bool {
		wait := c.backOff(set, pod)
		recheckIn = control.Sooner(recheckIn, wait)
		return wait > 0
	})
	var fresh []*corev1.Pod
	for _, node := range create {
		// While a failed pod stands, so does its back-off.
		if !slices.ContainsFunc(owned, func(pod *corev1.Pod) bool {
			return pods.Finished(pod) && pod.DeletionTimestamp == nil && nodeOf(pod) == node
		}) {
			fresh = append(fresh, c.newPod(s, node))
		}
	}
	err = errors.Join(c.CreatePods(ctx, set, fresh), c.DeletePods(ctx, set, remove), history.Trim(ctx, ptr.Deref(set.Spec.RevisionHistoryLimit, 0), func(revision *appsv1.ControllerRevision) bool {
		return slices.ContainsFunc(owned, func(pod *corev1.Pod) bool { return pod.Labels[hashLabel] == revision.Labels[hashLabel] })
	}))
	if history.Collisions > 0 {
		status.CollisionCount = &history.Collisions
	}
	if !equality.Semantic.DeepEqual(status, set.Status) {
		_, statusErr := c.Owners.EditStatus(ctx, set, func(set *appsv1.DaemonSet) { set.Status = status })
		err = errors.Join(err, statusErr)
	}
	return recheckIn, err
}

// backOff says how long a finished pod's deletion has to wait.
func (c controller) backOff(set *appsv1.DaemonSet, pod *corev1.Pod) time.Duration {
	if !pods.Finished(pod) {
		return 0
	}
	id, now := string(set.UID)+" "+pod.Labels[hashLabel]+" "+nodeOf(pod), time.Now()
	if c.failures.IsInBackOffSinceUpdate(id, now) {
		return c.failures.Get(id)
	}
	c.failures.Next(id, now)
	c.failures.GC()
	return 0
}

func (c controller) newPod(s state, node string) *corev1.Pod {
	pod := c.NewPod(s.DaemonSet, &s.Spec.Template)
	pod.Labels = labels.Merge(pod.Labels, labels.Set{hashLabel: s.hash, generationLabel: s.Annotations[appsv1.DeprecatedTemplateGeneration]})
	pod.Spec.Tolerations = tolerations(&pod.Spec)
	pin(pod, node)
	return pod
}
