package pods

import (
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/agent/cri"
)

// A RestartAllContainers rule ends one round of a pod's containers and begins the
// next. Each run records its round, so a later agent finishes what this one began.

func roundOf(run *cri.Container) int {
	round, _ := strconv.Atoi(run.Annotations[roundAnnotation]) // none is zero
	return round
}

// ruleFor is the action of the first rule that matches an exit, or empty.
func ruleFor(m member, exit *cri.Exit) corev1.ContainerRestartRuleAction {
	for _, rule := range m.RestartPolicyRules {
		if codes := rule.ExitCodes; codes != nil && slices.Contains(codes.Values, exit.Code) == (codes.Operator == corev1.ContainerRestartRuleOnExitCodesOpIn) {
			return rule.Action
		}
	}
	return ""
}

// round is the one that new runs belong to.
func (s *state) round() (round int) {
	hasRules := func(c corev1.Container) bool { return len(c.RestartPolicyRules) > 0 }
	if !slices.ContainsFunc(s.pod.Spec.InitContainers, hasRules) && !slices.ContainsFunc(s.pod.Spec.Containers, hasRules) {
		return 0
	}
	for _, m := range members(s.pod) {
		run := s.latest(m)
		if run == nil {
			continue
		}
		round = max(round, roundOf(run))
		if run.Exit != nil && ruleFor(m, run.Exit) == corev1.ContainerRestartRuleActionRestartAllContainers && !s.overBefore(roundOf(run), run.Exit.At) {
			round = max(round, roundOf(run)+1)
		}
	}
	return round
}

// overBefore reports whether a round had ended the pod before some moment. The sidecars
// are stopped then, and how they exit no longer counts.
func (s *state) overBefore(round int, moment time.Time) bool {
	over := true
	for _, m := range members(s.pod) {
		run := s.latest(m)
		finished := run != nil && run.Exit != nil && roundOf(run) == round && run.Exit.At.Before(moment) && !s.restartsItself(m)
		if m.role == initializer && finished && run.Exit.Code != 0 {
			return true
		}
		over = over && (finished || m.role != regular)
	}
	return over
}

// superseded reports whether a container's latest run is of an earlier round.
func (s *state) superseded(m member) bool {
	run := s.latest(m)
	return run != nil && roundOf(run) < s.round()
}

// lingering lists the containers of earlier rounds that still run.
func (s *state) lingering() []member {
	return slices.DeleteFunc(members(s.pod), func(m member) bool { return !s.running(m) || !s.superseded(m) })
}

// endRound kills them, with no hook or grace period, and reports whether there are any.
func (p *plan) endRound(s *state) bool {
	all := s.lingering()
	for _, m := range all {
		if id := s.latest(m).ID; !s.stops[id].abrupt {
			p.stop = append(p.stop, stop{member: m, id: id, message: "Stopping container " + m.Name + " to restart all containers", deadline: s.now, abrupt: true})
		}
	}
	return len(all) > 0
}
