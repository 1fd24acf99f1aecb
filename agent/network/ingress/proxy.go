package ingress

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httputil"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/network/catalog"
	"skiff/internal/dialguard"
)

const (
	dialTimeout = 3 * time.Second
	// maxDials is how many endpoints a request tries, for as long as none has been sent any of it.
	maxDials = 3
)

// destination is where a backend's requests may go.
type destination struct {
	of        catalog.Entry
	endpoints []netip.AddrPort
	// protocol is the Service port's appProtocol.
	protocol string
}

type destinationKey struct{}

type proxy struct {
	table      func() table
	catalog    *catalog.Catalog
	forward    *httputil.ReverseProxy
	usual, h2c *http.Transport
}

func newProxy(current func() table, services *catalog.Catalog) *proxy {
	dialer := dialguard.Dialer(false)
	dialer.Timeout = dialTimeout
	p := &proxy{table: current, catalog: services, usual: &http.Transport{
		DialContext: dialer.DialContext, MaxIdleConnsPerHost: 256, IdleConnTimeout: time.Minute, DisableCompression: true, ExpectContinueTimeout: time.Second,
		TLSHandshakeTimeout: 10 * time.Second, ForceAttemptHTTP2: true,
		TLSClientConfig: &tls.Config{InsecureSkipVerify: true}, //nolint:gosec // an Ingress names no authority for its backends
	}}
	p.h2c = p.usual.Clone()
	p.h2c.Protocols = &http.Protocols{}
	p.h2c.Protocols.SetUnencryptedHTTP2(true)
	p.forward = &httputil.ReverseProxy{
		Rewrite: rewrite, Transport: p, BufferPool: &buffers{}, ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		ErrorHandler: func(w http.ResponseWriter, r *http.Request, err error) {
			slog.Debug("an Ingress's backend failed", "host", r.Host, "error", err)
			http.Error(w, "502 the backend did not answer", http.StatusBadGateway)
		},
	}
	return p
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	requested := tidy(r.URL.Path)
	found := p.table().find((&url.URL{Host: r.Host}).Hostname(), requested)
	if found == nil || r.Method == http.MethodConnect {
		http.NotFound(w, r)
		return
	}
	to := p.destinationOf(found)
	if len(to.endpoints) == 0 {
		http.Error(w, "503 the backend has no ready endpoint", http.StatusServiceUnavailable)
		return
	}
	// A backend that leaves dots alone must not see another path than the one that was matched.
	if segments := r.URL.Path + "/"; strings.Contains(segments, "/../") || strings.Contains(segments, "/./") {
		r.URL.Path, r.URL.RawPath = requested, ""
	}
	w.Header()["Content-Type"] = nil // or one would be guessed
	p.forward.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), destinationKey{}, to)))
}

func (p *proxy) destinationOf(b *backend) *destination {
	entry := p.catalog.Get(b.service)
	if last := b.last.Load(); last != nil && last.of.Service == entry.Service && slices.Equal(last.of.Slices, entry.Slices) {
		return last
	}
	to := &destination{of: entry}
	for _, port := range ptr.Deref(entry.Service, corev1.Service{}).Spec.Ports {
		if port.Protocol == corev1.ProtocolTCP && (port.Port == b.port.Number || b.port.Name != "" && port.Name == b.port.Name) {
			to.endpoints, to.protocol = backendsOf(entry, port), ptr.Deref(port.AppProtocol, "")
		}
	}
	b.last.Store(to)
	return to
}

// backendsOf keeps to the first of the Service's families that has any, since both list the same pods.
func backendsOf(entry catalog.Entry, port corev1.ServicePort) []netip.AddrPort {
	for _, family := range entry.Service.Spec.IPFamilies {
		if found := entry.In(family).Backends(port, func(catalog.Endpoint) bool { return true }); len(found) > 0 {
			return found
		}
	}
	return nil
}

func rewrite(r *httputil.ProxyRequest) {
	r.SetXForwarded()
	r.Out.URL.RawQuery = r.In.URL.RawQuery // as it came: nothing here goes by it
	r.Out.Header.Set("X-Real-Ip", r.Out.Header.Get("X-Forwarded-For"))
	// Some servers believe these too, and only a proxy may set them.
	for name := range r.Out.Header {
		if strings.HasPrefix(name, "X-Forwarded-") && !slices.Contains([]string{"X-Forwarded-For", "X-Forwarded-Host", "X-Forwarded-Proto"}, name) {
			delete(r.Out.Header, name)
		}
	}
}

// RoundTrip starts with an endpoint at random.
func (p *proxy) RoundTrip(r *http.Request) (response *http.Response, err error) {
	to, transport, scheme := r.Context().Value(destinationKey{}).(*destination), p.usual, "http"
	switch strings.ToLower(to.protocol) {
	case "kubernetes.io/h2c", "grpc":
		transport = p.h2c
	case "kubernetes.io/wss", "https":
		scheme = "https"
	}
	first := rand.IntN(len(to.endpoints))
	for i := range min(maxDials, len(to.endpoints)) {
		attempt, target := *r, *r.URL
		target.Scheme, target.Host, attempt.URL = scheme, to.endpoints[(first+i)%len(to.endpoints)].String(), &target
		if r.Body != nil {
			attempt.Body = io.NopCloser(r.Body) // a failed dial would close it
		}
		response, err = transport.RoundTrip(&attempt)
		if failed, isNetwork := errors.AsType[*net.OpError](err); !isNetwork || failed.Op != "dial" {
			break
		}
	}
	return response, err
}

type buffers struct{ pool sync.Pool }

const bufferSize = 32 << 10

func (b *buffers) Get() []byte {
	if buffer, pooled := b.pool.Get().(*[bufferSize]byte); pooled {
		return buffer[:]
	}
	return make([]byte, bufferSize)
}

func (b *buffers) Put(buffer []byte) { b.pool.Put((*[bufferSize]byte)(buffer)) }
