package nodes

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/tunnel"
)

func TestOnlyStatelessPodsLeaveADeadNodeEarly(t *testing.T) {
	taint := corev1.Taint{Key: corev1.TaintNodeUnreachable, Effect: corev1.TaintEffectNoExecute}
	for name, test := range map[string]struct {
		change func(*corev1.Node, *corev1.Pod)
		want   time.Duration
	}{
		"stateless":    {func(*corev1.Node, *corev1.Pod) {}, statelessPatience},
		"a kubelet":    {func(node *corev1.Node, _ *corev1.Pod) { node.Annotations = nil }, 5 * time.Minute},
		"stateful":     {func(_ *corev1.Node, pod *corev1.Pod) { pod.OwnerReferences[0].Kind = "StatefulSet" }, 5 * time.Minute},
		"intolerant":   {func(_ *corev1.Node, pod *corev1.Pod) { pod.Spec.Tolerations = nil }, 0},
		"its own wait": {func(_ *corev1.Node, pod *corev1.Pod) { pod.Spec.Tolerations[0].TolerationSeconds = new(int64(60)) }, time.Minute},
		"no limit":     {func(_ *corev1.Node, pod *corev1.Pod) { pod.Spec.Tolerations[0].TolerationSeconds = nil }, forever},
		"a host path": {func(_ *corev1.Node, pod *corev1.Pod) {
			pod.Spec.Volumes = []corev1.Volume{{VolumeSource: corev1.VolumeSource{HostPath: &corev1.HostPathVolumeSource{}}}}
		}, 5 * time.Minute},
	} {
		node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{tunnel.NodeAnnotation: "true"}}}
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{OwnerReferences: []metav1.OwnerReference{{Kind: "ReplicationController", Controller: new(true)}}},
			Spec:       corev1.PodSpec{Tolerations: []corev1.Toleration{{Key: taint.Key, Operator: corev1.TolerationOpExists, TolerationSeconds: new(int64(300))}}},
		}
		test.change(node, pod)
		if got := (&evictor{}).patience(node, pod, taint); got != test.want {
			t.Errorf("%s: got %s, want %s", name, got, test.want)
		}
	}
}

func TestLosingMostNodesAtOnceEvictsNothing(t *testing.T) {
	const up = -1
	for name, test := range map[string]struct {
		downSince []time.Duration
		want      bool
	}{
		"one of two":                {[]time.Duration{0, up}, false},
		"two of three":              {[]time.Duration{0, 5 * time.Second, up}, true},
		"two of three, hours apart": {[]time.Duration{0, 3 * time.Hour, up}, false},
		"the last":                  {[]time.Duration{0, 3 * time.Hour}, true},
	} {
		var all []*corev1.Node
		for _, since := range test.downSince {
			condition := corev1.NodeCondition{Type: corev1.NodeReady, Status: corev1.ConditionUnknown, LastTransitionTime: metav1.NewTime(time.Now().Add(-since))}
			if since == up {
				condition.Status = corev1.ConditionTrue
			}
			all = append(all, &corev1.Node{Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{condition}}})
		}
		if got := lostWithMost(all[0], all); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
