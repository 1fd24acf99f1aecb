package cloud

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/internal/ingressclass"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

const (
	serviceController = "service-controller"
	// finalizer is on a Service from before it has any resource until it has none.
	finalizer = "skiff.io/gce-load-balancer"
)

type serviceTies struct {
	*link
	// serving is off when the cluster has another controller. What was made before is still removed.
	serving  bool
	services registry.Writer[*corev1.Service]
	nodes    store.View[*corev1.Node]
	events   control.Recorder
}

func tieServices(ctx context.Context, h *control.Host, link *link, serving bool) {
	t := &serviceTies{link, serving, registry.WriterOf(h.Actor(serviceController), kinds.Services), store.ViewOf(h.Store, kinds.Nodes), h.Recorder(serviceController, kinds.Services.Kind)}
	loop := control.Watch(ctx, h, "cloud-balancer", 4, t.services.View, t.sync)
	t.watchOrphans(ctx, h)
	t.nodes.OnChange(ctx, func(old, node *corev1.Node) {
		if t.member(old) == t.member(node) {
			return
		}
		for _, service := range t.services.List("") {
			if t.wants(service) {
				loop.AddAfter(control.KeyOf(service, service), time.Second)
			}
		}
	})
}

// member is the path of the node's instance, if that is to take traffic. Health checks see to readiness.
func (t *serviceTies) member(node *corev1.Node) string {
	if node == nil || node.DeletionTimestamp != nil || !ingressclass.TakesTraffic(node) {
		return ""
	}
	if zone, own := t.ZoneOf(node.Name, node.Spec.ProviderID); own {
		return t.Path("zones/"+zone, "instances", t.Name(node.Name))
	}
	return ""
}

func (t *serviceTies) balancerName(service *corev1.Service) string {
	return t.nameFor(balancerKind, string(service.UID))
}

func (t *serviceTies) wants(service *corev1.Service) bool {
	return t.serving && service.Spec.Type == corev1.ServiceTypeLoadBalancer && service.Spec.LoadBalancerClass == nil && service.DeletionTimestamp == nil
}

func (t *serviceTies) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	service := t.services.Get(key.Namespace, key.Name)
	if service == nil || !t.wants(service) && !slices.Contains(service.Finalizers, finalizer) {
		return 0, nil
	}
	client, err := t.connect(ctx)
	if err != nil {
		return 0, err
	}
	b := balancer{Client: client, name: t.balancerName(service), service: service}
	refusal := unsupported(service)
	switch {
	case t.wants(service) && refusal == "":
		err = t.provide(ctx, b)
	case t.wants(service):
		t.events.Once(ctx, service, corev1.EventTypeWarning, "UnsupportedLoadBalancer", "It gets no address: %s", refusal)
		fallthrough
	default:
		err = t.withdraw(ctx, b)
	}
	if err != nil && !control.Overtaken(err) && ctx.Err() == nil {
		t.events.Warning(service, "SyncLoadBalancerFailed", "%v", err)
	}
	return recheck, err
}

func (t *serviceTies) provide(ctx context.Context, b balancer) (err error) {
	if !slices.Contains(b.service.Finalizers, finalizer) {
		if b.service, err = t.services.Edit(ctx, b.service, func(service *corev1.Service) { service.Finalizers = append(service.Finalizers, finalizer) }); err != nil {
			return err
		}
	}
	var members []string
	for _, node := range t.nodes.List("") {
		if member := t.member(node); member != "" {
			members = append(members, member)
		}
	}
	address, err := b.ensure(ctx, members)
	if published := b.service.Status.LoadBalancer.Ingress; err != nil || len(published) == 1 && published[0].IP == address {
		return err
	}
	_, err = t.services.EditStatus(ctx, b.service, func(service *corev1.Service) {
		service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: address, IPMode: new(corev1.LoadBalancerIPModeVIP)}}
	})
	if err == nil {
		t.events.Normal(b.service, "EnsuredLoadBalancer", "It is at %s", address)
	}
	return err
}

func (t *serviceTies) withdraw(ctx context.Context, b balancer) error {
	if !slices.Contains(b.service.Finalizers, finalizer) {
		return nil
	}
	if err := b.remove(ctx); err != nil {
		return err
	}
	service, err := t.services.EditStatus(ctx, b.service, func(service *corev1.Service) { service.Status.LoadBalancer.Ingress = nil })
	if err == nil {
		_, err = t.services.Edit(ctx, service, func(service *corev1.Service) {
			service.Finalizers = slices.DeleteFunc(service.Finalizers, func(name string) bool { return name == finalizer })
		})
	}
	return err
}
