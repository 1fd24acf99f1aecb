// Package nodes gives each node its pod range, notices when it falls silent,
// taints it by its conditions, and evicts the pods that its taints forbid.
package nodes

import (
	"context"
	"sync"
	"time"

	coordinationv1 "k8s.io/api/coordination/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/reach"
	"skiff/master/registry"
	"skiff/master/store"
)

// How long a node may go unheard.
const (
	// tunnelPatience follows the tunnel's own wait for an answer to its ping.
	tunnelPatience = 2 * time.Second
	// hangUpPatience lets an agent that exited start again while its pods go on serving.
	hangUpPatience = 9 * time.Second
	// arrivalPatience is for the first tunnel, of a new node or to a new leader.
	arrivalPatience = 20 * time.Second
	leasePatience   = 50 * time.Second
)

// Tunnels says which agents are connected.
type Tunnels interface {
	Connected(node string) bool
	OnChange(func(node string, silent bool))
}

// liveness goes by this master's clock alone, never by times that nodes report.
type liveness struct {
	nodes   registry.Writer[*corev1.Node]
	pods    registry.Writer[*corev1.Pod]
	tunnels Tunnels
	events  control.Recorder
	due     sync.Map // a node's name to the time.Time at which it counts as dead
}

func watchLiveness(ctx context.Context, h *control.Host, tunnels Tunnels) {
	actor := h.Actor(controllerName)
	l := &liveness{nodes: registry.WriterOf(actor, kinds.Nodes), pods: registry.WriterOf(actor, kinds.Pods), tunnels: tunnels, events: h.Recorder(controllerName, kinds.Nodes.Kind)}
	loop := control.NewLoop(ctx, h, "node-liveness", 4, l.sync)
	heard := func(node string, patience time.Duration) {
		l.due.Store(node, time.Now().Add(patience))
		loop.AddAfter(node, patience)
	}
	l.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		switch {
		case node == nil:
			l.due.Delete(old.Name)
			return
		case old == nil && reach.HasTunnel(node):
			heard(node.Name, arrivalPatience)
		case old == nil, !readiness(node).LastHeartbeatTime.Time.Equal(readiness(old).LastHeartbeatTime.Time) && !reach.HasTunnel(node):
			heard(node.Name, leasePatience)
		case readiness(node).Status == corev1.ConditionTrue && readiness(old).Status != corev1.ConditionTrue:
			heard(node.Name, arrivalPatience)
		}
		if readiness(node).Status != corev1.ConditionTrue {
			loop.Add(node.Name)
		}
	})
	store.ViewOf(h.Store, kinds.Leases).OnChange(ctx, func(_, lease *coordinationv1.Lease) {
		if lease != nil && lease.Namespace == corev1.NamespaceNodeLease {
			if node := l.nodes.Get("", lease.Name); node != nil && !reach.HasTunnel(node) {
				heard(node.Name, leasePatience)
			}
		}
	})
	tunnels.OnChange(func(node string, silent bool) {
		if silent {
			heard(node, tunnelPatience)
		} else {
			heard(node, hangUpPatience)
		}
	})
}

// readiness returns the Ready condition, which is empty if the node has never reported.
func readiness(node *corev1.Node) corev1.NodeCondition {
	for _, condition := range node.Status.Conditions {
		if condition.Type == corev1.NodeReady {
			return condition
		}
	}
	return corev1.NodeCondition{}
}

func (l *liveness) sync(ctx context.Context, name string) (recheckIn time.Duration, err error) {
	node := l.nodes.Get("", name)
	// The tunnel is asked first: its closing moves the deadline before it shows.
	connected := l.tunnels.Connected(name)
	due, known := l.due.Load(name)
	if node == nil || !known {
		return 0, nil
	}
	if !connected {
		if recheckIn = time.Until(due.(time.Time)); recheckIn <= 0 && readiness(node).Status != corev1.ConditionUnknown {
			if node, err = l.nodes.EditStatus(ctx, node, markUnknown); err != nil {
				return 0, err
			}
			l.events.Normal(node, "NodeNotReady", "Node %s status is now: NodeNotReady", name)
		}
	}
	if readiness(node).Status != corev1.ConditionUnknown {
		return recheckIn, nil
	}
	return recheckIn, control.Each(l.pods.WithField(name), func(pod *corev1.Pod) error {
		if !pods.Ready(pod) || l.tunnels.Connected(name) {
			return nil
		}
		_, err := l.pods.EditStatus(ctx, pod, func(pod *corev1.Pod) {
			pods.SetCondition(pod, corev1.PodCondition{Type: corev1.PodReady, Status: corev1.ConditionFalse, ObservedGeneration: pod.Generation})
		})
		return err
	})
}

func markUnknown(node *corev1.Node) {
	if readiness(node).Type == "" {
		node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady, LastHeartbeatTime: node.CreationTimestamp})
	}
	for i := range node.Status.Conditions {
		switch condition := &node.Status.Conditions[i]; condition.Type {
		case corev1.NodeReady, corev1.NodeMemoryPressure, corev1.NodeDiskPressure, corev1.NodePIDPressure:
			condition.Status, condition.LastTransitionTime = corev1.ConditionUnknown, metav1.Now()
			condition.Reason, condition.Message = "NodeStatusUnknown", "The node stopped reporting."
		}
	}
}
