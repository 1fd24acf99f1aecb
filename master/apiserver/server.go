// Package apiserver is the Kubernetes API over HTTP.
//
// Start at [Server.ServeHTTP], which authenticates, authorizes and routes. What
// the verbs do is package registry's business; this one owns formats, streams,
// discovery and limits.
package apiserver

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/warning"
	"k8s.io/streaming/pkg/httpstream"

	"skiff/internal/tunnel"
	"skiff/master/aggregation"
	"skiff/master/auth"
	"skiff/master/openapi"
	"skiff/master/reach"
	"skiff/master/registry"
)

// Limits on requests other than watches and streams.
const (
	MaxBodySize = 3 << 20
	// MaxInFlight does not count administrators, who may have to put things
	// right, nor nodes, which would seem dead if their heartbeats were refused.
	MaxInFlight    = 600
	requestTimeout = time.Minute
)

var (
	pathReader = request.RequestInfoFactory{APIPrefixes: sets.NewString("api", "apis"), GrouplessAPIPrefixes: sets.NewString("api")}

	errNoSuchPath = apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
)

// Parts are what a Server is made of.
type Parts struct {
	Registry      *registry.Registry
	Authenticator *auth.Authenticator
	Authorizer    *auth.Authorizer
	Network       *reach.Network
	Aggregator    *aggregation.Aggregator
	OpenAPI       *openapi.Documents
	// Address is the host and port at which clients reach the server.
	Address string
	// Components names the parts that run, as upstream's programs are called.
	Components []string
	// Healthy returns nil while the store works.
	Healthy func() error
}

// Server is an http.Handler. Its connections need [auth.ConnContext].
type Server struct {
	Parts
	metrics   *metrics
	inFlight  atomic.Int32
	discovery atomic.Pointer[discovery]
}

// New also adds what it serves by itself to the registry.
func New(parts Parts) *Server {
	addStreamForms(parts.Registry)
	s := &Server{Parts: parts, metrics: newMetrics(parts.Registry.Store)}
	s.addComponentStatuses()
	return s
}

// ServeHTTP implements http.Handler.
func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	caller, err := s.Authenticator.Authenticate(r)
	if err != nil {
		slog.Info("refused credentials", "client", r.RemoteAddr, "error", err)
		(&exchange{w: w, r: r}).fail(apierrors.NewUnauthorized("Unauthorized"))
		return
	}
	s.serveAs(w, r, caller)
}

func (s *Server) serveAs(w http.ResponseWriter, r *http.Request, caller user.Info) {
	x := &exchange{w: w, r: r, started: time.Now(), user: caller}
	x.ctx = warning.WithWarningRecorder(r.Context(), x)
	r.Header.Del("Authorization") // proxies must not pass it on
	w.Header().Set("Cache-Control", "no-cache, private")
	defer func() {
		if problem := recover(); problem != nil {
			if err, ok := problem.(error); ok && errors.Is(err, http.ErrAbortHandler) {
				panic(problem)
			}
			slog.Error("request panicked", "method", r.Method, "path", r.URL.Path, "panic", problem, "stack", string(debug.Stack()))
			x.fail(apierrors.NewInternalError(fmt.Errorf("%v", problem)))
		}
		s.metrics.record(x)
		x.logIfSlow()
	}()
	if err := s.serve(x); err != nil {
		x.fail(err)
	}
}

func (s *Server) serve(x *exchange) (err error) {
	if x.info, err = pathReader.NewRequestInfo(x.r); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	actingAs, err := s.Authorizer.Impersonate(x.ctx, x.user, x.r.Header)
	if err != nil {
		return err
	}
	x.user = actingAs
	if err := s.authorize(x, x.info.Verb); err != nil {
		return err
	}
	x.reached(authorized)
	if !x.longRunning() {
		done, err := s.admit(x)
		if err != nil {
			return err
		}
		defer done()
	}
	if backend := s.aggregated(x.r.URL.Path); backend != nil {
		if !httpstream.IsUpgradeRequest(x.r) {
			x.r = x.r.WithContext(x.ctx) // a backend that hangs must not keep places for ever
		}
		backend.Serve(x.w, x.r, x.user, x.fail)
		return nil
	}
	if x.info.IsResourceRequest {
		return s.serveResource(x)
	}
	return s.serveOther(x)
}

func (s *Server) authorize(x *exchange, verb string) error {
	info := x.info
	attributes := authorizer.AttributesRecord{
		User: x.user, Verb: verb, Path: info.Path, ResourceRequest: info.IsResourceRequest, Namespace: info.Namespace, Name: info.Name,
		APIGroup: info.APIGroup, APIVersion: info.APIVersion, Resource: info.Resource, Subresource: info.Subresource,
	}
	if info.FieldSelector != "" {
		if selector, err := fields.ParseSelector(info.FieldSelector); err == nil {
			attributes.FieldSelectorRequirements = selector.Requirements()
		}
	}
	if info.LabelSelector != "" {
		attributes.LabelSelectorRequirements, attributes.LabelSelectorParsingErr = labels.ParseToRequirements(info.LabelSelector)
	}
	return s.Authorizer.Require(x.ctx, attributes)
}

// admit takes a place among the requests in flight, and starts the request's clock.
func (s *Server) admit(x *exchange) (done func(), err error) {
	timeout := requestTimeout
	if given := x.query().Get("timeout"); given != "" {
		asked, err := time.ParseDuration(given)
		if err != nil {
			return nil, apierrors.NewBadRequest("invalid timeout specified in the request URL - " + err.Error())
		}
		if asked > 0 {
			timeout = min(asked, timeout)
		}
	}
	// Those without credentials can reach only what is answered at once.
	var weight int32
	if _, isNode := auth.NodeName(x.user); !isNode && !auth.IsAdministrator(x.user) && x.info.IsResourceRequest {
		weight = 1
	}
	if s.inFlight.Add(weight) > MaxInFlight && weight > 0 {
		s.inFlight.Add(-weight)
		return nil, apierrors.NewTooManyRequests("Too many requests, please try again later.", 1)
	}
	var cancel context.CancelFunc
	x.ctx, cancel = context.WithTimeout(x.ctx, timeout)
	return func() {
		cancel()
		s.inFlight.Add(-weight)
	}, nil
}

// aggregated returns the other server that a path belongs to, or nil.
func (s *Server) aggregated(path string) *aggregation.Backend {
	rest, ok := strings.CutPrefix(strings.TrimPrefix(path, "/openapi/v3"), "/apis/")
	if !ok {
		return nil
	}
	group, rest, _ := strings.Cut(rest, "/")
	version, _, _ := strings.Cut(rest, "/")
	return s.Aggregator.Backend(schema.GroupVersion{Group: group, Version: version})
}

func (s *Server) serveOther(x *exchange) error {
	path := strings.TrimSuffix(x.r.URL.Path, "/")
	root, rest, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
	if x.r.Method != http.MethodGet && x.r.Method != http.MethodHead {
		return apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, "", schema.GroupResource{}, "", "", 0, false)
	}
	switch {
	case root == "api", root == "apis":
		return s.serveDiscovery(x, root, rest)
	case root == "healthz", root == "livez", root == "readyz":
		return s.serveHealth(x, root, rest)
	case root == "openapi":
		return s.OpenAPI.Serve(x.w, x.r)
	case path == "/metrics":
		s.metrics.handler.ServeHTTP(x.w, x.r)
		return nil
	case strings.HasPrefix(path, profilesPath):
		return serveProfile(x, strings.TrimPrefix(path, profilesPath))
	case path == tunnel.Path:
		return s.serveTunnel(x)
	case path == tunnel.ProxiesPath:
		s.Network.AwaitProxies(x.r.Context())
		return nil
	}
	return s.serveFact(x, path)
}

func (s *Server) serveTunnel(x *exchange) error {
	node, isNode := auth.NodeName(x.user)
	if !isNode || !tunnel.Requested(x.r) {
		return apierrors.NewBadRequest("only a node's agent can open a tunnel")
	}
	x.code = http.StatusSwitchingProtocols
	return s.Network.ServeTunnel(x.w, x.r, node)
}
