// Package cronjobs starts a CronJob's Jobs on time. Start at plan.
package cronjobs

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/jobspec"
)

// step is what to do next.
type step struct {
	// due is the time that a Job is to be started for, or zero.
	due time.Time
	// missed is a time that passed too long ago, and blocked one that waits for a running Job.
	missed, blocked time.Time
	remove          []*batchv1.Job
	recheckIn       time.Duration
}

func running(job *batchv1.Job) bool { return !jobspec.IsFinished(&job.Status) }

// active leaves out Jobs that were started by hand, which no concurrency policy counts or replaces.
func active(job *batchv1.Job) bool {
	return running(job) && job.Annotations[batchv1.CronJobScheduledTimestampAnnotation] != ""
}

func plan(c *batchv1.CronJob, jobs []*batchv1.Job, now time.Time) (next step, err error) {
	next.remove = slices.Concat(surplus(jobs, batchv1.JobComplete, c.Spec.SuccessfulJobsHistoryLimit), surplus(jobs, batchv1.JobFailed, c.Spec.FailedJobsHistoryLimit))
	if ptr.Deref(c.Spec.Suspend, false) {
		return next, nil
	}
	text := c.Spec.Schedule
	if c.Spec.TimeZone != nil {
		text = "CRON_TZ=" + *c.Spec.TimeZone + " " + text
	}
	schedule, err := cron.ParseStandard(text)
	if err != nil {
		return next, fmt.Errorf("read the schedule: %w", err)
	}
	due, upcoming := around(schedule, ptr.Deref(c.Status.LastScheduleTime, c.CreationTimestamp).Local(), now)
	if !upcoming.IsZero() {
		next.recheckIn = upcoming.Sub(now)
	}
	earlier := slices.DeleteFunc(slices.Clone(jobs), func(job *batchv1.Job) bool { return !active(job) || job.Name == jobName(c, due) })
	switch {
	case due.IsZero():
	case int64(now.Sub(due).Seconds()) > ptr.Deref(c.Spec.StartingDeadlineSeconds, math.MaxInt64):
		next.missed = due
	case c.Spec.ConcurrencyPolicy == batchv1.ForbidConcurrent && len(earlier) > 0:
		next.blocked = due
	case c.Spec.ConcurrencyPolicy == batchv1.ReplaceConcurrent:
		next.due, next.remove = due, append(next.remove, earlier...)
	default:
		next.due = due
	}
	return next, nil
}

// around returns the last scheduled time after since that has come, and the first that has not.
func around(schedule cron.Schedule, since, now time.Time) (last, next time.Time) {
	if every, isInterval := schedule.(cron.ConstantDelaySchedule); isInterval {
		since = since.Add(max(0, now.Sub(since)/every.Delay-1) * every.Delay)
	} else {
		// After a long pause, only the recent past has to be walked through.
		for window := time.Minute; window < now.Sub(since); window *= 2 {
			if first := schedule.Next(now.Add(-window)); !first.IsZero() && !first.After(now) {
				since = now.Add(-window)
			}
		}
	}
	for next = schedule.Next(since); !next.IsZero() && !next.After(now); next = schedule.Next(next) {
		last = next
	}
	return last, next
}

// jobName is the same for each attempt at one time, so a restart cannot start it twice.
func jobName(c *batchv1.CronJob, due time.Time) string {
	return fmt.Sprintf("%s-%d", c.Name, due.Unix()/60)
}

// surplus returns the oldest Jobs that ended one way, beyond the limit.
func surplus(jobs []*batchv1.Job, end batchv1.JobConditionType, limit *int32) []*batchv1.Job {
	ended := slices.DeleteFunc(slices.Clone(jobs), func(job *batchv1.Job) bool { return !jobspec.Has(&job.Status, end) })
	slices.SortFunc(ended, func(a, b *batchv1.Job) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	return ended[:max(0, len(ended)-int(ptr.Deref(limit, math.MaxInt32)))]
}
