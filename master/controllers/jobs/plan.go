package jobs

import (
	"cmp"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"

	"skiff/master/control"
	"skiff/master/pods"
)

const (
	// maxChanges bounds one sync, and the lists of uncounted pods.
	maxChanges = 500

	firstBackoff, lastBackoff = 10 * time.Second, 10 * time.Minute
)

// step is what to do next, in the order of its fields.
type step struct {
	status batchv1.JobStatus
	// release loses its finalizer. So does dismiss, which is then deleted without counting as a failure.
	release, dismiss []*corev1.Pod
	// track gets a finalizer, which an adopted pod lacks.
	track []*corev1.Pod
	// abort is deleted, and counts.
	abort     []*corev1.Pod
	create    []birth
	recheckIn time.Duration
}

// birth is a pod to make.
type birth struct{ index, failures, ignoredFailures int }

func plan(job *batchv1.Job, owned []*corev1.Pod, now time.Time) (next step) {
	t := newTally(job, owned, now)
	active := slices.DeleteFunc(slices.Clone(owned), func(pod *corev1.Pod) bool { return !pods.Active(pod) })
	// Those that have come least far go first.
	progress := func(pod *corev1.Pod) int {
		return len(slices.DeleteFunc([]bool{pod.Spec.NodeName != "", pod.Status.Phase == corev1.PodRunning, pods.Ready(pod)}, func(reached bool) bool { return !reached }))
	}
	slices.SortFunc(active, func(a, b *corev1.Pod) int {
		return cmp.Or(cmp.Compare(progress(a), progress(b)), b.CreationTimestamp.Compare(a.CreationTimestamp.Time), cmp.Compare(a.Name, b.Name))
	})
	var ready, terminating int32
	for _, pod := range owned {
		if pods.Active(pod) && pods.Ready(pod) {
			ready++
		} else if !pods.Active(pod) && !pods.Finished(pod) {
			terminating++
		}
	}
	t.status.Active, t.status.Ready, t.status.Terminating = int32(len(active)), &ready, &terminating
	t.trackSuspension()
	t.decide(active)
	switch {
	case t.decided():
		next.abort = active
		t.conclude()
	case *job.Spec.Suspend:
		next.dismiss = active
	default:
		t.staff(active, &next)
		if deadline := t.deadline(); !deadline.IsZero() {
			next.recheckIn = control.Sooner(next.recheckIn, deadline.Sub(now))
		}
	}
	next.status, next.release = t.status, t.release
	return next
}

// staff brings the number of active pods to what the work that remains allows.
func (t *tally) staff(active []*corev1.Pod, next *step) {
	wanted := int(*t.job.Spec.Parallelism)
	if t.job.Spec.Completions != nil {
		wanted = max(0, min(wanted, t.completions()-t.succeeded()-t.failed.count()))
	} else if t.succeeded() > 0 {
		wanted = min(wanted, len(active)) // the queue is empty
	}
	busy := map[int]bool{}
	var useful []*corev1.Pod
	for _, pod := range slices.Backward(active) {
		if index := t.indexOf(pod); len(useful) == wanted || t.indexed() && (index < 0 || busy[index] || t.completed.has(index) || t.failed.has(index)) {
			next.dismiss = append(next.dismiss, pod)
		} else {
			useful, busy[index] = append(useful, pod), true
		}
	}
	next.track = slices.DeleteFunc(slices.Clone(useful), tracked)
	missing := wanted - len(useful)
	for _, pod := range t.pods {
		// A success that this sync had no room to record is no reason for another pod.
		unrecorded := pod.Status.Phase == corev1.PodSucceeded && tracked(pod) && !slices.Contains(t.release, pod)
		if unrecorded || !pods.Active(pod) && !pods.Finished(pod) && t.waitsForTermination() {
			missing, busy[t.indexOf(pod)] = missing-1, true
		}
	}
	if missing = min(missing, maxChanges); missing <= 0 {
		return
	}
	if t.job.Spec.BackoffLimitPerIndex == nil {
		if next.recheckIn = t.overallBackoff(); next.recheckIn > 0 {
			return
		}
	}
	if t.indexed() {
		t.staffIndexes(missing, busy, next)
	} else {
		next.create = make([]birth, missing)
	}
}

func (t *tally) staffIndexes(missing int, busy map[int]bool, next *step) {
	latest := map[int]*corev1.Pod{} // the last attempt at each index
	for _, pod := range t.pods {
		if index := t.indexOf(pod); t.job.Spec.BackoffLimitPerIndex != nil && (latest[index] == nil || attempt(pod) > attempt(latest[index])) {
			latest[index] = pod
		}
	}
	for index := 0; index < t.completions() && len(next.create) < missing; index++ {
		if busy[index] || t.completed.has(index) || t.failed.has(index) {
			continue
		}
		born := birth{index: index}
		if last := latest[index]; last != nil && t.hasFailed(last) && tracked(last) {
			born.failures, born.ignoredFailures = t.failuresAfter(last)
			if wait := t.backoff(born.failures+born.ignoredFailures, endOf(last)); wait > 0 {
				next.recheckIn = control.Sooner(next.recheckIn, wait)
				continue
			}
		} else if last != nil {
			born.failures, born.ignoredFailures = failuresBefore(last)
		}
		next.create = append(next.create, born)
	}
}

// overallBackoff goes by the pods that have failed since the last success.
func (t *tally) overallBackoff() time.Duration {
	var lastSuccess, lastFailure time.Time
	for _, pod := range t.pods {
		if pod.Status.Phase == corev1.PodSucceeded && endOf(pod).After(lastSuccess) {
			lastSuccess = endOf(pod)
		}
	}
	failures := 0
	for _, pod := range t.pods {
		if end := endOf(pod); pod.Status.Phase == corev1.PodFailed && pod.DeletionTimestamp == nil && end.After(lastSuccess) {
			if failures++; end.After(lastFailure) {
				lastFailure = end
			}
		}
	}
	return t.backoff(failures, lastFailure)
}

func (t *tally) backoff(failures int, last time.Time) time.Duration {
	const enoughDoublings = 10
	if failures == 0 {
		return 0
	}
	return max(0, last.Add(min(firstBackoff<<min(failures-1, enoughDoublings), lastBackoff)).Sub(t.now))
}

// endOf returns when a pod's last container ended, or else when the pod was made.
func endOf(pod *corev1.Pod) time.Time {
	end := pod.CreationTimestamp.Time
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if ended := container.State.Terminated; ended != nil && ended.FinishedAt.After(end) {
			end = ended.FinishedAt.Time
		}
	}
	return end
}
