package admission

import (
	"cmp"
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	nodev1 "k8s.io/api/node/v1"
	schedulingv1 "k8s.io/api/scheduling/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/storage"
	"skiff/master/store"
)

const (
	// DefaultTolerationSeconds is how long a pod stays on a failed node unless it says otherwise.
	DefaultTolerationSeconds = 300

	// Finalizers that hold a claim, a volume or their class while it is in use.
	ClaimProtection  = "kubernetes.io/pvc-protection"
	VolumeProtection = "kubernetes.io/pv-protection"
	ClassProtection  = "kubernetes.io/vac-protection"

	olderIngressClass = "kubernetes.io/ingress.class"
)

func (c *Chain) resolvePriority(_ context.Context, request *registry.Request) error {
	spec := &request.New.(*corev1.Pod).Spec
	class := c.defaultPriorityClass("")
	if spec.PriorityClassName != "" {
		if class = store.ViewOf(c.store, kinds.PriorityClasses).Get("", spec.PriorityClassName); class == nil {
			return forbid(request, "no PriorityClass with name %s was found", spec.PriorityClassName)
		}
	} else if class == nil {
		class = &schedulingv1.PriorityClass{}
	}
	policy := ptr.Deref(class.PreemptionPolicy, corev1.PreemptLowerPriority)
	if given := ptr.Deref(spec.Priority, class.Value); given != class.Value {
		return forbid(request, "the integer value of priority (%d) must not be provided in pod spec; priority admission controller computed %d from the given PriorityClass name", given, class.Value)
	}
	if given := ptr.Deref(spec.PreemptionPolicy, policy); given != policy {
		return forbid(request, "the string value of PreemptionPolicy (%s) must not be provided in pod spec; priority admission controller computed %s from the given PriorityClass name", given, policy)
	}
	spec.PriorityClassName, spec.Priority, spec.PreemptionPolicy = class.Name, new(class.Value), &policy
	return nil
}

// keepPriority lets a pod be replaced by the manifest that it came from.
func keepPriority(_ context.Context, request *registry.Request) error {
	spec, old := &request.New.(*corev1.Pod).Spec, &request.Old.(*corev1.Pod).Spec
	spec.Priority, spec.PreemptionPolicy = cmp.Or(spec.Priority, old.Priority), cmp.Or(spec.PreemptionPolicy, old.PreemptionPolicy)
	return nil
}

func (c *Chain) defaultPriorityClass(otherThan string) (lowest *schedulingv1.PriorityClass) {
	for _, class := range store.ViewOf(c.store, kinds.PriorityClasses).List("") {
		if class.GlobalDefault && class.Name != otherThan && (lowest == nil || class.Value < lowest.Value) {
			lowest = class
		}
	}
	return lowest
}

func (c *Chain) checkPriorityClass(_ context.Context, request *registry.Request) error {
	if class, ok := request.New.(*schedulingv1.PriorityClass); ok && class.GlobalDefault {
		if other := c.defaultPriorityClass(class.Name); other != nil {
			return forbid(request, "PriorityClass %s is already marked as default. Only one default can exist", other.Name)
		}
	}
	if class, ok := request.Old.(*schedulingv1.PriorityClass); ok && request.New == nil && (class.Name == "system-node-critical" || class.Name == "system-cluster-critical") {
		return forbid(request, "this is a system priority class and cannot be deleted")
	}
	return nil
}

func tolerateOutages(_ context.Context, request *registry.Request) error {
	spec := &request.New.(*corev1.Pod).Spec
	for _, taint := range []string{corev1.TaintNodeNotReady, corev1.TaintNodeUnreachable} {
		if !slices.ContainsFunc(spec.Tolerations, func(own corev1.Toleration) bool {
			return (own.Key == taint || own.Key == "") && (own.Effect == corev1.TaintEffectNoExecute || own.Effect == "")
		}) {
			spec.Tolerations = append(spec.Tolerations, corev1.Toleration{
				Key: taint, Operator: corev1.TolerationOpExists, Effect: corev1.TaintEffectNoExecute, TolerationSeconds: new(int64(DefaultTolerationSeconds)),
			})
		}
	}
	return nil
}

func (c *Chain) applyRuntimeClass(_ context.Context, request *registry.Request) error {
	spec := &request.New.(*corev1.Pod).Spec
	class := &nodev1.RuntimeClass{}
	if name := ptr.Deref(spec.RuntimeClassName, ""); name != "" {
		if class = store.ViewOf(c.store, kinds.RuntimeClasses).Get("", name).DeepCopy(); class == nil {
			return forbid(request, "pod rejected: RuntimeClass %q not found", name)
		}
	}
	if len(spec.Overhead) == 0 && class.Overhead != nil {
		spec.Overhead = class.Overhead.PodFixed
	}
	placement := ptr.Deref(class.Scheduling, nodev1.Scheduling{})
	for key, value := range placement.NodeSelector {
		if own, has := spec.NodeSelector[key]; has && own != value {
			return forbid(request, "conflict: runtimeClass.scheduling.nodeSelector[%s] = %s; pod.spec.nodeSelector[%s] = %s", key, value, key, own)
		}
		if spec.NodeSelector == nil {
			spec.NodeSelector = map[string]string{}
		}
		spec.NodeSelector[key] = value
	}
	for _, toleration := range placement.Tolerations {
		if !slices.ContainsFunc(spec.Tolerations, func(own corev1.Toleration) bool { return equality.Semantic.DeepEqual(own, toleration) }) {
			spec.Tolerations = append(spec.Tolerations, toleration)
		}
	}
	return nil
}

func (c *Chain) checkOverhead(_ context.Context, request *registry.Request) error {
	pod, isPod := request.New.(*corev1.Pod)
	if !isPod || !stores(request) || pod.Spec.Overhead == nil {
		return nil
	}
	class := store.ViewOf(c.store, kinds.RuntimeClasses).Get("", ptr.Deref(pod.Spec.RuntimeClassName, ""))
	if class == nil || class.Overhead == nil || !equality.Semantic.DeepEqual(pod.Spec.Overhead, class.Overhead.PodFixed) {
		return forbid(request, "pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead")
	}
	return nil
}

// completeOther fills in new objects that are not pods.
func (c *Chain) completeOther(request *registry.Request) {
	switch obj := request.New.(type) {
	case *corev1.Node:
		notReady := corev1.Taint{Key: corev1.TaintNodeNotReady, Effect: corev1.TaintEffectNoSchedule}
		if !slices.ContainsFunc(obj.Spec.Taints, func(own corev1.Taint) bool { return own.MatchTaint(&notReady) }) {
			obj.Spec.Taints = append(obj.Spec.Taints, notReady)
		}
	case *corev1.PersistentVolume:
		addFinalizer(obj, VolumeProtection)
	case *storagev1.VolumeAttributesClass:
		addFinalizer(obj, ClassProtection)
	case *corev1.PersistentVolumeClaim:
		addFinalizer(obj, ClaimProtection)
		if _, named := obj.Annotations[corev1.BetaStorageClassAnnotation]; !named && obj.Spec.StorageClassName == nil {
			obj.Spec.StorageClassName = storage.In(c.store).DefaultFor(obj)
		}
	case *networkingv1.Ingress:
		if _, named := obj.Annotations[olderIngressClass]; !named && obj.Spec.IngressClassName == nil {
			obj.Spec.IngressClassName = newestDefault(store.ViewOf(c.store, kinds.IngressClasses), networkingv1.AnnotationIsDefaultIngressClass)
		}
	}
}

func addFinalizer(obj kinds.Object, name string) {
	if !slices.Contains(obj.GetFinalizers(), name) {
		obj.SetFinalizers(append(obj.GetFinalizers(), name))
	}
}

func newestDefault[T kinds.Object](classes store.View[T], annotation string) *string {
	defaults := slices.DeleteFunc(classes.List(""), func(class T) bool { return class.GetAnnotations()[annotation] != "true" })
	if len(defaults) == 0 {
		return nil
	}
	return new(slices.MaxFunc(defaults, func(a, b T) int { return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time) }).GetName())
}
