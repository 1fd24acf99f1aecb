package statefulsets

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/controllers/revisions"
	"skiff/master/kinds"
	"skiff/master/registry"
)

type controller struct {
	*control.Workload[*appsv1.StatefulSet]
	claims registry.Writer[*corev1.PersistentVolumeClaim]
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host) {
	w := control.NewWorkload(h, "statefulset-controller", kinds.StatefulSets, func(set *appsv1.StatefulSet) (labels.Selector, int32) {
		return control.Selector(set.Spec.Selector), set.Status.Replicas
	})
	c := controller{w, registry.WriterOf(w.Actor, kinds.PersistentVolumeClaims)}
	c.Run(ctx, c.sync)
	c.claims.OnChange(ctx, func(old, claim *corev1.PersistentVolumeClaim) {
		if claim != nil {
			return
		}
		for _, set := range c.Owners.List(old.Namespace) {
			if strings.Contains(old.Name, "-"+set.Name+"-") {
				c.Loop.Add(control.KeyOf(set, set))
			}
		}
	})
}

func (c controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	set := c.Owners.Get(key.Namespace, key.Name)
	if set == nil || set.DeletionTimestamp != nil {
		return 0, nil
	}
	owned, err := c.ClaimAmong(ctx, set, func(pod *corev1.Pod) bool {
		_, isMember := ordinalOf(set, pod.Name)
		return isMember
	})
	if err != nil {
		return 0, err
	}
	history, err := revisions.Record(ctx, c.Actor, revisions.Subject{
		Kind: c.Kind.Kind, Owner: set, Selector: control.Selector(set.Spec.Selector), Template: &set.Spec.Template, Collisions: ptr.Deref(set.Status.CollisionCount, 0),
	})
	if err != nil {
		return 0, err
	}
	byName := map[string]*appsv1.ControllerRevision{}
	for _, revision := range history.All {
		byName[revision.Name] = revision
	}
	s := state{StatefulSet: set, pods: map[int]*corev1.Pod{}, current: set.Status.CurrentRevision, update: history.Newest().Name, now: time.Now()}
	if byName[s.current] == nil {
		s.current = s.update
	}
	for _, pod := range owned {
		ordinal, _ := ordinalOf(set, pod.Name)
		s.pods[ordinal] = pod
	}
	err = errors.Join(c.advance(ctx, s, byName), history.Trim(ctx, ptr.Deref(set.Spec.RevisionHistoryLimit, 0), func(revision *appsv1.ControllerRevision) bool {
		return revision.Name == s.current || slices.ContainsFunc(owned, func(pod *corev1.Pod) bool { return pod.Labels[revisionLabel] == revision.Name })
	}))
	status, recheckIn := s.status()
	if status.CollisionCount = &history.Collisions; !equality.Semantic.DeepEqual(status, set.Status) {
		_, statusErr := c.Owners.EditStatus(ctx, set, func(set *appsv1.StatefulSet) { set.Status = status })
		err = errors.Join(err, statusErr)
	}
	return recheckIn, err
}

func (c controller) advance(ctx context.Context, s state, byName map[string]*appsv1.ControllerRevision) error {
	if err := c.applyRetention(ctx, s); err != nil {
		return err
	}
	create, remove := s.plan()
	var fresh []*corev1.Pod
	held := c.restoreClaims(ctx, s)
	for _, ordinal := range create {
		pod, err := c.newPod(s, ordinal, byName[s.revisionFor(ordinal)])
		if err == nil {
			err = c.provideClaims(ctx, s.StatefulSet, pod)
		}
		if err != nil {
			c.Events.Warning(s, "FailedCreate", "%v", err)
			held = errors.Join(held, err)
			continue
		}
		fresh = append(fresh, pod)
	}
	return errors.Join(held, c.CreatePods(ctx, s.StatefulSet, fresh), c.DeletePods(ctx, s.StatefulSet, remove))
}

func (c controller) newPod(s state, ordinal int, revision *appsv1.ControllerRevision) (*corev1.Pod, error) {
	template, err := revisions.Template(revision)
	if err != nil {
		return nil, err
	}
	pod := c.NewPod(s.StatefulSet, template)
	pod.Name = podName(s.StatefulSet, ordinal)
	pod.Spec.Hostname, pod.Spec.Subdomain = pod.Name, s.Spec.ServiceName
	pod.Labels = labels.Merge(pod.Labels, labels.Set{revisionLabel: revision.Name, appsv1.StatefulSetPodNameLabel: pod.Name, appsv1.PodIndexLabel: strconv.Itoa(ordinal)})
	return pod, nil
}
