package autoscalers

import (
	"fmt"
	"strconv"
	"testing"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"
)

func TestUtilization(t *testing.T) {
	const missing, unready, swamped = -1, -2, 201
	for name, test := range map[string]struct {
		used []int64 // thousandths of a CPU, where 100 are requested and 50 wanted
		want int32
	}{
		"within tolerance":             {[]int64{54, 54}, 2},
		"over":                         {[]int64{100, 110}, 5},
		"under":                        {[]int64{10, 10, 10, 10}, 1},
		"a missing pod may be busy":    {[]int64{10, 10, 10, missing}, 3},
		"a missing pod may be idle":    {[]int64{60, missing}, 2},
		"a pod that load made unready": {[]int64{99, swamped}, 6},
		"starting pods will soon help": {[]int64{150, unready, unready}, 3},
	} {
		s, values := subject{replicas: int32(len(test.used)), low: 0.9, high: 1.1, now: time.Now()}, map[string]int64{}
		for i, used := range test.used {
			pod := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{{Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse("100m")}}}}}}
			if pod.Name = strconv.Itoa(i); used != unready {
				pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
			}
			if used == swamped {
				pod.Status.StartTime = new(metav1.NewTime(s.now.Add(-time.Hour)))
				pod.Status.Conditions[0].Status, pod.Status.Conditions[0].LastTransitionTime = corev1.ConditionFalse, metav1.NewTime(s.now)
			}
			if s.pods = append(s.pods, pod); used != missing {
				values[pod.Name] = used
			}
		}
		if got, _, err := s.perPod(values, autoscalingv2.MetricTarget{AverageUtilization: new(int32(50))}, corev1.ResourceCPU, ""); got != test.want || err != nil {
			t.Errorf("%s: got %d, %v; want %d", name, got, err, test.want)
		}
	}
}

func TestBehaviour(t *testing.T) {
	for name, test := range map[string]struct {
		spec string
		// One wish a minute, from 10 replicas.
		wishes []int32
		want   string
	}{
		"doubling, to the maximum":          {"", []int32{99, 99, 99}, "[20 40 50]"},
		"down only after five calm minutes": {"", []int32{4, 6, 4, 4, 4, 4, 4, 4}, "[10 10 10 10 6 6 4 4]"},
		"the slower policy, by its period": {
			"behavior: {scaleDown: {}, scaleUp: {selectPolicy: Min, policies: [{type: Pods, value: 4, periodSeconds: 120}, {type: Percent, value: 100, periodSeconds: 60}]}}",
			[]int32{99, 99, 99}, "[14 14 18]",
		},
		"never down": {"behavior: {scaleUp: {}, scaleDown: {stabilizationWindowSeconds: 0, selectPolicy: Disabled}}", []int32{1}, "[10]"},
	} {
		spec := &autoscalingv2.HorizontalPodAutoscalerSpec{MaxReplicas: 50}
		if err := yaml.UnmarshalStrict([]byte(test.spec), spec); err != nil {
			t.Fatal(err)
		}
		now, current := time.Unix(0, 0), int32(10)
		past := &memory{wishes: []dated{{current, now}}}
		var got []int32
		for _, wish := range test.wishes {
			now = now.Add(time.Minute)
			next, _ := past.decide(spec, current, wish, now)
			past.changes, current, got = append(past.changes, dated{next - current, now}), next, append(got, next)
		}
		if fmt.Sprint(got) != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}
