package apiserver

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/proxy"

	"skiff/master/kinds"
	"skiff/master/reach"
	"skiff/master/registry"
	"skiff/master/store"
)

// serveProxy passes a request to a pod, a Service or a node, named as [scheme:]name[:port].
func (s *Server) serveProxy(x *exchange, call *registry.Call) error {
	scheme, name, port, valid := utilnet.SplitSchemeNamePort(call.Object)
	if !valid {
		return apierrors.NewBadRequest(fmt.Sprintf("invalid %s request %q", call.Resource.Singular, call.Object))
	}
	path := strings.Join(append([]string{""}, x.info.Parts[3:]...), "/")
	if strings.HasSuffix(x.r.URL.Path, "/") {
		path += "/"
	}
	location := &url.URL{Scheme: cmp.Or(scheme, "http")}
	var transport http.RoundTripper = s.Network.Pods
	var options runtime.Object
	var err error
	switch call.Resource.Kind {
	case kinds.Pods.Kind:
		options = &corev1.PodProxyOptions{Path: path}
		location.Host, err = s.podHost(call.Namespace, name, port)
	case kinds.Services.Kind:
		options = &corev1.ServiceProxyOptions{Path: path}
		location.Host, err = s.serviceHost(call.Namespace, name, port)
	default:
		options = &corev1.NodeProxyOptions{Path: path}
		var isKubelet bool
		if location.Host, isKubelet, err = s.nodeHost(name, port); isKubelet {
			location, transport, err = s.Network.NodeAPI(name)
		}
	}
	if err == nil {
		err = s.admitConnection(x, call, options)
	}
	if err != nil {
		return err
	}
	location.Path, location.RawQuery = path, x.r.URL.RawQuery
	proxy.NewUpgradeAwareHandler(location, transport, true, false, x).ServeHTTP(x.w, x.r)
	return nil
}

func (s *Server) podHost(namespace, name, port string) (string, error) {
	pod := store.ViewOf(s.Registry.Store, kinds.Pods).Get(namespace, name)
	if pod == nil {
		return "", apierrors.NewNotFound(corev1.Resource("pods"), name)
	}
	if pod.Status.PodIP == "" {
		return "", apierrors.NewBadRequest("address not allowed: the pod has none yet")
	}
	for _, container := range pod.Spec.Containers {
		if port == "" && len(container.Ports) > 0 {
			port = strconv.Itoa(int(container.Ports[0].ContainerPort))
		}
	}
	if port == "" {
		return pod.Status.PodIP, nil
	}
	return net.JoinHostPort(pod.Status.PodIP, port), nil
}

// serviceHost picks only among pods: whoever may write endpoints could otherwise reach any host.
func (s *Server) serviceHost(namespace, name, port string) (string, error) {
	backends, err := s.Network.Backends(namespace, name, port)
	if err != nil {
		return "", err
	}
	if backends = slices.DeleteFunc(backends, func(backend reach.Backend) bool { return !backend.IsPod }); len(backends) == 0 {
		return "", reach.NoEndpoints(name)
	}
	return reach.Pick(backends).Host, nil
}

func (s *Server) nodeHost(name, port string) (host string, isKubelet bool, err error) {
	node := store.ViewOf(s.Registry.Store, kinds.Nodes).Get("", name)
	if node == nil {
		return "", false, apierrors.NewNotFound(corev1.Resource("nodes"), name)
	}
	if port == "" || port == strconv.Itoa(int(node.Status.DaemonEndpoints.KubeletEndpoint.Port)) {
		return "", true, nil
	}
	address, err := reach.NodeAddress(node)
	return net.JoinHostPort(address, port), false, err
}
