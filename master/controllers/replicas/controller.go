package replicas

import (
	"context"
	"errors"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const workers = 4

// dialect is what differs between the two kinds.
type dialect[T control.Shape] struct {
	kind kinds.Typed[T]
	name string
	wish func(set T) wish
	// report writes the status into a shallow copy of the set, and says whether it changed.
	report func(set T, counted census, failed failure) bool
}

// failure is the ReplicaFailure condition. Its zero value is the condition's absence.
type failure struct{ reason, message string }

type controller[T control.Shape] struct {
	dialect[T]
	sets   registry.Writer[T]
	pods   registry.Writer[*corev1.Pod]
	events control.Recorder
	loop   *control.Loop[control.Key]
}

// Start runs both controllers.
func Start(ctx context.Context, h *control.Host) {
	start(ctx, h, replicaSets)
	start(ctx, h, replicationControllers)
}

func start[T control.Shape](ctx context.Context, h *control.Host, d dialect[T]) {
	actor := h.Actor(d.name)
	c := &controller[T]{dialect: d, sets: registry.WriterOf(actor, d.kind), pods: registry.WriterOf(actor, kinds.Pods), events: h.Recorder(d.name, d.kind.Kind)}
	c.loop = control.NewLoop(ctx, h, d.name, workers, c.sync)
	c.sets.OnChange(ctx, func(old, set T) {
		// Its own status writes need no second look.
		if both := control.Present(old, set); len(both) == 1 || old.GetGeneration() != set.GetGeneration() {
			c.loop.Add(control.KeyOf(old, set))
		}
	})
	c.pods.OnChange(ctx, c.podChanged)
}

func (c *controller[T]) podChanged(old, pod *corev1.Pod) {
	var none T
	for _, version := range control.Present(old, pod) {
		if key, owned := control.ControllerOf(version, c.kind.Kind); owned {
			if set := c.sets.Get(key.Namespace, key.Name); set != none {
				wanted, observed, _ := c.kind.Scale.Get(set)
				c.loop.AddAfter(key, control.Gather(int(max(wanted, observed))))
			}
		}
	}
	if pod == nil || metav1.GetControllerOfNoCopy(pod) != nil || old != nil && metav1.GetControllerOfNoCopy(old) == nil && maps.Equal(old.Labels, pod.Labels) {
		return
	}
	for _, set := range c.sets.List(pod.Namespace) {
		if c.wish(set).selector.Matches(labels.Set(pod.Labels)) {
			c.loop.Add(control.KeyOf(set, set))
		}
	}
}

func (c *controller[T]) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	var none T
	set := c.sets.Get(key.Namespace, key.Name)
	if set == none {
		return 0, nil
	}
	wanted := c.wish(set)
	owned, err := control.Claim(ctx, c.pods, c.kind.Kind, set, wanted.selector)
	if err != nil {
		return 0, err
	}
	var failed failure
	if create, remove := plan(wanted.replicas, owned); set.GetDeletionTimestamp() == nil && create+len(remove) > 0 {
		if failed, err = c.apply(ctx, set, wanted.template, create, remove); err == nil {
			c.loop.Add(key) // the plan may have been cut short
		}
		var claimErr error
		if owned, claimErr = control.Claim(ctx, c.pods, c.kind.Kind, set, wanted.selector); claimErr != nil {
			return 0, errors.Join(err, claimErr)
		}
	}
	counted := count(wanted, owned, time.Now())
	if reported := kinds.ShallowCopy(set); c.report(reported, counted, failed) {
		_, statusErr := c.sets.EditStatus(ctx, reported, func(T) {})
		err = errors.Join(err, statusErr)
	}
	return counted.recheckIn, err
}

func (c *controller[T]) apply(ctx context.Context, set T, template *corev1.PodTemplateSpec, create int, remove []*corev1.Pod) (failure, error) {
	reason, verb := "FailedCreate", "creating"
	err := control.Each(make([]struct{}, create), func(struct{}) error {
		pod, err := c.pods.Create(ctx, c.newPod(set, template.DeepCopy()))
		if err == nil {
			c.events.Normal(set, "SuccessfulCreate", "Created pod: %s", pod.Name)
		}
		return err
	})
	if len(remove) > 0 {
		reason, verb = "FailedDelete", "deleting"
		err = control.Each(remove, func(pod *corev1.Pod) error {
			err := c.pods.Delete(ctx, pod)
			if err == nil {
				c.events.Normal(set, "SuccessfulDelete", "Deleted pod: %s", pod.Name)
			}
			return err
		})
	}
	if err == nil || control.Overtaken(err) {
		return failure{}, err
	}
	c.events.Warning(set, reason, "Error %s: %v", verb, err)
	return failure{reason, err.Error()}, err
}

func (c *controller[T]) newPod(set T, template *corev1.PodTemplateSpec) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: set.GetNamespace(), GenerateName: set.GetName() + "-",
			Labels: template.Labels, Annotations: template.Annotations, Finalizers: template.Finalizers,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(set, c.kind.GVK)},
		},
		Spec: template.Spec,
	}
}
