package kinds

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	netutils "k8s.io/utils/net"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
)

type (
	networkPolicy = networkingv1.NetworkPolicy
	ipAddress     = networkingv1.IPAddress
	serviceCIDR   = networkingv1.ServiceCIDR
)

// NetworkPolicies say what pods may talk to.
var NetworkPolicies = declare(Declaration[*networkPolicy]{
	Traits: Traits{
		Resource: networkingv1.SchemeGroupVersion.WithResource("networkpolicies"), Namespaced: true, ShortNames: []string{"netpol"},
	},
	Default:        defaultNetworkPolicy,
	NewGeneration:  func(p, old *networkPolicy) bool { return !check.Same(&p.Spec, &old.Spec) },
	Validate:       rules(validateNetworkPolicy),
	ValidateUpdate: stillValid(validateNetworkPolicy),
	Warnings:       networkPolicyWarnings,
	Columns: table(column("Pod-Selector", "The labels of the pods that it applies to.", func(p *networkPolicy) string {
		return metav1.FormatLabelSelector(&p.Spec.PodSelector)
	})),
})

// IPAddresses each record who holds one address.
var IPAddresses = declare(Declaration[*ipAddress]{
	Traits: Traits{
		Resource: networkingv1.SchemeGroupVersion.WithResource("ipaddresses"), ShortNames: []string{"ip"},
		Inert: inert("does not consult it when it gives addresses to Services"),
	},
	ValidName: func(name string, _ bool) (problems []string) {
		for _, err := range validation.IsValidIP(field.NewPath(""), name) {
			problems = append(problems, err.Detail)
		}
		return problems
	},
	Validate: rules(validateIPAddress),
	ValidateUpdate: stillValid(validateIPAddress, func(root check.At, a, old *ipAddress) {
		root.Field("spec", "parentRef").Immutable(a.Spec.ParentRef, old.Spec.ParentRef)
	}),
	Columns: []Column[*ipAddress]{nameColumn[*ipAddress](), column("ParentRef", "The object that holds the address.", func(a *ipAddress) string {
		ref := a.Spec.ParentRef
		holder := strings.ToLower(strings.TrimSuffix(ref.Resource+"."+ref.Group, "."))
		return holder + "/" + strings.TrimPrefix(ref.Namespace+"/"+ref.Name, "/")
	})},
})

// ServiceCIDRs name ranges of addresses for Services.
var ServiceCIDRs = declare(Declaration[*serviceCIDR]{
	Traits: Traits{
		Resource: networkingv1.SchemeGroupVersion.WithResource("servicecidrs"),
		Inert:    inert("takes Service addresses only from the range that the master was started with"),
	},
	Validate: rules(validateServiceCIDR),
	ValidateUpdate: changeRules(func(root check.At, c, old *serviceCIDR) {
		at, ranges, before := root.Field("spec", "cidrs"), c.Spec.CIDRs, old.Spec.CIDRs
		if len(ranges) != len(before) && (len(before) != 1 || len(ranges) != 2) { // a second family may be added
			at.Immutable(ranges, before)
			return
		}
		for i := range before {
			at.Index(i).Immutable(ranges[i], before[i])
		}
		if len(ranges) > len(before) && ranges[0] == before[0] {
			validateServiceCIDR(root, c)
		}
	}),
	Status:  &Status[*serviceCIDR]{Prepare: keepMetadata[*serviceCIDR]},
	Columns: table(column("CIDRs", "The ranges.", func(c *serviceCIDR) string { return strings.Join(c.Spec.CIDRs, ",") })),
})

func defaultNetworkPolicy(p *networkPolicy) {
	spec := &p.Spec
	ports := func(ports []networkingv1.NetworkPolicyPort) {
		for i := range ports {
			fill.Nil(&ports[i].Protocol, corev1.ProtocolTCP)
		}
	}
	for _, rule := range spec.Ingress {
		ports(rule.Ports)
	}
	for _, rule := range spec.Egress {
		ports(rule.Ports)
	}
	if len(spec.PolicyTypes) == 0 {
		spec.PolicyTypes = []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
		if len(spec.Egress) > 0 {
			spec.PolicyTypes = append(spec.PolicyTypes, networkingv1.PolicyTypeEgress)
		}
	}
}

func validateNetworkPolicy(root check.At, p *networkPolicy) {
	at := root.Field("spec")
	at.Field("podSelector").Selector(&p.Spec.PodSelector)
	for i, rule := range p.Spec.Ingress {
		validatePolicyPorts(at.Field("ingress").Index(i).Field("ports"), rule.Ports)
		validatePeers(at.Field("ingress").Index(i).Field("from"), rule.From)
	}
	for i, rule := range p.Spec.Egress {
		validatePolicyPorts(at.Field("egress").Index(i).Field("ports"), rule.Ports)
		validatePeers(at.Field("egress").Index(i).Field("to"), rule.To)
	}
	if len(p.Spec.PolicyTypes) > 2 {
		at.Field("policyTypes").Invalid(p.Spec.PolicyTypes, "may not specify more than two policyTypes")
		return
	}
	for i, direction := range p.Spec.PolicyTypes {
		check.OneOf(at.Field("policyTypes").Index(i), direction, networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress)
	}
}

func validatePolicyPorts(list check.At, ports []networkingv1.NetworkPolicyPort) {
	for i, port := range ports {
		at := list.Index(i)
		at.Field("protocol").Protocol(*port.Protocol)
		if port.Port != nil {
			at.Field("port").PortOrName(*port.Port)
		}
		switch end := at.Field("endPort"); {
		case port.EndPort == nil:
		case port.Port == nil || port.Port.Type != intstr.Int:
			end.Invalid(*port.EndPort, "may only be specified when `port` is a number")
		case *port.EndPort < port.Port.IntVal:
			end.Invalid(*port.EndPort, "must be greater than or equal to `port`")
		default:
			end.Port(*port.EndPort)
		}
	}
}

func validatePeers(list check.At, peers []networkingv1.NetworkPolicyPeer) {
	for i, peer := range peers {
		at, selects := list.Index(i), peer.PodSelector != nil || peer.NamespaceSelector != nil
		at.Field("podSelector").Selector(peer.PodSelector)
		at.Field("namespaceSelector").Selector(peer.NamespaceSelector)
		at.RequireIf(!selects && peer.IPBlock == nil, "must specify a peer")
		at.ForbidIf(selects && peer.IPBlock != nil, "may not specify both ipBlock and another peer")
		if peer.IPBlock != nil {
			validateIPBlock(at.Field("ipBlock"), peer.IPBlock)
		}
	}
}

func validateIPBlock(at check.At, block *networkingv1.IPBlock) {
	if !at.Field("cidr").NotEmpty(block.CIDR) || !at.Field("cidr").CIDR(block.CIDR) {
		return
	}
	_, whole, _ := netutils.ParseCIDRSloppy(block.CIDR)
	wholeBits, _ := whole.Mask.Size()
	for i, exception := range block.Except {
		if at := at.Field("except").Index(i); at.CIDR(exception) {
			_, part, _ := netutils.ParseCIDRSloppy(exception)
			if bits, _ := part.Mask.Size(); bits <= wholeBits || !whole.Contains(part.IP) {
				at.Invalid(exception, "must be a strict subset of `cidr`")
			}
		}
	}
}

func networkPolicyWarnings(p, _ *networkPolicy) []string {
	var advice podspec.Advice
	blocks := func(list *field.Path, peers []networkingv1.NetworkPolicyPeer) {
		for i, peer := range peers {
			if block, path := peer.IPBlock, list.Index(i).Child("ipBlock"); block != nil {
				advice.CIDR(path.Child("cidr"), block.CIDR)
				for j, exception := range block.Except {
					advice.CIDR(path.Child("except").Index(j), exception)
				}
			}
		}
	}
	for i, rule := range p.Spec.Ingress {
		blocks(field.NewPath("spec", "ingress").Index(i).Child("from"), rule.From)
	}
	for i, rule := range p.Spec.Egress {
		blocks(field.NewPath("spec", "egress").Index(i).Child("to"), rule.To)
	}
	return advice
}

func validateIPAddress(root check.At, a *ipAddress) {
	at, ref := root.Field("spec", "parentRef"), a.Spec.ParentRef
	if !at.RequireIf(ref == nil, "") {
		at.Field("group").OptionalDNSSubdomain(ref.Group)
		at.Field("resource").RequiredPathSegment(ref.Resource)
		at.Field("name").RequiredPathSegment(ref.Name)
		at.Field("namespace").PathSegment(ref.Namespace)
	}
}

func validateServiceCIDR(root check.At, c *serviceCIDR) {
	at, ranges := root.Field("spec", "cidrs"), c.Spec.CIDRs
	if at.RequireIf(len(ranges) == 0, "at least one CIDR required") {
		return
	}
	if len(ranges) > 2 {
		at.Invalid(ranges, "may only hold up to 2 values")
		return
	}
	for i, cidr := range ranges {
		at.Add(validation.IsValidCIDR(at.Index(i).Path(), cidr))
	}
	if dual, _ := netutils.IsDualStackCIDRStrings(ranges); len(ranges) == 2 && !dual {
		at.Invalid(ranges, "may specify no more than one range for each IP family")
	}
}
