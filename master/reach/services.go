package reach

import (
	"fmt"
	"math/rand/v2"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/util/webhook"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"skiff/internal/ranges"
	"skiff/master/kinds"
	"skiff/master/store"
)

// Backend is one ready endpoint of a Service's port.
type Backend struct {
	Host string // address and port
	// IsPod says that a pod of the Service's namespace really has the address.
	IsPod bool
}

// Backends lists the ready endpoints of a port, given by name or by number.
func (n *Network) Backends(namespace, name, port string) ([]Backend, error) {
	service := store.ViewOf(n.store, kinds.Services).Get(namespace, name)
	if service == nil {
		return nil, apierrors.NewNotFound(corev1.Resource("services"), name)
	}
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return []Backend{{Host: net.JoinHostPort(service.Spec.ExternalName, port)}}, nil
	}
	index := slices.IndexFunc(service.Spec.Ports, func(candidate corev1.ServicePort) bool {
		return candidate.Protocol == corev1.ProtocolTCP && (candidate.Name == port || strconv.Itoa(int(candidate.Port)) == port)
	})
	if index < 0 {
		return nil, apierrors.NewServiceUnavailable(fmt.Sprintf("no service port %q found for service %q", port, name))
	}
	var backends []Backend
	for _, slice := range store.ViewOf(n.store, kinds.EndpointSlices).Select(namespace, labels.SelectorFromSet(labels.Set{discoveryv1.LabelServiceName: name})) {
		for _, target := range slice.Ports {
			if ptr.Deref(target.Name, "") == service.Spec.Ports[index].Name && target.Port != nil {
				backends = append(backends, n.readyIn(slice, *target.Port)...)
			}
		}
	}
	if len(backends) == 0 {
		return nil, NoEndpoints(name)
	}
	return backends, nil
}

// NoEndpoints is the error for a Service that nothing backs.
func NoEndpoints(service string) error {
	return apierrors.NewServiceUnavailable(fmt.Sprintf("no endpoints available for service %q", service))
}

func (n *Network) readyIn(slice *discoveryv1.EndpointSlice, port int32) (backends []Backend) {
	for _, endpoint := range slice.Endpoints {
		if !ptr.Deref(endpoint.Conditions.Ready, true) || len(endpoint.Addresses) == 0 {
			continue
		}
		address := endpoint.Addresses[0]
		pod := store.ViewOf(n.store, kinds.Pods).Get(slice.Namespace, ptr.Deref(endpoint.TargetRef, corev1.ObjectReference{}).Name)
		backends = append(backends, Backend{net.JoinHostPort(address, strconv.Itoa(int(port))), pod != nil && slices.Contains(ranges.OfPod(&pod.Status).Strings(), address)})
	}
	return backends
}

// ResolveEndpoint picks a backend for a webhook or an aggregated API.
func (n *Network) ResolveEndpoint(namespace, name string, port int32) (*url.URL, error) {
	backends, err := n.Backends(namespace, name, strconv.Itoa(int(port)))
	if err != nil {
		return nil, err
	}
	return &url.URL{Scheme: "https", Host: Pick(backends).Host}, nil
}

// Pick spreads requests over backends, of which there must be one.
func Pick(backends []Backend) Backend {
	return backends[rand.IntN(len(backends))] // load balancing
}

// ForWebhooks makes the library's webhook clients reach Services through nodes.
// A webhook's URL is an administrator's choice, and is dialled as it is.
func (n *Network) ForWebhooks(usual webhook.AuthenticationInfoResolver) webhook.AuthenticationInfoResolver {
	return &webhook.AuthenticationInfoResolverDelegator{
		ClientConfigForFunc: usual.ClientConfigFor,
		ClientConfigForServiceFunc: func(name, namespace string, port int) (*rest.Config, error) {
			config, err := usual.ClientConfigForService(name, namespace, port)
			if err == nil {
				config.Dial, config.Proxy = n.Dial, http.ProxyURL(nil)
			}
			return config, err
		},
	}
}
