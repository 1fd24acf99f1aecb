package kinds

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/podspec"
)

const onlyLoadBalancer = "may only be used when `type` is 'LoadBalancer'"

func validateService(root check.At, s *corev1.Service) {
	at, spec := root.Field("spec"), &s.Spec
	if hints, old := s.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints]; old {
		if mode, found := s.Annotations[corev1.AnnotationTopologyMode]; found && mode != hints {
			root.Field("metadata", "annotations").Key(corev1.AnnotationTopologyMode).Invalid(mode, "must match "+corev1.DeprecatedAnnotationTopologyAwareHints)
		}
	}
	check.RequiredOneOf(at.Field("type"), spec.Type, corev1.ServiceTypeClusterIP, corev1.ServiceTypeExternalName, corev1.ServiceTypeLoadBalancer, corev1.ServiceTypeNodePort)
	if hasClusterIP(spec) {
		ValidateServiceAddresses(at, spec)
	} else {
		validateExternalName(at, spec)
	}
	if hasNodePorts(spec) && slices.Equal(spec.ClusterIPs, []string{corev1.ClusterIPNone}) {
		at.Field("clusterIPs").Index(0).Invalidf(corev1.ClusterIPNone, "may not be set to 'None' for %s services", spec.Type)
	}
	validateServicePorts(at.Field("ports"), spec)
	at.Field("selector").Labels(spec.Selector)
	check.RequiredOneOf(at.Field("sessionAffinity"), spec.SessionAffinity, corev1.ServiceAffinityClientIP, corev1.ServiceAffinityNone)
	if spec.SessionAffinity == corev1.ServiceAffinityClientIP {
		check.OptionalBetween(at.Field("sessionAffinityConfig", "clientIP", "timeoutSeconds"), spec.SessionAffinityConfig.ClientIP.TimeoutSeconds, 1, 86400)
	}
	for i, address := range spec.ExternalIPs {
		at.Field("externalIPs").Index(i).RoutableIP(address)
	}
	validateLoadBalancer(root, s)
	validateTrafficPolicies(at, spec)
}

func validateExternalName(at check.At, spec *corev1.ServiceSpec) {
	const detail = "may not be set for ExternalName services"
	at.Field("clusterIPs").ForbidIf(len(spec.ClusterIPs) > 0, detail)
	at.Field("ipFamilies").ForbidIf(len(spec.IPFamilies) > 0, detail)
	at.Field("ipFamilyPolicy").ForbidIf(spec.IPFamilyPolicy != nil, detail)
	at.Field("externalName").RequiredDNSSubdomain(strings.TrimSuffix(spec.ExternalName, "."))
}

// ValidateServiceAddresses checks a Service's cluster IPs and families. They
// must pass before the ones that are missing can be allocated.
func ValidateServiceAddresses(at check.At, spec *corev1.ServiceSpec) {
	list, addresses := at.Field("clusterIPs"), spec.ClusterIPs
	switch {
	case spec.ClusterIP == "" && len(addresses) > 0:
		list.Invalid(addresses, "must be empty when `clusterIP` is not specified")
	case spec.ClusterIP != "" && !list.RequireIf(len(addresses) == 0, "") && addresses[0] != spec.ClusterIP:
		list.Invalid(addresses, "first value must match `clusterIP`")
	}
	families := check.Seen[corev1.IPFamily]{}
	for i, family := range spec.IPFamilies {
		check.OneOf(at.Field("ipFamilies").Index(i), family, corev1.IPv4Protocol, corev1.IPv6Protocol)
		families.Once(at.Field("ipFamilies").Index(i), family)
	}
	check.OptionalOneOf(at.Field("ipFamilyPolicy"), spec.IPFamilyPolicy,
		corev1.IPFamilyPolicyPreferDualStack, corev1.IPFamilyPolicyRequireDualStack, corev1.IPFamilyPolicySingleStack)
	wellFormed := true
	for i, address := range addresses {
		if i > 0 || address != corev1.ClusterIPNone {
			wellFormed = list.Index(i).IP(address) && wellFormed
		} else if len(addresses) > 1 {
			list.Invalid(addresses, "'None' must be the first and only value")
			wellFormed = false
		}
	}
	if len(addresses) > 2 {
		list.Invalid(addresses, "may only hold up to 2 values")
	}
	if !wellFormed || isHeadless(spec) {
		return
	}
	if dual, _ := netutils.IsDualStackIPStrings(addresses); len(addresses) > 1 && !dual {
		list.Invalid(addresses, "may specify no more than one IP for each IP family")
	}
	for i := range min(len(addresses), len(spec.IPFamilies)) {
		if isV6 := netutils.IsIPv6String(addresses[i]); spec.IPFamilies[i] == corev1.IPv4Protocol && isV6 || spec.IPFamilies[i] == corev1.IPv6Protocol && !isV6 {
			list.Index(i).Invalidf(addresses[i], "expected an %s value as indicated by `ipFamilies[%d]`", spec.IPFamilies[i], i)
		}
	}
}

func validateServicePorts(list check.At, spec *corev1.ServiceSpec) {
	list.RequireIf(len(spec.Ports) == 0 && hasClusterIP(spec) && !isHeadless(spec), "")
	type socket struct {
		Port     int32
		Protocol corev1.Protocol
	}
	names, ports, onNodes := check.Seen[string]{}, check.Seen[socket]{}, check.Seen[socket]{}
	for i, port := range spec.Ports {
		at := list.Index(i)
		if name := at.Field("name"); !name.RequireIf(port.Name == "" && len(spec.Ports) > 1, "") && port.Name != "" {
			name.DNSLabel(port.Name)
			names.Once(name, port.Name)
		}
		at.Field("port").Port(port.Port)
		at.Field("protocol").Protocol(port.Protocol)
		at.Field("targetPort").PortOrName(port.TargetPort)
		check.Optional(at.Field("appProtocol"), port.AppProtocol, check.At.QualifiedName)
		ports.Once(at, socket{port.Port, port.Protocol})
		if port.NodePort != 0 {
			at.Field("nodePort").ForbidIf(spec.Type == corev1.ServiceTypeClusterIP, "may not be used when `type` is 'ClusterIP'")
			onNodes.Once(at.Field("nodePort"), socket{port.NodePort, port.Protocol})
		}
	}
}

func validateLoadBalancer(root check.At, s *corev1.Service) {
	at, spec := root.Field("spec"), &s.Spec
	other := !isLoadBalancer(spec)
	if len(spec.LoadBalancerSourceRanges) > 0 {
		ranges := at.Field("LoadBalancerSourceRanges")
		ranges.ForbidIf(other, onlyLoadBalancer)
		for i, cidr := range spec.LoadBalancerSourceRanges {
			ranges.Index(i).CIDR(strings.TrimSpace(cidr))
		}
	} else if value, found := s.Annotations[corev1.AnnotationLoadBalancerSourceRangesKey]; found {
		ranges := root.Field("metadata", "annotations").Key(corev1.AnnotationLoadBalancerSourceRangesKey)
		ranges.ForbidIf(other, onlyLoadBalancer)
		for cidr := range strings.SplitSeq(value, ",") {
			if strings.TrimSpace(value) != "" {
				ranges.CIDR(strings.TrimSpace(cidr))
			}
		}
	}
	at.Field("allocateLoadBalancerNodePorts").ForbidIf(other && spec.AllocateLoadBalancerNodePorts != nil, onlyLoadBalancer)
	if class := at.Field("loadBalancerClass"); spec.LoadBalancerClass != nil && !class.ForbidIf(other, onlyLoadBalancer) {
		class.QualifiedName(*spec.LoadBalancerClass)
	}
}

func validateTrafficPolicies(at check.At, spec *corev1.ServiceSpec) {
	if external := at.Field("externalTrafficPolicy"); isExposed(spec) {
		check.RequiredOneOf(external, spec.ExternalTrafficPolicy, corev1.ServiceExternalTrafficPolicyCluster, corev1.ServiceExternalTrafficPolicyLocal)
	} else if spec.ExternalTrafficPolicy != "" {
		external.Invalid(spec.ExternalTrafficPolicy, "may only be set for externally-accessible services")
	}
	switch port := at.Field("healthCheckNodePort"); {
	case !hasHealthCheckPort(spec) && spec.HealthCheckNodePort != 0:
		port.Invalid(spec.HealthCheckNodePort, "may only be set when `type` is 'LoadBalancer' and `externalTrafficPolicy` is 'Local'")
	case hasHealthCheckPort(spec) && !port.RequireIf(spec.HealthCheckNodePort == 0, ""):
		port.Port(spec.HealthCheckNodePort)
	}
	check.OptionalOneOf(at.Field("internalTrafficPolicy"), spec.InternalTrafficPolicy, corev1.ServiceInternalTrafficPolicyCluster, corev1.ServiceInternalTrafficPolicyLocal)
	check.OptionalOneOf(at.Field("trafficDistribution"), spec.TrafficDistribution,
		"PreferClose", corev1.ServiceTrafficDistributionPreferSameZone, corev1.ServiceTrafficDistributionPreferSameNode)
}

func validateServiceChange(root check.At, s, old *corev1.Service) {
	const onceSet = "may not change once set"
	at, spec, was := root.Field("spec"), &s.Spec, &old.Spec
	if isLoadBalancer(spec) && isLoadBalancer(was) && !ptr.Equal(spec.LoadBalancerClass, was.LoadBalancerClass) {
		at.Field("loadBalancerClass").Invalid(spec.LoadBalancerClass, onceSet)
	}
	at.Field("healthCheckNodePort").ForbidIf(hasHealthCheckPort(spec) && hasHealthCheckPort(was) && spec.HealthCheckNodePort != was.HealthCheckNodePort, "field is immutable")
	if !hasClusterIP(spec) || !hasClusterIP(was) || isHeadless(spec) && isHeadless(was) {
		return
	}
	for i := range min(len(spec.ClusterIPs), len(was.ClusterIPs)) {
		if spec.ClusterIPs[i] != was.ClusterIPs[i] {
			at.Field("clusterIPs").Index(i).Invalid(spec.ClusterIPs, onceSet)
		}
	}
	for i := range min(len(spec.IPFamilies), len(was.IPFamilies)) {
		if spec.IPFamilies[i] != was.IPFamilies[i] && isHeadless(spec) == isHeadless(was) {
			at.Field("ipFamilies").Index(i).Invalid(spec.IPFamilies, onceSet)
		}
	}
}

func validateServiceStatus(root check.At, s *corev1.Service) {
	list := root.Field("status", "loadBalancer", "ingress")
	if list.ForbidIf(!isLoadBalancer(&s.Spec) && len(s.Status.LoadBalancer.Ingress) > 0, "may only be used when `spec.type` is 'LoadBalancer'") {
		return
	}
	for i, ingress := range s.Status.LoadBalancer.Ingress {
		at := list.Index(i)
		validateEntryPoint(at, ingress.IP, ingress.Hostname)
		if mode := at.Field("ipMode"); !mode.ForbidIf(ingress.IP == "" && ingress.IPMode != nil, "may not be specified when `ip` is not set") {
			check.OptionalOneOf(mode, ingress.IPMode, corev1.LoadBalancerIPModeProxy, corev1.LoadBalancerIPModeVIP)
		}
	}
}

func serviceWarnings(s, _ *corev1.Service) []string {
	var advice podspec.Advice
	path, spec := field.NewPath("spec"), &s.Spec
	if _, found := s.Annotations[corev1.DeprecatedAnnotationTopologyAwareHints]; found {
		advice.Add(field.NewPath("metadata", "annotations").Key(corev1.DeprecatedAnnotationTopologyAwareHints), "deprecated; use %s instead", corev1.AnnotationTopologyMode)
	}
	ignored := func(name string, set bool, when string) {
		if set {
			advice.Add(path.Child(name), "is ignored %s", when)
		}
	}
	ignored("loadBalancerIP", isHeadless(spec) && spec.LoadBalancerIP != "", "for headless services")
	ignored("externalIPs", isHeadless(spec) && len(spec.ExternalIPs) > 0, "for headless services")
	ignored("sessionAffinity", isHeadless(spec) && spec.SessionAffinity != corev1.ServiceAffinityNone, "for headless services")
	ignored("externalIPs", !hasClusterIP(spec) && len(spec.ExternalIPs) > 0, "when spec.type is ExternalName")
	ignored("externalName", hasClusterIP(spec) && spec.ExternalName != "", "unless spec.type is ExternalName")
	for i, address := range spec.ClusterIPs {
		advice.IP(path.Child("clusterIPs").Index(i), address)
	}
	for i, address := range spec.ExternalIPs {
		advice.IP(path.Child("externalIPs").Index(i), address)
	}
	advice.IP(path.Child("loadBalancerIP"), spec.LoadBalancerIP)
	for i, cidr := range spec.LoadBalancerSourceRanges {
		advice.CIDR(path.Child("loadBalancerSourceRanges").Index(i), cidr)
	}
	return advice
}
