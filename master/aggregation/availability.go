package aggregation

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"strings"
	"time"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	discoveryv1 "k8s.io/api/discovery/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

const (
	// A backend's health and resources can change without any object changing.
	recheckInterval  = 30 * time.Second
	retryInterval    = 2 * time.Second
	checkTimeout     = 5 * time.Second
	maxDiscoverySize = 3 << 20
)

var prober = &user.DefaultInfo{Name: "system:kube-aggregator", Groups: []string{user.SystemPrivilegedGroup}}

type availability struct {
	*Aggregator
	services registry.Writer[*apiregistrationv1.APIService]
}

// Start keeps the directory, and each APIService's Available condition, current.
func (a *Aggregator) Start(ctx context.Context, h *control.Host) {
	c := availability{a, registry.WriterOf(h.ActorAs(prober, ""), kinds.APIServices)}
	for _, service := range c.services.List("") {
		// Until it is checked a backend is stale, not absent, or its objects would seem deleted.
		if backend, err := a.backendFor(service); backend != nil && err == nil {
			a.set(nameOf(service.Name), backend)
		}
	}
	loop := control.Watch(ctx, h, "apiservice", 2, c.services.View, c.sync)
	store.ViewOf(h.Store, kinds.EndpointSlices).OnChange(ctx, func(old, slice *discoveryv1.EndpointSlice) {
		slice = control.Latest(old, slice)
		for _, backend := range a.Directory().Backends {
			if service := backend.spec.Service; service.Namespace == slice.Namespace && service.Name == slice.Labels[discoveryv1.LabelServiceName] {
				loop.Add(control.Key{Name: backend.spec.Version + "." + backend.spec.Group})
			}
		}
	})
}

func nameOf(apiService string) schema.GroupVersion {
	version, group, _ := strings.Cut(apiService, ".")
	return schema.GroupVersion{Group: group, Version: version}
}

// backendFor returns a stale backend, or nil for a local APIService.
func (a *Aggregator) backendFor(service *apiregistrationv1.APIService) (*Backend, error) {
	if service == nil || service.Spec.Service == nil || service.Spec.Group == "" {
		return nil, nil
	}
	spec := service.Spec
	backend := &Backend{Priority: spec.GroupPriorityMinimum, spec: spec, network: a.network}
	backend.Discovery = apidiscoveryv2.APIVersionDiscovery{Version: spec.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessStale}
	if known := a.Backend(nameOf(service.Name)); known != nil && reflect.DeepEqual(known.spec, spec) {
		backend.transport = known.transport
		return backend, nil
	}
	certificate, err := a.identity.TLS()
	config := &tls.Config{
		Certificates: []tls.Certificate{certificate}, ServerName: spec.Service.Name + "." + spec.Service.Namespace + ".svc",
		InsecureSkipVerify: spec.InsecureSkipTLSVerify, // the APIService's own choice
	}
	if len(spec.CABundle) > 0 {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(spec.CABundle)
	}
	backend.transport = &http.Transport{DialContext: a.network.Dial, TLSClientConfig: config, IdleConnTimeout: 2 * recheckInterval, DisableCompression: true}
	return backend, err
}

func (c availability) sync(ctx context.Context, key control.Key) (recheckIn time.Duration, err error) {
	name, service := nameOf(key.Name), c.services.Get("", key.Name)
	backend, err := c.backendFor(service)
	if err != nil {
		return 0, err
	}
	verdict := localCondition()
	if backend != nil {
		verdict.Reason, verdict.Message = backend.check(ctx)
		if recheckIn = recheckInterval; backend.Discovery.Freshness != apidiscoveryv2.DiscoveryFreshnessCurrent {
			verdict.Status, recheckIn = apiregistrationv1.ConditionFalse, retryInterval
		}
		if known := c.Backend(name); known != nil && known.transport == backend.transport && reflect.DeepEqual(known.Discovery, backend.Discovery) {
			backend = known
		}
	}
	c.set(name, backend)
	if service == nil {
		return 0, nil
	}
	for _, old := range service.Status.Conditions {
		if old.Type == verdict.Type && old.Status == verdict.Status {
			if old.Reason == verdict.Reason {
				return recheckIn, nil
			}
			verdict.LastTransitionTime = old.LastTransitionTime
		}
	}
	_, err = c.services.EditStatus(ctx, service, func(service *apiregistrationv1.APIService) {
		service.Status.Conditions = []apiregistrationv1.APIServiceCondition{verdict}
	})
	return recheckIn, err
}

func localCondition() apiregistrationv1.APIServiceCondition {
	return apiregistrationv1.APIServiceCondition{
		Type: apiregistrationv1.Available, Status: apiregistrationv1.ConditionTrue, LastTransitionTime: metav1.Now(),
		Reason: "Local", Message: "Local APIServices are always available",
	}
}

// check asks a backend, not yet published, for its resources.
func (b *Backend) check(ctx context.Context) (reason, message string) {
	location, err := b.locate()
	if apierrors.IsNotFound(err) {
		return "ServiceNotFound", fmt.Sprintf("service/%s in %q is not present", b.spec.Service.Name, b.spec.Service.Namespace)
	} else if err != nil {
		return "MissingEndpoints", err.Error()
	}
	location.Path = "/apis/" + b.spec.Group + "/" + b.spec.Version
	if b.Discovery.Resources, err = b.fetchResources(ctx, location.String()); err != nil {
		return "FailedDiscoveryCheck", fmt.Sprintf("failing or missing response from %s: %v", location, err)
	}
	b.Discovery.Freshness = apidiscoveryv2.DiscoveryFreshnessCurrent
	return "Passed", "all checks passed"
}

func (b *Backend) fetchResources(ctx context.Context, url string) ([]apidiscoveryv2.APIResourceDiscovery, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	identify(request, prober)
	response, err := b.transport.RoundTrip(request)
	if err != nil {
		return nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("bad status %s", response.Status)
	}
	var list metav1.APIResourceList
	if err := json.NewDecoder(io.LimitReader(response.Body, maxDiscoverySize)).Decode(&list); err != nil {
		return nil, err
	}
	return endpoints.ConvertGroupVersionIntoToDiscovery(list.APIResources)
}
