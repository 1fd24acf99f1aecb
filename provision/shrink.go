package provision

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"skiff/provision/provider"
)

// shrink removes the last nodes of a running cluster, until so many are left.
func (c *Cluster) shrink(ctx context.Context, nodes int, reporter Reporter) error {
	if nodes >= c.Spec.Nodes {
		return nil
	}
	client, err := c.client()
	if err != nil {
		return err
	}
	leaving, question := c.machines()[nodes:], "These nodes and their files will be deleted:\n"
	for _, machine := range leaving {
		volumes, err := volumesOn(ctx, client, machine.Name)
		if err != nil {
			return fmt.Errorf("find the volumes of node %s: %w", machine.Name, err)
		}
		if len(volumes) == 0 {
			volumes = []string{"none"}
		}
		question += fmt.Sprintf("  %s (volumes: %s)\n", machine.Name, strings.Join(volumes, ", "))
	}
	if err := reporter.Confirm(question + "Remove them?"); err != nil {
		return err
	}
	return reporter.Step("Remove "+countNodes(len(leaving)), func() error {
		err := eachMachine(leaving, func(machine provider.Machine) error { return c.removeNode(ctx, client, machine) })
		if err != nil {
			return err
		}
		return c.save(Spec{Nodes: nodes}.Over(c.Spec))
	})
}

func (c *Cluster) removeNode(ctx context.Context, client coreclient.CoreV1Interface, machine provider.Machine) error {
	if err := c.provider.Stop(ctx, machine); err != nil {
		return err
	}
	if err := ignoreNotFound(client.Nodes().Delete(ctx, machine.Name, metav1.DeleteOptions{})); err != nil {
		return err
	}
	// They are known to have stopped, so their replacements need not wait.
	pods, err := podsOn(ctx, client, machine.Name)
	for _, pod := range pods {
		now := metav1.NewDeleteOptions(0)
		now.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
		if deleteErr := client.Pods(pod.Namespace).Delete(ctx, pod.Name, *now); !apierrors.IsConflict(deleteErr) {
			err = errors.Join(err, ignoreNotFound(deleteErr))
		}
	}
	if err != nil {
		return err
	}
	return c.provider.Delete(machine)
}

// volumesOn names the PersistentVolumes that are tied to a node, and the hostPath
// volumes that its pods keep on its own disk.
func volumesOn(ctx context.Context, client coreclient.CoreV1Interface, name string) ([]string, error) {
	node, err := client.Nodes().Get(ctx, name, metav1.GetOptions{})
	if err != nil {
		return nil, ignoreNotFound(err)
	}
	volumes, err := client.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if ignoreNotFound(err) != nil {
		return nil, err
	}
	var names []string
	for _, volume := range volumes.Items {
		if affinity := volume.Spec.NodeAffinity; affinity != nil && affinity.Required != nil {
			if tied, _ := nodeaffinity.NewLazyErrorNodeSelector(affinity.Required).Match(node); tied {
				names = append(names, describeVolume(volume))
			}
		}
	}
	pods, err := podsOn(ctx, client, name)
	for _, pod := range pods {
		for _, volume := range pod.Spec.Volumes {
			if volume.HostPath != nil && strings.HasPrefix(volume.HostPath.Path, "/var/lib/") {
				names = append(names, fmt.Sprintf("hostPath %q", volume.HostPath.Path))
			}
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func describeVolume(volume corev1.PersistentVolume) string {
	if claim := volume.Spec.ClaimRef; claim != nil {
		return fmt.Sprintf("%s for claim %s/%s", volume.Name, claim.Namespace, claim.Name)
	}
	return volume.Name
}

func podsOn(ctx context.Context, client coreclient.CoreV1Interface, node string) ([]corev1.Pod, error) {
	pods, err := client.Pods("").List(ctx, metav1.ListOptions{FieldSelector: "spec.nodeName=" + node})
	if err != nil {
		return nil, err
	}
	return pods.Items, nil
}

func ignoreNotFound(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}
