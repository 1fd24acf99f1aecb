//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"skiff/test/harness"
)

func (s podSpace) names(selector string) (names string) {
	s.Helper()
	list, err := s.pods().List(s.Context(), metav1.ListOptions{LabelSelector: selector})
	s.check(err)
	for _, pod := range list.Items {
		names += pod.Name + " "
	}
	return "[" + strings.TrimSpace(names) + "]"
}

func podObserved(generation int64) func(*corev1.Pod) bool {
	return func(pod *corev1.Pod) bool {
		return pod.Generation == generation && pod.Status.ObservedGeneration == generation
	}
}

var podUpdateCases = podCases{
	"a-watch-shows-the-whole-life": func(s podSpace) {
		changes, err := s.pods().Watch(s.Context(), metav1.ListOptions{LabelSelector: "pod=p", TimeoutSeconds: new(int64(harness.Patience.Seconds()))})
		s.check(err)
		defer changes.Stop()
		wanted := s.podFrom("p", `containers: [{}]`)
		wanted.Generation = 100
		s.submit(wanted)
		s.equal("by label", s.names("pod=p"), "[p]")
		s.await("p", harness.PodReady)
		s.remove("p")
		var story []string
		for change := range changes.ResultChan() {
			pod := change.Object.(*corev1.Pod)
			story = append(story, fmt.Sprint(change.Type, " ", pod.Generation, pod.DeletionTimestamp != nil))
			if change.Type == watch.Deleted {
				break
			}
		}
		s.equal("events, generations and deletion times", strings.Join(slices.Compact(story), ", "), "ADDED 1 false, MODIFIED 1 false, MODIFIED 2 true, DELETED 2 true")
		s.equal("by label", s.names("pod=p"), "[]")
	},
	"labels-and-status-can-be-written": func(s podSpace) {
		for _, name := range []string{"a", "b", "c"} {
			s.start(name, `containers: [{}]`)
		}
		s.patch("a", `{"metadata":{"labels":{"set":"chosen"}}}`)
		s.eventually(func() error {
			pod := s.await("b", harness.PodReady)
			pod.Labels["set"] = "chosen"
			_, err := s.pods().Update(s.Context(), pod, metav1.UpdateOptions{})
			return err
		})
		s.equal("by label", s.names("set=chosen"), "[a b]")

		pod, err := s.pods().Patch(s.Context(), "c", types.MergePatchType, []byte(`{"status":{"reason":"Told","message":"by a tool"}}`), metav1.PatchOptions{}, "status")
		s.check(err)
		s.equal("patched status", pod.Status.Reason+" "+pod.Status.Message, "Told by a tool")
		s.eventually(func() (err error) {
			pod = s.await("c", harness.PodReady)
			for i := range pod.Status.Conditions {
				pod.Status.Conditions[i].Status = corev1.ConditionFalse
			}
			pod, err = s.pods().UpdateStatus(s.Context(), pod, metav1.UpdateOptions{})
			return err
		})
		s.contains("replaced status", podConditions(pod), " Ready=False", "ContainersReady=False")
		s.await("c", harness.PodReady) // the node puts it right

		s.check(s.pods().DeleteCollection(s.Context(), metav1.DeleteOptions{}, metav1.ListOptions{LabelSelector: "set=chosen"}))
		s.awaitText("the pods", func() string { return s.names("") }, "[c]")
	},
	"generations-count-changes-of-the-spec": func(s podSpace) {
		s.start("p", `{initContainers: [{name: init, args: ["true"]}], containers: [{resources: {requests: {cpu: 5m}}}]}`)
		for _, step := range []struct {
			patch       string
			subresource []string
			generation  int64
		}{
			{`{"metadata":{"generation":50,"annotations":{"a":"b"}}}`, nil, 1},
			{`{"spec":{"containers":[{"name":"main","image":"` + harness.ImageV2 + `"}]}}`, nil, 2},
			{`{"spec":{"initContainers":[{"name":"init","image":"` + harness.ImageV2 + `"}]}}`, nil, 3},
			{`{"spec":{"ephemeralContainers":[{"name":"late","image":"` + harness.EchoImage + `"}]}}`, []string{"ephemeralcontainers"}, 4},
			{`{"spec":{"containers":[{"name":"main","resources":{"requests":{"cpu":"6m"}}}]}}`, []string{"resize"}, 5},
			{`{"status":{"message":"no change of the spec"}}`, []string{"status"}, 5},
		} {
			s.patch("p", step.patch, step.subresource...)
			s.await("p", podObserved(step.generation))
		}
		const last = 500
		for generation := 6; generation <= last; generation++ {
			s.patch("p", fmt.Sprintf(`{"spec":{"activeDeadlineSeconds":%d}}`, 9000-generation))
		}
		s.await("p", podObserved(last))

		s.patch("p", `{"spec":{"activeDeadlineSeconds":1}}`)
		s.equal("reason", s.await("p", podEnded).Status.Reason, "DeadlineExceeded")
	},
}
