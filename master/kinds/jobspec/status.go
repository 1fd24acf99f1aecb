package jobspec

import (
	"slices"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

// Has reports whether a condition is true of a Job.
func Has(status *batchv1.JobStatus, condition batchv1.JobConditionType) bool {
	return slices.ContainsFunc(status.Conditions, func(c batchv1.JobCondition) bool {
		return c.Type == condition && c.Status == corev1.ConditionTrue
	})
}

// IsFinished reports whether a Job has completed or failed.
func IsFinished(status *batchv1.JobStatus) bool {
	return Has(status, batchv1.JobComplete) || Has(status, batchv1.JobFailed)
}

// ValidateStatus holds any controller of Jobs to the life cycle that the API documents.
func ValidateStatus(root check.At, job, old *batchv1.Job) {
	at, status, was := root.Field("status"), &job.Status, &old.Status
	counts(at, job, was)
	conditions(at.Field("conditions"), job, was)
	indexes(at, job, was)

	completion, complete := at.Field("completionTime"), Has(status, batchv1.JobComplete)
	completion.RequireIf(complete && status.CompletionTime == nil, "completionTime is required for Complete jobs")
	switch moment := status.CompletionTime; {
	case was.CompletionTime != nil && moment != nil && !moment.Equal(was.CompletionTime):
		completion.Invalid(moment, "completionTime cannot be mutated")
	case moment != nil && !complete:
		completion.Invalid(moment, "cannot set completionTime when there is no Complete=True condition")
	case moment.Before(status.StartTime):
		completion.Invalid(moment, "must be equal to or after `startTime`")
	}
	suspended := *job.Spec.Suspend
	neverRan := suspended && ptr.Deref(job.Spec.Completions, 1) == 0
	at.Field("startTime").RequireIf(IsFinished(status) && status.StartTime == nil && !neverRan, "startTime is required for finished job")
	at.Field("startTime").RequireIf(was.StartTime != nil && !was.StartTime.Equal(status.StartTime) && !suspended && !Has(was, batchv1.JobSuspended),
		"startTime cannot be changed or removed for unsuspended job")
}

func counts(at check.At, job *batchv1.Job, was *batchv1.JobStatus) {
	status := &job.Status
	check.AtLeast(at.Field("active"), status.Active, 0)
	check.AtLeast(at.Field("failed"), status.Failed, was.Failed)
	least := was.Succeeded
	if IsIndexed(&job.Spec) && ptr.Equal(job.Spec.Completions, job.Spec.Parallelism) { // such a Job can be scaled down
		least = 0
	}
	check.AtLeast(at.Field("succeeded"), status.Succeeded, least)
	check.OptionalAtLeast(at.Field("terminating"), status.Terminating, 0)
	if status.Ready != nil {
		check.Between(at.Field("ready"), *status.Ready, 0, status.Active)
	}
	uncounted, seen := ptr.Deref(status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{}), check.Seen[types.UID]{}
	pods := func(list check.At, uids []types.UID) {
		for i, uid := range uids {
			if uid == "" {
				list.Index(i).Invalid(uid, "must not be empty")
			} else {
				seen.Once(list.Index(i), uid)
			}
		}
	}
	pods(at.Field("uncountedTerminatedPods", "succeeded"), uncounted.Succeeded)
	pods(at.Field("uncountedTerminatedPods", "failed"), uncounted.Failed)
	settled := func(name string, left int) {
		if left > 0 && IsFinished(status) {
			at.Field(name).Invalid(left, "must be none for a finished job")
		}
	}
	settled("active", int(status.Active))
	settled("terminating", int(ptr.Deref(status.Terminating, 0)))
	settled("uncountedTerminatedPods", len(uncounted.Succeeded)+len(uncounted.Failed))
}

func conditions(at check.At, job *batchv1.Job, was *batchv1.JobStatus) {
	has := func(condition batchv1.JobConditionType) bool { return Has(&job.Status, condition) }
	refuse := func(broken bool, detail string) {
		if broken {
			at.Invalid("", detail)
		}
	}
	for _, final := range []batchv1.JobConditionType{batchv1.JobComplete, batchv1.JobFailed, batchv1.JobFailureTarget, batchv1.JobSuccessCriteriaMet} {
		refuse(Has(was, final) && !has(final), "cannot disable the "+string(final)+"=True condition")
	}
	refuse((has(batchv1.JobComplete) || has(batchv1.JobSuccessCriteriaMet)) && (has(batchv1.JobFailed) || has(batchv1.JobFailureTarget)),
		"cannot set conditions for both success and failure")
	refuse(has(batchv1.JobFailed) && !has(batchv1.JobFailureTarget), "cannot set Failed=True condition without the FailureTarget=true condition")
	refuse(has(batchv1.JobComplete) && !has(batchv1.JobSuccessCriteriaMet), "cannot set Complete=True condition without the SuccessCriteriaMet=true condition")
}

func indexes(at check.At, job *batchv1.Job, was *batchv1.JobStatus) {
	status, completions := &job.Status, ptr.Deref(job.Spec.Completions, 0)
	completed, failed := status.CompletedIndexes, ptr.Deref(status.FailedIndexes, "")
	if completed == was.CompletedIndexes && ptr.Equal(status.FailedIndexes, was.FailedIndexes) {
		return // they may lag behind a Job that was scaled down
	}
	if completed != "" && !IsIndexed(&job.Spec) {
		at.Field("completedIndexes").Invalid(completed, "cannot be set for a job that is not Indexed")
	}
	if status.FailedIndexes != nil && job.Spec.BackoffLimitPerIndex == nil {
		at.Field("failedIndexes").Invalid(failed, "cannot be set without backoffLimitPerIndex")
	}
	done, err := parseIndexes(completed, completions)
	if err != nil {
		at.Field("completedIndexes").Invalid(completed, err.Error())
	}
	lost, err := parseIndexes(failed, completions)
	if err != nil {
		at.Field("failedIndexes").Invalid(failed, err.Error())
	}
	for len(done) > 0 && len(lost) > 0 {
		switch {
		case done[0].last < lost[0].first:
			done = done[1:]
		case lost[0].last < done[0].first:
			lost = lost[1:]
		default:
			at.Field("failedIndexes").Invalid(failed, "failedIndexes and completedIndexes overlap")
			return
		}
	}
}
