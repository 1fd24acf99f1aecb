package apiserver

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apidiscoveryv2 "k8s.io/api/apidiscovery/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"skiff/master/aggregation"
	"skiff/master/registry"
)

var discoveryKind = apidiscoveryv2.SchemeGroupVersion.WithKind(asDiscovery)

// discovery describes what is served at one moment.
type discovery struct {
	catalog *registry.Catalog
	others  *aggregation.Directory
	// groups start with the core group.
	groups []apidiscoveryv2.APIGroupDiscovery
	etag   string
}

func (s *Server) currentDiscovery() (*discovery, error) {
	catalog, others := s.Registry.Catalog(), s.Aggregator.Directory()
	if known := s.discovery.Load(); known != nil && known.catalog == catalog && known.others == others {
		return known, nil
	}
	d := &discovery{catalog: catalog, others: others}
	priority := map[string]int32{}
	for _, resource := range catalog.Resources {
		served := d.version(resource.Resource.GroupVersion())
		served.Resources = append(served.Resources, describeResource(resource))
		group := resource.Resource.Group
		priority[group] = max(priority[group], aggregation.GroupPriority(resource))
	}
	for name, backend := range others.Backends {
		*d.version(name) = backend.Discovery
		priority[name.Group] = max(priority[name.Group], backend.Priority)
	}
	for _, group := range d.groups {
		slices.SortFunc(group.Versions, func(a, b apidiscoveryv2.APIVersionDiscovery) int {
			return cmp.Or(cmp.Compare(others.VersionPriority(group.Name, b.Version), others.VersionPriority(group.Name, a.Version)),
				version.CompareKubeAwareVersionStrings(b.Version, a.Version))
		})
	}
	slices.SortFunc(d.groups[1:], func(a, b apidiscoveryv2.APIGroupDiscovery) int {
		return cmp.Or(cmp.Compare(priority[b.Name], priority[a.Name]), cmp.Compare(a.Name, b.Name))
	})
	text, err := json.Marshal(d.groups)
	if err != nil {
		return nil, err
	}
	d.etag = fmt.Sprintf(`"%X"`, sha256.Sum256(text))
	s.discovery.Store(d)
	return d, nil
}

func (d *discovery) group(name string) *apidiscoveryv2.APIGroupDiscovery {
	for i := range d.groups {
		if d.groups[i].Name == name {
			return &d.groups[i]
		}
	}
	return nil
}

// version finds an entry, or adds it.
func (d *discovery) version(name schema.GroupVersion) *apidiscoveryv2.APIVersionDiscovery {
	if d.group(name.Group) == nil {
		d.groups = append(d.groups, apidiscoveryv2.APIGroupDiscovery{ObjectMeta: metav1.ObjectMeta{Name: name.Group}})
	}
	group := d.group(name.Group)
	for i := range group.Versions {
		if group.Versions[i].Version == name.Version {
			return &group.Versions[i]
		}
	}
	group.Versions = append(group.Versions, apidiscoveryv2.APIVersionDiscovery{Version: name.Version, Freshness: apidiscoveryv2.DiscoveryFreshnessCurrent})
	return &group.Versions[len(group.Versions)-1]
}

func describeResource(resource *registry.Resource) apidiscoveryv2.APIResourceDiscovery {
	described := apidiscoveryv2.APIResourceDiscovery{
		Resource: resource.Resource.Resource, SingularResource: resource.Singular, Scope: apidiscoveryv2.ScopeCluster,
		ResponseKind: new(metav1.GroupVersionKind(resource.GVK)), Verbs: resource.Forms[0].Verbs,
		ShortNames: resource.ShortNames, Categories: resource.Categories,
	}
	if resource.Namespaced {
		described.Scope = apidiscoveryv2.ScopeNamespace
	}
	for _, form := range resource.Forms[1:] {
		described.Subresources = append(described.Subresources, apidiscoveryv2.APISubresourceDiscovery{
			Subresource: form.Name, ResponseKind: new(metav1.GroupVersionKind(form.GVK)), Verbs: form.Verbs,
		})
	}
	slices.SortFunc(described.Subresources, func(a, b apidiscoveryv2.APISubresourceDiscovery) int {
		return cmp.Compare(a.Subresource, b.Subresource)
	})
	return described
}

func (s *Server) serveDiscovery(x *exchange, root, rest string) error {
	d, err := s.currentDiscovery()
	if err != nil {
		return err
	}
	var offered []string
	if rest == "" {
		offered = append(offered, asDiscovery)
	}
	if err := x.negotiate(offered...); err != nil {
		return err
	}
	groups := d.groups[1:]
	if root == "api" {
		groups = d.groups[:1]
	}
	if x.wish.as.Kind == asDiscovery {
		return x.sendAggregated(groups, d.etag)
	}
	kind, document := s.olderDiscovery(d, root, rest)
	if document == nil {
		return errNoSuchPath
	}
	return x.encode(http.StatusOK, schema.GroupVersionKind{Version: "v1", Kind: kind}, document)
}

func (x *exchange) sendAggregated(groups []apidiscoveryv2.APIGroupDiscovery, etag string) error {
	format := x.wish.mediaFormat()
	contentType := fmt.Sprintf("%s;g=%s;v=%s;as=%s", format, discoveryKind.Group, discoveryKind.Version, discoveryKind.Kind)
	header := x.w.Header()
	header.Set("ETag", etag)
	header.Set("Vary", "Accept")
	header.Set("Cache-Control", "public")
	if x.r.Header.Get("If-None-Match") == etag {
		x.start(http.StatusNotModified, contentType)
		return nil
	}
	body, err := format.Append(nil, discoveryKind, &apidiscoveryv2.APIGroupDiscoveryList{Items: groups})
	if err != nil {
		return err
	}
	return x.send(http.StatusOK, contentType, body)
}

// olderDiscovery returns one of the documents that clients fetch level by level.
func (s *Server) olderDiscovery(d *discovery, root, rest string) (kind string, document runtime.Object) {
	switch {
	case root == "api" && rest == "":
		return "APIVersions", &metav1.APIVersions{
			Versions: []string{"v1"}, ServerAddressByClientCIDRs: []metav1.ServerAddressByClientCIDR{{ClientCIDR: "0.0.0.0/0", ServerAddress: s.Address}},
		}
	case root == "api":
		rest = "/" + rest
	case rest == "":
		list := &metav1.APIGroupList{}
		for i := range d.groups[1:] {
			list.Groups = append(list.Groups, *olderGroup(&d.groups[1+i]))
		}
		return "APIGroupList", list
	}
	groupName, versionName, _ := strings.Cut(rest, "/")
	group := d.group(groupName)
	if group == nil {
		return "", nil
	}
	if versionName == "" {
		return "APIGroup", olderGroup(group)
	}
	for _, served := range group.Versions {
		if served.Version == versionName {
			return "APIResourceList", olderResources(schema.GroupVersion{Group: groupName, Version: versionName}, served.Resources)
		}
	}
	return "", nil
}

func olderGroup(group *apidiscoveryv2.APIGroupDiscovery) *metav1.APIGroup {
	older := &metav1.APIGroup{Name: group.Name}
	for _, served := range group.Versions {
		older.Versions = append(older.Versions, metav1.GroupVersionForDiscovery{GroupVersion: group.Name + "/" + served.Version, Version: served.Version})
	}
	older.PreferredVersion = older.Versions[0]
	return older
}

func olderResources(name schema.GroupVersion, resources []apidiscoveryv2.APIResourceDiscovery) *metav1.APIResourceList {
	list := &metav1.APIResourceList{GroupVersion: name.String()}
	for _, resource := range resources {
		namespaced := resource.Scope == apidiscoveryv2.ScopeNamespace
		list.APIResources = append(list.APIResources, metav1.APIResource{
			Name: resource.Resource, SingularName: resource.SingularResource, Namespaced: namespaced, Kind: resource.ResponseKind.Kind,
			Verbs: resource.Verbs, ShortNames: resource.ShortNames, Categories: resource.Categories,
		})
		for _, sub := range resource.Subresources {
			entry := metav1.APIResource{Name: resource.Resource + "/" + sub.Subresource, Namespaced: namespaced, Kind: sub.ResponseKind.Kind, Verbs: sub.Verbs}
			if sub.ResponseKind.Group != name.Group {
				entry.Group, entry.Version = sub.ResponseKind.Group, sub.ResponseKind.Version
			}
			list.APIResources = append(list.APIResources, entry)
		}
	}
	return list
}
