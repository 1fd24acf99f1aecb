package auth

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"skiff/internal/dnsconfig"
	"skiff/internal/ingressclass"
	"skiff/internal/pki"
	"skiff/internal/tunnel"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/store"
)

// everyNodeMay holds what needs no look at the object. Admission confines the
// writes to the node's own Node, pods and Lease.
var everyNodeMay = []rbacv1.PolicyRule{
	Rule("get list watch", "core", "services nodes namespaces"),
	Rule("get", "core", "endpoints"), // a GlusterFS volume names its servers so
	Rule("get list watch", "discovery.k8s.io", "endpointslices"),
	Rule("get list watch", "networking.k8s.io", "networkpolicies ingresses ingressclasses"),
	Rule("get list watch", "storage.k8s.io", "csidrivers"),
	Rule("get list watch", "node.k8s.io", "runtimeclasses"),
	Rule("create update patch", "core", "nodes nodes/status"),
	Rule("create delete", "core", "pods"),
	Rule("update patch", "core", "pods/status"),
	Rule("create", "core", "pods/eviction"),
	Rule("create update patch", "core events.k8s.io", "events"),
	Rule("create", "authentication.k8s.io", "tokenreviews"),
	Rule("create", "authorization.k8s.io", "subjectaccessreviews localsubjectaccessreviews"),
	Rule("create get list watch", "certificates.k8s.io", "certificatesigningrequests"),
	{Verbs: []string{"get"}, NonResourceURLs: []string{tunnel.Path, tunnel.ProxiesPath}},
}

// NodeName says which node a user is.
func NodeName(who user.Info) (name string, isNode bool) {
	name, isNode = strings.CutPrefix(who.GetName(), pki.NodeUserPrefix)
	return name, isNode && name != "" && slices.Contains(who.GetGroups(), pki.NodesGroup)
}

func (a *Authorizer) nodeMay(node string, request authorizer.Attributes) bool {
	if anyAllows(everyNodeMay, request) {
		return true
	}
	name, verb := request.GetName(), request.GetVerb()
	usedHere := func(uses func(*corev1.Pod) bool) bool {
		return name != "" && slices.ContainsFunc(store.ViewOf(a.Store, kinds.Pods).WithField(node), func(pod *corev1.Pod) bool {
			return pod.Namespace == request.GetNamespace() && uses(pod)
		})
	}
	usesClaim := func(pod *corev1.Pod) bool { return slices.Contains(pods.Claims(pod), name) }
	reads := request.IsReadOnly()
	switch request.GetAPIGroup() + "/" + request.GetResource() + "/" + request.GetSubresource() {
	case "/pods/":
		pod := store.ViewOf(a.Store, kinds.Pods).Get(request.GetNamespace(), name)
		// A node learns that its pod is gone from the answer NotFound.
		// A watch shows it other nodes' pods only in outline: see [HiddenFrom].
		return verb == "watch" || reads && selectsNode(request, node) || verb == "get" && (pod == nil || pod.Spec.NodeName == node)
	case "/secrets/":
		return reads && (usedHere(func(pod *corev1.Pod) bool { return slices.Contains(pods.Referenced(pod).Secrets, name) }) ||
			a.servesCertificate(node, request.GetNamespace(), name) || a.mountsWithSecret(node, corev1.SecretReference{Namespace: request.GetNamespace(), Name: name}))
	case "/configmaps/":
		return reads && (dnsconfig.Concerns(request.GetNamespace(), name) ||
			usedHere(func(pod *corev1.Pod) bool { return slices.Contains(pods.Referenced(pod).ConfigMaps, name) }))
	case "/persistentvolumeclaims/":
		return reads && usedHere(usesClaim)
	case "/persistentvolumeclaims/status":
		return (verb == "get" || verb == "update" || verb == "patch") && usedHere(usesClaim)
	case "/persistentvolumes/":
		return a.mayUseVolume(node, request)
	case "storage.k8s.io/volumeattachments/":
		return reads && a.mayReadAttachment(node, name)
	case "/serviceaccounts/":
		return verb == "get" && usedHere(func(pod *corev1.Pod) bool { return pod.Spec.ServiceAccountName == name })
	case "/serviceaccounts/token":
		return verb == "create" && usedHere(func(pod *corev1.Pod) bool { return pod.Spec.ServiceAccountName == name })
	case "coordination.k8s.io/leases/":
		return request.GetNamespace() == corev1.NamespaceNodeLease && (verb == "create" || name == node)
	case "storage.k8s.io/csinodes/":
		return verb == "create" || name == node
	}
	return false
}

// servesCertificate reports whether an Ingress that the node serves names the Secret, unless that holds something else.
func (a *Authorizer) servesCertificate(node, namespace, name string) bool {
	if secret := store.ViewOf(a.Store, kinds.Secrets).Get(namespace, name); namespace == "" || name == "" || secret != nil && secret.Data[corev1.TLSCertKey] == nil && secret.Type != corev1.SecretTypeTLS {
		return false
	}
	own, classes := store.ViewOf(a.Store, kinds.Nodes).Get("", node), store.ViewOf(a.Store, kinds.IngressClasses).List("")
	return slices.ContainsFunc(store.ViewOf(a.Store, kinds.Ingresses).List(namespace), func(ingress *networkingv1.Ingress) bool {
		return slices.ContainsFunc(ingress.Spec.TLS, func(entry networkingv1.IngressTLS) bool { return entry.SecretName == name }) && ingressclass.Serves(own, ingress, classes)
	})
}

func selectsNode(request authorizer.Attributes, node string) bool {
	terms, _ := request.GetFieldSelector()
	for _, term := range terms {
		if term.Field == "spec.nodeName" && term.Operator != selection.NotEquals && term.Value == node {
			return true
		}
	}
	return false
}
