package garbage

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/control"
	"skiff/master/controllers/nodes"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

type podCollector struct {
	kept        Retention
	pods        registry.Writer[*corev1.Pod]
	nodes       store.View[*corev1.Node]
	absentSince sync.Map // a node's name to a time.Time
}

func collectPods(ctx context.Context, h *control.Host, kept Retention) {
	c := &podCollector{kept: kept, pods: registry.WriterOf(h.Actor("pod-garbage-collector"), kinds.Pods), nodes: store.ViewOf(h.Store, kinds.Nodes)}
	byNode := control.NewLoop(ctx, h, "pod-garbage-collector", 1, c.syncNode)
	overall := control.NewLoop(ctx, h, "pod-garbage-collector", 1, c.trimFinished)
	unscheduled := control.NewLoop(ctx, h, "pod-garbage-collector", 4, c.failUnscheduled)
	c.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		if node != nil {
			c.absentSince.Delete(node.Name)
		}
		if node == nil || nodes.OutOfService(node) {
			byNode.Add(control.Latest(old, node).Name)
		}
	})
	var finished atomic.Int64
	c.pods.OnChange(ctx, func(old, pod *corev1.Pod) {
		if old != nil && pods.Finished(old) {
			finished.Add(-1)
		}
		if pod == nil {
			return
		}
		if pods.Finished(pod) && finished.Add(1) > int64(kept.FinishedPods) {
			overall.AddAfter(struct{}{}, time.Second)
		}
		if pod.Spec.NodeName == "" && pod.DeletionTimestamp != nil && !pods.Finished(pod) {
			unscheduled.Add(control.KeyOf(old, pod))
		}
		if name := pod.Spec.NodeName; name != "" && (old == nil || old.Spec.NodeName == "" || pod.DeletionTimestamp != nil) {
			if node := c.nodes.Get("", name); node == nil || nodes.OutOfService(node) {
				byNode.Add(name)
			}
		}
	})
}

func (c *podCollector) syncNode(ctx context.Context, name string) (time.Duration, error) {
	stranded := c.pods.WithField(name)
	if !c.nodes.Absent("", name) {
		node := c.nodes.Get("", name)
		stranded = slices.DeleteFunc(stranded, func(pod *corev1.Pod) bool {
			return node == nil || !nodes.OutOfService(node) || pod.DeletionTimestamp == nil
		})
	} else if len(stranded) > 0 {
		since, _ := c.absentSince.LoadOrStore(name, time.Now())
		if left := c.kept.AbsentNode - time.Since(since.(time.Time)); left > 0 {
			return left, nil
		}
	}
	err := control.Each(stranded, func(pod *corev1.Pod) error { return c.remove(ctx, pod) })
	if err == nil {
		c.absentSince.Delete(name)
	}
	return 0, err
}

// failUnscheduled ends a deleted pod that a finalizer holds and that no node will report on.
func (c *podCollector) failUnscheduled(ctx context.Context, key control.Key) (time.Duration, error) {
	pod := c.pods.Get(key.Namespace, key.Name)
	if pod == nil || pod.Spec.NodeName != "" || pod.DeletionTimestamp == nil {
		return 0, nil
	}
	_, err := c.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) { pod.Status.Phase = corev1.PodFailed })
	return 0, err
}

func (c *podCollector) trimFinished(ctx context.Context, _ struct{}) (time.Duration, error) {
	finished := slices.DeleteFunc(c.pods.List(""), func(pod *corev1.Pod) bool { return !pods.Finished(pod) })
	slices.SortFunc(finished, func(a, b *corev1.Pod) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return 0, control.Each(finished[:max(0, len(finished)-c.kept.FinishedPods)], func(pod *corev1.Pod) error { return c.remove(ctx, pod) })
}

func (c *podCollector) remove(ctx context.Context, pod *corev1.Pod) error {
	if !pods.Finished(pod) {
		if _, err := c.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) {
			pod.Status.Phase = corev1.PodFailed
			pods.MarkDisrupted(pod, "DeletionByPodGC", "PodGC: its node is gone")
		}); err != nil {
			return err
		}
	}
	return c.pods.DeleteWith(ctx, pod, *metav1.NewDeleteOptions(0))
}
