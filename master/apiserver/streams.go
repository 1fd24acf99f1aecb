package apiserver

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/proxy"
	"k8s.io/apiserver/pkg/admission"
	streamproxy "k8s.io/apiserver/pkg/util/proxy"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

// streamKinds gives the type that discovery and admission name for each stream.
var streamKinds = map[string]runtime.Object{
	"pods/log": &corev1.Pod{}, "pods/exec": &corev1.PodExecOptions{}, "pods/attach": &corev1.PodAttachOptions{},
	"pods/portforward": &corev1.PodPortForwardOptions{}, "pods/proxy": &corev1.PodProxyOptions{},
	"nodes/proxy": &corev1.NodeProxyOptions{}, "services/proxy": &corev1.ServiceProxyOptions{},
}

func addStreamForms(r *registry.Registry) {
	parents := map[string]*kinds.Kind{"pods": kinds.Pods.Kind, "nodes": kinds.Nodes.Kind, "services": kinds.Services.Kind}
	for path, example := range streamKinds {
		parent, name, _ := strings.Cut(path, "/")
		verbs := []string{"create", "get"}
		switch name {
		case "log":
			verbs = []string{"get"}
		case "proxy":
			verbs = []string{"create", "delete", "get", "patch", "update"}
		}
		r.Of(parents[parent]).AddForm(&registry.Form{
			Name: name, Verbs: verbs, Stream: true, Empty: example.DeepCopyObject,
			GVK: corev1.SchemeGroupVersion.WithKind(reflect.TypeOf(example).Elem().Name()),
		})
	}
}

func (s *Server) serveStream(x *exchange, call *registry.Call) error {
	if call.Name == "proxy" {
		return s.serveProxy(x, call)
	}
	pod := store.ViewOf(s.Registry.Store, kinds.Pods).Get(call.Namespace, call.Object)
	if pod == nil {
		return apierrors.NewNotFound(call.Resource.GroupResource(), call.Object)
	}
	if call.Name == "log" {
		return s.serveLog(x, pod)
	}
	// A WebSocket opens with GET, which must not let a mere reader run commands.
	if err := s.authorize(x, "create"); err != nil {
		return err
	}
	if pod.Spec.NodeName == "" {
		return apierrors.NewBadRequest(fmt.Sprintf("pod %s does not have a host assigned", pod.Name))
	}
	if call.Name == "portforward" {
		return s.servePortForward(x, call, pod)
	}
	return s.serveTerminal(x, call, pod)
}

func (s *Server) admitConnection(x *exchange, call *registry.Call, options runtime.Object) error {
	options.GetObjectKind().SetGroupVersionKind(call.GVK)
	return s.Registry.Admit(x.ctx, &registry.Request{Call: call, Operation: admission.Connect, New: options})
}

// chooseContainer checks the container that a request names, or picks the only one.
func chooseContainer(pod *corev1.Pod, name string) (string, error) {
	if name == "" && len(pod.Spec.Containers) == 1 {
		return pod.Spec.Containers[0].Name, nil
	}
	var names []string
	for container := range pods.Containers(&pod.Spec) {
		if container.Name == name {
			return name, nil
		}
		names = append(names, container.Name)
	}
	if name == "" {
		return "", apierrors.NewBadRequest(fmt.Sprintf("a container name must be specified for pod %s, choose one of: %s", pod.Name, names))
	}
	return "", apierrors.NewBadRequest(fmt.Sprintf("container %s is not valid for pod %s", name, pod.Name))
}

// serveTerminal serves exec and attach.
func (s *Server) serveTerminal(x *exchange, call *registry.Call, pod *corev1.Pod) error {
	container, err := chooseContainer(pod, x.query().Get("container"))
	if err != nil {
		return err
	}
	given := func(name string) bool { return ptr.Deref(x.flag(name), false) }
	wanted := streamproxy.Options{Stdin: given("stdin"), Stdout: given("stdout"), Stderr: given("stderr"), Tty: given("tty")}
	var options runtime.Object = &corev1.PodAttachOptions{Stdin: wanted.Stdin, Stdout: wanted.Stdout, Stderr: wanted.Stderr, TTY: wanted.Tty, Container: container}
	query := url.Values{}
	if call.Name == "exec" {
		query["command"] = x.query()["command"]
		options = &corev1.PodExecOptions{Stdin: wanted.Stdin, Stdout: wanted.Stdout, Stderr: wanted.Stderr, TTY: wanted.Tty, Container: container, Command: query["command"]}
	}
	if err := s.admitConnection(x, call, options); err != nil {
		return err
	}
	for name, set := range map[string]bool{corev1.ExecStdinParam: wanted.Stdin, corev1.ExecStdoutParam: wanted.Stdout, corev1.ExecStderrParam: wanted.Stderr, corev1.ExecTTYParam: wanted.Tty} {
		if set {
			query.Set(name, "1")
		}
	}
	location, transport, err := s.onNode(pod, query, call.Name, container)
	if err != nil {
		return err
	}
	if !wsstream.IsWebSocketRequestWithStreamCloseProtocol(x.r) {
		x.upgradeTo(location, transport).ServeHTTP(x.w, x.r)
		return nil
	}
	ctx, hangUp := context.WithCancel(x.ctx)
	defer hangUp()
	streamproxy.NewStreamTranslatorHandler(location, transport, 0, wanted).ServeHTTP(hangupWriter{x.w, hangUp}, x.r.WithContext(ctx))
	return nil
}

func (s *Server) servePortForward(x *exchange, call *registry.Call, pod *corev1.Pod) error {
	options := &corev1.PodPortForwardOptions{}
	for text := range strings.FieldsFuncSeq(strings.Join(x.query()["ports"], ","), func(r rune) bool { return r == ',' }) {
		port, err := strconv.ParseUint(text, 10, 16)
		if err != nil {
			return apierrors.NewBadRequest("ports: " + err.Error())
		}
		options.Ports = append(options.Ports, int32(port))
	}
	if err := s.admitConnection(x, call, options); err != nil {
		return err
	}
	location, transport, err := s.onNode(pod, url.Values{corev1.PortHeader: x.query()["ports"]}, "portForward", "")
	if err != nil {
		return err
	}
	upgrade := x.upgradeTo(location, transport)
	streamproxy.NewTranslatingHandler(upgrade, streamproxy.NewTunnelingHandler(upgrade), wsstream.IsWebSocketRequestWithTunnelingProtocol).ServeHTTP(x.w, x.r)
	return nil
}

// onNode returns the kubelet's address for an action on a pod.
func (s *Server) onNode(pod *corev1.Pod, query url.Values, action, container string) (*url.URL, http.RoundTripper, error) {
	location, transport, err := s.Network.NodeAPI(pod.Spec.NodeName)
	if err != nil {
		return nil, nil, err
	}
	location.Path = "/"
	location = location.JoinPath(action, pod.Namespace, pod.Name, container)
	location.RawQuery = query.Encode()
	return location, transport, nil
}

func (x *exchange) upgradeTo(location *url.URL, transport http.RoundTripper) http.Handler {
	return proxy.NewUpgradeAwareHandler(location, transport, false, true, x)
}

// Error implements proxy.ErrorResponder.
func (x *exchange) Error(_ http.ResponseWriter, _ *http.Request, err error) { x.fail(err) }
