package provision

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kubectl/pkg/drain"

	"skiff/internal/localvolume"
	"skiff/provision/provider"
)

// longestDrain bounds the wait for disruption budgets and grace periods.
const longestDrain = 5 * time.Minute

// hostPathsLost says where on a machine they go with it.
var hostPathsLost = map[string]string{LocalProvider: "/var/lib/", SSHProvider: "/var/lib/kubelet/", VagrantProvider: "/", GCEProvider: "/"}

// shrink removes the nodes that are no longer wanted.
func (b *bringUp) shrink(ctx context.Context) error {
	leaving := b.leaving()
	if len(leaving) == 0 {
		return nil
	}
	// Their pods may be meant for the very machine that failed.
	if len(b.failures) > 0 {
		return errors.New("no node is removed while another fails; mend this, and run the same command again")
	}
	client, err := b.client()
	if err != nil {
		return err
	}
	question := "These nodes and their files will be deleted:\n"
	for _, machine := range leaving {
		volumes, err := volumesOn(ctx, client.CoreV1(), machine.Name, hostPathsLost[b.Spec.Provider])
		if err != nil {
			return fmt.Errorf("find the volumes of node %s: %w", machine.Name, err)
		}
		if len(volumes) == 0 {
			volumes = []string{"none"}
		}
		question += fmt.Sprintf("  %s (volumes: %s)\n", machine.Name, strings.Join(volumes, ", "))
	}
	if err := b.reporter.Confirm(question + "Remove them?"); err != nil {
		return err
	}
	states, err := b.nodeStates(ctx)
	if err != nil {
		return err
	}
	// All at first, so that no pod moves to another node that is going.
	for _, machine := range leaving {
		_, err := client.CoreV1().Nodes().Patch(ctx, machine.Name, types.MergePatchType, []byte(`{"spec": {"unschedulable": true}}`), metav1.PatchOptions{})
		if ignoreNotFound(err) != nil {
			return fmt.Errorf("cordon node %s: %w", machine.Name, err)
		}
	}
	title := "Drain and remove"
	if !b.Spec.remote() {
		title += " " + countNodes(len(leaving))
	}
	failures := eachMachine(b.reporter, b.Spec, title, leaving, func(machine provider.Machine) error {
		return b.removeNode(ctx, client, machine, states[machine.Name] == provider.Ready)
	})
	spec := b.Spec
	spec.Machines = slices.DeleteFunc(slices.Clone(spec.Machines), func(m provider.Machine) bool {
		_, stays := b.wanted.machine(m.Name)
		return !stays && failures[keyOf(m)] == nil
	})
	return errors.Join(allOf(failures), b.save(spec))
}

func (b *bringUp) removeNode(ctx context.Context, client kubernetes.Interface, machine provider.Machine, ready bool) error {
	if ready && b.provider.State(ctx, machine) == provider.Running {
		if err := evictAll(ctx, client, machine.Name); err != nil {
			return fmt.Errorf("%w\nIt is cordoned, and nothing of it was deleted. To keep it: skiff uncordon %s", err, machine.Name)
		}
	}
	err := b.provider.Delete(ctx, b.target, machine)
	erased := err == nil
	if errors.Is(err, provider.ErrUnreachable) && !ready {
		b.reporter.Warn(fmt.Sprintf("%s cannot be reached, and is no longer a node; if it comes back, run on it: skiff uninstall --purge", machine.Name))
	} else if err != nil {
		return err
	}
	core := client.CoreV1()
	if err := ignoreNotFound(core.Nodes().Delete(ctx, machine.Name, metav1.DeleteOptions{})); err != nil {
		return err
	}
	// They have stopped, or the operator has given the machine up, so their replacements need not wait.
	pods, err := podsOn(ctx, core, machine.Name)
	for _, pod := range pods {
		now := metav1.NewDeleteOptions(0)
		now.Preconditions = metav1.NewUIDPreconditions(string(pod.UID))
		if deleteErr := core.Pods(pod.Namespace).Delete(ctx, pod.Name, *now); !apierrors.IsConflict(deleteErr) {
			err = errors.Join(err, ignoreNotFound(deleteErr))
		}
	}
	if erased {
		err = errors.Join(err, b.retireVolumes(ctx, core, machine.Name))
	}
	return err
}

// retireVolumes deletes the objects of the default class's volumes that went with a node. Their claims
// stay, so that no database starts again empty before someone has asked for that.
func (b *bringUp) retireVolumes(ctx context.Context, client coreclient.CoreV1Interface, node string) error {
	volumes, err := client.PersistentVolumes().List(ctx, metav1.ListOptions{LabelSelector: localvolume.NodeLabel + "=" + node})
	if err != nil {
		return ignoreNotFound(err)
	}
	for _, volume := range volumes.Items {
		err = errors.Join(err, ignoreNotFound(client.PersistentVolumes().Delete(ctx, volume.Name, *metav1.NewPreconditionDeleteOptions(string(volume.UID)))))
		if claim := volume.Spec.ClaimRef; claim != nil && volume.Status.Phase == corev1.VolumeBound {
			b.reporter.Warn(fmt.Sprintf("the data of claim %s went with %s, and its pods wait; to start again empty: skiff delete pvc -n %s %[1]s", claim.Name, node, claim.Namespace))
		}
	}
	return err
}

// evictAll is kubectl drain, which honours disruption budgets.
func evictAll(ctx context.Context, client kubernetes.Interface, node string) error {
	err := drain.RunNodeDrain(&drain.Helper{
		Ctx: ctx, Client: client, Force: true, IgnoreAllDaemonSets: true, DeleteEmptyDirData: true, GracePeriodSeconds: -1,
		Timeout: longestDrain, EvictErrorRetryDelay: time.Second, Out: io.Discard, ErrOut: io.Discard,
	}, node)
	if err != nil {
		return fmt.Errorf("drain: %w; a disruption budget may hold its pods: skiff get pdb --all-namespaces", err)
	}
	return nil
}

// volumesOn names the PersistentVolumes that are tied to a node, and the hostPath
// volumes that its pods keep on its own disk.
func volumesOn(ctx context.Context, client coreclient.CoreV1Interface, name, lostBelow string) ([]string, error) {
	node, err := client.Nodes().Get(ctx, name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) { // the machine has its files all the same
		node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{corev1.LabelHostname: name}}}
	} else if err != nil {
		return nil, err
	}
	volumes, err := client.PersistentVolumes().List(ctx, metav1.ListOptions{})
	if ignoreNotFound(err) != nil {
		return nil, err
	}
	lost := func(source *corev1.HostPathVolumeSource) bool {
		return source != nil && strings.HasPrefix(source.Path, lostBelow)
	}
	var names []string
	claimed := map[types.NamespacedName]bool{}
	pods, err := podsOn(ctx, client, name)
	for _, pod := range pods {
		for _, volume := range pod.Spec.Volumes {
			if lost(volume.HostPath) {
				names = append(names, fmt.Sprintf("hostPath %q", volume.HostPath.Path))
			} else if claim := volume.PersistentVolumeClaim; claim != nil {
				claimed[types.NamespacedName{Namespace: pod.Namespace, Name: claim.ClaimName}] = true
			}
		}
	}
	for _, volume := range volumes.Items {
		claim := volume.Spec.ClaimRef
		if tiedTo(node, volume) || lost(volume.Spec.HostPath) && claim != nil && claimed[types.NamespacedName{Namespace: claim.Namespace, Name: claim.Name}] {
			names = append(names, describeVolume(volume))
		}
	}
	slices.Sort(names)
	return slices.Compact(names), err
}

func tiedTo(node *corev1.Node, volume corev1.PersistentVolume) bool {
	tied := volume.Labels[localvolume.NodeLabel] == node.Name
	if affinity := volume.Spec.NodeAffinity; !tied && affinity != nil && affinity.Required != nil {
		tied, _ = nodeaffinity.NewLazyErrorNodeSelector(affinity.Required).Match(node)
	}
	return tied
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
