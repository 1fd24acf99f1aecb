package jobs

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/utils/ptr"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/kinds/jobspec"
	"skiff/master/pods"
)

const indexVariable = "JOB_COMPLETION_INDEX"

type controller struct {
	*control.Workload[*batchv1.Job]
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host) {
	c := controller{control.NewWorkload(h, "job-controller", kinds.Jobs, func(job *batchv1.Job) (labels.Selector, int32) {
		return control.Selector(job.Spec.Selector), job.Status.Active + job.Status.Succeeded + job.Status.Failed
	})}
	c.Run(ctx, c.sync)
	strays := control.NewLoop(ctx, h, "job-strays", 4, c.releaseStray)
	c.Pods.OnChange(ctx, func(old, pod *corev1.Pod) {
		if pod != nil && c.isStray(pod) {
			strays.Add(control.KeyOf(old, pod))
		}
	})
	c.Owners.OnChange(ctx, func(old, job *batchv1.Job) {
		if old != nil && (job == nil || !counts(job)) {
			for _, pod := range c.Pods.Owned(old.UID) {
				if tracked(pod) {
					strays.Add(control.KeyOf(pod, pod))
				}
			}
		}
	})
}

// counts reports whether the Job still has a use for its pods' finalizers.
func counts(job *batchv1.Job) bool {
	return job.DeletionTimestamp == nil && !jobspec.IsFinished(&job.Status)
}

func ours(job *batchv1.Job) bool {
	return ptr.Deref(job.Spec.ManagedBy, batchv1.JobControllerName) == batchv1.JobControllerName
}

func (c controller) isStray(pod *corev1.Pod) bool {
	if !tracked(pod) {
		return false
	}
	key, owned := control.ControllerOf(pod, c.Kind.Kind)
	if job := c.Owners.Get(key.Namespace, key.Name); owned && job != nil && metav1.IsControlledBy(pod, job) {
		return ours(job) && !counts(job)
	}
	return true
}

func (c controller) releaseStray(ctx context.Context, key control.Key) (time.Duration, error) {
	if pod := c.Pods.Get(key.Namespace, key.Name); pod != nil && c.isStray(pod) {
		return 0, c.release(ctx, pod)
	}
	return 0, nil
}

func track(pod *corev1.Pod) {
	if !tracked(pod) {
		pod.Finalizers = append(pod.Finalizers, batchv1.JobTrackingFinalizer)
	}
}

func (c controller) release(ctx context.Context, pod *corev1.Pod) error {
	_, err := c.Pods.Edit(ctx, pod, func(pod *corev1.Pod) {
		pod.Finalizers = slices.DeleteFunc(pod.Finalizers, func(name string) bool { return name == batchv1.JobTrackingFinalizer })
	})
	return err
}

func (c controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	job := c.Owners.Get(key.Namespace, key.Name)
	switch {
	case job == nil || job.DeletionTimestamp != nil:
		return 0, nil
	case jobspec.IsFinished(&job.Status):
		return c.expire(ctx, job)
	case !ours(job):
		return 0, nil
	}
	owned, err := c.Claim(ctx, job)
	if err != nil {
		return 0, err
	}
	next := plan(job, owned, time.Now())
	if !equality.Semantic.DeepEqual(next.status, job.Status) {
		if _, err := c.Owners.EditStatus(ctx, job, func(job *batchv1.Job) { job.Status = next.status }); err != nil {
			return 0, err
		}
		c.announce(job, &next.status)
	}
	// A pod that has finished since it was read conflicts here, and so is not dismissed.
	if err := control.Each(slices.Concat(next.release, next.dismiss), func(pod *corev1.Pod) error { return c.release(ctx, pod) }); err != nil {
		return 0, err
	}
	if err := control.Each(next.track, func(pod *corev1.Pod) error {
		_, err := c.Pods.Edit(ctx, pod, track)
		return err
	}); err != nil {
		return 0, err
	}
	var fresh []*corev1.Pod
	for _, born := range next.create {
		fresh = append(fresh, c.newPod(job, born))
	}
	return next.recheckIn, errors.Join(c.DeletePods(ctx, job, slices.Concat(next.dismiss, next.abort)), c.CreatePods(ctx, job, fresh))
}

func (c controller) announce(job *batchv1.Job, status *batchv1.JobStatus) {
	for _, condition := range status.Conditions {
		switch holds := condition.Status == corev1.ConditionTrue; {
		case holds == jobspec.Has(&job.Status, condition.Type):
		case condition.Type == batchv1.JobComplete:
			c.Events.Normal(job, "Completed", "Job completed")
		case condition.Type == batchv1.JobFailed:
			c.Events.Warning(job, condition.Reason, "%s", condition.Message)
		case condition.Type == batchv1.JobSuspended:
			c.Events.Normal(job, condition.Reason[len("Job"):], "%s", condition.Message)
		}
	}
}

func (c controller) newPod(job *batchv1.Job, born birth) *corev1.Pod {
	pod := c.NewPod(job, &job.Spec.Template)
	track(pod)
	if !jobspec.IsIndexed(&job.Spec) {
		return pod
	}
	const key = batchv1.JobCompletionIndexAnnotation
	index := strconv.Itoa(born.index)
	suffix := "-" + index + "-"
	pod.GenerateName, pod.Spec.Hostname = job.Name[:min(len(job.Name), names.MaxGeneratedNameLength-len(suffix))]+suffix, job.Name+"-"+index
	pod.Labels, pod.Annotations = labels.Merge(pod.Labels, labels.Set{key: index}), labels.Merge(pod.Annotations, labels.Set{key: index})
	if job.Spec.BackoffLimitPerIndex != nil {
		if pod.Annotations[batchv1.JobIndexFailureCountAnnotation] = strconv.Itoa(born.failures); born.ignoredFailures > 0 {
			pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation] = strconv.Itoa(born.ignoredFailures)
		}
	}
	for container := range pods.Containers(&pod.Spec) {
		if !slices.ContainsFunc(container.Env, func(variable corev1.EnvVar) bool { return variable.Name == indexVariable }) {
			container.Env = append(container.Env, corev1.EnvVar{Name: indexVariable, ValueFrom: &corev1.EnvVarSource{FieldRef: &corev1.ObjectFieldSelector{FieldPath: "metadata.labels['" + key + "']"}}})
		}
	}
	return pod
}

// expire deletes a finished Job once its time to live has passed.
func (c controller) expire(ctx context.Context, job *batchv1.Job) (time.Duration, error) {
	ttl := job.Spec.TTLSecondsAfterFinished
	if ttl == nil {
		return 0, nil
	}
	var finished time.Time
	for _, condition := range job.Status.Conditions {
		if condition.Type == batchv1.JobComplete || condition.Type == batchv1.JobFailed {
			finished = condition.LastTransitionTime.Time
		}
	}
	if left := time.Until(finished.Add(time.Duration(*ttl) * time.Second)); left > 0 {
		return left, nil
	}
	// The version spares a Job whose time was just raised.
	options := metav1.NewRVDeletionPrecondition(job.ResourceVersion)
	options.PropagationPolicy = new(metav1.DeletePropagationForeground)
	return 0, c.Owners.DeleteWith(ctx, job, *options)
}
