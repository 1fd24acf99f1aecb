// Package bootstrap provides the objects that every cluster has, and puts them
// back if they are deleted.
package bootstrap

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/internal/ranges"
	"skiff/master/aggregation"
	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const (
	apiService = "kubernetes"
	// Places in the Service range.
	apiOffset, dnsOffset = 1, 10
)

// Cluster holds the facts that the objects state.
type Cluster struct {
	Self         user.Info
	ServiceRange ranges.Prefixes
	// API is of the first range's family.
	API netip.AddrPort
	// Bare leaves out the DNS Service, which test suites of operators do not expect.
	Bare bool
	// ClientCA and ProxyCA are certificates in PEM.
	ClientCA, ProxyCA []byte
}

// Start returns once the objects exist.
func Start(ctx context.Context, h *control.Host, cluster Cluster) error {
	// Untracked fields spare the start from loading schemas.
	actor := h.ActorAs(cluster.Self, "")
	namespaces, services := registry.WriterOf(actor, kinds.Namespaces), registry.WriterOf(actor, kinds.Services)
	if api := services.Get(metav1.NamespaceDefault, apiService); api != nil && api.Spec.ClusterIP != cluster.address(apiOffset) {
		return fmt.Errorf("the Service range cannot change to %s: this cluster's begins at %s", cluster.ServiceRange, api.Spec.ClusterIP)
	}
	var first errgroup.Group
	first.Go(func() error { return cluster.ensure(ctx, actor) })
	ensureRoles(ctx, &first, actor)
	if err := first.Wait(); err != nil {
		return fmt.Errorf("create the cluster's first objects: %w", err)
	}
	published := registry.WriterOf(actor, kinds.ServiceCIDRs)
	loop := control.NewLoop(ctx, h, "bootstrap", 1, func(ctx context.Context, _ struct{}) (time.Duration, error) {
		return 0, errors.Join(cluster.ensure(ctx, actor), cluster.publishRanges(ctx, published))
	})
	loop.Add(struct{}{})
	published.OnChange(ctx, func(_, serviceRange *networkingv1.ServiceCIDR) {
		if serviceRange == nil {
			loop.Add(struct{}{})
		}
	})
	namespaces.OnChange(ctx, func(old, namespace *corev1.Namespace) {
		if namespace == nil && old.Name == corev1.NamespaceNodeLease {
			loop.Add(struct{}{})
		}
	})
	services.OnChange(ctx, func(old, service *corev1.Service) {
		if service == nil && (old.Name == apiService || old.Name == "kube-dns") {
			loop.Add(struct{}{})
		}
	})
	registry.WriterOf(actor, kinds.EndpointSlices).OnChange(ctx, func(old, _ *discoveryv1.EndpointSlice) {
		if old != nil && old.Name == apiService {
			loop.Add(struct{}{})
		}
	})
	return nil
}

func (c Cluster) address(offset int) string {
	return ranges.Advance(c.ServiceRange[0].Addr(), offset).String()
}

// provide creates wanted, or lets mend bring an existing object in line with it.
func provide[T control.Shape](ctx context.Context, group *errgroup.Group, writer registry.Writer[T], wanted T, mend func(existing T)) {
	var none T
	group.Go(func() (err error) {
		if existing := writer.Get(wanted.GetNamespace(), wanted.GetName()); existing != none && mend != nil {
			_, err = writer.Edit(ctx, existing, mend)
		} else if writer.Absent(wanted.GetNamespace(), wanted.GetName()) {
			_, err = writer.Create(ctx, wanted)
		}
		return err
	})
}

// ensure writes concurrently, so that the objects share a few disk syncs.
func (c Cluster) ensure(ctx context.Context, actor registry.Actor) error {
	var group errgroup.Group
	for _, name := range []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease} {
		provide(ctx, &group, registry.WriterOf(actor, kinds.Namespaces), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}, nil)
	}
	classes := registry.WriterOf(actor, kinds.PriorityClasses)
	provide(ctx, &group, classes, &schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: "system-cluster-critical"}, Value: 2_000_000_000, Description: "For pods that the cluster cannot do without.",
	}, nil)
	provide(ctx, &group, classes, &schedulingv1.PriorityClass{
		ObjectMeta: metav1.ObjectMeta{Name: "system-node-critical"}, Value: 2_000_001_000, Description: "For pods that their node cannot do without.",
	}, nil)
	if err := group.Wait(); err != nil {
		return err
	}
	c.provideServices(ctx, &group, actor)
	provideNamespacedRoles(ctx, &group, actor)
	trust := c.trustForExtensions()
	provide(ctx, &group, registry.WriterOf(actor, kinds.ConfigMaps), trust, func(existing *corev1.ConfigMap) { existing.Data = trust.Data })
	return group.Wait()
}

// publishRanges says what the Service ranges are, for tools that ask.
func (c Cluster) publishRanges(ctx context.Context, writer registry.Writer[*networkingv1.ServiceCIDR]) error {
	old := writer.Get("", apiService)
	if old != nil && slices.Equal(old.Spec.CIDRs, c.ServiceRange.Strings()) {
		return nil
	}
	if old != nil { // it cannot be changed
		if err := writer.Delete(ctx, old); err != nil || writer.Get("", apiService) != nil {
			return err
		}
	}
	made, err := writer.Create(ctx, &networkingv1.ServiceCIDR{ObjectMeta: metav1.ObjectMeta{Name: apiService}, Spec: networkingv1.ServiceCIDRSpec{CIDRs: c.ServiceRange.Strings()}})
	if err == nil {
		_, err = writer.EditStatus(ctx, made, func(own *networkingv1.ServiceCIDR) {
			meta.SetStatusCondition(&own.Status.Conditions, metav1.Condition{Type: networkingv1.ServiceCIDRConditionReady, Status: metav1.ConditionTrue, Reason: "Ready"})
		})
	}
	return err
}

func (c Cluster) provideServices(ctx context.Context, group *errgroup.Group, actor registry.Actor) {
	services, port, address := registry.WriterOf(actor, kinds.Services), int32(c.API.Port()), c.API.Addr().String()
	named := func(labels map[string]string) metav1.ObjectMeta {
		return metav1.ObjectMeta{Namespace: metav1.NamespaceDefault, Name: apiService, Labels: labels}
	}
	ports := []corev1.ServicePort{{Name: "https", Port: 443, TargetPort: intstr.FromInt32(port)}}
	provide(ctx, group, services, &corev1.Service{
		ObjectMeta: named(map[string]string{"component": "apiserver", "provider": "kubernetes"}),
		Spec:       corev1.ServiceSpec{ClusterIP: c.address(apiOffset), Ports: ports},
	}, func(existing *corev1.Service) { existing.Spec.Ports = ports })
	dns := &corev1.Service{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: "kube-dns", Labels: map[string]string{"k8s-app": "kube-dns"}},
		Spec: corev1.ServiceSpec{ClusterIP: c.address(dnsOffset), Ports: []corev1.ServicePort{
			{Name: "dns", Port: 53, Protocol: corev1.ProtocolUDP}, {Name: "dns-tcp", Port: 53},
		}},
	}
	if !c.Bare {
		provide(ctx, group, services, dns, nil)
	}
	if c.API.Addr().IsLoopback() {
		return // no pod could reach it, and no endpoint may name it
	}
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: named(map[string]string{discoveryv1.LabelServiceName: apiService}), AddressType: discoveryv1.AddressType(ranges.FamilyOf(c.API.Addr())),
		Endpoints: []discoveryv1.Endpoint{{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: new(true)}}},
		Ports:     []discoveryv1.EndpointPort{{Name: new("https"), Port: &port}},
	}
	provide(ctx, group, registry.WriterOf(actor, kinds.EndpointSlices), slice, func(existing *discoveryv1.EndpointSlice) {
		existing.Endpoints, existing.Ports = slice.Endpoints, slice.Ports
	})
	//nolint:staticcheck // clients still read Endpoints
	endpoints := &corev1.Endpoints{
		ObjectMeta: named(map[string]string{discoveryv1.LabelSkipMirror: "true"}),
		Subsets:    []corev1.EndpointSubset{{Addresses: []corev1.EndpointAddress{{IP: address}}, Ports: []corev1.EndpointPort{{Name: "https", Port: port}}}},
	}
	provide(ctx, group, registry.WriterOf(actor, kinds.Endpoints), endpoints, func(existing *corev1.Endpoints) { existing.Subsets = endpoints.Subsets }) //nolint:staticcheck // as above
}

// trustForExtensions tells aggregated servers how to recognise the master and its users.
func (c Cluster) trustForExtensions() *corev1.ConfigMap {
	list := func(item string) string {
		text, _ := json.Marshal([]string{item})
		return string(text)
	}
	return &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: metav1.NamespaceSystem, Name: trustConfigMap},
		Data: map[string]string{
			"client-ca-file":                     string(c.ClientCA),
			"requestheader-client-ca-file":       string(c.ProxyCA),
			"requestheader-allowed-names":        list(aggregation.ClientName),
			"requestheader-username-headers":     list(aggregation.UserHeader),
			"requestheader-uid-headers":          list(aggregation.UIDHeader),
			"requestheader-group-headers":        list(aggregation.GroupHeader),
			"requestheader-extra-headers-prefix": list(aggregation.ExtraHeaderPrefix),
		},
	}
}
