package daemonsets

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

var ready = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}

func podOn(node, hash string) *corev1.Pod {
	return &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Labels: map[string]string{hashLabel: hash}}, Spec: corev1.PodSpec{NodeName: node}}
}

func TestRolloutKeepsItsLimitsAndEnds(t *testing.T) {
	for seed := range uint64(500) {
		random := rand.New(rand.NewPCG(seed, 0))
		var surge, unavailable int32
		*[]*int32{&surge, &unavailable}[seed%2] = 1 + random.Int32N(3)
		s := state{hash: "new", DaemonSet: &appsv1.DaemonSet{Spec: appsv1.DaemonSetSpec{UpdateStrategy: appsv1.DaemonSetUpdateStrategy{
			Type:          appsv1.RollingUpdateDaemonSetStrategyType,
			RollingUpdate: &appsv1.RollingUpdateDaemonSet{MaxSurge: new(intstr.FromInt32(surge)), MaxUnavailable: new(intstr.FromInt32(unavailable))},
		}}}}
		for i := range 1 + random.IntN(9) {
			s.sites = append(s.sites, site{fmt.Sprint(i), true, true, []*corev1.Pod{podOn(fmt.Sprint(i), "old")}})
			s.sites[i].pods[0].Status.Conditions = ready
		}
		for round := 0; ; round++ {
			create, remove := s.plan()
			if status, _ := s.status(); int(min(status.UpdatedNumberScheduled, status.NumberAvailable)) == len(s.sites) && len(create)+len(remove) == 0 {
				break
			}
			var doubled, unserved int32
			for i := range s.sites {
				at := &s.sites[i]
				at.pods = slices.DeleteFunc(at.pods, func(pod *corev1.Pod) bool { return pod.DeletionTimestamp != nil && random.IntN(2) == 0 })
				for _, pod := range at.pods {
					if slices.Contains(remove, pod) {
						pod.DeletionTimestamp = &metav1.Time{}
					} else if random.IntN(2) == 0 {
						pod.Status.Conditions = ready
					}
				}
				if slices.Contains(create, at.node) {
					at.pods = append(at.pods, podOn(at.node, "new"))
				}
				if current, old, _ := s.occupants(*at); current != nil && old != nil || surge == 0 && len(at.pods) > 1 {
					doubled++
				}
				if !slices.ContainsFunc(at.pods, s.available) {
					unserved++
				}
			}
			if doubled > surge || unserved > unavailable || round > 500 {
				t.Fatalf("seed %d, round %d: %d nodes have two pods and %d none, for +%d -%d", seed, round, doubled, unserved, surge, unavailable)
			}
		}
	}
}
