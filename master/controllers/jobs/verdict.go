package jobs

import (
	"fmt"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/jobspec"
	"skiff/master/pods"
)

func (t *tally) stamp() *metav1.Time { return new(metav1.NewTime(t.now).Rfc3339Copy()) }

func (t *tally) setCondition(conditionType batchv1.JobConditionType, status corev1.ConditionStatus, reason, message string) {
	t.status.Conditions = append(
		slices.DeleteFunc(t.status.Conditions, func(old batchv1.JobCondition) bool { return old.Type == conditionType }),
		batchv1.JobCondition{Type: conditionType, Status: status, Reason: reason, Message: message, LastProbeTime: *t.stamp(), LastTransitionTime: *t.stamp()})
}

func (t *tally) succeeded() int {
	return int(t.status.Succeeded) + len(t.status.UncountedTerminatedPods.Succeeded)
}

func (t *tally) failures() int {
	return int(t.status.Failed) + len(t.status.UncountedTerminatedPods.Failed)
}

// trackSuspension also starts the Job's clock, afresh after each suspension.
func (t *tally) trackSuspension() {
	suspend, was := *t.job.Spec.Suspend, jobspec.Has(&t.status, batchv1.JobSuspended)
	switch {
	case t.decided():
	case suspend && !was:
		t.setCondition(batchv1.JobSuspended, corev1.ConditionTrue, "JobSuspended", "Job suspended")
		t.status.StartTime = nil
	case !suspend && was:
		t.setCondition(batchv1.JobSuspended, corev1.ConditionFalse, "JobResumed", "Job resumed")
		t.status.StartTime = t.stamp()
	case !suspend && t.status.StartTime == nil:
		t.status.StartTime = t.stamp()
	}
}

// deadline is zero if there is none, or the clock is not running.
func (t *tally) deadline() time.Time {
	const century = 100 * 365 * 24 * 60 * 60
	if seconds := t.job.Spec.ActiveDeadlineSeconds; seconds != nil && t.status.StartTime != nil && !*t.job.Spec.Suspend {
		return t.status.StartTime.Add(time.Duration(min(*seconds, century)) * time.Second)
	}
	return time.Time{}
}

// decide sets the condition that says how the Job will end, once that is known.
func (t *tally) decide(active []*corev1.Pod) {
	spec := &t.job.Spec
	fail := func(reason, message string) {
		t.setCondition(batchv1.JobFailureTarget, corev1.ConditionTrue, reason, message)
	}
	succeed := func(reason, message string) {
		t.setCondition(batchv1.JobSuccessCriteriaMet, corev1.ConditionTrue, reason, message)
	}
	switch rule := t.successRule(); {
	case t.decided():
	case t.fatal != "":
		fail(batchv1.JobReasonPodFailurePolicy, t.fatal)
	case t.failures() > int(*spec.BackoffLimit), t.restartedTooOften(active):
		fail(batchv1.JobReasonBackoffLimitExceeded, "Job has reached the specified backoff limit")
	case !t.deadline().IsZero() && !t.now.Before(t.deadline()):
		fail(batchv1.JobReasonDeadlineExceeded, "Job was active longer than specified deadline")
	case spec.MaxFailedIndexes != nil && t.failed.count() > int(*spec.MaxFailedIndexes):
		fail(batchv1.JobReasonMaxFailedIndexesExceeded, "Job has exceeded the specified maximal number of failed indexes")
	case len(t.failed) > 0 && t.failed.count()+t.completed.count() >= t.completions():
		fail(batchv1.JobReasonFailedIndexes, "Job has failed indexes")
	case rule >= 0:
		succeed(batchv1.JobReasonSuccessPolicy, fmt.Sprintf("Matched rules at index %d", rule))
	case len(active) == 0 && t.succeeded() >= int(ptr.Deref(spec.Completions, 1)):
		succeed(batchv1.JobReasonCompletionsReached, "Reached expected number of succeeded pods")
	}
}

func (t *tally) restartedTooOften(active []*corev1.Pod) bool {
	var restarts int32
	for _, pod := range active {
		for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
			restarts += container.RestartCount
		}
	}
	return t.job.Spec.Template.Spec.RestartPolicy == corev1.RestartPolicyOnFailure && restarts >= max(*t.job.Spec.BackoffLimit, 1)
}

// successRule returns the place of the first rule of the success policy that holds, or -1.
func (t *tally) successRule() int {
	return slices.IndexFunc(ptr.Deref(t.job.Spec.SuccessPolicy, batchv1.SuccessPolicy{}).Rules, func(rule batchv1.SuccessPolicyRule) bool {
		if rule.SucceededIndexes == nil {
			return t.completed.count() >= int(*rule.SucceededCount)
		}
		needed := parseIndexes(*rule.SucceededIndexes, t.completions())
		return len(needed) > 0 && t.completed.shared(needed) >= int(ptr.Deref(rule.SucceededCount, int32(needed.count())))
	})
}

// conclude ends a decided Job once no pod of it runs or is uncounted.
func (t *tally) conclude() {
	uncounted := t.status.UncountedTerminatedPods
	if len(uncounted.Succeeded)+len(uncounted.Failed) > 0 || slices.ContainsFunc(t.pods, func(pod *corev1.Pod) bool { return !pods.Finished(pod) || tracked(pod) }) {
		return
	}
	finals := map[batchv1.JobConditionType]batchv1.JobConditionType{batchv1.JobFailureTarget: batchv1.JobFailed, batchv1.JobSuccessCriteriaMet: batchv1.JobComplete}
	for _, condition := range slices.Clone(t.status.Conditions) {
		final, decides := finals[condition.Type]
		if !decides || condition.Status != corev1.ConditionTrue {
			continue
		}
		if t.setCondition(final, corev1.ConditionTrue, condition.Reason, condition.Message); final == batchv1.JobComplete {
			t.status.CompletionTime = t.stamp()
		}
		if t.status.StartTime == nil { // it ended while suspended
			t.status.StartTime = t.stamp()
		}
	}
}
