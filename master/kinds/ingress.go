package kinds

import (
	"cmp"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

type (
	ingress      = networkingv1.Ingress
	ingressClass = networkingv1.IngressClass
)

const ingressClassAnnotation = "kubernetes.io/ingress.class"

// Ingresses route HTTP requests from outside to Services.
var Ingresses = declare(Declaration[*ingress]{
	Traits: Traits{
		Resource: networkingv1.SchemeGroupVersion.WithResource("ingresses"), Namespaced: true, ShortNames: []string{"ing"},
	},
	NewGeneration: func(i, old *ingress) bool { return !check.Same(&i.Spec, &old.Spec) },
	Validate: rules(func(root check.At, i *ingress) {
		validateIngress(root, i)
		if class, found := i.Annotations[ingressClassAnnotation]; found && ptr.Deref(i.Spec.IngressClassName, class) != class {
			root.Field("annotations", ingressClassAnnotation).Invalid(class, "must match `ingressClassName` when both are specified")
		}
	}),
	ValidateUpdate: stillValid(validateIngress),
	Warnings: func(i, old *ingress) []string {
		if _, found := i.Annotations[ingressClassAnnotation]; found && old == nil && i.Spec.IngressClassName == nil {
			return []string{`annotation "` + ingressClassAnnotation + `" is deprecated, please use 'spec.ingressClassName' instead`}
		}
		return nil
	},
	Status: &Status[*ingress]{Validate: stillValid(func(root check.At, i *ingress) {
		for j, entry := range i.Status.LoadBalancer.Ingress {
			validateEntryPoint(root.Field("status", "loadBalancer", "ingress").Index(j), entry.IP, entry.Hostname)
		}
	})},
	Columns: table(
		column("Class", "The class whose controller serves it.", func(i *ingress) string { return ptr.Deref(i.Spec.IngressClassName, none) }),
		column("Hosts", "The host names that it answers for.", ingressHosts),
		column("Address", "Where it is reached.", func(i *ingress) string {
			return entryPoints(i.Status.LoadBalancer.Ingress, func(e networkingv1.IngressLoadBalancerIngress) string { return cmp.Or(e.IP, e.Hostname) })
		}),
		column("Ports", "The ports that it listens on.", func(i *ingress) string {
			if len(i.Spec.TLS) > 0 {
				return "80, 443"
			}
			return "80"
		}),
	),
})

// IngressClasses name the controllers that serve Ingresses.
var IngressClasses = declare(Declaration[*ingressClass]{
	Traits: Traits{Resource: networkingv1.SchemeGroupVersion.WithResource("ingressclasses")},
	Default: func(c *ingressClass) {
		if c.Spec.Parameters != nil {
			fill.Nil(&c.Spec.Parameters.Scope, networkingv1.IngressClassParametersReferenceScopeCluster)
		}
	},
	NewGeneration: func(c, old *ingressClass) bool { return !check.Same(&c.Spec, &old.Spec) },
	Validate:      rules(validateIngressClass),
	ValidateUpdate: stillValid(validateIngressClass, func(root check.At, c, old *ingressClass) {
		root.Field("spec", "controller").Immutable(c.Spec.Controller, old.Spec.Controller)
	}),
	Columns: table(
		column("Controller", "The controller that serves the class.", func(c *ingressClass) string { return c.Spec.Controller }),
		column("Parameters", "The object that configures it.", func(c *ingressClass) string {
			return orElse(c.Spec.Parameters, func(ref networkingv1.IngressClassParametersReference) string {
				return strings.TrimSuffix(ref.Kind+"."+ptr.Deref(ref.APIGroup, ""), ".") + "/" + ref.Name
			}, none)
		}),
	),
})

func validateEntryPoint(at check.At, ip, hostname string) {
	if ip != "" {
		at.Field("ip").IP(ip)
	}
	if hostname != "" {
		at.Field("hostname").Hostname(hostname)
	}
}

// entryPoints lists where a load balancer is reached.
func entryPoints[Entry any](entries []Entry, address func(Entry) string) string {
	addresses := check.Seen[string]{}
	for _, entry := range entries {
		addresses.Add(address(entry))
	}
	delete(addresses, "")
	return strings.Join(check.Sorted(addresses), ",")
}

func validateIngress(root check.At, i *ingress) {
	at, spec := root.Field("spec"), &i.Spec
	if len(spec.Rules) == 0 && spec.DefaultBackend == nil {
		at.Invalid(spec.Rules, "either `defaultBackend` or `rules` must be specified")
	}
	if spec.DefaultBackend != nil {
		validateBackend(at.Field("defaultBackend"), spec.DefaultBackend)
	}
	check.Optional(at.Field("ingressClassName"), spec.IngressClassName, check.At.DNSSubdomain)
	wildcard := func(at check.At, host string) bool {
		if !strings.Contains(host, "*") {
			return false
		}
		at.Problems(host, validation.IsWildcardDNS1123Subdomain(host))
		return true
	}
	for j, tls := range spec.TLS {
		at.Field("tls").Index(j).Field("secretName").OptionalDNSSubdomain(tls.SecretName)
		for k, host := range tls.Hosts {
			if at := at.Field("tls").Index(j).Field("hosts").Index(k); !wildcard(at, host) {
				at.DNSSubdomain(host)
			}
		}
	}
	for j, rule := range spec.Rules {
		at := at.Field("rules").Index(j)
		if rule.Host != "" && !wildcard(at.Field("host"), rule.Host) {
			at.Field("host").Hostname(rule.Host)
		}
		if paths := at.Field("http", "paths"); rule.HTTP != nil && !paths.RequireIf(len(rule.HTTP.Paths) == 0, "") {
			for k := range rule.HTTP.Paths {
				validateIngressPath(paths.Index(k), &rule.HTTP.Paths[k])
			}
		}
	}
}

func validateIngressPath(at check.At, p *networkingv1.HTTPIngressPath) {
	if at.Field("pathType").RequireIf(p.PathType == nil, "pathType must be specified") {
		return
	}
	validateBackend(at.Field("backend"), &p.Backend)
	if !check.OneOf(at.Field("pathType"), *p.PathType, networkingv1.PathTypeExact, networkingv1.PathTypeImplementationSpecific, networkingv1.PathTypePrefix) {
		return
	}
	free := *p.PathType == networkingv1.PathTypeImplementationSpecific
	if !strings.HasPrefix(p.Path, "/") && (p.Path != "" || !free) {
		at.Field("path").Invalid(p.Path, "must be an absolute path")
	}
	for _, part := range []string{"//", "/./", "/../", "%2f", "%2F"} {
		if !free && strings.Contains(p.Path, part) {
			at.Field("path").Invalidf(p.Path, "must not contain '%s'", part)
		}
	}
	if !free && (strings.HasSuffix(p.Path, "/.") || strings.HasSuffix(p.Path, "/..")) {
		at.Field("path").Invalid(p.Path, "cannot end with '/.' or '/..'")
	}
}

func validateBackend(at check.At, backend *networkingv1.IngressBackend) {
	switch resource, service := backend.Resource, backend.Service; {
	case (resource == nil) == (service == nil):
		at.Invalid("", "must have exactly one of resource and service")
	case resource != nil:
		validateTypedReference(at.Field("resource"), resource.APIGroup, resource.Kind, resource.Name)
	default:
		at.Field("service", "name").RequiredDNSLabel(service.Name)
		switch port := service.Port; {
		case port.Name != "" && port.Number != 0:
			at.Invalid("", "cannot set both port name & port number")
		case port.Name != "":
			at.Field("service", "port", "name").PortName(port.Name)
		case port.Number != 0:
			at.Field("service", "port", "number").Port(port.Number)
		default:
			at.Required("port name or number is required")
		}
	}
}

func validateTypedReference(at check.At, group *string, kind, name string) {
	check.Optional(at.Field("apiGroup"), group, check.At.DNSSubdomain)
	at.Field("kind").RequiredPathSegment(kind)
	at.Field("name").RequiredPathSegment(name)
}

func validateIngressClass(root check.At, c *ingressClass) {
	controller := root.Field("spec", "controller")
	controller.MaxLength(len(c.Spec.Controller), 250)
	root.Add(validation.IsDomainPrefixedPath(controller.Path(), c.Spec.Controller))
	at, ref := root.Field("spec", "parameters"), c.Spec.Parameters
	if ref == nil {
		return
	}
	validateTypedReference(at, ref.APIGroup, ref.Kind, ref.Name)
	const cluster, namespaced = networkingv1.IngressClassParametersReferenceScopeCluster, networkingv1.IngressClassParametersReferenceScopeNamespace
	check.OneOf(at.Field("scope"), *ref.Scope, cluster, namespaced)
	namespace := at.Field("namespace")
	namespace.ForbidIf(*ref.Scope == cluster && ref.Namespace != nil, "`parameters.scope` is set to 'Cluster'")
	if *ref.Scope == namespaced && !namespace.RequireIf(ref.Namespace == nil, "`parameters.scope` is set to 'Namespace'") {
		namespace.DNSLabel(*ref.Namespace)
	}
}

func ingressHosts(i *ingress) string {
	var hosts []string
	for _, rule := range i.Spec.Rules {
		hosts = append(hosts, rule.Host)
	}
	return cmp.Or(abridge(slices.DeleteFunc(hosts, func(host string) bool { return host == "" })), "*")
}
