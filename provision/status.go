package provision

import (
	"context"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/provision/provider"
)

const statusTimeout = 5 * time.Second

// NodeState is a word for how a node is.
type NodeState string

// The states of a node.
const (
	Stopped  NodeState = "Stopped"
	Stopping NodeState = "Stopping"
	Unknown  NodeState = "Unknown"
	NotReady NodeState = "NotReady"
	Ready    NodeState = "Ready"
	// Unregistered runs, but has no Node, as after kubectl delete node.
	Unregistered NodeState = "Unregistered"
)

// NodeStatus is one node at a glance.
type NodeStatus struct {
	Name    string
	Master  bool
	Address netip.Addr
	State   NodeState
	// Pods counts those that have not finished.
	Pods, ReadyPods int
}

// Status is a cluster at a glance.
type Status struct {
	Nodes []NodeStatus
	// Running is set if any machine is.
	Running bool
	// APIError says why a running cluster's API gave no answer.
	APIError error
	// Unscheduled counts the pods that wait for a node.
	Unscheduled int
}

// Status looks at the machines and asks the API.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	if err := c.mustExist(); err != nil {
		return Status{}, err
	}
	var status Status
	for _, machine := range c.machines() {
		node := NodeStatus{Name: machine.Name, Master: slices.Contains(machine.Daemons, provider.Master), Address: machine.Address.Addr(), State: Stopped}
		if c.provider.Running(machine) {
			node.State, status.Running = Unknown, true
		} else if c.provider.Stopping(machine) {
			node.State = Stopping
		}
		status.Nodes = append(status.Nodes, node)
	}
	if status.Running {
		status.APIError = c.askAPI(ctx, &status)
	}
	return status, nil
}

func (c *Cluster) askAPI(ctx context.Context, status *Status) error {
	ctx, cancel := context.WithTimeout(ctx, statusTimeout)
	defer cancel()
	client, err := c.client()
	if err != nil {
		return err
	}
	nodes, err := client.Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	pods, err := client.Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	byName := map[string]*NodeStatus{}
	for i := range status.Nodes {
		if own := &status.Nodes[i]; own.State == Unknown {
			own.State = Unregistered
		}
		byName[status.Nodes[i].Name] = &status.Nodes[i]
	}
	for _, node := range nodes.Items {
		if own := byName[node.Name]; own != nil && own.State == Unregistered {
			own.State = NotReady
			if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
			}) {
				own.State = Ready
			}
		}
	}
	for _, pod := range pods.Items {
		switch own := byName[pod.Spec.NodeName]; {
		case pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed:
		case pod.Spec.NodeName == "":
			status.Unscheduled++
		case own != nil:
			own.Pods++
			if slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
				return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
			}) {
				own.ReadyPods++
			}
		}
	}
	return nil
}
