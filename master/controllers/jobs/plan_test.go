package jobs

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skiff/master/kinds"
	"skiff/master/kinds/jobspec"
	"skiff/master/pods"
)

// world applies steps as the controller does, but may stop after any write.
type world struct {
	random            *rand.Rand
	job               *batchv1.Job
	pods              []*corev1.Pod
	now               time.Time
	made              int
	succeeded, failed int32
}

func (w *world) apply(t *testing.T, next step) {
	stopped := func() bool { return w.random.IntN(6) == 0 }
	if stopped() {
		return
	}
	updated := w.job.DeepCopy()
	updated.Status = next.status
	if faults := kinds.Jobs.Status.Validate(updated, w.job); len(faults) > 0 {
		t.Fatalf("the API would refuse %+v: %v", next.status, faults)
	}
	w.job = updated
	for _, pod := range next.release {
		if stopped() {
			return
		}
		pod.Finalizers = nil
	}
	for _, born := range next.create {
		if stopped() {
			return
		}
		w.made++
		w.pods = append(w.pods, &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
			UID: types.UID(fmt.Sprint(w.made)), CreationTimestamp: metav1.NewTime(w.now), Finalizers: []string{batchv1.JobTrackingFinalizer},
			Annotations: map[string]string{batchv1.JobCompletionIndexAnnotation: strconv.Itoa(born.index), batchv1.JobIndexFailureCountAnnotation: strconv.Itoa(born.failures)},
		}})
	}
}

// pass lets pods end, and be deleted once nothing holds them.
func (w *world) pass() {
	w.now = w.now.Add(time.Minute)
	for _, pod := range w.pods {
		switch roll := w.random.IntN(6); {
		case pods.Finished(pod), roll > 2:
		case roll == 0:
			pod.Status.Phase = corev1.PodFailed
			w.failed++
		default:
			pod.Status.Phase = corev1.PodSucceeded
			w.succeeded++
		}
	}
	w.pods = slices.DeleteFunc(w.pods, func(pod *corev1.Pod) bool { return !tracked(pod) && w.random.IntN(2) == 0 })
}

func TestEachPodIsCountedOnceWhereverTheMasterStops(t *testing.T) {
	for seed := range uint64(600) {
		w := &world{random: rand.New(rand.NewPCG(seed, 0)), now: time.Unix(1<<30, 0), job: &batchv1.Job{}}
		spec := &w.job.Spec
		spec.Completions, spec.Parallelism, spec.BackoffLimit = new(1+w.random.Int32N(12)), new(1+w.random.Int32N(5)), new(int32(1000))
		if seed%3 > 0 {
			spec.CompletionMode = new(batchv1.IndexedCompletion)
		}
		if seed%3 == 2 {
			spec.BackoffLimitPerIndex = new(int32(1))
		}
		kinds.Jobs.Default(w.job)
		for round := 0; !jobspec.IsFinished(&w.job.Status); round++ {
			next := plan(w.job, w.pods, w.now)
			if int(next.status.Active)+len(next.create) > int(*spec.Parallelism) || len(next.dismiss)+len(next.abort) > 0 || round > 1000 {
				t.Fatalf("seed %d, round %d: %+v", seed, round, next)
			}
			w.apply(t, next)
			w.pass()
		}
		status, lost := w.job.Status, int32(0)
		if status.FailedIndexes != nil {
			lost = int32(parseIndexes(*status.FailedIndexes, 99).count())
		}
		if status.Succeeded != w.succeeded || status.Failed != w.failed || w.succeeded+lost != *spec.Completions || 2*lost > w.failed {
			t.Fatalf("seed %d: %d succeeded and %d failed of %d, but the status is %+v", seed, w.succeeded, w.failed, *spec.Completions, status)
		}
	}
}

func TestIndexes(t *testing.T) {
	set := parseIndexes("1,3-5,9-20", 11)
	for _, index := range []int{7, 2, 2, 0} {
		set.add(index)
	}
	if got, want := fmt.Sprint(set, set.count(), set.shared(parseIndexes("4-9", 99))), "0-5,7,9,10 9 4"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}
