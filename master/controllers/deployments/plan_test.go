package deployments

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
)

// rolling has fully available sets of these sizes, made for sizedFor replicas. The last is current.
func rolling(replicas, sizedFor int32, surge, unavailable intstr.IntOrString, sizes ...int32) rollout {
	r := rollout{Deployment: &appsv1.Deployment{Spec: appsv1.DeploymentSpec{Replicas: &replicas, Strategy: appsv1.DeploymentStrategy{
		Type: appsv1.RollingUpdateDeploymentStrategyType, RollingUpdate: &appsv1.RollingUpdateDeployment{MaxSurge: &surge, MaxUnavailable: &unavailable},
	}}}}
	for _, size := range sizes {
		r.current = &appsv1.ReplicaSet{Spec: appsv1.ReplicaSetSpec{Replicas: &size}, Status: appsv1.ReplicaSetStatus{AvailableReplicas: size}}
		r.current.Annotations = map[string]string{desiredAnnotation: strconv.Itoa(int(sizedFor))}
		r.sets = append(r.sets, r.current)
	}
	return r
}

// Pods become available, and statuses catch up, in any order.
func TestRolloutKeepsItsLimitsAndEnds(t *testing.T) {
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 0))
		limit := func() intstr.IntOrString {
			return []intstr.IntOrString{intstr.FromInt32(random.Int32N(4)), intstr.FromString(fmt.Sprint(random.IntN(101), "%"))}[random.IntN(2)]
		}
		replicas := 1 + random.Int32N(20)
		oldest := random.Int32N(replicas)
		r := rolling(replicas, replicas, limit(), limit(), oldest, replicas-oldest, 0)
		surge, unavailable := r.slack()
		for step := 0; r.current.Status.AvailableReplicas < replicas || *r.sets[0].Spec.Replicas+*r.sets[1].Spec.Replicas > 0; step++ {
			sizes := r.plan()
			var available int32
			for i, set := range r.sets {
				*set.Spec.Replicas = sizes[i]
				if random.IntN(2) == 0 {
					set.Status.AvailableReplicas = min(sizes[i], set.Status.AvailableReplicas+1)
				}
				available += min(sizes[i], set.Status.AvailableReplicas)
			}
			if sum(sizes) > replicas+surge || available < replicas-unavailable || step > 1000 {
				t.Fatalf("seed %d, step %d: sizes %v with %d available, for %d +%d -%d", seed, step, sizes, available, replicas, surge, unavailable)
			}
		}
	}
}

func TestResizing(t *testing.T) {
	three, two := intstr.FromInt32(3), intstr.FromInt32(2)
	paused := rolling(10, 10, three, two, 8, 5)
	paused.Spec.Paused = true
	halfWritten := rolling(30, 10, three, two, 20, 5)
	halfWritten.sets[0].Annotations[desiredAnnotation], halfWritten.sets[0].Annotations[maxAnnotation], halfWritten.sets[1].Annotations[maxAnnotation] = "30", "33", "13"
	for name, test := range map[string]struct {
		rollout
		want []int32
	}{
		"a settled set takes the whole change": {rolling(7, 3, three, two, 0, 3), []int32{0, 7}},
		"mid-rollout it is shared":             {rolling(30, 10, three, two, 8, 5), []int32{20, 13}},
		"after one of two writes":              {halfWritten, []int32{20, 13}},
		"to nothing":                           {rolling(0, 10, three, two, 8, 5), []int32{0, 0}},
		"from nothing":                         {rolling(4, 0, three, two, 0, 0), []int32{0, 4}},
		"a paused rollout stands still":        {paused, []int32{8, 5}},
	} {
		if got := test.plan(); !slices.Equal(got, test.want) {
			t.Errorf("%s: got %v, want %v", name, got, test.want)
		}
	}
}
