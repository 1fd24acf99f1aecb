package pods

import (
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/types"
)

func TestPreemptionTakesOnlyWhatItNeeds(t *testing.T) {
	// Each is a name and a request for CPU, in rising priority.
	podsFrom := func(text string) (all []*corev1.Pod) {
		for one := range strings.FieldsSeq(text) {
			name, cpu, _ := strings.Cut(one, "=")
			pod := newWorld(t, `containers: [{name: main, resources: {requests: {cpu: `+cpu+`}}}]`).pod
			pod.Name, pod.UID, pod.Spec.Priority = name, types.UID(name), new(int32(len(all)))
			if name == "static" {
				pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: "hash"}
			}
			all = append(all, pod)
		}
		return all
	}
	node := corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("10"), corev1.ResourcePods: resource.MustParse("110")}
	for others, want := range map[string]string{
		"low=5 high=5":        "low",
		"a=1 b=1 large=8":     "large",
		"a=2 b=2 large=6":     "a b",
		"low=5 leaving=5":     "leaving",
		"static=5 ordinary=5": "ordinary",
		"static=8 ordinary=2": "",
	} {
		var got []string
		for _, victim := range victimsFor(podsFrom("new=4")[0], podsFrom(others), func(pod *corev1.Pod) bool { return pod.Name == "leaving" }, node) {
			got = append(got, victim.Name)
		}
		if slices.Sort(got); strings.Join(got, " ") != want {
			t.Errorf("of %s: got %v, want %s", others, got, want)
		}
	}
}
