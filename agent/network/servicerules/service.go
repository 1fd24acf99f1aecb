package servicerules

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skiff/agent/network/catalog"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

// A Service with this label belongs to another proxy.
const otherProxyLabel = "service.kubernetes.io/service-proxy-name"

// DNSService is answered by each node itself, unless it has endpoints.
var DNSService = catalog.Key{Namespace: "kube-system", Name: "kube-dns"}

// frontend is what a client dials. Without an address it is a port on any of
// the node's own addresses.
type frontend struct {
	protocol string
	address  netip.Addr
	port     uint16
}

// route sends a frontend's new connections on.
type route struct {
	frontend
	rule string
	// backends are all the places that its connections may go.
	backends []netip.AddrPort
}

// service is the plan for one Service on one node, in one family.
type service struct {
	clusterIP netip.Addr
	chains    iptables.Rules
	routes    []route
	// local are the backends that are this node's pods with addresses of their own.
	local []netip.Addr
	// receivers are the node's pods that are ready backends, also those with hostNetwork.
	receivers []types.UID
}

// planService works out one Service's rules, of which there may be none. It touches nothing.
func planService(entry catalog.Entry, node Node) *service {
	plan := &service{chains: iptables.Rules{}}
	for _, address := range entry.ClusterIPs() {
		if ranges.FamilyOf(address) == node.family() {
			plan.clusterIP = address
		}
	}
	if !plan.clusterIP.IsValid() || metav1.HasLabel(entry.Service.ObjectMeta, otherProxyLabel) {
		return plan
	}
	entry = entry.In(node.family())
	for endpoint := range entry.Endpoints() {
		if node.PodRange.Contains(endpoint.Address) || node.Delegated && endpoint.Node == node.Name && endpoint.Address != node.Address {
			plan.local = append(plan.local, endpoint.Address)
		}
		// A Service that publishes every address never lets go of a pod that is being deleted.
		if endpoint.Node == node.Name && endpoint.Ready && !entry.Service.Spec.PublishNotReadyAddresses {
			plan.receivers = append(plan.receivers, endpoint.Pod)
		}
	}
	for _, port := range entry.Service.Spec.Ports {
		if protocol, ok := Protocols[port.Protocol]; ok {
			planner := portPlanner{service: plan, of: entry.Service, port: port, protocol: protocol, node: node}
			planner.everywhere = entry.Backends(port, entry.Preferred(port, node.Name, node.Zone))
			planner.here = entry.Backends(port, func(endpoint catalog.Endpoint) bool { return endpoint.Node == node.Name })
			isDNS := entry.Service.Namespace == DNSService.Namespace && entry.Service.Name == DNSService.Name && port.Port == 53
			if isDNS && len(planner.everywhere) == 0 && node.DNS.Cluster.IsValid() {
				planner.everywhere, planner.here = []netip.AddrPort{node.DNS.Cluster}, []netip.AddrPort{node.DNS.Cluster}
			}
			planner.plan()
		}
	}
	return plan
}

// Protocols has the names that iptables gives them.
var Protocols = map[corev1.Protocol]string{corev1.ProtocolTCP: "tcp", corev1.ProtocolUDP: "udp", corev1.ProtocolSCTP: "sctp"}

// portPlanner adds one port to a Service's plan.
type portPlanner struct {
	*service
	of               *corev1.Service
	port             corev1.ServicePort
	protocol         string
	node             Node
	everywhere, here []netip.AddrPort
}

func (p *portPlanner) plan() {
	spec := &p.of.Spec
	if ptr.Deref(spec.InternalTrafficPolicy, "") == corev1.ServiceInternalTrafficPolicyLocal {
		p.route(p.clusterIP, p.port.Port, p.localChain(), p.here)
	} else {
		p.route(p.clusterIP, p.port.Port, p.clusterChain(), p.everywhere)
	}

	reachable := p.everywhere
	if spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal {
		reachable = slices.Concat(p.everywhere, p.here)
	}
	if p.port.NodePort != 0 {
		p.route(netip.Addr{}, p.port.NodePort, p.externalChain(), reachable)
	}
	for _, text := range spec.ExternalIPs {
		if address, ok := p.parse(text); ok {
			p.route(address, p.port.Port, p.externalChain(), reachable)
		}
	}
	for _, ingress := range p.of.Status.LoadBalancer.Ingress {
		address, ok := p.parse(ingress.IP)
		if ok && spec.Type == corev1.ServiceTypeLoadBalancer && ptr.Deref(ingress.IPMode, "") != corev1.LoadBalancerIPModeProxy {
			p.route(address, p.port.Port, p.balancerChain(), reachable)
			if address == p.node.Address { // the machine's public address may be another
				p.route(netip.Addr{}, p.port.Port, p.balancerChain(), reachable)
			}
		}
	}
}

// parse takes only an address of the node's family.
func (p *portPlanner) parse(text string) (netip.Addr, bool) {
	address := ranges.AddressesIn(text).Of(p.node.family())
	return address, address.IsValid()
}

func (p *portPlanner) route(address netip.Addr, port int32, chain string, backends []netip.AddrPort) {
	front := frontend{p.protocol, address, uint16(port)}
	rule := fmt.Sprintf("%s -m comment --comment %s -j %s", front.match(), plainText(p.of.Namespace+"/"+p.of.Name), chain)
	p.routes = append(p.routes, route{front, rule, backends})
}

func (f frontend) match() string {
	match := fmt.Sprintf("-p %s -m %[1]s --dport %d", f.protocol, f.port)
	if f.address.IsValid() {
		return "-d " + f.address.String() + " " + match
	}
	return match
}

func (p *portPlanner) clusterChain() string { return p.chain("ALL-", p.spread(p.everywhere)...) }

func (p *portPlanner) localChain() string {
	if len(p.here) == 0 && len(p.everywhere) > 0 {
		// Silence, so that a load balancer's client tries again through another node.
		return p.chain("LOC-", setMark(markDrop))
	}
	return p.chain("LOC-", p.spread(p.here)...)
}

func (p *portPlanner) externalChain() string {
	cluster := "-j " + p.clusterChain()
	if p.of.Spec.ExternalTrafficPolicy != corev1.ServiceExternalTrafficPolicyLocal || len(p.everywhere) == 0 {
		return p.chain("EXT-", setMark(markMasquerade), cluster)
	}
	// The policy binds outside clients only, not this node or its pods.
	rules := []string{"-s " + p.node.PodRange.String() + " " + cluster, "-m addrtype --src-type LOCAL " + setMark(markMasquerade)}
	if p.node.Delegated {
		rules = append(rules, "-j "+Prefix+ownPods)
	}
	return p.chain("EXT-", append(rules, hasMark(markMasquerade)+" "+cluster, "-j "+p.localChain())...)
}

func (p *portPlanner) balancerChain() string {
	external, sources := p.externalChain(), p.of.Spec.LoadBalancerSourceRanges
	if listed := strings.TrimSpace(p.of.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]); len(sources) == 0 && listed != "" {
		sources = strings.Split(listed, ",")
	}
	if len(sources) == 0 {
		return external
	}
	// A permitted source takes the mark off again.
	rules := []string{setMark(markDrop)}
	for _, text := range sources {
		if source, err := netip.ParsePrefix(strings.TrimSpace(text)); err == nil && ranges.FamilyOf(source.Addr()) == p.node.family() {
			rules = append(rules, "-s "+source.Masked().String()+" "+setMark(markNone))
		}
	}
	return p.chain("SRC-", append(rules, hasMark(markNone)+" -j "+external)...)
}

// spread gives each backend an equal share of new connections.
func (p *portPlanner) spread(backends []netip.AddrPort) []string {
	if len(backends) == 0 {
		return []string{setMark(markRefuse)}
	}
	var returning, fresh []string
	for i, backend := range backends {
		rule, target := "-p "+p.protocol, " -j DNAT --to-destination "+backend.String()
		if left := len(backends) - i; left > 1 {
			rule += fmt.Sprintf(" -m statistic --mode random --probability %.10f", 1/float64(left))
		}
		if p.of.Spec.SessionAffinity == corev1.ServiceAffinityClientIP {
			clients := " -m recent --name " + p.name("", backend.String())
			returning = append(returning, fmt.Sprintf("-p %s%s --update --seconds %d --reap%s", p.protocol, clients, p.affinitySeconds(), target))
			rule += clients + " --set"
		}
		fresh = append(fresh, rule+target)
	}
	return append(returning, fresh...)
}

func (p *portPlanner) affinitySeconds() int32 {
	if config := p.of.Spec.SessionAffinityConfig; config != nil && config.ClientIP != nil && config.ClientIP.TimeoutSeconds != nil {
		return *config.ClientIP.TimeoutSeconds
	}
	return corev1.DefaultClientIPServiceAffinitySeconds
}

func (p *portPlanner) chain(kind string, rules ...string) string {
	name := p.name(kind, "")
	p.chains[iptables.Chain{Table: "nat", Name: name}] = rules
	return name
}

func (p *portPlanner) name(kind, detail string) string {
	return Prefix + kind + Digest(fmt.Sprintf("%s/%s/%s/%d/%s", p.of.Namespace, p.of.Name, p.protocol, p.port.Port, detail))
}

// plainText keeps a name from being read as part of a rule, whatever a master let through.
func plainText(name string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= '-' && r <= '9' {
			return r
		}
		return '_'
	}, name)
}
