package autoscalers

import (
	"math"
	"slices"
	"time"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"
)

const (
	defaultDownWindow = 300
	defaultTolerance  = 0.1
	// longestWindow is the most that validation allows a window or a period.
	longestWindow = time.Hour
)

// memory is an autoscaler's recent past. A new leader's starts from the replicas
// that there are, so that it cannot scale down at once.
type memory struct {
	uid             types.UID
	wishes, changes []dated
}

type dated struct {
	replicas int32
	at       time.Time
}

func within(past []dated, seconds int32, now time.Time) []dated {
	return slices.DeleteFunc(slices.Clone(past), func(entry dated) bool { return now.Sub(entry.at) >= time.Duration(seconds)*time.Second })
}

// rulesOf returns the rules for both directions. Without any, replicas at most double, or rise to four.
func rulesOf(spec *autoscalingv2.HorizontalPodAutoscalerSpec, current int32) (up, down autoscalingv2.HPAScalingRules) {
	if behavior := spec.Behavior; behavior != nil && behavior.ScaleUp != nil && behavior.ScaleDown != nil {
		return *behavior.ScaleUp, *behavior.ScaleDown
	}
	return autoscalingv2.HPAScalingRules{Policies: []autoscalingv2.HPAScalingPolicy{{Type: autoscalingv2.PodsScalingPolicy, Value: max(current, 4-current)}}},
		autoscalingv2.HPAScalingRules{Policies: []autoscalingv2.HPAScalingPolicy{{Type: autoscalingv2.PercentScalingPolicy, Value: 100}}}
}

func tolerance(rules autoscalingv2.HPAScalingRules) float64 {
	if rules.Tolerance == nil {
		return defaultTolerance
	}
	return rules.Tolerance.AsApproximateFloat64()
}

// decide returns the replicas to have, and the reason of the ScalingLimited condition if a limit held them.
func (m *memory) decide(spec *autoscalingv2.HorizontalPodAutoscalerSpec, current, wished int32, now time.Time) (replicas int32, limit string) {
	up, down := rulesOf(spec, current)
	least, most := wished, wished
	for _, wish := range within(m.wishes, ptr.Deref(up.StabilizationWindowSeconds, 0), now) {
		least = min(least, wish.replicas)
	}
	for _, wish := range within(m.wishes, ptr.Deref(down.StabilizationWindowSeconds, defaultDownWindow), now) {
		most = max(most, wish.replicas)
	}
	keep := int32(longestWindow.Seconds())
	m.wishes, m.changes = append(within(m.wishes, keep, now), dated{wished, now}), within(m.changes, keep, now)

	replicas = min(max(current, least), most)
	if ceiling := m.reach(up, current, 1, now); replicas > ceiling {
		replicas, limit = ceiling, "ScaleUpLimit"
	} else if floor := m.reach(down, current, -1, now); replicas < floor {
		replicas, limit = floor, "ScaleDownLimit"
	}
	if replicas > spec.MaxReplicas {
		return spec.MaxReplicas, "TooManyReplicas"
	}
	if fewest := ptr.Deref(spec.MinReplicas, 1); replicas < fewest {
		return fewest, "TooFewReplicas"
	}
	return replicas, limit
}

// reach is how far the rules let replicas go in one direction now.
func (m *memory) reach(rules autoscalingv2.HPAScalingRules, current int32, direction float64, now time.Time) int32 {
	choice := ptr.Deref(rules.SelectPolicy, autoscalingv2.MaxChangePolicySelect)
	if choice == autoscalingv2.DisabledPolicySelect || len(rules.Policies) == 0 {
		return current
	}
	var distances []float64
	for _, policy := range rules.Policies {
		start := current
		for _, change := range within(m.changes, policy.PeriodSeconds, now) {
			start -= change.replicas
		}
		step := float64(policy.Value)
		if policy.Type == autoscalingv2.PercentScalingPolicy {
			step = math.Ceil(float64(start) * step / 100)
		}
		distances = append(distances, max(0, step-direction*float64(current-start)))
	}
	distance := slices.Max(distances)
	if choice == autoscalingv2.MinChangePolicySelect {
		distance = slices.Min(distances)
	}
	return int32(max(0, min(float64(current)+direction*distance, math.MaxInt32)))
}
