package autoscalers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	metricsv1beta1 "k8s.io/metrics/pkg/apis/metrics/v1beta1"

	"skiff/master/registry"
)

const customGroup = "custom.metrics.k8s.io"

// readings come through the API, so that whichever server has a group answers for it.
type readings struct {
	client    func() (rest.Interface, error)
	registry  *registry.Registry
	elsewhere func() []schema.GroupVersion
}

// valueList reads the lists of the custom metrics API, in both versions, and of the external one.
type valueList struct {
	Items []struct {
		DescribedObject corev1.ObjectReference `json:"describedObject"`
		Value           resource.Quantity      `json:"value"`
	} `json:"items"`
}

func fetch[T any](ctx context.Context, r readings, selector, metricSelector string, path ...string) (answer T, err error) {
	client, err := r.client()
	if err != nil {
		return answer, err
	}
	request := client.Get().AbsPath(path...).Param("labelSelector", selector)
	if metricSelector != "" {
		request = request.Param("metricLabelSelector", metricSelector)
	}
	text, err := request.DoRaw(ctx)
	if err != nil {
		return answer, err
	}
	return answer, json.Unmarshal(text, &answer)
}

// used returns each pod's use of a resource in thousandths, of one container or of all.
func (r readings) used(ctx context.Context, namespace, selector string, name corev1.ResourceName, container string) (map[string]int64, error) {
	list, err := fetch[*metricsv1beta1.PodMetricsList](ctx, r, selector, "", "/apis/metrics.k8s.io/v1beta1/namespaces", namespace, "pods")
	if err != nil {
		return nil, err
	}
	byPod := map[string]int64{}
	for _, pod := range list.Items {
		for _, one := range pod.Containers {
			if amount, known := one.Usage[name]; known && (container == "" || container == one.Name) {
				byPod[pod.Name] += amount.MilliValue()
			}
		}
	}
	return byPod, nil
}

func selectorText(selector *metav1.LabelSelector) string {
	if text := metav1.FormatLabelSelector(selector); text != "<none>" {
		return text
	}
	return ""
}

// custom returns a metric of the objects that a name, or * and a selector, picks.
func (r readings) custom(ctx context.Context, namespace string, of autoscalingv2.CrossVersionObjectReference, selector string, metric autoscalingv2.MetricIdentifier) (map[string]int64, error) {
	served := r.elsewhere()
	index := slices.IndexFunc(served, func(name schema.GroupVersion) bool { return name.Group == customGroup })
	kind := r.registry.Catalog().FindKind(kindOf(of))
	if index < 0 || kind == nil {
		return nil, fmt.Errorf("no server has %s for the kind %s", customGroup, of.Kind)
	}
	path := []string{"/apis", served[index].String(), "namespaces", namespace, kind.GroupResource().String(), of.Name, metric.Name}
	if of.Kind == "Namespace" {
		path = append(path[:4], "metrics", metric.Name)
	}
	list, err := fetch[valueList](ctx, r, selector, selectorText(metric.Selector), path...)
	byName := map[string]int64{}
	for _, item := range list.Items {
		byName[item.DescribedObject.Name] = item.Value.MilliValue()
	}
	return byName, nonEmpty(list, err)
}

func (r readings) external(ctx context.Context, namespace string, metric autoscalingv2.MetricIdentifier) (total int64, err error) {
	list, err := fetch[valueList](ctx, r, selectorText(metric.Selector), "", "/apis/external.metrics.k8s.io/v1beta1/namespaces", namespace, metric.Name)
	for _, item := range list.Items {
		total += item.Value.MilliValue()
	}
	return total, nonEmpty(list, err)
}

func nonEmpty(list valueList, err error) error {
	if err == nil && len(list.Items) == 0 {
		return errors.New("no metrics returned")
	}
	return err
}
