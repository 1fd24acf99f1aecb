// Package ingressclass says which Ingresses are Skiff's. The master and the
// agents have to agree on it.
package ingressclass

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/utils/ptr"
)

const (
	// Controller is the spec.controller of Skiff's classes.
	Controller = "skiff.io/ingress"
	// Name is that of the class which the master makes.
	Name = "skiff"

	classAnnotation = "kubernetes.io/ingress.class"
)

// The ports that nodes serve Ingresses on.
const (
	PlainPort = 80
	TLSPort   = 443
)

// Ports is what the master writes beside each address in the status of an Ingress that nodes are to serve.
func Ports() []networkingv1.IngressPortStatus {
	return []networkingv1.IngressPortStatus{{Port: PlainPort, Protocol: corev1.ProtocolTCP}, {Port: TLSPort, Protocol: corev1.ProtocolTCP}}
}

// Owns reports whether the Ingress is Skiff's. One without a class is, unless
// another class is the default or it has an annotation for another controller,
// which is then returned: it may ask for a login that Skiff would not demand.
func Owns(ingress *networkingv1.Ingress, classes []*networkingv1.IngressClass) (owns bool, foreignAnnotation string) {
	ours := func(class *networkingv1.IngressClass) bool { return class.Spec.Controller == Controller }
	if name := cmp.Or(ptr.Deref(ingress.Spec.IngressClassName, ""), ingress.Annotations[classAnnotation]); name != "" {
		return slices.ContainsFunc(classes, func(class *networkingv1.IngressClass) bool { return class.Name == name && ours(class) }), ""
	}
	if !slices.ContainsFunc(classes, ours) || slices.ContainsFunc(classes, func(class *networkingv1.IngressClass) bool {
		return !ours(class) && class.Annotations[networkingv1.AnnotationIsDefaultIngressClass] == "true"
	}) {
		return false, ""
	}
	for _, key := range slices.Sorted(maps.Keys(ingress.Annotations)) {
		domain, _, _ := strings.Cut(key, "/")
		if slices.ContainsFunc([]string{"ingress", "nginx", "traefik", "haproxy", "konghq", "projectcontour"}, func(word string) bool { return strings.Contains(domain, word) }) {
			return false, key
		}
	}
	return true, ""
}

// Serves reports whether the node is to serve the Ingress: it is Skiff's, and the master has given it the ports.
func Serves(node *corev1.Node, ingress *networkingv1.Ingress, classes []*networkingv1.IngressClass) bool {
	published := ingress.Status.LoadBalancer.Ingress
	owns, _ := Owns(ingress, classes)
	return owns && node != nil && TakesTraffic(node) && len(published) > 0 && slices.Equal(published[0].Ports, Ports())
}

// TakesTraffic reports whether the node may stand for load balancers and Ingresses.
func TakesTraffic(node *corev1.Node) bool {
	_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
	return !excluded
}

// NodeHealthPort is where clouds' load balancers ask whether a node serves Services.
const NodeHealthPort = 10256
