package deployments

import (
	"context"
	"errors"
	"slices"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const (
	name    = "deployment-controller"
	workers = 4
)

type controller struct {
	deployments registry.Writer[*appsv1.Deployment]
	sets        registry.Writer[*appsv1.ReplicaSet]
	events      control.Recorder
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host) {
	actor := h.Actor(name)
	c := controller{registry.WriterOf(actor, kinds.Deployments), registry.WriterOf(actor, kinds.ReplicaSets), h.Recorder(name, kinds.Deployments.Kind)}
	loop := control.Watch(ctx, h, name, workers, c.deployments.View, c.sync)
	c.sets.OnChange(ctx, func(old, set *appsv1.ReplicaSet) {
		for _, version := range control.Present(old, set) {
			if key, owned := control.ControllerOf(version, kinds.Deployments.Kind); owned {
				loop.Add(key)
			}
		}
		if set == nil || metav1.GetControllerOfNoCopy(set) != nil {
			return
		}
		for _, deployment := range c.deployments.List(set.Namespace) {
			if control.Selector(deployment.Spec.Selector).Matches(labels.Set(set.Labels)) {
				loop.Add(control.KeyOf(deployment, deployment))
			}
		}
	})
}

func (c controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	deployment := c.deployments.Get(key.Namespace, key.Name)
	if deployment == nil {
		return 0, nil
	}
	sets, err := control.Claim(ctx, c.sets, kinds.Deployments.Kind, deployment, control.Selector(deployment.Spec.Selector))
	if err != nil {
		return 0, err
	}
	r := newRollout(deployment, sets)
	if deployment.DeletionTimestamp == nil {
		if r, err = c.advance(ctx, r); control.Overtaken(err) && !apierrors.IsAlreadyExists(err) {
			return 0, err
		}
	}
	status, recheckIn := r.status(time.Now())
	if apierrors.IsAlreadyExists(err) {
		status.CollisionCount = new(ptr.Deref(status.CollisionCount, 0) + 1)
	} else if err != nil {
		failed := report{status, metav1.Now().Rfc3339Copy()}
		failed.set(appsv1.DeploymentProgressing, "False", "ReplicaSetCreateError", "Failed to write a replica set: "+err.Error())
		c.events.Warning(deployment, "ReplicaSetCreateError", "Failed to write a replica set: %v", err)
		status = failed.DeploymentStatus
	}
	revision := deployment.Annotations[revisionAnnotation]
	if r.current != nil {
		revision = r.current.Annotations[revisionAnnotation]
	}
	if revision != deployment.Annotations[revisionAnnotation] || !equality.Semantic.DeepEqual(&status, &deployment.Status) {
		_, statusErr := c.deployments.EditStatus(ctx, deployment, func(deployment *appsv1.Deployment) {
			if deployment.Status = status; revision != "" {
				metav1.SetMetaDataAnnotation(&deployment.ObjectMeta, revisionAnnotation, revision)
			}
		})
		err = errors.Join(err, statusErr)
	}
	return recheckIn, err
}

// advance takes one step, and returns the rollout as it then stands.
func (c controller) advance(ctx context.Context, r rollout) (rollout, error) {
	planned := r
	waiting := r.Spec.Strategy.Type == appsv1.RecreateDeploymentStrategyType && slices.ContainsFunc(r.sets, hasPods)
	if r.current == nil && !r.Spec.Paused && !waiting {
		set, err := r.newSet()
		if err != nil {
			return r, err
		}
		planned.current, planned.sets = set, append(slices.Clip(r.sets), set)
	}
	written := slices.Clone(planned.sets)
	for i, size := range planned.plan() {
		var err error
		if written[i], err = c.write(ctx, planned, planned.sets[i], size); err != nil {
			return r, err
		}
	}
	r = newRollout(r.Deployment, written)
	return r, control.Each(r.expired(), func(set *appsv1.ReplicaSet) error { return c.sets.Delete(ctx, set) })
}

func (c controller) write(ctx context.Context, r rollout, set *appsv1.ReplicaSet, size int32) (written *appsv1.ReplicaSet, err error) {
	shaped, changed := r.shaped(set, size)
	switch {
	case set.UID == "":
		written, err = c.sets.Create(ctx, shaped)
	case changed:
		written, err = c.sets.Edit(ctx, shaped, func(*appsv1.ReplicaSet) {})
	default:
		return set, nil
	}
	if before := *set.Spec.Replicas; err == nil && size != before {
		direction := "up"
		if size < before {
			direction = "down"
		}
		c.events.Normal(r.Deployment, "ScalingReplicaSet", "Scaled %s replica set %s from %d to %d", direction, set.Name, before, size)
	}
	return written, err
}
