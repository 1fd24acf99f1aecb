package replicas

import (
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

var epoch = time.Unix(1_000_000, 0)

func readyPod(name, node string, age time.Duration) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: node},
		Status: corev1.PodStatus{Phase: corev1.PodRunning, Conditions: []corev1.PodCondition{
			{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: metav1.NewTime(epoch.Add(-age))},
		}},
	}
}

func TestOrderOfRemoval(t *testing.T) {
	unready, cheap, failed := readyPod("unready", "c", 0), readyPod("cheap", "d", time.Hour), readyPod("failed", "c", 0)
	unready.Status.Conditions, cheap.Annotations, failed.Status.Phase = nil, map[string]string{corev1.PodDeletionCost: "-1"}, corev1.PodFailed
	create, remove := plan(1, []*corev1.Pod{
		readyPod("oldest", "a", 9*time.Minute), readyPod("crowding", "a", 8*time.Minute), readyPod("newest", "b", time.Minute),
		failed, cheap, unready, {ObjectMeta: metav1.ObjectMeta{Name: "unscheduled"}},
	})
	var names []string
	for _, pod := range remove {
		names = append(names, pod.Name)
	}
	if got, want := fmt.Sprint(create, names), "0 [unscheduled unready cheap crowding newest]"; got != want {
		t.Fatalf("got %s, want %s", got, want)
	}
}

func TestPodsBecomeAvailableAfterMinReady(t *testing.T) {
	got := count(wish{template: &corev1.PodTemplateSpec{}, minReady: 10}, []*corev1.Pod{readyPod("a", "a", time.Minute), readyPod("b", "a", 3*time.Second)}, epoch)
	if want := (census{replicas: 2, fullyLabeled: 2, ready: 2, available: 1, recheckIn: 7 * time.Second}); got != want {
		t.Fatalf("got %+v, want %+v", got, want)
	}
}
