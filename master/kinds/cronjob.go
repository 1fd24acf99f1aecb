package kinds

import (
	"cmp"
	"path"
	"strings"
	"time"
	_ "time/tzdata" // every master must know the same zones

	"github.com/robfig/cron/v3"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/jobspec"
)

type cronJob = batchv1.CronJob

// CronJobs start Jobs on a schedule.
var CronJobs = declare(Declaration[*cronJob]{
	Traits: Traits{
		Resource: batchv1.SchemeGroupVersion.WithResource("cronjobs"), Namespaced: true,
		ShortNames: []string{"cj"}, Categories: inAll,
	},
	Default: func(c *cronJob) {
		fill.Zero(&c.Spec.ConcurrencyPolicy, batchv1.AllowConcurrent)
		fill.Nil(&c.Spec.Suspend, false)
		fill.Nil(&c.Spec.SuccessfulJobsHistoryLimit, 3)
		fill.Nil(&c.Spec.FailedJobsHistoryLimit, 1)
		defaultJobTemplate(&c.Spec.JobTemplate.Spec)
	},
	NewGeneration: func(c, old *cronJob) bool { return !check.Same(&c.Spec, &old.Spec) },
	Validate: rules(func(root check.At, c *cronJob) {
		validateCronJob(root, c)
		if len(c.Name) > 52 { // a Job's name adds 11 characters, and must fit in a label
			root.Field("metadata", "name").Invalid(c.Name, "must be no more than 52 characters")
		}
	}),
	ValidateUpdate: stillValid(validateCronJob),
	Warnings:       workloadWarnings(func(c *cronJob) *corev1.PodTemplateSpec { return &c.Spec.JobTemplate.Spec.Template }, "jobTemplate", "spec", "template"),
	Status:         &Status[*cronJob]{},
	Columns: table(
		column("Schedule", "When it starts a Job.", func(c *cronJob) string { return c.Spec.Schedule }),
		column("Timezone", "The zone of the schedule.", func(c *cronJob) string { return ptr.Deref(c.Spec.TimeZone, none) }),
		column("Suspend", "Whether it is paused.", func(c *cronJob) string {
			if *c.Spec.Suspend {
				return "True"
			}
			return "False"
		}).as("boolean"),
		column("Active", "The number of its Jobs that are running.", func(c *cronJob) int64 { return int64(len(c.Status.Active)) }),
		column("Last Schedule", "The time since it last started one.", func(c *cronJob) string {
			return orElse(c.Status.LastScheduleTime, func(last metav1.Time) string { return since(last.Time) }, none)
		}),
		containersColumn(cronJobPod), imagesColumn(cronJobPod),
		selectorColumn(func(c *cronJob) *metav1.LabelSelector { return c.Spec.JobTemplate.Spec.Selector }),
	),
})

func cronJobPod(c *cronJob) *corev1.PodSpec { return &c.Spec.JobTemplate.Spec.Template.Spec }

func validateCronJob(root check.At, c *cronJob) {
	at, spec := root.Field("spec"), &c.Spec
	switch schedule := at.Field("schedule"); {
	case !schedule.NotEmpty(spec.Schedule):
	case strings.Contains(spec.Schedule, "TZ"):
		schedule.Invalid(spec.Schedule, "cannot use TZ or CRON_TZ in schedule, use timeZone field instead")
	default:
		if _, err := cron.ParseStandard(spec.Schedule); err != nil {
			schedule.Invalid(spec.Schedule, err.Error())
		}
	}
	if zone := spec.TimeZone; zone != nil {
		_, err := time.LoadLocation(*zone)
		if err != nil || strings.EqualFold(cmp.Or(*zone, "Local"), "Local") || path.Clean(*zone) != *zone {
			at.Field("timeZone").Invalid(*zone, "must be a zone from https://www.iana.org/time-zones")
		}
	}
	check.OptionalAtLeast(at.Field("startingDeadlineSeconds"), spec.StartingDeadlineSeconds, 0)
	check.OneOf(at.Field("concurrencyPolicy"), spec.ConcurrencyPolicy, batchv1.AllowConcurrent, batchv1.ForbidConcurrent, batchv1.ReplaceConcurrent)
	check.OptionalAtLeast(at.Field("successfulJobsHistoryLimit"), spec.SuccessfulJobsHistoryLimit, 0)
	check.OptionalAtLeast(at.Field("failedJobsHistoryLimit"), spec.FailedJobsHistoryLimit, 0)

	at, job := at.Field("jobTemplate", "spec"), &spec.JobTemplate.Spec
	jobspec.Validate(at, job)
	if job.Selector != nil {
		at.Field("selector").Invalid(job.Selector, "`selector` will be auto-generated")
	}
	if ptr.Deref(job.ManualSelector, false) {
		at.Field("manualSelector").Unsupported(true, "nil", "false")
	}
}
