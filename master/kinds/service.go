package kinds

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/fill"
)

// Services give a set of pods one name and address. Their Prepare functions
// leave only the allocation of what is still unset.
var Services = declare(Declaration[*corev1.Service]{
	Traits: Traits{
		Resource: corev1.SchemeGroupVersion.WithResource("services"), Namespaced: true,
		ShortNames: []string{"svc"}, Categories: inAll, CreateOnUpdate: true, ReturnDeleted: true,
	},
	ValidName: apivalidation.NameIsDNSLabel,
	Default:   defaultService,
	PrepareCreate: func(s *corev1.Service) {
		dropInternalPolicy(&s.Spec)
		if s.Spec.ClusterIP != "" && len(s.Spec.ClusterIPs) == 0 {
			s.Spec.ClusterIPs = []string{s.Spec.ClusterIP}
		}
	},
	PrepareUpdate: func(s, old *corev1.Service) {
		keepAllocations(&s.Spec, &old.Spec)
		followClusterIP(&s.Spec, &old.Spec)
		dropLeftovers(&s.Spec, &old.Spec)
		dropInternalPolicy(&s.Spec)
		if s.Spec.Type != corev1.ServiceTypeLoadBalancer {
			s.Status.LoadBalancer = corev1.LoadBalancerStatus{}
		}
	},
	Validate:       rules(validateService),
	ValidateUpdate: stillValid(validateService, validateServiceChange),
	Warnings:       serviceWarnings,
	Status:         &Status[*corev1.Service]{Validate: stillValid(validateServiceStatus)},
	Claims:         serviceClaims,
	Columns: table(
		column("Type", "How the Service is exposed.", serviceType),
		column("Cluster-IP", "The Service's address within the cluster.", func(s *corev1.Service) string { return cmp.Or(s.Spec.ClusterIP, none) }),
		column("External-IP", "The Service's addresses from outside.", externalAddresses),
		column("Port(s)", "The Service's ports, with their node ports.", servicePorts),
		column("Selector", "The labels of the pods behind the Service.", func(s *corev1.Service) string { return labels.FormatLabels(s.Spec.Selector) }).wide(),
	),
	Fields: map[string]func(*corev1.Service) string{
		"spec.type":      serviceType,
		"spec.clusterIP": func(s *corev1.Service) string { return s.Spec.ClusterIP },
	},
})

func serviceType(s *corev1.Service) string { return string(s.Spec.Type) }

func hasClusterIP(spec *corev1.ServiceSpec) bool { return spec.Type != corev1.ServiceTypeExternalName }

func isHeadless(spec *corev1.ServiceSpec) bool { return spec.ClusterIP == corev1.ClusterIPNone }

func isLoadBalancer(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeLoadBalancer
}

func hasNodePorts(spec *corev1.ServiceSpec) bool {
	return spec.Type == corev1.ServiceTypeNodePort || isLoadBalancer(spec)
}

func hasHealthCheckPort(spec *corev1.ServiceSpec) bool {
	return isLoadBalancer(spec) && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal
}

func isExposed(spec *corev1.ServiceSpec) bool {
	return hasNodePorts(spec) || spec.Type == corev1.ServiceTypeClusterIP && len(spec.ExternalIPs) > 0
}

func defaultService(s *corev1.Service) {
	spec := &s.Spec
	fill.Zero(&spec.Type, corev1.ServiceTypeClusterIP)
	fill.Zero(&spec.SessionAffinity, corev1.ServiceAffinityNone)
	switch spec.SessionAffinity {
	case corev1.ServiceAffinityNone:
		fill.Clear(&spec.SessionAffinityConfig)
	case corev1.ServiceAffinityClientIP:
		fill.Nil(&spec.SessionAffinityConfig, corev1.SessionAffinityConfig{})
		fill.Nil(&spec.SessionAffinityConfig.ClientIP, corev1.ClientIPConfig{})
		fill.Nil(&spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, corev1.DefaultClientIPServiceAffinitySeconds)
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		fill.Zero(&port.Protocol, corev1.ProtocolTCP)
		if port.TargetPort == intstr.FromInt32(0) || port.TargetPort == intstr.FromString("") {
			port.TargetPort = intstr.FromInt32(port.Port)
		}
	}
	if isExposed(spec) {
		fill.Zero(&spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster)
	}
	if hasNodePorts(spec) || spec.Type == corev1.ServiceTypeClusterIP {
		fill.Nil(&spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster)
	}
	if !isLoadBalancer(spec) {
		return
	}
	fill.Nil(&spec.AllocateLoadBalancerNodePorts, true)
	for i := range s.Status.LoadBalancer.Ingress {
		if ingress := &s.Status.LoadBalancer.Ingress[i]; ingress.IP != "" {
			fill.Nil(&ingress.IPMode, corev1.LoadBalancerIPModeVIP)
		}
	}
}

// dropInternalPolicy applies to a Service that routes no traffic. It leaves a malformed policy to be refused.
func dropInternalPolicy(spec *corev1.ServiceSpec) {
	policy := ptr.Deref(spec.InternalTrafficPolicy, "")
	if !hasClusterIP(spec) && (policy == corev1.ServiceInternalTrafficPolicyCluster || policy == corev1.ServiceInternalTrafficPolicyLocal) {
		spec.InternalTrafficPolicy = nil
	}
}

// keepAllocations lets an update leave out what the server chose.
func keepAllocations(spec, old *corev1.ServiceSpec) {
	if hasClusterIP(spec) && hasClusterIP(old) {
		fill.Zero(&spec.ClusterIP, old.ClusterIP)
		if len(spec.ClusterIPs) == 0 {
			spec.ClusterIPs = slices.Clone(old.ClusterIPs)
		}
	}
	if hasHealthCheckPort(spec) && hasHealthCheckPort(old) {
		fill.Zero(&spec.HealthCheckNodePort, old.HealthCheckNodePort)
	}
	allocates := func(spec *corev1.ServiceSpec) bool {
		return hasNodePorts(spec) && (!isLoadBalancer(spec) || ptr.Deref(spec.AllocateLoadBalancerNodePorts, true))
	}
	if !allocates(spec) || !allocates(old) {
		return
	}
	requested := nodePorts(spec)
	for _, before := range old.Ports {
		i := slices.IndexFunc(spec.Ports, func(port corev1.ServicePort) bool { return port.Name == before.Name })
		if i >= 0 && !slices.Contains(requested, before.NodePort) {
			fill.Zero(&spec.Ports[i].NodePort, before.NodePort)
		}
	}
}

// followClusterIP serves a client that knows clusterIP and not clusterIPs.
func followClusterIP(spec, old *corev1.ServiceSpec) {
	listUntouched := slices.Equal(spec.ClusterIPs, old.ClusterIPs)
	switch {
	case spec.ClusterIP == old.ClusterIP:
	case spec.ClusterIP == "" && listUntouched:
		spec.ClusterIPs = nil
	case spec.ClusterIP != "" && (listUntouched || len(spec.ClusterIPs) == 0):
		spec.ClusterIPs = []string{spec.ClusterIP}
	}
}

// dropLeftovers clears the untouched fields that only the Service's old type had a use for.
func dropLeftovers(spec, old *corev1.ServiceSpec) {
	lost := func(has func(*corev1.ServiceSpec) bool) bool { return has(old) && !has(spec) }
	if lost(hasClusterIP) {
		if spec.ClusterIP == old.ClusterIP && (len(spec.ClusterIPs) == 0 || slices.Equal(spec.ClusterIPs, old.ClusterIPs)) {
			spec.ClusterIP, spec.ClusterIPs = "", nil
		}
		if slices.Equal(spec.IPFamilies, old.IPFamilies) {
			spec.IPFamilies = nil
		}
		if ptr.Equal(spec.IPFamilyPolicy, old.IPFamilyPolicy) {
			spec.IPFamilyPolicy = nil
		}
	}
	before := nodePorts(old)
	if lost(hasNodePorts) && !slices.ContainsFunc(nodePorts(spec), func(port int32) bool { return !slices.Contains(before, port) }) {
		for i := range spec.Ports {
			fill.Set(&spec.Ports[i].NodePort, 0)
		}
	}
	if lost(hasHealthCheckPort) && spec.HealthCheckNodePort == old.HealthCheckNodePort {
		spec.HealthCheckNodePort = 0
	}
	if lost(isLoadBalancer) && ptr.Equal(spec.AllocateLoadBalancerNodePorts, old.AllocateLoadBalancerNodePorts) {
		spec.AllocateLoadBalancerNodePorts = nil
	}
	if lost(isLoadBalancer) && ptr.Equal(spec.LoadBalancerClass, old.LoadBalancerClass) {
		spec.LoadBalancerClass = nil
	}
	if lost(isExposed) && spec.ExternalTrafficPolicy == old.ExternalTrafficPolicy {
		spec.ExternalTrafficPolicy = ""
	}
}

func nodePorts(spec *corev1.ServiceSpec) (ports []int32) {
	for _, port := range spec.Ports {
		if port.NodePort != 0 {
			ports = append(ports, port.NodePort)
		}
	}
	return ports
}

func serviceClaims(s *corev1.Service) (claims []string) {
	for _, address := range s.Spec.ClusterIPs {
		if ip := netutils.ParseIPSloppy(address); ip != nil {
			claims = append(claims, ServiceAddressClaim(ip.String()))
		}
	}
	for _, port := range append(nodePorts(&s.Spec), s.Spec.HealthCheckNodePort) {
		if port != 0 && !slices.Contains(claims, NodePortClaim(port)) {
			claims = append(claims, NodePortClaim(port))
		}
	}
	return claims
}

func externalAddresses(s *corev1.Service) string {
	switch s.Spec.Type {
	case corev1.ServiceTypeExternalName:
		return s.Spec.ExternalName
	case corev1.ServiceTypeLoadBalancer:
		assigned := entryPoints(s.Status.LoadBalancer.Ingress, func(e corev1.LoadBalancerIngress) string { return cmp.Or(e.IP, e.Hostname) })
		return cmp.Or(strings.Trim(assigned+","+strings.Join(s.Spec.ExternalIPs, ","), ","), "<pending>")
	}
	return cmp.Or(strings.Join(s.Spec.ExternalIPs, ","), none)
}

func servicePorts(s *corev1.Service) string {
	return cmp.Or(join(s.Spec.Ports, func(port corev1.ServicePort) string {
		if port.NodePort > 0 {
			return decimal(port.Port) + ":" + decimal(port.NodePort) + "/" + string(port.Protocol)
		}
		return decimal(port.Port) + "/" + string(port.Protocol)
	}), none)
}
