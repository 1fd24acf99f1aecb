// Package autoscalers scales workloads by their metrics. Each metric makes a
// proposal, the largest wins, and the autoscaler's behaviour then limits it.
package autoscalers

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	autoscalingv1 "k8s.io/api/autoscaling/v1"
	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

const (
	name = "horizontal-pod-autoscaler"
	// Metrics change without any object changing.
	interval = 15 * time.Second
)

type autoscaler = autoscalingv2.HorizontalPodAutoscaler

type controller struct {
	actor       registry.Actor
	autoscalers registry.Writer[*autoscaler]
	pods        store.View[*corev1.Pod]
	events      control.Recorder
	readings    readings
	memories    sync.Map // control.Key to *memory
}

// Start runs the controller. It reads metrics through the loopback, from the
// master itself or from the servers of the group versions that are served elsewhere.
func Start(ctx context.Context, h *control.Host, loopback func(context.Context) *rest.Config, elsewhere func() []schema.GroupVersion) {
	actor := h.Actor(name)
	c := &controller{
		actor: actor, autoscalers: registry.WriterOf(actor, kinds.HorizontalPodAutoscalers), pods: store.ViewOf(h.Store, kinds.Pods),
		events: h.Recorder(name, kinds.HorizontalPodAutoscalers.Kind),
		readings: readings{registry: h.Registry, elsewhere: elsewhere, client: sync.OnceValues(func() (rest.Interface, error) {
			client, err := discovery.NewDiscoveryClientForConfig(loopback(ctx))
			return client.RESTClient(), err
		})},
	}
	loop := control.NewLoop(ctx, h, name, 4, c.sync)
	c.autoscalers.OnChange(ctx, func(old, scaler *autoscaler) {
		if old == nil || scaler == nil || !equality.Semantic.DeepEqual(old.Spec, scaler.Spec) {
			loop.Add(control.KeyOf(old, scaler))
		}
	})
}

// run is one look at one autoscaler.
type run struct {
	*controller
	scaler *autoscaler
	status autoscalingv2.HorizontalPodAutoscalerStatus
}

func (c *controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	scaler := c.autoscalers.Get(key.Namespace, key.Name)
	if scaler == nil {
		c.memories.Delete(key)
		return 0, nil
	}
	r := &run{c, scaler, *scaler.Status.DeepCopy()}
	r.status.ObservedGeneration = &scaler.Generation
	if err := r.scale(ctx); err != nil {
		return 0, err
	}
	_, err := c.autoscalers.EditStatus(ctx, scaler, func(scaler *autoscaler) { scaler.Status = r.status })
	return interval, err
}

func (r *run) set(conditionType autoscalingv2.HorizontalPodAutoscalerConditionType, holds bool, reason, message string) {
	condition := autoscalingv2.HorizontalPodAutoscalerCondition{Type: conditionType, Status: corev1.ConditionFalse, Reason: reason, Message: message, LastTransitionTime: metav1.Now()}
	if holds {
		condition.Status = corev1.ConditionTrue
	}
	index := slices.IndexFunc(r.status.Conditions, func(old autoscalingv2.HorizontalPodAutoscalerCondition) bool { return old.Type == conditionType })
	if index < 0 {
		r.status.Conditions = append(r.status.Conditions, condition)
		return
	}
	if old := r.status.Conditions[index]; old.Status == condition.Status {
		condition.LastTransitionTime = old.LastTransitionTime
	}
	r.status.Conditions[index] = condition
}

func (r *run) fail(conditionType autoscalingv2.HorizontalPodAutoscalerConditionType, reason string, err error) {
	r.events.Warning(r.scaler, reason, "%v", err)
	r.set(conditionType, false, reason, err.Error())
}

func (r *run) target(ctx context.Context) (*registry.Resource, *autoscalingv1.Scale, error) {
	ref := r.scaler.Spec.ScaleTargetRef
	resource := r.actor.Registry.Catalog().FindKind(kindOf(ref))
	if resource == nil || resource.Scale == nil {
		return nil, nil, fmt.Errorf("%s %s has no scale subresource", ref.APIVersion, ref.Kind)
	}
	scale, err := r.actor.Registry.Get(ctx, r.actor.Call(resource, registry.Scale, r.scaler.Namespace, ref.Name), "")
	typed, _ := scale.(*autoscalingv1.Scale)
	return resource, typed, err
}

// scale returns only the errors that call for another try at once.
func (r *run) scale(ctx context.Context) error {
	resource, scale, err := r.target(ctx)
	if err != nil {
		r.fail(autoscalingv2.AbleToScale, "FailedGetScale", err)
		return nil
	}
	current, now := scale.Spec.Replicas, time.Now()
	known, _ := r.memories.Load(control.KeyOf(r.scaler, r.scaler))
	past, _ := known.(*memory)
	if past == nil || past.uid != r.scaler.UID {
		past = &memory{uid: r.scaler.UID, wishes: []dated{{current, now}}}
		r.memories.Store(control.KeyOf(r.scaler, r.scaler), past)
	}
	r.set(autoscalingv2.AbleToScale, true, "ReadyForNewScale", "recommended size matches current size")
	wanted, why := r.choose(ctx, scale, past, now)
	if r.status.CurrentReplicas, r.status.DesiredReplicas = current, wanted; wanted == current {
		return nil
	}
	scale.Spec.Replicas = wanted
	if _, err := r.actor.Update(ctx, resource, registry.Scale, scale); control.Overtaken(err) {
		return err
	} else if err != nil {
		r.fail(autoscalingv2.AbleToScale, "FailedUpdateScale", err)
		return nil
	}
	past.changes, r.status.LastScaleTime = append(past.changes, dated{wanted - current, now}), new(metav1.NewTime(now))
	r.set(autoscalingv2.AbleToScale, true, "SucceededRescale", fmt.Sprintf("the target was scaled to %d", wanted))
	r.events.Normal(r.scaler, "SuccessfulRescale", "New size: %d; reason: %s", wanted, why)
	return nil
}

// rival names another autoscaler of the same target, if there is one.
func (r *run) rival() string {
	own := r.scaler.Spec.ScaleTargetRef
	for _, other := range r.autoscalers.List(r.scaler.Namespace) {
		if theirs := other.Spec.ScaleTargetRef; other.Name != r.scaler.Name && theirs.Name == own.Name && kindOf(theirs) == kindOf(own) {
			return other.Name
		}
	}
	return ""
}

func kindOf(ref autoscalingv2.CrossVersionObjectReference) schema.GroupKind {
	return schema.FromAPIVersionAndKind(ref.APIVersion, ref.Kind).GroupKind()
}

func (r *run) choose(ctx context.Context, scale *autoscalingv1.Scale, past *memory, now time.Time) (replicas int32, why string) {
	spec, current := &r.scaler.Spec, scale.Spec.Replicas
	fewest := ptr.Deref(spec.MinReplicas, 1)
	if current == 0 && fewest > 0 {
		r.set(autoscalingv2.ScalingActive, false, "ScalingDisabled", "scaling is disabled since the replica count of the target is zero")
		return 0, ""
	}
	if bounded := min(max(current, fewest), spec.MaxReplicas); bounded != current {
		return bounded, "the number of replicas was out of bounds"
	}
	selector, err := labels.Parse(scale.Status.Selector)
	if err != nil || selector.Empty() {
		r.fail(autoscalingv2.ScalingActive, "InvalidSelector", errors.New("the target's scale has no usable selector"))
		return current, ""
	}
	if rival := r.rival(); rival != "" {
		r.fail(autoscalingv2.ScalingActive, "AmbiguousSelector", fmt.Errorf("the autoscaler %s has the same target, and they would undo each other", rival))
		return current, ""
	}
	up, down := rulesOf(spec, current)
	s := subject{scale.Namespace, scale.Status.Selector, current, r.pods.Select(scale.Namespace, selector), 1 - tolerance(down), 1 + tolerance(up), now}
	best, failed := proposal{replicas: -1}, false
	r.status.CurrentMetrics = make([]autoscalingv2.MetricStatus, len(spec.Metrics))
	for i, metric := range spec.Metrics {
		p, err := s.propose(ctx, r.readings, metric)
		if err != nil {
			r.fail(autoscalingv2.ScalingActive, "FailedGet"+string(metric.Type)+"Metric", fmt.Errorf("failed to get %s: %w", p.why, err))
			failed = true
		} else if r.status.CurrentMetrics[i] = p.status; p.replicas > best.replicas {
			best = p
		}
	}
	// The metric that is missing may be the one that needs the replicas.
	if best.replicas < 0 || failed && best.replicas < current {
		return current, ""
	}
	r.set(autoscalingv2.ScalingActive, true, "ValidMetricFound", "the replica count was calculated from "+best.why)
	replicas, limit := past.decide(spec, current, best.replicas, now)
	if limit == "" && replicas > best.replicas {
		r.set(autoscalingv2.AbleToScale, true, "ScaleDownStabilized", "a recent recommendation was higher, and holds for now")
	} else if limit == "" && replicas < best.replicas {
		r.set(autoscalingv2.AbleToScale, true, "ScaleUpStabilized", "a recent recommendation was lower, and holds for now")
	}
	if limit == "" {
		r.set(autoscalingv2.ScalingLimited, false, "DesiredWithinRange", "the desired count is within the acceptable range")
	} else {
		r.set(autoscalingv2.ScalingLimited, true, limit, "the desired count is beyond what the bounds or the scaling policies allow")
	}
	if replicas < current {
		return replicas, "All metrics below target"
	}
	return replicas, best.why + " above target"
}
