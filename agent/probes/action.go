// Package probes checks on containers and runs their lifecycle hooks.
//
// A [Target] is one running container. [Target.Watch] probes it on its schedule.
package probes

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"skiff/agent/cri"
	"skiff/agent/translate"
	"skiff/internal/dialguard"
	"skiff/internal/version"
)

const (
	maxOutputBytes = 10 << 10
	maxRedirects   = 10
)

// Target is a running container.
type Target struct {
	Runtime     cri.Runtime
	ID          string
	Container   *corev1.Container
	PodIP       string
	HostNetwork bool
}

// Hook runs a lifecycle handler to its end.
func (t Target) Hook(ctx context.Context, handler *corev1.LifecycleHandler) error {
	switch {
	case handler.Exec != nil:
		return t.exec(ctx, handler.Exec.Command)
	case handler.HTTPGet != nil:
		// Any answer means that the hook was delivered.
		_, err := t.get(ctx, handler.HTTPGet, "kube-lifecycle")
		return err
	case handler.Sleep != nil:
		select {
		case <-time.After(time.Duration(handler.Sleep.Seconds) * time.Second):
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	default:
		return errors.New("a lifecycle hook must be exec, httpGet or sleep")
	}
}

// Check probes once. It returns nil for success.
func (t Target) Check(ctx context.Context, probe *corev1.Probe) error {
	timeout := time.Duration(max(probe.TimeoutSeconds, 1)) * time.Second
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	switch {
	case probe.Exec != nil:
		literal := translate.Env{}
		for _, variable := range t.Container.Env {
			literal[variable.Name] = variable.Value
		}
		err := t.exec(ctx, literal.ExpandAll(probe.Exec.Command))
		if errors.Is(err, context.DeadlineExceeded) {
			return fmt.Errorf("command timed out: %q timed out after %s", strings.Join(probe.Exec.Command, " "), timeout)
		}
		return err
	case probe.HTTPGet != nil:
		status, err := t.get(ctx, probe.HTTPGet, "kube-probe")
		if err == nil && (status < http.StatusOK || status >= http.StatusBadRequest) {
			return fmt.Errorf("HTTP probe failed with statuscode: %d", status)
		}
		return err
	case probe.TCPSocket != nil:
		address, err := t.address(probe.TCPSocket.Host, probe.TCPSocket.Port)
		if err != nil {
			return err
		}
		conn, err := t.dial(ctx, "tcp", address)
		if err != nil {
			return err
		}
		return conn.Close()
	case probe.GRPC != nil:
		return t.askHealth(ctx, probe.GRPC)
	default:
		return errors.New("the probe has no handler")
	}
}

// output keeps the start of what a command writes.
type output struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text.Write(p[:min(len(p), maxOutputBytes-o.text.Len())])
	return len(p), nil
}

func (t Target) exec(ctx context.Context, command []string) error {
	var said output
	code, err := t.Runtime.Exec(ctx, t.ID, command, cri.Streams{Stdout: &said, Stderr: &said})
	if err == nil && code != 0 {
		return errors.New(cmp.Or(strings.TrimSpace(said.text.String()), "exit code "+strconv.Itoa(code)))
	}
	return err
}

func (t Target) address(host string, port intstr.IntOrString) (string, error) {
	number := port.IntValue()
	for _, declared := range t.Container.Ports {
		if port.Type == intstr.String && declared.Name == port.StrVal {
			number = int(declared.ContainerPort)
		}
	}
	if number == 0 {
		return "", fmt.Errorf("the container has no port named %q", port.StrVal)
	}
	return net.JoinHostPort(cmp.Or(host, t.PodIP), strconv.Itoa(number)), nil
}

func (t Target) dial(ctx context.Context, network, address string) (net.Conn, error) {
	return dialguard.Dialer(t.HostNetwork).DialContext(ctx, network, address)
}

// unverified is how probes use TLS: pods' certificates do not name their addresses.
func unverified() *tls.Config { return &tls.Config{InsecureSkipVerify: true} }

func userAgent(product string) string {
	info := version.Info()
	return product + "/" + info.Major + "." + info.Minor
}

func (t Target) get(ctx context.Context, action *corev1.HTTPGetAction, product string) (status int, err error) {
	target, err := url.Parse(action.Path)
	if err != nil {
		target = &url.URL{Path: action.Path}
	}
	target.Scheme = strings.ToLower(string(cmp.Or(action.Scheme, corev1.URISchemeHTTP)))
	if target.Host, err = t.address(action.Host, action.Port); err != nil {
		return 0, err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return 0, err
	}
	for _, header := range action.HTTPHeaders {
		request.Header.Add(header.Name, header.Value)
	}
	for name, value := range map[string]string{"User-Agent": userAgent(product), "Accept": "*/*"} {
		if request.Header[name] == nil {
			request.Header.Set(name, value)
		}
	}
	if request.Header.Get("Accept") == "" {
		request.Header.Del("Accept")
	}
	request.Host = request.Header.Get("Host")

	transport := &http.Transport{DialContext: t.dial, TLSClientConfig: unverified(), DisableKeepAlives: true, DisableCompression: true}
	if ptr.Deref(action.Protocol, "") == corev1.HTTPProtocolHTTP2 {
		transport.Protocols = new(http.Protocols)
		transport.Protocols.SetHTTP2(true)
		transport.Protocols.SetUnencryptedHTTP2(true)
	}
	client := http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if next.URL.Hostname() != target.Hostname() {
			return http.ErrUseLastResponse
		}
		if len(via) >= maxRedirects {
			return fmt.Errorf("stopped after %d redirects", maxRedirects)
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return 0, err
	}
	_, err = io.Copy(io.Discard, io.LimitReader(response.Body, maxOutputBytes))
	return response.StatusCode, errors.Join(err, response.Body.Close())
}

func (t Target) askHealth(ctx context.Context, action *corev1.GRPCAction) (err error) {
	address, err := t.address("", intstr.FromInt32(action.Port))
	if err != nil {
		return err
	}
	security := insecure.NewCredentials()
	if ptr.Deref(action.Mode, "") == corev1.GRPCProbeModeTLS {
		security = credentials.NewTLS(unverified())
	}
	conn, err := grpc.NewClient("passthrough:///"+address, grpc.WithTransportCredentials(security), grpc.WithUserAgent(userAgent("kube-probe")),
		grpc.WithContextDialer(func(ctx context.Context, address string) (net.Conn, error) { return t.dial(ctx, "tcp", address) }))
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	health, err := grpc_health_v1.NewHealthClient(conn).Check(ctx, &grpc_health_v1.HealthCheckRequest{Service: ptr.Deref(action.Service, "")})
	if err == nil && health.Status != grpc_health_v1.HealthCheckResponse_SERVING {
		return fmt.Errorf("service unhealthy (responded with %q)", health.Status)
	}
	return err
}
