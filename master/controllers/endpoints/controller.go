package endpoints

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/internal/ranges"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

// Values of the managed-by labels.
const (
	sliceManager  = "endpointslice-controller.k8s.io"
	mirrorManager = "endpointslicemirroring-controller.k8s.io"
	olderManager  = "endpoint-controller"
)

const workers = 4

type controller struct {
	services store.View[*corev1.Service]
	pods     store.View[*corev1.Pod]
	nodes    store.View[*corev1.Node]
	slices   registry.Writer[*discoveryv1.EndpointSlice]
	older    registry.Writer[*older]
	loop     *control.Loop[control.Key]
	sizes    sync.Map // a Service's key to how many pods it last selected
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host) {
	c := &controller{
		services: store.ViewOf(h.Store, kinds.Services), pods: store.ViewOf(h.Store, kinds.Pods), nodes: store.ViewOf(h.Store, kinds.Nodes),
		slices: registry.WriterOf(h.Actor("endpointslice-controller"), kinds.EndpointSlices), older: registry.WriterOf(h.Actor(olderManager), kinds.Endpoints),
	}
	c.loop = control.Watch(ctx, h, "endpoints", workers, c.services, c.sync)
	c.older.OnChange(ctx, func(old, endpoints *older) { c.wake(control.KeyOf(old, endpoints)) })
	c.slices.OnChange(ctx, func(old, slice *discoveryv1.EndpointSlice) {
		if old != nil && managed(old) {
			c.wake(control.Key{Namespace: old.Namespace, Name: old.Labels[discoveryv1.LabelServiceName]})
		}
	})
	c.pods.OnChange(ctx, c.podChanged)
	c.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		if old != nil && node != nil && old.Labels[corev1.LabelTopologyZone] != node.Labels[corev1.LabelTopologyZone] {
			for _, service := range c.services.List("") {
				c.wake(control.KeyOf(service, service))
			}
		}
	})
}

func managed(slice *discoveryv1.EndpointSlice) bool {
	manager := slice.Labels[discoveryv1.LabelManagedBy]
	return manager == sliceManager || manager == mirrorManager
}

func (c *controller) wake(key control.Key) {
	known, _ := c.sizes.Load(key)
	size, _ := known.(int)
	c.loop.AddAfter(key, control.Gather(size))
}

func (c *controller) podChanged(old, pod *corev1.Pod) {
	versions := slices.DeleteFunc(control.Present(old, pod), func(version *corev1.Pod) bool { return version.Status.PodIP == "" })
	if len(versions) == 0 || len(versions) == 2 && looksTheSame(old, pod) {
		return
	}
	for _, service := range c.services.List(versions[0].Namespace) {
		if selects(service) && slices.ContainsFunc(versions, func(version *corev1.Pod) bool {
			return labels.ValidatedSetSelector(service.Spec.Selector).Matches(labels.Set(version.Labels))
		}) {
			c.wake(control.KeyOf(service, service))
		}
	}
}

func looksTheSame(a, b *corev1.Pod) bool {
	return ranges.OfPod(&a.Status) == ranges.OfPod(&b.Status) && pods.Ready(a) == pods.Ready(b) && pods.Active(a) == pods.Active(b) &&
		pods.Finished(a) == pods.Finished(b) && maps.Equal(a.Labels, b.Labels)
}

func selects(service *corev1.Service) bool {
	return len(service.Spec.Selector) > 0 && service.Spec.Type != corev1.ServiceTypeExternalName
}

// collecting holds while the collector deletes or frees the Service's slices. One that only
// another finalizer holds is still served, and must not lead to addresses that pods have given up.
func collecting(service *corev1.Service) bool {
	return service.DeletionTimestamp != nil &&
		(slices.Contains(service.Finalizers, metav1.FinalizerDeleteDependents) || slices.Contains(service.Finalizers, metav1.FinalizerOrphanDependents))
}

func (c *controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	service, endpoints := c.services.Get(key.Namespace, key.Name), c.older.Get(key.Namespace, key.Name)
	switch {
	case service == nil:
		c.sizes.Delete(key)
		if endpoints != nil && endpoints.Labels[olderManagerLabel] == olderManager && c.services.Absent(key.Namespace, key.Name) {
			return 0, c.older.Delete(ctx, endpoints) // the collector takes the slices
		}
		return 0, nil
	case collecting(service):
		return 0, nil
	case !selects(service):
		if endpoints != nil && endpoints.Labels[olderManagerLabel] == olderManager && service.Spec.Type == corev1.ServiceTypeExternalName {
			return 0, c.older.Delete(ctx, endpoints)
		}
		return 0, c.publish(ctx, service, mirrorManager, fromOlder(endpoints))
	}
	selected := c.pods.Select(key.Namespace, labels.SelectorFromValidatedSet(service.Spec.Selector))
	c.sizes.Store(key, len(selected))
	found := fromPods(service, selected, c.zoneOf)
	return 0, errors.Join(c.publish(ctx, service, sliceManager, found), c.publishOlder(ctx, service, found.of(discoveryv1.AddressType(service.Spec.IPFamilies[0]))))
}

func (c *controller) zoneOf(name string) *string {
	if node := c.nodes.Get("", name); node != nil && node.Labels[corev1.LabelTopologyZone] != "" {
		return new(node.Labels[corev1.LabelTopologyZone])
	}
	return nil
}

func labelsFor(service *corev1.Service, managerLabel, manager string) map[string]string {
	all := labels.Merge(service.Labels, labels.Set{managerLabel: manager})
	if delete(all, corev1.IsHeadlessService); service.Spec.ClusterIP == corev1.ClusterIPNone {
		all[corev1.IsHeadlessService] = ""
	}
	return all
}

func (c *controller) publish(ctx context.Context, service *corev1.Service, manager string, found groups) error {
	existing := slices.DeleteFunc(c.slices.Select(service.Namespace, labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: service.Name})),
		func(slice *discoveryv1.EndpointSlice) bool { return !managed(slice) || slice.DeletionTimestamp != nil })
	unused := map[string]*discoveryv1.EndpointSlice{}
	for _, slice := range existing {
		unused[slice.Name] = slice
	}
	for _, slice := range pack(found, existing) {
		slice.Labels = labelsFor(service, discoveryv1.LabelManagedBy, manager)
		slice.Labels[discoveryv1.LabelServiceName] = service.Name
		slice.OwnerReferences = []metav1.OwnerReference{*metav1.NewControllerRef(service, kinds.Services.GVK)}
		var err error
		if old := unused[slice.Name]; old == nil {
			slice.Namespace, slice.GenerateName = service.Namespace, service.Name+"-"
			_, err = c.slices.Create(ctx, slice.DeepCopy())
		} else if !equality.Semantic.DeepEqual(old, slice) {
			_, err = c.slices.Edit(ctx, slice, func(*discoveryv1.EndpointSlice) {})
		}
		if err != nil {
			return err
		}
		delete(unused, slice.Name)
	}
	return control.Each(slices.Collect(maps.Values(unused)), func(slice *discoveryv1.EndpointSlice) error { return c.slices.Delete(ctx, slice) })
}
