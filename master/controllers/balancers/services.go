package balancers

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/internal/ranges"
)

// Class is the loadBalancerClass that means the same as none.
const Class = "skiff.io/nodes"

func nodePorts(service *corev1.Service) (ports []port) {
	for _, p := range service.Spec.Ports {
		if p.NodePort != 0 {
			ports = append(ports, port{p.Protocol, p.NodePort})
		}
	}
	if service.Spec.HealthCheckNodePort != 0 {
		ports = append(ports, tcp(service.Spec.HealthCheckNodePort))
	}
	return ports
}

func (r *round) considerService(ctx context.Context, service *corev1.Service) {
	published := service.Status.LoadBalancer.Ingress
	if service.Spec.Type != corev1.ServiceTypeLoadBalancer || len(published) > 0 && !wrote(service) {
		return
	}
	wanted := &claim{name: serviceName(service), holding: len(published) > 0, created: service.CreationTimestamp.Time}
	doors := r.doorsFor(service)
	if len(doors) > 0 {
		for _, p := range service.Spec.Ports {
			wanted.ports = append(wanted.ports, port{p.Protocol, p.Port})
		}
		r.claims = append(r.claims, wanted)
	}
	r.writes = append(r.writes, func() (err error) {
		var status []corev1.LoadBalancerIngress
		for _, d := range doors {
			for _, family := range service.Spec.IPFamilies {
				if address := d.addresses.Of(family); address.IsValid() {
					status = append(status, corev1.LoadBalancerIngress{IP: address.String(), IPMode: new(corev1.LoadBalancerIPModeVIP)})
				}
			}
		}
		if !r.granted(wanted, r.serviceEvents, service) {
			status = nil
		}
		if differs(status, published) {
			_, err = r.services.EditStatus(ctx, service, func(service *corev1.Service) { service.Status.LoadBalancer.Ingress = status })
		}
		return err
	})
}

func (r *round) doorsFor(service *corev1.Service) []door {
	if !r.Services || ptr.Deref(service.Spec.LoadBalancerClass, Class) != Class {
		return nil
	}
	if address := service.Spec.LoadBalancerIP; address != "" {
		for _, node := range r.nodes.List("") {
			if d := doorOf(node); d.addresses.Has(ranges.AddressesIn(address)[0]) {
				return []door{d}
			}
		}
		r.warn(r.serviceEvents, service, "UnknownAddress", "It is left to another controller, since its loadBalancerIP is no node's address")
		return nil
	}
	if service.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal {
		return r.doors
	}
	own := r.slices.Select(service.Namespace, labels.SelectorFromValidatedSet(labels.Set{discoveryv1.LabelServiceName: service.Name}))
	return preferably(r.doors, func(d door) bool {
		return slices.ContainsFunc(own, func(slice *discoveryv1.EndpointSlice) bool {
			return slices.ContainsFunc(slice.Endpoints, func(e discoveryv1.Endpoint) bool {
				return ptr.Deref(e.NodeName, "") == d.node && ptr.Deref(e.Conditions.Serving, true)
			})
		})
	})
}
