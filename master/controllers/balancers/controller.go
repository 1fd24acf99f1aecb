// Package balancers gives LoadBalancer Services and Ingresses the nodes' addresses,
// and shares out the nodes' ports among them. The agents serve what the statuses say.
package balancers

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skiff/internal/ingressclass"
	"skiff/internal/ranges"
	"skiff/master/control"
	"skiff/master/controllers/nodes"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

const name = "skiff-balancer"

// Config says what the controller serves. It takes back the addresses of whatever it does not.
type Config struct {
	Services, Ingresses bool
	APIPort             uint16
}

type controller struct {
	Config
	services                     registry.Writer[*corev1.Service]
	ingresses                    registry.Writer[*networkingv1.Ingress]
	classes                      registry.Writer[*networkingv1.IngressClass]
	nodes                        store.View[*corev1.Node]
	slices                       store.View[*discoveryv1.EndpointSlice]
	serviceEvents, ingressEvents control.Recorder
	// told holds the last sync's warnings, so that each is given once.
	told map[types.UID]string
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host, config Config) {
	actor := h.Actor("service-controller")
	actor.Manager = name
	c := &controller{
		Config: config, services: registry.WriterOf(actor, kinds.Services), ingresses: registry.WriterOf(actor, kinds.Ingresses), classes: registry.WriterOf(actor, kinds.IngressClasses),
		nodes: store.ViewOf(h.Store, kinds.Nodes), slices: store.ViewOf(h.Store, kinds.EndpointSlices),
		serviceEvents: h.Recorder(name, kinds.Services.Kind), ingressEvents: h.Recorder(name, kinds.Ingresses.Kind),
	}
	loop := control.NewLoop(ctx, h, name, 1, c.sync)
	wake := func() {
		loop.AddAfter(struct{}{}, control.Gather(c.services.Table.Len()+c.ingresses.Table.Len()+c.nodes.Table.Len()))
	}
	wake()
	c.ingresses.OnChange(ctx, func(_, _ *networkingv1.Ingress) { wake() })
	c.classes.OnChange(ctx, func(_, _ *networkingv1.IngressClass) { wake() })
	c.services.OnChange(ctx, func(old, service *corev1.Service) {
		if slices.ContainsFunc(control.Present(old, service), func(s *corev1.Service) bool {
			return len(nodePorts(s)) > 0 || s.Spec.Type == corev1.ServiceTypeLoadBalancer
		}) {
			wake()
		}
	})
	c.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		if old == nil || node == nil || doorOf(old) != doorOf(node) {
			wake()
		}
	})
	c.slices.OnChange(ctx, func(old, slice *discoveryv1.EndpointSlice) {
		slice = control.Latest(old, slice)
		if service := c.services.Get(slice.Namespace, slice.Labels[discoveryv1.LabelServiceName]); service != nil && service.Spec.HealthCheckNodePort != 0 {
			wake()
		}
	})
}

// door is a node as the outside sees it. It has no address if it takes no traffic.
type door struct {
	node      string
	addresses ranges.Addresses
	ready     bool
}

func doorOf(node *corev1.Node) door {
	d := door{node: node.Name, ready: nodes.IsReady(node)}
	if ingressclass.TakesTraffic(node) {
		d.addresses = ranges.OfNode(node)
	}
	return d
}

// preferably keeps the doors for which good holds, or all if there is none: an empty status would give up the ports.
func preferably(doors []door, good func(door) bool) []door {
	if kept := slices.DeleteFunc(slices.Clone(doors), func(d door) bool { return !good(d) }); len(kept) > 0 {
		return kept
	}
	return doors
}

// wrote reports whether the addresses in the object's status are this controller's.
func wrote(obj kinds.Object) bool {
	return slices.ContainsFunc(obj.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == name && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:ingress"`))
	})
}

// round is one sync.
type round struct {
	*controller
	doors    []door
	claims   []*claim
	writes   []func() error
	warnings map[types.UID]string
}

func (c *controller) sync(ctx context.Context, _ struct{}) (time.Duration, error) {
	err := c.keepClass(ctx)
	r := &round{controller: c, warnings: map[types.UID]string{}}
	for _, node := range c.nodes.List("") {
		if d := doorOf(node); d.addresses.IsValid() {
			r.doors = append(r.doors, d)
		}
	}
	r.doors = preferably(r.doors, func(d door) bool { return d.ready })
	taken := reserved(c.APIPort)
	for _, service := range c.services.List("") {
		for _, p := range nodePorts(service) {
			taken[p] = serviceName(service)
		}
		r.considerService(ctx, service)
	}
	r.considerIngresses(ctx)
	allot(r.claims, taken)
	for _, write := range r.writes {
		err = errors.Join(err, write())
	}
	c.told = r.warnings
	return 0, err
}

func (r *round) warn(events control.Recorder, about kinds.Object, reason, text string) {
	if r.warnings[about.GetUID()] = text; r.told[about.GetUID()] != text {
		events.Warning(about, reason, "%s", text)
	}
}

// granted says whether a claim is met, and tells the object if not.
func (r *round) granted(c *claim, events control.Recorder, about kinds.Object) bool {
	if c.refusal != "" {
		r.warn(events, about, "PortTaken", "It gets no address, since "+c.refusal)
	}
	return c.refusal == ""
}

func serviceName(service *corev1.Service) string {
	return fmt.Sprintf("the Service %s/%s", service.Namespace, service.Name)
}

func differs[T any](a, b T) bool { return !equality.Semantic.DeepEqual(a, b) }
