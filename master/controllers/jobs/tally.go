// Package jobs runs a Job's pods until enough have succeeded or too many have failed. Start at plan.
//
// Each pod is counted exactly once, whenever the master stops. It carries a
// finalizer until the Job's status lists it as uncounted, and it moves from that
// list into the count only once the finalizer has gone.
package jobs

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/jobspec"
	"skiff/master/pods"
)

// tally is a Job with its pods, and the status that they add up to.
type tally struct {
	job  *batchv1.Job
	pods []*corev1.Pod
	now  time.Time

	status            batchv1.JobStatus
	completed, failed indexes
	// release are the pods whose finalizer can go once status is stored.
	release []*corev1.Pod
	// fatal says which rule of the failure policy a pod has met.
	fatal string
}

func tracked(pod *corev1.Pod) bool {
	return slices.Contains(pod.Finalizers, batchv1.JobTrackingFinalizer)
}

func (t *tally) indexed() bool { return jobspec.IsIndexed(&t.job.Spec) }

func (t *tally) completions() int { return int(ptr.Deref(t.job.Spec.Completions, 0)) }

// indexOf is negative for a pod without an index that the Job has.
func (t *tally) indexOf(pod *corev1.Pod) int {
	if index, err := strconv.Atoi(pod.Annotations[batchv1.JobCompletionIndexAnnotation]); err == nil && index < t.completions() {
		return index
	}
	return -1
}

func (t *tally) waitsForTermination() bool {
	return ptr.Deref(t.job.Spec.PodReplacementPolicy, "") == batchv1.Failed
}

func (t *tally) hasFailed(pod *corev1.Pod) bool {
	return pod.Status.Phase == corev1.PodFailed || pod.Status.Phase != corev1.PodSucceeded && pod.DeletionTimestamp != nil && !t.waitsForTermination()
}

func newTally(job *batchv1.Job, owned []*corev1.Pod, now time.Time) *tally {
	t := &tally{job: job, pods: owned, now: now, status: *job.Status.DeepCopy()}
	t.completed, t.failed = parseIndexes(t.status.CompletedIndexes, t.completions()), parseIndexes(ptr.Deref(t.status.FailedIndexes, ""), t.completions())
	holding := map[types.UID]bool{}
	for _, pod := range owned {
		holding[pod.UID] = tracked(pod)
	}
	listed := map[types.UID]bool{}
	settle := func(uncounted []types.UID, count *int32) []types.UID {
		return slices.DeleteFunc(uncounted, func(uid types.UID) bool {
			if listed[uid] = true; !holding[uid] {
				*count++
			}
			return !holding[uid]
		})
	}
	before := ptr.Deref(t.status.UncountedTerminatedPods, batchv1.UncountedTerminatedPods{})
	t.status.UncountedTerminatedPods = &batchv1.UncountedTerminatedPods{Succeeded: settle(before.Succeeded, &t.status.Succeeded), Failed: settle(before.Failed, &t.status.Failed)}
	for _, pod := range owned {
		switch {
		case !tracked(pod):
		case listed[pod.UID]:
			t.release = append(t.release, pod)
		case len(t.release) >= maxChanges:
		case pod.Status.Phase == corev1.PodSucceeded:
			t.recordSuccess(pod)
		case t.hasFailed(pod):
			t.recordFailure(pod)
		}
	}
	if t.indexed() {
		t.status.CompletedIndexes, t.status.Succeeded = t.completed.String(), int32(t.completed.count())
	}
	if job.Spec.BackoffLimitPerIndex != nil {
		t.status.FailedIndexes = new(t.failed.String())
	}
	return t
}

func (t *tally) recordSuccess(pod *corev1.Pod) {
	t.release = append(t.release, pod)
	if !t.indexed() {
		t.status.UncountedTerminatedPods.Succeeded = append(t.status.UncountedTerminatedPods.Succeeded, pod.UID)
	} else if index := t.indexOf(pod); index >= 0 && !t.failed.has(index) {
		t.completed.add(index)
	}
}

func (t *tally) recordFailure(pod *corev1.Pod) {
	action, why := t.judge(pod)
	if action == batchv1.PodFailurePolicyActionFailJob && t.fatal == "" {
		t.fatal = why
	}
	if limit, index := t.job.Spec.BackoffLimitPerIndex, t.indexOf(pod); limit != nil && index >= 0 && !t.completed.has(index) {
		if counted, _ := t.failuresAfter(pod); counted > int(*limit) || action == batchv1.PodFailurePolicyActionFailIndex {
			t.failed.add(index)
		} else if !t.decided() && !t.replaced(pod) {
			return // it is the only record of how often its index has failed
		}
	}
	if t.release = append(t.release, pod); action != batchv1.PodFailurePolicyActionIgnore {
		t.status.UncountedTerminatedPods.Failed = append(t.status.UncountedTerminatedPods.Failed, pod.UID)
	}
}

func (t *tally) decided() bool {
	return jobspec.Has(&t.status, batchv1.JobFailureTarget) || jobspec.Has(&t.status, batchv1.JobSuccessCriteriaMet)
}

// failuresBefore returns how often a pod's index had failed when the pod was made.
func failuresBefore(pod *corev1.Pod) (counted, ignored int) {
	counted, _ = strconv.Atoi(pod.Annotations[batchv1.JobIndexFailureCountAnnotation])
	ignored, _ = strconv.Atoi(pod.Annotations[batchv1.JobIndexIgnoredFailureCountAnnotation])
	return counted, ignored
}

func attempt(pod *corev1.Pod) int {
	counted, ignored := failuresBefore(pod)
	return counted + ignored
}

func (t *tally) failuresAfter(failed *corev1.Pod) (counted, ignored int) {
	counted, ignored = failuresBefore(failed)
	if action, _ := t.judge(failed); action == batchv1.PodFailurePolicyActionIgnore {
		return counted, ignored + 1
	}
	return counted + 1, ignored
}

func (t *tally) replaced(failed *corev1.Pod) bool {
	index := t.indexOf(failed)
	return slices.ContainsFunc(t.pods, func(other *corev1.Pod) bool { return t.indexOf(other) == index && attempt(other) > attempt(failed) })
}

// judge applies the failure policy to a failed pod.
func (t *tally) judge(pod *corev1.Pod) (action batchv1.PodFailurePolicyAction, why string) {
	for i, rule := range ptr.Deref(t.job.Spec.PodFailurePolicy, batchv1.PodFailurePolicy{}).Rules {
		matching := fmt.Sprintf("matching %s rule at index %d", rule.Action, i)
		for _, pattern := range rule.OnPodConditions {
			if condition := pods.Condition(pod, pattern.Type); condition != nil && condition.Status == pattern.Status {
				return rule.Action, fmt.Sprintf("Pod %s/%s has condition %s %s", pod.Namespace, pod.Name, pattern.Type, matching)
			}
		}
		for _, container := range slices.Concat(pod.Status.ContainerStatuses, pod.Status.InitContainerStatuses) {
			codes, ended := rule.OnExitCodes, container.State.Terminated
			if codes != nil && ended != nil && ended.ExitCode != 0 && ptr.Deref(codes.ContainerName, container.Name) == container.Name &&
				slices.Contains(codes.Values, ended.ExitCode) == (codes.Operator == batchv1.PodFailurePolicyOnExitCodesOpIn) {
				return rule.Action, fmt.Sprintf("Container %s for pod %s/%s failed with exit code %d %s", container.Name, pod.Namespace, pod.Name, ended.ExitCode, matching)
			}
		}
	}
	return batchv1.PodFailurePolicyActionCount, ""
}
