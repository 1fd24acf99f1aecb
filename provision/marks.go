package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"skiff/internal/marks"
	"skiff/provision/provider"
)

// mark gives nodes their labels and taints, and takes away those that the file no
// longer has. Any that someone else has set stay.
func (b *bringUp) mark(ctx context.Context) error {
	machines := slices.DeleteFunc(b.sound(), func(m provider.Machine) bool {
		old, _ := b.before.machine(m.Name)
		return len(m.Labels)+len(m.Taints)+len(old.Labels)+len(old.Taints) == 0
	})
	if len(machines) == 0 {
		return nil
	}
	return b.reporter.Step("Set labels and taints", func() error {
		client, err := b.client()
		if err != nil {
			return err
		}
		nodes := client.CoreV1().Nodes()
		for _, machine := range machines {
			old, _ := b.before.machine(machine.Name)
			failure := retry.RetryOnConflict(retry.DefaultBackoff, func() error {
				node, err := nodes.Get(ctx, machine.Name, metav1.GetOptions{})
				if err != nil {
					return err
				}
				if marked := remarked(node, old, machine); !equality.Semantic.DeepEqual(marked, node) {
					_, err = nodes.Update(ctx, marked, metav1.UpdateOptions{FieldManager: "skiff-up"})
				}
				return err
			})
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("node %s: %w", machine.Name, failure))
			}
		}
		if err != nil {
			return err
		}
		return b.record(true)
	})
}

func remarked(node *corev1.Node, old, wanted provider.Machine) *corev1.Node {
	node = node.DeepCopy()
	maps.DeleteFunc(node.Labels, func(key, _ string) bool { _, had := old.Labels[key]; return had })
	for key, value := range wanted.Labels {
		metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
	}
	for _, text := range slices.Concat(old.Taints, wanted.Taints) {
		taint, _ := marks.ParseTaint(text) // it was checked when it was read
		switch i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.MatchTaint(&taint) }); {
		case !slices.Contains(wanted.Taints, text) && i >= 0:
			node.Spec.Taints = slices.Delete(node.Spec.Taints, i, i+1)
		case slices.Contains(wanted.Taints, text) && i >= 0:
			node.Spec.Taints[i].Value = taint.Value
		case slices.Contains(wanted.Taints, text):
			node.Spec.Taints = append(node.Spec.Taints, taint)
		}
	}
	return node
}
