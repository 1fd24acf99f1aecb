// Package quota says what objects count for against a ResourceQuota. Admission
// charges each write by it, and the quota controller recounts by it.
package quota

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/store"
)

// countedByName lists the core resources that can be counted without the count/ prefix.
var countedByName = []string{"configmaps", "persistentvolumeclaims", "replicationcontrollers", "resourcequotas", "secrets", "services"}

func count(n int) resource.Quantity { return *resource.NewQuantity(int64(n), resource.DecimalSI) }

// Usage is what one object counts for in one quota.
func Usage(limit *corev1.ResourceQuota, of schema.GroupResource, obj kinds.Object) corev1.ResourceList {
	if !inScope(limit, obj) {
		return nil
	}
	usage := corev1.ResourceList{corev1.ResourceName("count/" + of.String()): count(1)}
	if of.Group == "" && slices.Contains(countedByName, of.Resource) {
		usage[corev1.ResourceName(of.Resource)] = count(1)
	}
	switch typed := obj.(type) {
	case *corev1.Pod:
		addPod(usage, typed)
	case *corev1.Service:
		addService(usage, typed)
	case *corev1.PersistentVolumeClaim:
		addClaim(usage, typed)
	}
	return quotav1.Mask(usage, quotav1.ResourceNames(limit.Spec.Hard))
}

// Measure counts a quota's namespace afresh.
func Measure(s *store.Store, limit *corev1.ResourceQuota) corev1.ResourceList {
	used := corev1.ResourceList{}
	for name := range limit.Spec.Hard {
		used[name] = count(0)
	}
	for _, table := range s.Tables() {
		if !Concerns(limit, table.Resource) {
			continue
		}
		for _, entry := range table.Select(store.Query{Namespace: limit.Namespace}).Entries {
			if entry.Object != nil {
				used = quotav1.Add(used, Usage(limit, table.Resource, entry.Object))
			}
		}
	}
	return used
}

// Concerns reports whether a resource's objects may count in a quota.
func Concerns(limit *corev1.ResourceQuota, of schema.GroupResource) bool {
	_, counted := limit.Spec.Hard[corev1.ResourceName("count/"+of.String())]
	return counted || of.Group == "" && (of.Resource == "pods" || slices.Contains(countedByName, of.Resource))
}

func addPod(usage corev1.ResourceList, pod *corev1.Pod) {
	if pods.Finished(pod) {
		return
	}
	usage[corev1.ResourcePods] = count(1)
	options := resourcehelper.PodResourcesOptions{UseStatusResources: true, InPlacePodLevelResourcesVerticalScalingEnabled: true}
	for name, amount := range resourcehelper.PodRequests(pod, options) {
		if usage["requests."+name] = amount; !strings.Contains(string(name), "/") {
			usage[name] = amount
		}
	}
	for name, amount := range resourcehelper.PodLimits(pod, options) {
		usage["limits."+name] = amount
	}
}

func addService(usage corev1.ResourceList, service *corev1.Service) {
	if service.Spec.Type == corev1.ServiceTypeLoadBalancer {
		usage[corev1.ResourceServicesLoadBalancers] = count(1)
	}
	nodePorts := 0
	for _, port := range service.Spec.Ports {
		if port.NodePort != 0 {
			nodePorts++
		}
	}
	usage[corev1.ResourceServicesNodePorts] = count(nodePorts)
}

func addClaim(usage corev1.ResourceList, claim *corev1.PersistentVolumeClaim) {
	size := claim.Spec.Resources.Requests[corev1.ResourceStorage]
	// A request that is lowered after an expansion began may still get what it first asked for.
	if allocated := claim.Status.AllocatedResources[corev1.ResourceStorage]; allocated.Cmp(size) > 0 {
		size = allocated
	}
	usage[corev1.ResourceRequestsStorage] = size
	if class := ptr.Deref(claim.Spec.StorageClassName, claim.Annotations[corev1.BetaStorageClassAnnotation]); class != "" {
		prefix := corev1.ResourceName(class + ".storageclass.storage.k8s.io/")
		usage[prefix+corev1.ResourcePersistentVolumeClaims], usage[prefix+corev1.ResourceRequestsStorage] = count(1), size
	}
}
