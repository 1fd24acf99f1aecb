package provision

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/provision/provider"
)

// NodeStatus is one node at a glance.
type NodeStatus struct {
	Name    string
	Master  bool
	Address netip.Addr
	State   provider.State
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
	status := Status{Nodes: make([]NodeStatus, len(c.Spec.Machines))}
	var asking errgroup.Group
	asking.SetLimit(machinesAtOnce)
	for i, machine := range c.Spec.Machines {
		asking.Go(func() error {
			status.Nodes[i] = NodeStatus{Name: machine.Name, Master: machine.Master, Address: machine.Address, State: c.provider.State(ctx, machine)}
			return nil
		})
	}
	_ = asking.Wait()
	if status.Running = slices.ContainsFunc(status.Nodes, NodeStatus.mayRun); status.Running {
		status.APIError = c.askAPI(ctx, &status)
	}
	return status, nil
}

func (n NodeStatus) mayRun() bool {
	return n.State == provider.Running || n.State == provider.Unreachable
}

// nodeStates is what the API says of each machine.
func (c *Cluster) nodeStates(ctx context.Context) (map[string]provider.State, error) {
	ctx, cancel := context.WithTimeout(ctx, c.apiPatience())
	defer cancel()
	client, err := c.client()
	if err != nil {
		return nil, err
	}
	nodes, err := client.CoreV1().Nodes().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil, err
	}
	states := map[string]provider.State{}
	for _, machine := range c.Spec.Machines {
		states[machine.Name] = provider.Unregistered
	}
	for _, node := range nodes.Items {
		states[node.Name] = provider.NotReady
		if slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			states[node.Name] = provider.Ready
		}
	}
	return states, nil
}

func (c *Cluster) apiPatience() time.Duration {
	if c.Spec.remote() {
		return 30 * time.Second
	}
	return 5 * time.Second
}

func (c *Cluster) askAPI(ctx context.Context, status *Status) error {
	states, err := c.nodeStates(ctx)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.apiPatience())
	defer cancel()
	client, err := c.client()
	if err != nil {
		return err
	}
	pods, err := client.CoreV1().Pods("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return err
	}
	byName := map[string]*NodeStatus{}
	for i := range status.Nodes {
		own := &status.Nodes[i]
		if own.mayRun() {
			own.State = states[own.Name]
		}
		byName[own.Name] = own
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
