package cloud

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/internal/gce"
	"skiff/master/control"
)

// watchOrphans is for a Service that loses its finalizer, to kubectl replace or to an impatient
// user, or that a restored backup lacks. Its load balancer would cost money and keep its ports open.
func (t *serviceTies) watchOrphans(ctx context.Context, h *control.Host) {
	loop := control.NewLoop(ctx, h, "cloud-balancer-orphans", 1, t.removeOrphans)
	t.services.OnChange(ctx, func(old, service *corev1.Service) {
		if t.holds(old) && !t.holds(service) {
			loop.Add(struct{}{})
		}
	})
	loop.Add(struct{}{})
}

// holds reports whether the Service's own sync sees to its resources.
func (t *serviceTies) holds(service *corev1.Service) bool {
	return service != nil && (slices.Contains(service.Finalizers, finalizer) || t.wants(service) && unsupported(service) == "")
}

func (t *serviceTies) removeOrphans(ctx context.Context, _ struct{}) (time.Duration, error) {
	client, err := t.connect(ctx)
	if err != nil {
		return 0, err
	}
	// There is no forwarding rule without a pool, and no pool without a health check.
	addresses, addressesErr := client.Addresses.Names(ctx)
	checks, checksErr := client.HttpHealthChecks.Names(ctx)
	firewalls, firewallsErr := client.Firewalls.Names(ctx)
	orphans := map[string]bool{}
	for _, name := range slices.Concat(addresses, checks, firewalls) {
		if strings.HasPrefix(name, t.Name(balancerKind+"-")) {
			orphans[strings.TrimSuffix(name, checksSuffix)] = true
		}
	}
	// In this order, no resource is newer than the list that its Service is looked for in.
	for _, service := range t.services.List("") {
		if t.holds(service) {
			delete(orphans, t.balancerName(service))
		}
	}
	return recheck, errors.Join(addressesErr, checksErr, firewallsErr, gce.Each(slices.Collect(maps.Keys(orphans)), func(name string) error {
		return balancer{Client: client, name: name}.remove(ctx)
	}))
}
