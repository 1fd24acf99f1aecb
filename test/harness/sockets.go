package harness

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/vishvananda/netns"
	corev1 "k8s.io/api/core/v1"

	"skiff/internal/enclosure"
)

// Place is a network namespace, by its path. The empty one is the throwaway host's.
type Place string

// NodePlace is a node's network.
func (c *Cluster) NodePlace(node string) Place {
	// The node's first process outlasts its agents.
	return Place(fmt.Sprintf("/proc/%d/ns/net", slices.Min(slices.Collect(maps.Keys(c.NodeProcesses(node))))))
}

// PodPlace is the network of a pod of the built-in runtime.
func (c *Cluster) PodPlace(pod *corev1.Pod) Place {
	return Place(strings.Replace(string(c.NodePlace(pod.Spec.NodeName)), "ns/net", "root/run/skiff/agent/sandboxes/"+string(pod.UID)+"/net", 1))
}

// Open calls open in a place. The socket that it makes stays there.
func Open[T any](place Place, open func() (T, error)) (socket T, err error) {
	if place == "" {
		return open()
	}
	err = enclosure.OnSpareThread(func() error {
		namespace, err := netns.GetFromPath(string(place))
		if err != nil {
			return err
		}
		if err = errors.Join(netns.Set(namespace), namespace.Close()); err == nil {
			socket, err = open()
		}
		return err
	})
	return socket, err
}
