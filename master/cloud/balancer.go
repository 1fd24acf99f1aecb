package cloud

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	compute "google.golang.org/api/compute/v1"
	corev1 "k8s.io/api/core/v1"

	"skiff/internal/gce"
	"skiff/internal/ingressclass"
)

// checkers are where Google's health checks of a target pool come from.
var checkers = []string{"209.85.152.0/22", "209.85.204.0/22", "35.191.0.0/16"}

var protocols = []corev1.Protocol{corev1.ProtocolTCP, corev1.ProtocolUDP}

// These are parts of the names of a balancer's resources.
const balancerKind, checksSuffix = "lb", "-checks"

// balancer is one Service's external passthrough load balancer. Packets reach a node with
// the client's and the balancer's addresses as they were, and its Service rules do the rest.
type balancer struct {
	*gce.Client
	name    string
	service *corev1.Service
}

// unsupported says why a Service cannot have one.
func unsupported(service *corev1.Service) string {
	for _, key := range []string{"networking.gke.io/load-balancer-type", "cloud.google.com/load-balancer-type"} {
		if strings.EqualFold(service.Annotations[key], "Internal") {
			return "it asks for an internal load balancer, and Skiff makes only public ones"
		}
	}
	if slices.ContainsFunc(service.Spec.Ports, func(port corev1.ServicePort) bool { return !slices.Contains(protocols, port.Protocol) }) {
		return "a forwarding rule carries only TCP and UDP"
	}
	if len(sources(service)) == 0 {
		return "none of its source ranges is IPv4"
	}
	return ""
}

func sources(service *corev1.Service) (allowed []string) {
	given := service.Spec.LoadBalancerSourceRanges
	if len(given) == 0 {
		given = strings.Split(cmp.Or(strings.TrimSpace(service.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]), "0.0.0.0/0"), ",")
	}
	for _, text := range given {
		if prefix, _ := netip.ParsePrefix(strings.TrimSpace(text)); prefix.Addr().Is4() {
			allowed = append(allowed, prefix.Masked().String())
		}
	}
	slices.Sort(allowed)
	return slices.Compact(allowed)
}

func (b balancer) ports(protocol corev1.Protocol) (numbers []int32) {
	for _, port := range b.service.Spec.Ports {
		if port.Protocol == protocol {
			numbers = append(numbers, port.Port)
		}
	}
	slices.Sort(numbers)
	return numbers
}

func (b balancer) ruleName(protocol corev1.Protocol) string {
	return b.name + "-" + strings.ToLower(string(protocol))
}
func (b balancer) checksName() string { return b.name + checksSuffix }

// ensure returns the balancer's address. That is reserved, so it outlasts a change of ports.
func (b balancer) ensure(ctx context.Context, members []string) (string, error) {
	if err := b.narrowFirewall(ctx); err != nil {
		return "", err
	}
	address := b.service.Spec.LoadBalancerIP
	reserved, err := b.Addresses.Get(ctx, b.name)
	if err == nil && address != "" {
		err = b.mayTake(ctx, address)
	} else if err == nil {
		if reserved, err = b.Addresses.Ensure(ctx, &compute.Address{Name: b.name, Description: b.Mark()}); err == nil {
			address = reserved.Address
		}
	}
	if err != nil || address == "" {
		return "", cmp.Or(err, errors.New("its address is still being reserved"))
	}
	for _, step := range []func() error{
		func() error { return b.ensurePool(ctx, members) },
		func() error {
			return gce.Each(protocols, func(protocol corev1.Protocol) error { return b.ensureRule(ctx, address, protocol) })
		},
		// Last, once Google has agreed that these ports of the address are this balancer's, and no instance's.
		func() error { return b.openFirewall(ctx, address) },
	} {
		if err := step(); err != nil {
			return "", err
		}
	}
	if reserved != nil && reserved.Address != address {
		err = b.Addresses.Delete(ctx, reserved)
	}
	return address, err
}

// mayTake refuses another Service's address, which could not be released while this one used it, and the API's.
func (b balancer) mayTake(ctx context.Context, address string) error {
	if parsed, _ := netip.ParseAddr(address); !parsed.Is4() {
		return fmt.Errorf("its loadBalancerIP %q is not an IPv4 address", address)
	}
	own, err := b.Addresses.List(ctx)
	if slices.ContainsFunc(own, func(other *compute.Address) bool { return other.Address == address && other.Name != b.name }) {
		return fmt.Errorf("its loadBalancerIP %s is the API's or another Service's; name an address that you have reserved", address)
	}
	return err
}

// checkedPort says, under the Local policy, whether a node has an endpoint, and otherwise whether it works.
func (b balancer) checkedPort() int32 {
	return cmp.Or(b.service.Spec.HealthCheckNodePort, ingressclass.NodeHealthPort)
}

func (b balancer) firewall(name string, from []string, to ...string) *compute.Firewall {
	return &compute.Firewall{Name: name, Description: b.Mark(), Network: b.Network, TargetTags: []string{b.NodeTag()}, SourceRanges: from, DestinationRanges: to}
}

// narrowFirewall comes before all that may fail: a port that the Service has given up leads to the nodes' own servers.
func (b balancer) narrowFirewall(ctx context.Context) error {
	found, err := b.Firewalls.Get(ctx, b.name)
	if found == nil {
		return err
	}
	narrowed := b.firewall(b.name, sources(b.service), found.DestinationRanges...)
	for _, allowed := range found.Allowed {
		kept := &compute.FirewallAllowed{IPProtocol: allowed.IPProtocol}
		for _, port := range b.ports(corev1.Protocol(strings.ToUpper(allowed.IPProtocol))) {
			if slices.Contains(allowed.Ports, fmt.Sprint(port)) {
				kept.Ports = append(kept.Ports, fmt.Sprint(port))
			}
		}
		if len(kept.Ports) > 0 {
			narrowed.Allowed = append(narrowed.Allowed, kept)
		}
	}
	if len(narrowed.Allowed) == 0 {
		return b.Firewalls.Delete(ctx, found)
	}
	return b.Firewalls.Keep(ctx, narrowed, gce.SameFirewall)
}

func (b balancer) openFirewall(ctx context.Context, address string) error {
	clients, checks := b.firewall(b.name, sources(b.service), address+"/32"), b.firewall(b.checksName(), checkers, address+"/32")
	checks.Allowed = []*compute.FirewallAllowed{{IPProtocol: "tcp", Ports: []string{fmt.Sprint(b.checkedPort())}}}
	for _, protocol := range protocols {
		allowed := &compute.FirewallAllowed{IPProtocol: strings.ToLower(string(protocol))}
		for _, port := range b.ports(protocol) {
			allowed.Ports = append(allowed.Ports, fmt.Sprint(port))
		}
		if len(allowed.Ports) > 0 { // none would mean all
			clients.Allowed = append(clients.Allowed, allowed)
		}
	}
	return gce.Each([]*compute.Firewall{clients, checks}, func(wanted *compute.Firewall) error { return b.Firewalls.Keep(ctx, wanted, gce.SameFirewall) })
}

func (b balancer) ensurePool(ctx context.Context, members []string) error {
	check := &compute.HttpHealthCheck{
		Name: b.name, Description: b.Mark(), Port: int64(b.checkedPort()), RequestPath: "/healthz", CheckIntervalSec: 3, TimeoutSec: 2, HealthyThreshold: 1, UnhealthyThreshold: 2,
	}
	if err := b.HttpHealthChecks.Keep(ctx, check, func(a, b *compute.HttpHealthCheck) bool { return a.Port == b.Port && a.RequestPath == b.RequestPath }); err != nil {
		return err
	}
	wanted := &compute.TargetPool{Name: b.name, Description: b.Mark(), HealthChecks: []string{b.Path("global", "httpHealthChecks", b.name)}, SessionAffinity: "NONE"}
	if b.service.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		wanted.SessionAffinity = "CLIENT_IP"
	}
	pool, err := b.TargetPools.Ensure(ctx, wanted)
	if err == nil && pool.SessionAffinity != wanted.SessionAffinity { // which cannot change
		if err = b.removePool(ctx); err == nil {
			pool, err = b.TargetPools.Ensure(ctx, wanted)
		}
	}
	if err != nil {
		return err
	}
	return b.SetMembers(ctx, pool, members)
}

// ensureRule covers all ports from the lowest to the highest. The firewall closes those between.
func (b balancer) ensureRule(ctx context.Context, address string, protocol corev1.Protocol) error {
	ports := b.ports(protocol)
	if len(ports) == 0 {
		return b.ForwardingRules.Remove(ctx, b.ruleName(protocol))
	}
	return b.ForwardingRules.Keep(ctx, &compute.ForwardingRule{
		Name: b.ruleName(protocol), Description: b.Mark(), IPAddress: address, IPProtocol: string(protocol), LoadBalancingScheme: "EXTERNAL",
		PortRange: fmt.Sprintf("%d-%d", ports[0], ports[len(ports)-1]), Target: b.Path("regions/"+b.Region, "targetPools", b.name),
	}, func(a, b *compute.ForwardingRule) bool {
		return a.IPAddress == b.IPAddress && a.PortRange == b.PortRange
	})
}

func (b balancer) removePool(ctx context.Context) error {
	if err := gce.Each(protocols, func(protocol corev1.Protocol) error { return b.ForwardingRules.Remove(ctx, b.ruleName(protocol)) }); err != nil {
		return err
	}
	return b.TargetPools.Remove(ctx, b.name)
}

func (b balancer) remove(ctx context.Context) error {
	if err := b.removePool(ctx); err != nil {
		return err
	}
	return errors.Join(b.HttpHealthChecks.Remove(ctx, b.name), b.Addresses.Remove(ctx, b.name), b.Firewalls.Remove(ctx, b.name), b.Firewalls.Remove(ctx, b.checksName()))
}
