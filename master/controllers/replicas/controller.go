package replicas

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/codec"
	"skiff/master/control"
	"skiff/master/kinds"
)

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
	*control.Workload[T]
}

// Start runs both controllers.
func Start(ctx context.Context, h *control.Host) {
	start(ctx, h, replicaSets)
	start(ctx, h, replicationControllers)
}

func start[T control.Shape](ctx context.Context, h *control.Host, d dialect[T]) {
	c := controller[T]{d, control.NewWorkload(h, d.name, d.kind, func(set T) (labels.Selector, int32) {
		wanted := d.wish(set)
		return wanted.selector, max(wanted.replicas, wanted.observed)
	})}
	c.Run(ctx, c.sync)
}

func (c controller[T]) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	var none T
	set := c.Owners.Get(key.Namespace, key.Name)
	if set == none {
		return 0, nil
	}
	wanted := c.wish(set)
	owned, err := c.Claim(ctx, set)
	if err != nil {
		return 0, err
	}
	var failed failure
	if create, remove := plan(wanted.replicas, owned); set.GetDeletionTimestamp() == nil && create+len(remove) > 0 {
		if failed, err = c.apply(ctx, set, wanted.template, create, remove); err == nil {
			c.Loop.Add(key) // the plan may have been cut short
		}
		var claimErr error
		if owned, claimErr = c.Claim(ctx, set); claimErr != nil {
			return 0, errors.Join(err, claimErr)
		}
	}
	counted := count(wanted, owned, time.Now())
	if reported := codec.Shallow(set); c.report(reported, counted, failed) {
		_, statusErr := c.Owners.EditStatus(ctx, reported, func(T) {})
		err = errors.Join(err, statusErr)
	}
	return counted.recheckIn, err
}

func (c controller[T]) apply(ctx context.Context, set T, template *corev1.PodTemplateSpec, create int, remove []*corev1.Pod) (failure, error) {
	fresh := make([]*corev1.Pod, create)
	for i := range fresh {
		fresh[i] = c.NewPod(set, template)
	}
	reason, err := "FailedCreate", c.CreatePods(ctx, set, fresh)
	if len(remove) > 0 {
		reason, err = "FailedDelete", c.DeletePods(ctx, set, remove)
	}
	if err == nil || control.Overtaken(err) {
		return failure{}, err
	}
	return failure{reason, err.Error()}, err
}
