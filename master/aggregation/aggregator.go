// Package aggregation serves the API groups that APIService objects hand to
// other servers, by passing their requests on with the caller's identity.
package aggregation

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/proxy"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/transport"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"skiff/internal/pki"
	"skiff/master/reach"
)

// Headers in which a backend is told who calls. It trusts them from ClientName alone.
const (
	ClientName        = "front-proxy-client"
	UserHeader        = "X-Remote-User"
	UIDHeader         = "X-Remote-Uid"
	GroupHeader       = "X-Remote-Group"
	ExtraHeaderPrefix = "X-Remote-Extra-"
)

// Aggregator knows the other servers.
type Aggregator struct {
	network  *reach.Network
	identity pki.Credential

	changing  sync.Mutex
	directory atomic.Pointer[Directory]
}

// Directory is the set of backends at one moment. It never changes.
type Directory struct {
	Backends map[schema.GroupVersion]*Backend
}

// VersionPriority places a version within its group, highest first.
func (d *Directory) VersionPriority(group, version string) int32 {
	const local = 15
	if backend := d.Backends[schema.GroupVersion{Group: group, Version: version}]; backend != nil {
		return backend.spec.VersionPriority
	}
	return local
}

// Backend is the server of one group version.
type Backend struct {
	Discovery apidiscoveryv2.APIVersionDiscovery
	Priority  int32

	spec      apiregistrationv1.APIServiceSpec
	network   *reach.Network
	transport *http.Transport
}

// New presents the identity to backends. Start has to follow.
func New(network *reach.Network, identity pki.Credential) *Aggregator {
	a := &Aggregator{network: network, identity: identity}
	a.directory.Store(&Directory{map[schema.GroupVersion]*Backend{}})
	return a
}

// Directory returns the backends that there are now.
func (a *Aggregator) Directory() *Directory { return a.directory.Load() }

// Backend returns nil for a group version that is served here, or nowhere.
func (a *Aggregator) Backend(name schema.GroupVersion) *Backend { return a.Directory().Backends[name] }

// GroupVersions lists what the backends serve.
func (a *Aggregator) GroupVersions() []schema.GroupVersion {
	return slices.Collect(maps.Keys(a.Directory().Backends))
}

func (a *Aggregator) set(name schema.GroupVersion, backend *Backend) {
	a.changing.Lock()
	defer a.changing.Unlock()
	if a.Backend(name) == backend {
		return
	}
	backends := maps.Clone(a.Directory().Backends)
	if backends[name] = backend; backend == nil {
		delete(backends, name)
	}
	a.directory.Store(&Directory{backends})
}

type responder func(error)

func (fail responder) Error(_ http.ResponseWriter, _ *http.Request, err error) {
	if !errors.Is(err, context.DeadlineExceeded) {
		err = apierrors.NewServiceUnavailable(err.Error())
	}
	fail(err)
}

// Serve passes on a request that has been authorized.
func (b *Backend) Serve(w http.ResponseWriter, r *http.Request, caller user.Info, fail func(error)) {
	location, err := b.locate()
	if err != nil || b.Discovery.Freshness != apidiscoveryv2.DiscoveryFreshnessCurrent {
		fail(apierrors.NewServiceUnavailable("service unavailable"))
		return
	}
	location.Path, location.RawQuery = r.URL.Path, r.URL.RawQuery
	r = r.Clone(r.Context())
	// A proxy drops the headers that Connection names, which must not be ours.
	if r.Header.Del("Connection"); r.Header.Get("Upgrade") != "" {
		r.Header.Set("Connection", "Upgrade")
	}
	identify(r, caller)
	handler := proxy.NewUpgradeAwareHandler(location, b.transport, false, false, responder(fail))
	handler.RejectForwardingRedirects = true // a client would follow one with its credentials
	handler.ServeHTTP(w, r)
}

func identify(r *http.Request, caller user.Info) {
	maps.DeleteFunc(r.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "X-Remote-") })
	transport.SetAuthProxyHeaders(r, caller.GetName(), caller.GetUID(), caller.GetGroups(), caller.GetExtra())
}

func (b *Backend) locate() (*url.URL, error) {
	service := b.spec.Service
	return b.network.ResolveEndpoint(service.Namespace, service.Name, *service.Port)
}
