package nodes

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/klog/v2"
	"k8s.io/utils/ptr"

	"skiff/master/admission"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/reach"
	"skiff/master/registry"
	"skiff/master/store"
)

const (
	// statelessPatience, after the 10 s that it takes to notice, has pods replaced within 30 s.
	statelessPatience = 15 * time.Second
	forever           = time.Duration(math.MaxInt64)
)

type evictor struct {
	store  *store.Store
	nodes  store.View[*corev1.Node]
	pods   registry.Writer[*corev1.Pod]
	events control.Recorder
	// seen says since when this leader has known each node's evicting taints.
	seen sync.Map // a node's name to a map[string]time.Time, by taint key
}

func evictByTaints(ctx context.Context, h *control.Host) {
	const name = "taint-eviction-controller"
	e := &evictor{store: h.Store, nodes: store.ViewOf(h.Store, kinds.Nodes), pods: registry.WriterOf(h.Actor(controllerName), kinds.Pods), events: h.Recorder(name, kinds.Pods.Kind)}
	loop := control.NewLoop(ctx, h, name, 2, e.sync)
	e.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		name := control.Latest(old, node).Name
		if node == nil || len(evicting(node)) == 0 {
			e.seen.Delete(name)
			return
		}
		known, _ := e.seen.Load(name)
		before, _ := known.(map[string]time.Time)
		since := map[string]time.Time{}
		for _, taint := range evicting(node) {
			if since[taint.Key] = before[taint.Key]; since[taint.Key].IsZero() {
				since[taint.Key] = time.Now()
			}
		}
		e.seen.Store(name, since)
		loop.Add(name)
	})
	e.pods.OnChange(ctx, func(_, pod *corev1.Pod) {
		if pod != nil {
			if _, tainted := e.seen.Load(pod.Spec.NodeName); tainted {
				loop.Add(pod.Spec.NodeName)
			}
		}
	})
}

func evicting(node *corev1.Node) []corev1.Taint {
	return slices.DeleteFunc(slices.Clone(node.Spec.Taints), func(taint corev1.Taint) bool { return taint.Effect != corev1.TaintEffectNoExecute })
}

func (e *evictor) sync(ctx context.Context, name string) (recheckIn time.Duration, err error) {
	node := e.nodes.Get("", name)
	known, tainted := e.seen.Load(name)
	if node == nil || !tainted {
		return 0, nil
	}
	var due []*corev1.Pod
	for _, pod := range e.pods.WithField(name) {
		left := forever
		for _, taint := range evicting(node) {
			since, noticed := known.(map[string]time.Time)[taint.Key]
			if patience := e.patience(node, pod, taint); noticed && patience != forever {
				left = min(left, patience-time.Since(since))
			}
		}
		switch {
		case pod.DeletionTimestamp != nil, left == forever:
		case left <= 0:
			due = append(due, pod)
		default:
			recheckIn = control.Sooner(recheckIn, left)
		}
	}
	return recheckIn, control.Each(due, func(pod *corev1.Pod) error { return e.evict(ctx, pod) })
}

// patience is how long the pod may stay under the taint.
func (e *evictor) patience(node *corev1.Node, pod *corev1.Pod, taint corev1.Taint) time.Duration {
	index := slices.IndexFunc(pod.Spec.Tolerations, func(toleration corev1.Toleration) bool {
		return toleration.ToleratesTaint(klog.Background(), &taint, false)
	})
	if index < 0 {
		return 0
	}
	switch seconds := ptr.Deref(pod.Spec.Tolerations[index].TolerationSeconds, math.MaxInt64); {
	case seconds > math.MaxInt32:
		return forever
	case seconds == admission.DefaultTolerationSeconds && taint.Key == corev1.TaintNodeUnreachable && reach.HasTunnel(node) && e.stateless(pod):
		return statelessPatience
	default:
		return time.Duration(max(0, seconds)) * time.Second
	}
}

// stateless holds if a second copy of the pod can do no harm, should the first still run.
func (e *evictor) stateless(pod *corev1.Pod) bool {
	const defaultTolerations = 2
	if len(pod.Spec.Tolerations) > defaultTolerations || slices.ContainsFunc(pod.Spec.Volumes, func(volume corev1.Volume) bool {
		return volume.EmptyDir == nil && volume.ConfigMap == nil && volume.Secret == nil && volume.Projected == nil && volume.DownwardAPI == nil && volume.Image == nil
	}) {
		return false
	}
	if _, owned := control.ControllerOf(pod, kinds.ReplicationControllers.Kind); owned {
		return true
	}
	key, owned := control.ControllerOf(pod, kinds.ReplicaSets.Kind)
	if !owned {
		return false
	}
	set := store.ViewOf(e.store, kinds.ReplicaSets).Get(key.Namespace, key.Name)
	if set == nil {
		return false
	}
	key, _ = control.ControllerOf(set, kinds.Deployments.Kind)
	deployment := store.ViewOf(e.store, kinds.Deployments).Get(key.Namespace, key.Name)
	return deployment == nil || deployment.Spec.Strategy.Type != appsv1.RecreateDeploymentStrategyType
}

func (e *evictor) evict(ctx context.Context, pod *corev1.Pod) error {
	if _, err := e.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) {
		pods.MarkDisrupted(pod, "DeletionByTaintManager", "Taint manager: deleting due to NoExecute taint")
	}); err != nil {
		return err
	}
	e.events.Normal(pod, "TaintManagerEviction", "Marking for deletion Pod %s/%s", pod.Namespace, pod.Name)
	return e.pods.Delete(ctx, pod)
}
