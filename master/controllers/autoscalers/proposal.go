package autoscalers

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"skiff/master/kinds/podspec"
	"skiff/master/pods"
)

// subject is what is being scaled, as it is now. Amounts are in thousandths.
type subject struct {
	namespace, selector string
	replicas            int32
	pods                []*corev1.Pod
	// A ratio of use to target between these calls for no change.
	low, high float64
	now       time.Time
}

// proposal is what one metric asks for.
type proposal struct {
	replicas int32
	status   autoscalingv2.MetricStatus
	why      string
}

func milli(amount int64) *resource.Quantity {
	return resource.NewMilliQuantity(amount, resource.DecimalSI)
}

func (s subject) scaled(ratio float64, from int) int32 {
	if s.low <= ratio && ratio <= s.high {
		return s.replicas
	}
	return int32(min(math.Ceil(ratio*float64(from)), math.MaxInt32))
}

func (s subject) propose(ctx context.Context, r readings, metric autoscalingv2.MetricSpec) (p proposal, err error) {
	p.status.Type = metric.Type
	var current autoscalingv2.MetricValueStatus
	byUse := func(name corev1.ResourceName, container string, target autoscalingv2.MetricTarget) {
		var values map[string]int64
		if values, err = r.used(ctx, s.namespace, s.selector, name, container); err == nil {
			p.replicas, current, err = s.perPod(values, target, name, container)
		}
		p.why = string(name) + " resource"
	}
	switch metric.Type {
	case autoscalingv2.ResourceMetricSourceType:
		byUse(metric.Resource.Name, "", metric.Resource.Target)
		p.status.Resource = &autoscalingv2.ResourceMetricStatus{Name: metric.Resource.Name, Current: current}
	case autoscalingv2.ContainerResourceMetricSourceType:
		source := metric.ContainerResource
		byUse(source.Name, source.Container, source.Target)
		p.status.ContainerResource = &autoscalingv2.ContainerResourceMetricStatus{Name: source.Name, Container: source.Container, Current: current}
	case autoscalingv2.PodsMetricSourceType:
		var values map[string]int64
		if values, err = r.custom(ctx, s.namespace, autoscalingv2.CrossVersionObjectReference{APIVersion: "v1", Kind: "Pod", Name: "*"}, s.selector, metric.Pods.Metric); err == nil {
			p.replicas, current, err = s.perPod(values, autoscalingv2.MetricTarget{AverageValue: metric.Pods.Target.AverageValue}, "", "")
		}
		p.status.Pods, p.why = &autoscalingv2.PodsMetricStatus{Metric: metric.Pods.Metric, Current: current}, "pods metric "+metric.Pods.Metric.Name
	case autoscalingv2.ObjectMetricSourceType:
		source := metric.Object
		var values map[string]int64
		values, err = r.custom(ctx, s.namespace, source.DescribedObject, "", source.Metric)
		for _, value := range values {
			p.replicas, current = s.inTotal(value, source.Target)
		}
		p.status.Object, p.why = &autoscalingv2.ObjectMetricStatus{Metric: source.Metric, DescribedObject: source.DescribedObject, Current: current}, "object metric "+source.Metric.Name
	default:
		var total int64
		total, err = r.external(ctx, s.namespace, metric.External.Metric)
		p.replicas, current = s.inTotal(total, metric.External.Target)
		p.status.External, p.why = &autoscalingv2.ExternalMetricStatus{Metric: metric.External.Metric, Current: current}, "external metric "+metric.External.Metric.Name
	}
	return p, err
}

// inTotal is for a metric that has one value for all the pods.
func (s subject) inTotal(value int64, target autoscalingv2.MetricTarget) (int32, autoscalingv2.MetricValueStatus) {
	count := max(int(s.replicas), 1)
	if s.replicas == 0 {
		s.low, s.high = 0, 0
	}
	if target.AverageValue != nil {
		return s.scaled(float64(value)/float64(target.AverageValue.MilliValue())/float64(count), count), autoscalingv2.MetricValueStatus{AverageValue: milli(value / int64(count))}
	}
	if s.replicas > 0 {
		count = len(slices.DeleteFunc(slices.Clone(s.pods), func(pod *corev1.Pod) bool { return !pods.Ready(pod) }))
	}
	return s.scaled(float64(value)/float64(target.Value.MilliValue()), count), autoscalingv2.MetricValueStatus{Value: milli(value)}
}

// perPod assumes, of pods that are not ready or have no value, whatever most damps the change.
func (s subject) perPod(values map[string]int64, target autoscalingv2.MetricTarget, name corev1.ResourceName, container string) (int32, autoscalingv2.MetricValueStatus, error) {
	type group struct {
		count          int
		used, allowed  float64
		requested, top float64
	}
	var measured, missing, unready group
	for _, pod := range s.pods {
		if !pods.Active(pod) {
			continue
		}
		value, known := values[pod.Name]
		into := &measured
		if pod.Status.Phase == corev1.PodPending || known && name == corev1.ResourceCPU && startingUp(pod, s.now) {
			into = &unready
		} else if !known {
			into = &missing
		}
		var allowed, requested float64
		if target.AverageUtilization == nil {
			allowed = float64(target.AverageValue.MilliValue())
		} else if requested = float64(requestOf(pod, name, container)); requested > 0 {
			allowed = requested * float64(*target.AverageUtilization) / 100
		} else {
			return 0, autoscalingv2.MetricValueStatus{}, fmt.Errorf("missing request for %s in a container of pod %s", name, pod.Name)
		}
		*into = group{into.count + 1, into.used + float64(value), into.allowed + allowed, into.requested + requested, into.top + max(allowed, requested)}
	}
	if measured.count == 0 {
		return 0, autoscalingv2.MetricValueStatus{}, errors.New("did not receive metrics for targeted pods (pods might be unready)")
	}
	current := autoscalingv2.MetricValueStatus{AverageValue: milli(int64(measured.used) / int64(measured.count))}
	if measured.requested > 0 {
		current.AverageUtilization = new(int32(100 * measured.used / measured.requested))
	}
	if ratio := measured.used / measured.allowed; ratio < 1 {
		damped := (measured.used + missing.top) / (measured.allowed + missing.allowed)
		return min(s.replicas, s.scaled(min(damped, 1), measured.count+missing.count)), current, nil
	}
	damped := measured.used / (measured.allowed + missing.allowed + unready.allowed)
	return max(s.replicas, s.scaled(max(damped, 1), measured.count+missing.count+unready.count)), current, nil
}

// startingUp reports whether a pod's CPU use may be that of its start. Later on
// a pod that has turned unready still counts, since load may be the cause.
func startingUp(pod *corev1.Pod, now time.Time) bool {
	const startUp, firstVerdict = 5 * time.Minute, 30 * time.Second
	ready, started := pods.Condition(pod, corev1.PodReady), pod.Status.StartTime
	if pods.Ready(pod) {
		return false
	}
	return ready == nil || started == nil || now.Sub(started.Time) < startUp || ready.LastTransitionTime.Sub(started.Time) < firstVerdict
}

// requestOf is zero if any container that counts has no request.
func requestOf(pod *corev1.Pod, name corev1.ResourceName, only string) (total int64) {
	if whole := pod.Spec.Resources; whole != nil && only == "" {
		if amount, has := whole.Requests[name]; has {
			return amount.MilliValue()
		}
	}
	sidecars := slices.DeleteFunc(slices.Clone(pod.Spec.InitContainers), func(container corev1.Container) bool { return !podspec.IsSidecar(&container) })
	for _, container := range append(sidecars, pod.Spec.Containers...) {
		if amount, has := container.Resources.Requests[name]; only != "" && only != container.Name {
			continue
		} else if !has {
			return 0
		} else {
			total += amount.MilliValue()
		}
	}
	return total
}
