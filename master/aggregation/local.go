package aggregation

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/usage"
)

const (
	managedLabel = "kube-aggregator.kubernetes.io/automanaged"
	// listingDelay keeps these writes, which nothing waits for, out of the master's start.
	listingDelay = time.Second
)

// groupOrder decides which group an ambiguous name means to kubectl.
var groupOrder = []string{
	"", "apiregistration.k8s.io", "apps", "events.k8s.io", "authentication.k8s.io", "authorization.k8s.io", "autoscaling", "batch",
	"certificates.k8s.io", "networking.k8s.io", "policy", "rbac.authorization.k8s.io", "storage.k8s.io", "admissionregistration.k8s.io",
	"apiextensions.k8s.io", "scheduling.k8s.io", "coordination.k8s.io", "node.k8s.io", "discovery.k8s.io", "resource.k8s.io",
}

// GroupPriority places the resource's group in discovery, highest first.
func GroupPriority(resource *registry.Resource) int32 {
	const custom, first, step = 1000, 18000, 100
	if resource.Custom != nil {
		return custom
	}
	place := slices.Index(groupOrder, resource.Resource.Group)
	if place < 0 {
		place = len(groupOrder)
	}
	return first - step*int32(place)
}

// ListLocal keeps an APIService for each group version that the master serves
// itself. The function returned is to be called when those change.
func ListLocal(ctx context.Context, h *control.Host) (changed func()) {
	services := registry.WriterOf(h.ActorAs(prober, ""), kinds.APIServices)
	loop := control.NewLoop(ctx, h, "local-apiservices", 1, func(ctx context.Context, _ struct{}) (time.Duration, error) {
		served := map[string]bool{}
		var missing []*apiregistrationv1.APIService
		for _, resource := range h.Registry.Catalog().Resources {
			if resource.GVK.Group == usage.Group {
				continue // its name is left free for metrics-server, which takes over if it is installed
			}
			service := localService(resource)
			if !served[service.Name] && services.Absent("", service.Name) {
				missing = append(missing, service)
			}
			served[service.Name] = true
		}
		for _, service := range services.List("") {
			if service.Labels[managedLabel] != "" && service.Spec.Service == nil && !served[service.Name] {
				if err := services.Delete(ctx, service); err != nil {
					return 0, err
				}
			}
		}
		return 0, control.Each(missing, func(service *apiregistrationv1.APIService) error {
			_, err := services.Create(ctx, service)
			return err
		})
	})
	loop.AddAfter(struct{}{}, listingDelay)
	return func() { loop.Add(struct{}{}) }
}

func localService(resource *registry.Resource) *apiregistrationv1.APIService {
	name, managed, versionPriority := resource.Resource, "onstart", int32(15)
	if resource.Custom != nil {
		managed, versionPriority = "true", 100
	}
	return &apiregistrationv1.APIService{
		ObjectMeta: metav1.ObjectMeta{Name: name.Version + "." + name.Group, Labels: map[string]string{managedLabel: managed}},
		Spec:       apiregistrationv1.APIServiceSpec{Group: name.Group, Version: name.Version, GroupPriorityMinimum: GroupPriority(resource), VersionPriority: versionPriority},
	}
}
