package kinds

import (
	"maps"
	"math"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/jobspec"
	"skiff/master/kinds/podspec"
)

// The labels that a Job's pods had before the ones with a domain, and still get.
const (
	legacyJobNameLabel = "job-name"
	legacyJobUIDLabel  = "controller-uid"
)

// Jobs run pods until enough of them have succeeded.
var Jobs = declare(Declaration[*batchv1.Job]{
	Traits: Traits{
		Resource: batchv1.SchemeGroupVersion.WithResource("jobs"), Namespaced: true,
		Categories: inAll, OrphanByDefault: true,
	},
	Default:        defaultJob,
	PrepareCreate:  generateJobSelector,
	NewGeneration:  func(job, old *batchv1.Job) bool { return !check.Same(&job.Spec, &old.Spec) },
	Validate:       rules(validateNewJob),
	ValidateUpdate: stillValid(validateJob, jobspec.ValidateChange),
	Warnings:       workloadWarnings(func(job *batchv1.Job) *corev1.PodTemplateSpec { return &job.Spec.Template }, "template"),
	Status:         &Status[*batchv1.Job]{Validate: changeRules(jobspec.ValidateStatus)},
	Columns: table(
		column("Status", "The state of the Job, in a word.", jobStatus),
		column("Completions", "How many of the pods needed have succeeded.", jobCompletions),
		column("Duration", "How long it ran, or has been running.", func(job *batchv1.Job) string {
			return orElse(job.Status.StartTime, func(start metav1.Time) string {
				return duration.HumanDuration(ptr.Deref(job.Status.CompletionTime, metav1.NewTime(time.Now())).Sub(start.Time))
			}, "")
		}),
		containersColumn(jobPod), imagesColumn(jobPod),
		selectorColumn(func(job *batchv1.Job) *metav1.LabelSelector { return job.Spec.Selector }),
	),
	Fields: map[string]func(*batchv1.Job) string{"status.successful": func(job *batchv1.Job) string { return decimal(job.Status.Succeeded) }},
})

func jobPod(job *batchv1.Job) *corev1.PodSpec { return &job.Spec.Template.Spec }

// defaultJobTemplate holds for a CronJob's template too.
func defaultJobTemplate(spec *batchv1.JobSpec) {
	fill.Clear(&spec.Scheduling)
	podspec.Default(&spec.Template.Spec)
	for i := 0; spec.PodFailurePolicy != nil && i < len(spec.PodFailurePolicy.Rules); i++ {
		patterns := spec.PodFailurePolicy.Rules[i].OnPodConditions
		for j := range patterns {
			fill.Zero(&patterns[j].Status, corev1.ConditionTrue)
		}
	}
}

func defaultJob(job *batchv1.Job) {
	spec := &job.Spec
	defaultJobTemplate(spec)
	if spec.Parallelism == nil {
		fill.Nil(&spec.Completions, 1)
	}
	fill.Nil(&spec.Parallelism, 1)
	if spec.BackoffLimitPerIndex != nil {
		fill.Nil(&spec.BackoffLimit, math.MaxInt32)
	}
	fill.Nil(&spec.BackoffLimit, 6)
	if spec.PodFailurePolicy != nil {
		fill.Nil(&spec.PodReplacementPolicy, batchv1.Failed)
	}
	fill.Nil(&spec.PodReplacementPolicy, batchv1.TerminatingOrFailed)
	fill.Nil(&spec.CompletionMode, batchv1.NonIndexedCompletion)
	fill.Nil(&spec.Suspend, false)
	fill.Nil(&spec.ManualSelector, false)
	if len(job.Labels) == 0 && spec.Template.Labels != nil {
		job.Labels = maps.Clone(spec.Template.Labels)
		// A Job that inherits its labels also gets the generated ones, and one that merely has the
		// same labels does not. An empty list tells them apart: copies keep it, and encodings do not.
		spec.Template.ManagedFields = []metav1.ManagedFieldsEntry{}
	}
}

func generatedJobLabels(job *batchv1.Job) map[string]string {
	return map[string]string{
		legacyJobNameLabel: job.Name, batchv1.JobNameLabel: job.Name,
		legacyJobUIDLabel: string(job.UID), batchv1.ControllerUidLabel: string(job.UID),
	}
}

// generateJobSelector makes a Job select its own pods and no others.
func generateJobSelector(job *batchv1.Job) {
	spec := &job.Spec
	if *spec.ManualSelector {
		return
	}
	inherits := len(job.Labels) == 0 || spec.Template.ManagedFields != nil && maps.Equal(job.Labels, spec.Template.Labels)
	for key, value := range generatedJobLabels(job) {
		fill.Key(&spec.Template.Labels, key, value)
	}
	if inherits {
		job.Labels = maps.Clone(spec.Template.Labels)
	}
	fill.Nil(&spec.Selector, metav1.LabelSelector{})
	fill.Key(&spec.Selector.MatchLabels, batchv1.ControllerUidLabel, string(job.UID))
}

func validateJob(root check.At, job *batchv1.Job) {
	at := root.Field("spec")
	jobspec.Validate(at, &job.Spec)
	at.Field("selector").RequireIf(job.Spec.Selector == nil, "")
	at.Field("selector").Selector(job.Spec.Selector)
	if selector, err := metav1.LabelSelectorAsSelector(job.Spec.Selector); err == nil {
		validateSelected(at.Field("template"), job.Spec.Template.Labels, selector)
	}
	if !*job.Spec.ManualSelector && job.Spec.Selector != nil {
		validateGeneratedSelector(root, job)
	}
}

func validateNewJob(root check.At, job *batchv1.Job) {
	validateJob(root, job)
	if completions := ptr.Deref(job.Spec.Completions, 0); jobspec.IsIndexed(&job.Spec) && completions > 0 {
		if longest := job.Name + "-" + decimal(completions-1); !check.IsDNSLabel(longest) {
			root.Field("metadata", "name").Invalidf(job.Name, "will not able to create pod with invalid DNS label: %s", longest)
		}
	}
}

func validateGeneratedSelector(root check.At, job *batchv1.Job) {
	generated := generatedJobLabels(job)
	for key, wanted := range generated {
		at := root.Field("spec", "template", "metadata", "labels").Key(key)
		if value, found := job.Spec.Template.Labels[key]; !at.RequireIf(!found, "must be '"+wanted+"'") && value != wanted {
			at.Invalidf(value, "must be '%s'", wanted)
		}
	}
	if selector, err := metav1.LabelSelectorAsSelector(job.Spec.Selector); err == nil && !selector.Matches(labels.Set(generated)) {
		root.Field("spec", "selector").Invalid(job.Spec.Selector, "`selector` not auto-generated")
	}
}

func jobStatus(job *batchv1.Job) string {
	holds := func(condition batchv1.JobConditionType) bool { return jobspec.Has(&job.Status, condition) }
	ranked := []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobSuspended, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet}
	switch i := slices.IndexFunc(ranked, holds); {
	case job.DeletionTimestamp != nil && !jobspec.IsFinished(&job.Status):
		return "Terminating"
	case i >= 0:
		return string(ranked[i])
	}
	return "Running"
}

func jobCompletions(job *batchv1.Job) string {
	text := ratio(job.Status.Succeeded, ptr.Deref(job.Spec.Completions, 1))
	if parallelism := ptr.Deref(job.Spec.Parallelism, 0); job.Spec.Completions == nil && parallelism > 1 {
		return text + " of " + decimal(parallelism)
	}
	return text
}
