package csi

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	apiequality "k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"
)

const (
	nodeIDAnnotation = "csi.volume.kubernetes.io/nodeid"
	requestTimeout   = 10 * time.Second
)

// rejection is a failure that the driver is to blame for.
type rejection struct{ error }

// advertise makes the Node and the CSINode show the drivers that are registered.
func (r *Registry) advertise(ctx context.Context) error { return r.admit(ctx) }

// admit is advertise with newcomers, which count as registered only once that has worked.
// So one that is refused takes no other driver with it.
func (r *Registry) admit(ctx context.Context, newcomers ...*plugin) error {
	r.advertising.Lock()
	defer r.advertising.Unlock()
	r.mu.Lock()
	drivers, settled := map[string]plugin{}, r.settled
	for _, p := range slices.Concat(r.plugins, newcomers) {
		drivers[p.name] = *p
	}
	r.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	err := retry.RetryOnConflict(retry.DefaultRetry, func() error {
		node, err := r.Client.CoreV1().Nodes().Get(ctx, r.NodeName, metav1.GetOptions{})
		if err != nil {
			return err
		}
		marked := node.DeepCopy()
		if err := mark(marked, drivers, settled); err != nil {
			return err
		}
		if !apiequality.Semantic.DeepEqual(node.ObjectMeta, marked.ObjectMeta) {
			if _, err := r.Client.CoreV1().Nodes().Update(ctx, marked, metav1.UpdateOptions{}); err != nil {
				return err
			}
		}
		return r.list(ctx, node, drivers, settled)
	})
	if apierrors.IsInvalid(err) {
		return rejection{err}
	}
	if err == nil {
		r.mu.Lock()
		r.plugins = append(r.plugins, newcomers...)
		r.mu.Unlock()
	}
	return err
}

// mark gives the Node the drivers' topology labels, which stay when a driver goes, and its IDs.
func mark(node *corev1.Node, drivers map[string]plugin, settled bool) error {
	ids := map[string]string{}
	if !settled {
		_ = json.Unmarshal([]byte(node.Annotations[nodeIDAnnotation]), &ids) // what cannot be read is replaced
	}
	for name, p := range drivers {
		ids[name] = p.info.NodeId
		for key, value := range p.info.GetAccessibleTopology().GetSegments() {
			if old, found := node.Labels[key]; found && old != value {
				return rejection{fmt.Errorf("detected topology value collision: driver %s reported %q:%q but existing label is %q:%q", name, key, value, key, old)}
			}
			metav1.SetMetaDataLabel(&node.ObjectMeta, key, value)
		}
	}
	if delete(node.Annotations, nodeIDAnnotation); len(ids) > 0 {
		text, _ := json.Marshal(ids) // strings always encode
		metav1.SetMetaDataAnnotation(&node.ObjectMeta, nodeIDAnnotation, string(text))
	}
	return nil
}

func (r *Registry) list(ctx context.Context, node *corev1.Node, drivers map[string]plugin, settled bool) error {
	objects := r.Client.StorageV1().CSINodes()
	owners := []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}}
	current, err := objects.Get(ctx, node.Name, metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		current, err = objects.Create(ctx, &storagev1.CSINode{ObjectMeta: metav1.ObjectMeta{Name: node.Name, OwnerReferences: owners}}, metav1.CreateOptions{})
	}
	if err != nil {
		return err
	}
	write := func(entries []storagev1.CSINodeDriver) (err error) {
		if !apiequality.Semantic.DeepEqual(entries, current.Spec.Drivers) || !apiequality.Semantic.DeepEqual(owners, current.OwnerReferences) {
			current.Spec.Drivers, current.OwnerReferences = entries, owners
			current, err = objects.Update(ctx, current, metav1.UpdateOptions{})
		}
		return err
	}
	// An entry cannot change but for its limit, so one that differs is taken out first.
	entries := slices.DeleteFunc(slices.Clone(current.Spec.Drivers), func(old storagev1.CSINodeDriver) bool {
		p, registered := drivers[old.Name]
		return !registered && settled || registered && (old.NodeID != p.info.NodeId || !slices.Equal(old.TopologyKeys, entryOf(p).TopologyKeys))
	})
	if err := write(entries); err != nil {
		return err
	}
	entries = slices.Clone(entries)
	for _, name := range slices.Sorted(maps.Keys(drivers)) {
		if i := slices.IndexFunc(entries, func(old storagev1.CSINodeDriver) bool { return old.Name == name }); i >= 0 {
			entries[i] = entryOf(drivers[name])
		} else {
			entries = append(entries, entryOf(drivers[name]))
		}
	}
	return write(entries)
}

func entryOf(p plugin) storagev1.CSINodeDriver {
	entry := storagev1.CSINodeDriver{Name: p.name, NodeID: p.info.NodeId, TopologyKeys: slices.Sorted(maps.Keys(p.info.GetAccessibleTopology().GetSegments()))}
	if limit := p.info.MaxVolumesPerNode; limit > 0 {
		entry.Allocatable = &storagev1.VolumeNodeResources{Count: new(int32(min(limit, math.MaxInt32)))}
	}
	return entry
}
