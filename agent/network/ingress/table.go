package ingress

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skiff/agent/network/catalog"
)

// backend has no Service name if it is of a kind that is not served.
type backend struct {
	service catalog.Key
	port    networkingv1.ServiceBackendPort
	last    atomic.Pointer[destination]
}

type route struct {
	path  string
	exact bool
	*backend
}

func (r route) matches(requested string) bool {
	rest, found := strings.CutPrefix(requested, r.path)
	return found && (rest == "" || !r.exact && rest[0] == '/')
}

// site is what the Ingresses say about one host name, or wildcard, or about all if that is empty.
type site struct {
	routes   []route // most exact first
	fallback *backend
	secret   types.NamespacedName
}

// table is safe for concurrent use once it is built.
type table map[string]*site

func (t table) site(host string) *site {
	if t[host] == nil {
		t[host] = &site{}
	}
	return t[host]
}

// newTable lets the oldest Ingress decide where they disagree.
func newTable(ingresses []*networkingv1.Ingress) table {
	slices.SortFunc(ingresses, func(a, b *networkingv1.Ingress) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
	})
	t := table{}
	for _, ingress := range ingresses {
		t.add(ingress)
	}
	// An Ingress's default backend is also the last resort for other hosts, if nothing claims to be.
	for _, ingress := range ingresses {
		t.site("").fallback = cmp.Or(t.site("").fallback, backendOf(ingress, ingress.Spec.DefaultBackend))
	}
	loose := map[bool]int{false: 1}
	for _, s := range t {
		slices.SortStableFunc(s.routes, func(a, b route) int {
			return cmp.Or(cmp.Compare(len(b.path), len(a.path)), cmp.Compare(loose[a.exact], loose[b.exact]))
		})
	}
	return t
}

func backendOf(ingress *networkingv1.Ingress, declared *networkingv1.IngressBackend) *backend {
	if declared == nil {
		return nil
	}
	service := ptr.Deref(declared.Service, networkingv1.IngressServiceBackend{})
	return &backend{service: catalog.Key{Namespace: ingress.Namespace, Name: service.Name}, port: service.Port}
}

func (t table) add(ingress *networkingv1.Ingress) {
	var hosts []string
	for _, rule := range ingress.Spec.Rules {
		hosts = append(hosts, rule.Host)
		for _, p := range ptr.Deref(rule.HTTP, networkingv1.HTTPIngressRuleValue{}).Paths {
			next := route{p.Path, ptr.Deref(p.PathType, "") == networkingv1.PathTypeExact, backendOf(ingress, &p.Backend)}
			if !next.exact {
				next.path = strings.TrimRight(next.path, "/")
			}
			t.site(rule.Host).routes = append(t.site(rule.Host).routes, next)
		}
	}
	if hosts == nil {
		hosts = []string{""}
	}
	for _, host := range hosts {
		t.site(host).fallback = cmp.Or(t.site(host).fallback, backendOf(ingress, ingress.Spec.DefaultBackend))
	}
	for _, entry := range ingress.Spec.TLS {
		covered := entry.Hosts
		if len(covered) == 0 {
			covered = hosts
		}
		for _, host := range covered {
			if s := t.site(host); s.secret.Name == "" {
				s.secret = types.NamespacedName{Namespace: ingress.Namespace, Name: entry.SecretName}
			}
		}
	}
}

// sitesFor returns those of the name itself, of its wildcard and of all names, any of which may be nil.
func (t table) sitesFor(host string) [3]*site {
	host = strings.ToLower(strings.TrimSuffix(host, "."))
	sites := [3]*site{t[host], nil, t[""]}
	if dot := strings.IndexByte(host, '.'); dot > 0 {
		sites[1] = t["*"+host[dot:]]
	}
	return sites
}

// find returns nil if nothing is to answer. The path has to be [tidy].
func (t table) find(host, requested string) *backend {
	var fallback *backend
	for _, s := range t.sitesFor(host) {
		if s == nil {
			continue
		}
		for i := range s.routes {
			if s.routes[i].matches(requested) {
				return s.routes[i].backend
			}
		}
		fallback = cmp.Or(fallback, s.fallback)
	}
	return fallback
}

func (t table) secretFor(host string) types.NamespacedName {
	for _, s := range t.sitesFor(host) {
		if s != nil && s.secret.Name != "" {
			return s.secret
		}
	}
	return types.NamespacedName{}
}

// tidy resolves dots and doubled slashes, so that no spelling of a path gets past its rule.
func tidy(requested string) string {
	clean := path.Clean("/" + requested)
	if clean != "/" && strings.HasSuffix(requested, "/") {
		clean += "/"
	}
	return clean
}
