package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	simulatedNodes = 500
	scheduledPods  = 5000
	zones          = 10
	rivals         = 2 * zones
	leaseInterval  = 20 * time.Second
)

func nodeName(index int) string { return fmt.Sprint("simulated-", index) }

// simulatedNode is a Node that no agent stands behind.
func simulatedNode(index int) *corev1.Node {
	size := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("32"), corev1.ResourceMemory: resource.MustParse("128Gi"), corev1.ResourcePods: resource.MustParse("110")}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: nodeName(index), Labels: map[string]string{corev1.LabelHostname: nodeName(index), corev1.LabelTopologyZone: fmt.Sprint("zone-", index%zones)}},
		Spec:       corev1.NodeSpec{PodCIDR: fmt.Sprintf("10.%d.%d.0/24", 128+index/256, index%256)},
		Status: corev1.NodeStatus{Capacity: size, Allocatable: size, Conditions: []corev1.NodeCondition{
			{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now(), LastTransitionTime: metav1.Now()},
		}},
	}
}

func (c *cluster) renewLease(ctx context.Context, index int) error {
	leases := c.client.CoordinationV1().Leases(corev1.NamespaceNodeLease)
	lease, err := leases.Get(ctx, nodeName(index), metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		lease, err = &coordinationv1.Lease{ObjectMeta: metav1.ObjectMeta{Name: nodeName(index)}}, nil
	}
	if err == nil {
		lease.Spec.RenewTime = new(metav1.NowMicro())
		_, err = leases.Update(ctx, lease, metav1.UpdateOptions{})
	}
	return err
}

// spreadOut is the template of pods that have to be even across zones, and to keep off the rivals' nodes, and would rather not share one.
func spreadOut(app string) corev1.PodTemplateSpec {
	made := template(app)
	own := &metav1.LabelSelector{MatchLabels: made.Labels}
	made.Spec.TopologySpreadConstraints = []corev1.TopologySpreadConstraint{{MaxSkew: 1, TopologyKey: corev1.LabelTopologyZone, WhenUnsatisfiable: corev1.DoNotSchedule, LabelSelector: own}}
	made.Spec.Affinity = &corev1.Affinity{PodAntiAffinity: &corev1.PodAntiAffinity{
		RequiredDuringSchedulingIgnoredDuringExecution:  []corev1.PodAffinityTerm{{TopologyKey: corev1.LabelHostname, LabelSelector: &metav1.LabelSelector{MatchLabels: template("rival").Labels}}},
		PreferredDuringSchedulingIgnoredDuringExecution: []corev1.WeightedPodAffinityTerm{{Weight: 100, PodAffinityTerm: corev1.PodAffinityTerm{TopologyKey: corev1.LabelHostname, LabelSelector: own}}},
	}}
	return made
}

func (c *cluster) timeBinding(ctx context.Context, made corev1.PodTemplateSpec, count int) (time.Duration, error) {
	bound := func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" }
	return c.timeUntil(ctx, made.Labels["app"], count, bound, func() error { return c.deployTemplate(ctx, made, count) })
}

// scale measures how fast so many pods are bound.
func (m *measurement) scale(which row, count int, withRules bool) func(context.Context, *cluster) error {
	return func(ctx context.Context, c *cluster) error {
		return c.withSimulatedNodes(ctx, func(ctx context.Context) error {
			made := template("large")
			if withRules {
				made = spreadOut("large")
				if _, err := c.timeBinding(ctx, spreadOut("rival"), rivals); err != nil {
					return err
				}
			}
			took, err := c.timeBinding(ctx, made, count)
			if err != nil {
				return err
			}
			if m.record(which, float64(count)/took.Seconds()); which != scheduling {
				return nil
			}
			used, err := c.usage()
			m.record(loadedMemory, float64(used.memory)/(1<<20))
			return err
		})
	}
}

func (c *cluster) withSimulatedNodes(ctx context.Context, measure func(context.Context) error) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	nodes := c.client.CoreV1().Nodes()
	if _, err := rate(simulatedNodes, func(index int) error {
		_, err := nodes.Create(ctx, simulatedNode(index), metav1.CreateOptions{})
		return err
	}); err != nil {
		return err
	}
	go func() {
		fail(wait.PollUntilContextCancel(ctx, leaseInterval, false, func(ctx context.Context) (bool, error) {
			_, err := rate(simulatedNodes, func(index int) error { return c.renewLease(ctx, index) })
			return false, err
		}))
	}()
	if err := wait.PollUntilContextCancel(ctx, time.Second, false, func(ctx context.Context) (bool, error) {
		all, err := nodes.List(ctx, metav1.ListOptions{})
		return err == nil && !slices.ContainsFunc(all.Items, func(node corev1.Node) bool { return len(node.Spec.Taints) > 0 }), err
	}); err != nil {
		return fmt.Errorf("wait for the nodes to lose their taints: %w", err)
	}
	if err := measure(ctx); err != nil {
		return errors.Join(err, context.Cause(ctx))
	}
	return nil
}
