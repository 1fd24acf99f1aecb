package cronjobs

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const (
	name = "cronjob-controller"
	// longestWait bounds a timer, which does not follow the clock when that is set or the machine sleeps.
	longestWait = time.Minute
)

type controller struct {
	cronJobs registry.Writer[*batchv1.CronJob]
	jobs     registry.Writer[*batchv1.Job]
	events   control.Recorder
}

// Start runs the controller.
func Start(ctx context.Context, h *control.Host) {
	actor := h.Actor(name)
	c := controller{registry.WriterOf(actor, kinds.CronJobs), registry.WriterOf(actor, kinds.Jobs), h.Recorder(name, kinds.CronJobs.Kind)}
	loop := control.Watch(ctx, h, name, 2, c.cronJobs.View, c.sync)
	c.jobs.OnChange(ctx, func(old, job *batchv1.Job) {
		if key, owned := control.ControllerOf(control.Latest(old, job), kinds.CronJobs.Kind); owned && (old == nil || job == nil || running(old) != running(job)) {
			loop.Add(key)
		}
	})
}

func (c controller) jobsOf(cronJob *batchv1.CronJob) []*batchv1.Job {
	return slices.DeleteFunc(c.jobs.Owned(cronJob.UID), func(job *batchv1.Job) bool {
		return !metav1.IsControlledBy(job, cronJob) || job.Namespace != cronJob.Namespace
	})
}

func (c controller) sync(ctx context.Context, key control.Key) (time.Duration, error) {
	cronJob := c.cronJobs.Get(key.Namespace, key.Name)
	if cronJob == nil || cronJob.DeletionTimestamp != nil {
		return 0, nil
	}
	status, jobs := *cronJob.Status.DeepCopy(), c.jobsOf(cronJob)
	for _, job := range jobs {
		if done := job.Status.CompletionTime; done != nil && (status.LastSuccessfulTime == nil || status.LastSuccessfulTime.Before(done)) {
			status.LastSuccessfulTime = done
		}
	}
	next, err := plan(cronJob, jobs, time.Now())
	switch {
	case err != nil:
		c.events.Warning(cronJob, "UnparseableSchedule", "%v", err)
	case !next.missed.IsZero():
		c.events.Warning(cronJob, "MissSchedule", "Missed scheduled time to start a job: %s", next.missed.UTC().Format(time.RFC1123Z))
	case !next.blocked.IsZero():
		c.events.Normal(cronJob, "JobAlreadyActive", "Not starting job because prior execution is running and concurrency policy is Forbid")
	}
	// The Job for the time that is due goes last: it may be all that says it was started.
	remove := slices.DeleteFunc(next.remove, func(job *batchv1.Job) bool { return !next.due.IsZero() && job.Name == jobName(cronJob, next.due) })
	if err = control.Each(remove, func(job *batchv1.Job) error { return c.jobs.Delete(ctx, job) }); err == nil && !next.due.IsZero() {
		if err = c.start(ctx, cronJob, next.due); err == nil {
			status.LastScheduleTime = new(metav1.NewTime(next.due))
		}
	}
	status.Active = nil
	for _, job := range slices.SortedFunc(slices.Values(c.jobsOf(cronJob)), func(a, b *batchv1.Job) int { return cmp.Compare(a.Name, b.Name) }) {
		if active(job) {
			status.Active = append(status.Active, corev1.ObjectReference{APIVersion: "batch/v1", Kind: "Job", Namespace: job.Namespace, Name: job.Name, UID: job.UID})
		}
	}
	if !equality.Semantic.DeepEqual(status, cronJob.Status) {
		_, statusErr := c.cronJobs.EditStatus(ctx, cronJob, func(cronJob *batchv1.CronJob) { cronJob.Status = status })
		err = errors.Join(err, statusErr)
	}
	return min(next.recheckIn, longestWait), err
}

func (c controller) start(ctx context.Context, cronJob *batchv1.CronJob, due time.Time) error {
	template := cronJob.Spec.JobTemplate.DeepCopy()
	job, err := c.jobs.Create(ctx, &batchv1.Job{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cronJob.Namespace, Name: jobName(cronJob, due), Labels: template.Labels,
			Annotations:     labels.Merge(template.Annotations, labels.Set{batchv1.CronJobScheduledTimestampAnnotation: due.Format(time.RFC3339)}),
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(cronJob, kinds.CronJobs.GVK)},
		},
		Spec: template.Spec,
	})
	switch {
	case err == nil:
		c.events.Normal(cronJob, "SuccessfulCreate", "Created job %s", job.Name)
	case apierrors.IsAlreadyExists(err):
		return nil
	case !control.Overtaken(err):
		c.events.Warning(cronJob, "FailedCreate", "Error creating job: %v", err)
	}
	return err
}
