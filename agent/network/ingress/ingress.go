// Package ingress serves Skiff's Ingresses on the node's ports 80 and 443, which
// are open only while there is one. Start at [Server.Run].
package ingress

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"skiff/agent/mirror"
	"skiff/agent/network/catalog"
	"skiff/internal/ingressclass"
)

const (
	retryPause = time.Second
	// drainTime is how long requests get to finish when the ports close.
	drainTime = 2 * time.Second
)

// Config is what a Server needs.
type Config struct {
	Client  kubernetes.Interface
	Events  record.EventRecorder
	Catalog *catalog.Catalog
	// Dir keeps copies of the Ingresses, for a start without a master.
	Dir string
	// Node returns this node's Node, or nil.
	Node func() *corev1.Node
	// OnServing is called when the answer of Serving changes.
	OnServing func()
}

// Server is the node's Ingress controller.
type Server struct {
	Config
	ingresses    *mirror.Mirror[*networkingv1.Ingress]
	classes      *mirror.Mirror[*networkingv1.IngressClass]
	changed      chan struct{}
	certificates *certificates
	current      atomic.Pointer[served]
}

type served struct {
	table
	ingresses []*networkingv1.Ingress
}

// New returns a Server that does nothing until Run.
func New(config Config) *Server {
	s, client := &Server{Config: config, changed: make(chan struct{}, 1)}, config.Client.NetworkingV1().RESTClient()
	s.ingresses = mirror.New(mirror.Options[*networkingv1.Ingress]{Client: client, Resource: "ingresses", Dir: config.Dir, OnChange: func(_, _ *networkingv1.Ingress) { s.Wake() }})
	s.classes = mirror.New(mirror.Options[*networkingv1.IngressClass]{Client: client, Resource: "ingressclasses", Dir: config.Dir, OnChange: func(_, _ *networkingv1.IngressClass) { s.Wake() }})
	return s
}

// Wake is to be called when the Node changes. It does not block.
func (s *Server) Wake() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// Serving reports whether the ports are open.
func (s *Server) Serving() bool {
	now := s.current.Load()
	return now != nil && len(now.ingresses) > 0
}

// Run serves until ctx ends.
func (s *Server) Run(ctx context.Context) {
	var parts sync.WaitGroup
	defer parts.Wait()
	parts.Go(func() { s.ingresses.Run(ctx) })
	parts.Go(func() { s.classes.Run(ctx) })
	s.certificates = newCertificates(ctx, s.Client.CoreV1().RESTClient())
	var closePorts func()
	for {
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		}
		node, classes := s.Node(), s.classes.List()
		ingresses := slices.DeleteFunc(s.ingresses.List(), func(ingress *networkingv1.Ingress) bool { return !ingressclass.Serves(node, ingress, classes) })
		now := &served{newTable(ingresses), ingresses}
		s.current.Store(now)
		s.certificates.hold(ctx, now.table)
		if len(ingresses) > 0 && closePorts == nil {
			closePorts = s.openPorts(ctx, &parts)
			s.OnServing()
		} else if len(ingresses) == 0 && closePorts != nil {
			closePorts()
			closePorts = nil
			s.OnServing()
		}
	}
}

func (s *Server) openPorts(ctx context.Context, parts *sync.WaitGroup) (closePorts func()) {
	ctx, closePorts = context.WithCancel(ctx)
	handler := newProxy(func() table { return s.current.Load().table }, s.Catalog)
	for _, port := range []int{ingressclass.PlainPort, ingressclass.TLSPort} {
		server := &http.Server{
			Addr: fmt.Sprint(":", port), Handler: handler, Protocols: &http.Protocols{}, ReadHeaderTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
			ErrorLog: slog.NewLogLogger(slog.Default().Handler(), slog.LevelDebug),
		}
		server.Protocols.SetHTTP1(true)
		server.Protocols.SetHTTP2(true)
		server.Protocols.SetUnencryptedHTTP2(true)
		listen := server.ListenAndServe
		if port == ingressclass.TLSPort {
			server.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: s.certificateFor}
			listen = func() error { return server.ListenAndServeTLS("", "") }
		}
		parts.Go(func() { s.keepListening(ctx, listen) })
		parts.Go(func() {
			<-ctx.Done()
			draining, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTime)
			defer cancel()
			if server.Shutdown(draining) != nil {
				_ = server.Close()
			}
			handler.usual.CloseIdleConnections()
			handler.h2c.CloseIdleConnections()
		})
	}
	return closePorts
}

// keepListening goes on trying, since another program may give up the port.
func (s *Server) keepListening(ctx context.Context, listen func() error) {
	for tries := 1; ; tries++ {
		err := listen()
		if errors.Is(err, http.ErrServerClosed) {
			return
		}
		if tries == 2 {
			slog.Warn("cannot serve Ingresses; still trying", "error", err)
			s.warn(func(*networkingv1.Ingress) bool { return true }, "PortTaken", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(retryPause):
		}
	}
}

func (s *Server) certificateFor(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
	name := s.current.Load().secretFor(hello.ServerName)
	if name.Name == "" {
		return standIn()
	}
	certificate, err := s.certificates.get(hello.Context(), name)
	if s.current.Load().secretFor(hello.ServerName) != name {
		s.Wake() // it may have been taken up again just after it was let go
	}
	if err != nil {
		s.warn(func(ingress *networkingv1.Ingress) bool {
			return ingress.Namespace == name.Namespace && slices.ContainsFunc(ingress.Spec.TLS, func(entry networkingv1.IngressTLS) bool { return entry.SecretName == name.Name })
		}, "NoCertificate", err)
		return standIn()
	}
	return certificate, nil
}

// warn relies on the recorder to fold repeats and limit floods.
func (s *Server) warn(concerned func(*networkingv1.Ingress) bool, reason string, err error) {
	for _, ingress := range s.current.Load().ingresses {
		if concerned(ingress) {
			s.Events.Event(ingress, corev1.EventTypeWarning, reason, err.Error())
		}
	}
}
