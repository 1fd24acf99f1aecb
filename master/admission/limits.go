package admission

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/apiserver/pkg/admission"
	resourcehelper "k8s.io/component-helpers/resource"

	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
	"skiff/master/store"
)

const limitRangerAnnotation = "kubernetes.io/limit-ranger"

func (c *Chain) limitsIn(namespace string, limitType corev1.LimitType) (items []corev1.LimitRangeItem) {
	for _, limitRange := range store.ViewOf(c.store, kinds.LimitRanges).List(namespace) {
		for _, item := range limitRange.Spec.Limits {
			if item.Type == limitType {
				items = append(items, item)
			}
		}
	}
	return items
}

func (c *Chain) defaultResources(_ context.Context, request *registry.Request) error {
	pod := request.New.(*corev1.Pod)
	var notes []string
	for _, item := range c.limitsIn(pod.Namespace, corev1.LimitTypeContainer) {
		fill := func(role string, containers []corev1.Container) {
			for i := range containers {
				container := &containers[i]
				if set := fillMissing(&container.Resources.Requests, item.DefaultRequest); set != "" {
					notes = append(notes, fmt.Sprintf("%s request for %s %s", set, role, container.Name))
				}
				if set := fillMissing(&container.Resources.Limits, item.Default); set != "" {
					notes = append(notes, fmt.Sprintf("%s limit for %s %s", set, role, container.Name))
				}
			}
		}
		fill("container", pod.Spec.Containers)
		fill("init container", pod.Spec.InitContainers)
	}
	if len(notes) > 0 {
		request.Resource.Default(pod) // the pod's own requests follow from its containers'
		metav1.SetMetaDataAnnotation(&pod.ObjectMeta, limitRangerAnnotation, "LimitRanger plugin set: "+strings.Join(notes, "; "))
	}
	return nil
}

// fillMissing returns the names that it set.
func fillMissing(list *corev1.ResourceList, defaults corev1.ResourceList) string {
	var set []string
	for _, name := range slices.Sorted(maps.Keys(defaults)) {
		if _, has := (*list)[name]; !has {
			if *list == nil {
				*list = corev1.ResourceList{}
			}
			(*list)[name] = defaults[name].DeepCopy()
			set = append(set, string(name))
		}
	}
	return strings.Join(set, ", ")
}

func (c *Chain) checkLimits(_ context.Context, request *registry.Request) error {
	var faults []error
	switch obj := request.New.(type) {
	case *corev1.Pod:
		if request.Operation != admission.Create && request.Name != "resize" {
			return nil
		}
		for _, item := range c.limitsIn(obj.Namespace, corev1.LimitTypeContainer) {
			for container := range pods.Containers(&obj.Spec) {
				faults = append(faults, outOfRange(item, container.Resources.Requests, container.Resources.Limits)...)
			}
		}
		for _, item := range c.limitsIn(obj.Namespace, corev1.LimitTypePod) {
			options := resourcehelper.PodResourcesOptions{ExcludeOverhead: true}
			faults = append(faults, outOfRange(item, resourcehelper.PodRequests(obj, options), resourcehelper.PodLimits(obj, options))...)
		}
	case *corev1.PersistentVolumeClaim:
		if request.Name != "" || obj.DeletionTimestamp != nil {
			return nil
		}
		for _, item := range c.limitsIn(obj.Namespace, corev1.LimitTypePersistentVolumeClaim) {
			faults = append(faults, outOfRange(item, obj.Spec.Resources.Requests, obj.Spec.Resources.Requests)...)
		}
	}
	if len(faults) > 0 {
		return forbid(request, "%v", utilerrors.NewAggregate(faults))
	}
	return nil
}

func outOfRange(item corev1.LimitRangeItem, requests, limits corev1.ResourceList) (faults []error) {
	bound := func(word string, bounds corev1.ResourceList, needed string, wrongSide int) {
		for name, edge := range bounds {
			for role, list := range map[string]corev1.ResourceList{"request": requests, "limit": limits} {
				if amount, has := list[name]; !has && role == needed {
					faults = append(faults, fmt.Errorf("%s %s usage per %s is %s.  No %s is specified", word, name, item.Type, &edge, role))
				} else if has && amount.Cmp(edge) == wrongSide {
					faults = append(faults, fmt.Errorf("%s %s usage per %s is %s, but %s is %s", word, name, item.Type, &edge, role, &amount))
				}
			}
		}
	}
	bound("minimum", item.Min, "request", -1)
	bound("maximum", item.Max, "limit", 1)
	for name, most := range item.MaxLimitRequestRatio {
		request, limit := requests[name], limits[name]
		lead := fmt.Sprintf("%s max limit to request ratio per %s is %s, but", name, item.Type, &most)
		if request.IsZero() || limit.IsZero() {
			faults = append(faults, fmt.Errorf("%s the request or the limit is missing or 0", lead))
		} else if ratio := float64(limit.MilliValue()) / float64(request.MilliValue()); ratio*1000 > float64(most.MilliValue()) {
			faults = append(faults, fmt.Errorf("%s provided ratio is %f", lead, ratio))
		}
	}
	return faults
}
