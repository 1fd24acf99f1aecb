package admission

import (
	"context"
	"maps"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apiserver/pkg/admission"

	"skiff/master/auth"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

// ownLabels are the labels in Kubernetes' namespaces that a node may give itself.
var ownLabels = []string{
	corev1.LabelHostname, corev1.LabelOSStable, corev1.LabelArchStable, corev1.LabelInstanceType, corev1.LabelTopologyZone, corev1.LabelTopologyRegion,
	corev1.LabelFailureDomainBetaZone, corev1.LabelFailureDomainBetaRegion, "beta.kubernetes.io/os", "beta.kubernetes.io/arch",
}

// restrictNode confines a node's writes to itself and its pods, so that taking
// over one machine does not yield the others' secrets.
func (c *Chain) restrictNode(_ context.Context, request *registry.Request) error {
	node, isNode := auth.NodeName(request.User)
	if !isNode {
		return nil
	}
	var problem string
	switch request.Resource.Kind {
	case kinds.Nodes.Kind:
		problem = nodeChangeProblem(node, request)
	case kinds.Pods.Kind:
		problem = c.podChangeProblem(node, request)
	case kinds.PersistentVolumeClaims.Kind:
		problem = claimChangeProblem(request)
	case kinds.PersistentVolumes.Kind:
		problem = volumeChangeProblem(node, request)
	case kinds.Leases.Kind, kinds.CSINodes.Kind:
		if request.Object != node {
			problem = "can only write the object that has its name"
		}
	case kinds.ServiceAccounts.Kind:
		if token, ok := request.New.(*authenticationv1.TokenRequest); ok {
			bound := token.Spec.BoundObjectRef
			if bound == nil || bound.Kind != "Pod" || bound.UID == "" || !c.runsOn(node, request.Namespace, bound.Name) {
				problem = "can only request tokens that are bound to one of its pods"
			}
		}
	}
	if problem != "" {
		return forbid(request, "node %q %s", node, problem)
	}
	return nil
}

func (c *Chain) runsOn(node, namespace, name string) bool {
	pod := store.ViewOf(c.store, kinds.Pods).Get(namespace, name)
	return pod != nil && pod.Spec.NodeName == node
}

func nodeChangeProblem(name string, request *registry.Request) string {
	node, isWrite := request.New.(*corev1.Node)
	if request.Object != name || !isWrite {
		return "is not allowed to modify node " + request.Object
	}
	old, isUpdate := request.Old.(*corev1.Node)
	if !isUpdate {
		old = &corev1.Node{Spec: corev1.NodeSpec{Taints: node.Spec.Taints}, ObjectMeta: *node.ObjectMeta.DeepCopy()}
		old.Labels = nil
	}
	// A status write carries a spec that is thrown away.
	if request.Name == "" && !equality.Semantic.DeepEqual(node.Spec.Taints, old.Spec.Taints) || !equality.Semantic.DeepEqual(node.OwnerReferences, old.OwnerReferences) {
		return "is not allowed to modify its taints or owners"
	}
	for _, label := range slices.AppendSeq(slices.Collect(maps.Keys(node.Labels)), maps.Keys(old.Labels)) {
		value, has := node.Labels[label]
		if before, had := old.Labels[label]; (has != had || value != before) && isReserved(label) {
			return "is not allowed to set label " + label
		}
	}
	return ""
}

func isReserved(label string) bool {
	domain, _, qualified := strings.Cut(label, "/")
	within := func(parent string) bool { return domain == parent || strings.HasSuffix(domain, "."+parent) }
	return qualified && (within("kubernetes.io") || within("k8s.io")) &&
		!within(corev1.LabelNamespaceSuffixNode) && !within(corev1.LabelNamespaceSuffixKubelet) && !slices.Contains(ownLabels, label)
}

func (c *Chain) podChangeProblem(node string, request *registry.Request) string {
	pod, _ := request.New.(*corev1.Pod)
	if stores(request) {
		used := pods.Referenced(pod)
		switch {
		case !pods.IsMirror(pod) || pod.Spec.NodeName != node:
			return "can only create mirror pods that are bound to itself"
		case len(used.Secrets)+len(used.ConfigMaps)+len(used.Claims) > 0 || pod.Spec.ServiceAccountName != "":
			return "can not create pods that reference other objects"
		case len(pod.OwnerReferences) != 1 || pod.OwnerReferences[0].Kind != "Node" || pod.OwnerReferences[0].Name != node:
			return "can only create pods that it alone owns"
		}
		return ""
	}
	if !c.runsOn(node, request.Namespace, request.Object) && !store.ViewOf(c.store, kinds.Pods).Absent(request.Namespace, request.Object) {
		return "can only change pods with spec.nodeName set to itself"
	}
	if request.Operation == admission.Update && !maps.Equal(pod.Labels, request.Old.(*corev1.Pod).Labels) {
		return "cannot update labels through pod status"
	}
	return ""
}
