// Package endpoints publishes who stands behind each Service, as EndpointSlices
// and as the older Endpoints. For a Service without a selector it mirrors the
// Endpoints that its user writes into slices.
package endpoints

import (
	"fmt"
	"maps"
	"net/netip"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"skiff/internal/ranges"
	"skiff/master/pods"
)

// group is the endpoints that have the same ports and address type, and so can share slices.
type group struct {
	addressType discoveryv1.AddressType
	ports       []discoveryv1.EndpointPort
	endpoints   []discoveryv1.Endpoint
}

type groups map[string]*group

func groupKey(addressType discoveryv1.AddressType, ports []discoveryv1.EndpointPort) string {
	key := []byte(addressType)
	for _, port := range ports {
		key = fmt.Appendf(key, " %s/%s/%d/%s", ptr.Deref(port.Name, ""), ptr.Deref(port.Protocol, ""), ptr.Deref(port.Port, 0), ptr.Deref(port.AppProtocol, ""))
	}
	return string(key)
}

func (g groups) add(ports []discoveryv1.EndpointPort, endpoint discoveryv1.Endpoint) {
	addressType := discoveryv1.AddressTypeIPv4
	if address, err := netip.ParseAddr(endpoint.Addresses[0]); err == nil && address.Is6() {
		addressType = discoveryv1.AddressTypeIPv6
	}
	key := groupKey(addressType, ports)
	if g[key] == nil {
		g[key] = &group{addressType: addressType, ports: ports}
	}
	g[key].endpoints = append(g[key].endpoints, endpoint)
}

// fromPods takes the pods that the Service selects, and a way to find a node's zone.
func fromPods(service *corev1.Service, selected []*corev1.Pod, zoneOf func(node string) *string) groups {
	found := groups{}
	for _, pod := range selected {
		if pod.Status.PodIP == "" || pods.Finished(pod) {
			continue
		}
		serving, terminating := pods.Ready(pod), pod.DeletionTimestamp != nil
		endpoint := discoveryv1.Endpoint{
			Conditions: discoveryv1.EndpointConditions{Ready: new(service.Spec.PublishNotReadyAddresses || serving && !terminating), Serving: &serving, Terminating: &terminating},
			TargetRef:  &corev1.ObjectReference{Kind: "Pod", Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID},
		}
		if node := pod.Spec.NodeName; node != "" {
			endpoint.NodeName, endpoint.Zone = &node, zoneOf(node)
		}
		if pod.Spec.Hostname != "" && pod.Spec.Subdomain == service.Name {
			endpoint.Hostname = new(pod.Spec.Hostname)
		}
		endpoint.Hints = hintsFor(service, endpoint)
		ports, addresses := portsOf(service, pod), ranges.OfPod(&pod.Status)
		for _, family := range service.Spec.IPFamilies {
			if address := addresses.Of(family); address.IsValid() {
				endpoint.Addresses = []string{address.String()}
				found.add(ports, endpoint)
			}
		}
	}
	found.holdPlaces(service.Spec.IPFamilies)
	return found
}

// holdPlaces gives each family that has no endpoints an empty group, and so a slice.
func (g groups) holdPlaces(families []corev1.IPFamily) {
	for _, family := range families {
		if addressType := discoveryv1.AddressType(family); len(g.of(addressType)) == 0 {
			g[groupKey(addressType, nil)] = &group{addressType: addressType}
		}
	}
}

func (g groups) of(addressType discoveryv1.AddressType) groups {
	kept := maps.Clone(g)
	maps.DeleteFunc(kept, func(_ string, members *group) bool { return members.addressType != addressType })
	return kept
}

// hintsFor keeps traffic near the endpoint, if the Service asks for that.
func hintsFor(service *corev1.Service, endpoint discoveryv1.Endpoint) *discoveryv1.EndpointHints {
	if service.Spec.TrafficDistribution == nil || !*endpoint.Conditions.Ready {
		return nil
	}
	var hints discoveryv1.EndpointHints
	if endpoint.Zone != nil {
		hints.ForZones = []discoveryv1.ForZone{{Name: *endpoint.Zone}}
	}
	if *service.Spec.TrafficDistribution == corev1.ServiceTrafficDistributionPreferSameNode && endpoint.NodeName != nil {
		hints.ForNodes = []discoveryv1.ForNode{{Name: *endpoint.NodeName}}
	}
	if hints.ForZones == nil && hints.ForNodes == nil {
		return nil
	}
	return &hints
}

// portsOf leaves out a named port that the pod does not have.
func portsOf(service *corev1.Service, pod *corev1.Pod) (ports []discoveryv1.EndpointPort) {
	for _, port := range service.Spec.Ports {
		number := port.TargetPort.IntVal
		if port.TargetPort.Type == intstr.String {
			number = namedPort(pod, port.TargetPort.StrVal, port.Protocol)
		}
		if number != 0 {
			ports = append(ports, discoveryv1.EndpointPort{Name: &port.Name, Protocol: &port.Protocol, Port: &number, AppProtocol: port.AppProtocol})
		}
	}
	return ports
}

func namedPort(pod *corev1.Pod, name string, protocol corev1.Protocol) (number int32) {
	for container := range pods.Containers(&pod.Spec) {
		for _, port := range container.Ports {
			if port.Name == name && port.Protocol == protocol {
				number = port.ContainerPort // a container's wins over an init container's
			}
		}
	}
	return number
}
