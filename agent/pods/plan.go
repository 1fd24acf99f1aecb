package pods

import (
	"cmp"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/cri"
)

const (
	firstBackOff, longestBackOff = 10 * time.Second, 5 * time.Minute
	// stableRun is how long a container must run for its back-off to be forgotten.
	stableRun = 10 * time.Minute
	// shortestGrace is what a container has after its signal, whatever came before.
	shortestGrace = 2 * time.Second
	// keptRuns is the current run, and the one before for its logs.
	keptRuns = 2
)

// plan is what to do next about a pod.
type plan struct {
	// ending says that nothing will start again.
	ending      bool
	stop        []stop
	stopSandbox bool
	// start is in order. A sandbox is made first if there is none.
	start []start
	// resizePod says that the pod's limits change, with those of the containers in resize.
	resizePod bool
	resize    []member
	prune     []cri.Container
	// unmount lets go of claims and the like; release then frees the other volumes and
	// the cgroup; erase then removes records and logs.
	unmount, release, erase bool
	// recheckAt is when the plan will change by itself, or zero.
	recheckAt time.Time
}

type start struct {
	member
	attempt int32
	streak  int
	round   int
}

type stop struct {
	member
	id       string
	message  string
	deadline time.Time
	// after lists the containers that must exit before this one is signalled.
	after []string
	// replace asks for a new run whatever the exit code; at once if updated.
	replace, updated bool
	// abrupt kills without a signal first.
	abrupt bool
}

// decide plans the next step. It reads no clock and touches nothing.
func decide(s *state) plan {
	var p plan
	for _, runs := range s.runs {
		for _, run := range runs[:max(len(runs)-keptRuns, 0)] {
			if run.SandboxID != "" {
				p.prune = append(p.prune, run)
			}
		}
	}
	switch {
	case s.outcome() != "":
		p.end(s)
	case s.sandbox.ID != "" && !s.sandbox.Ready:
		p.stopSandbox = !s.starting
	default:
		p.run(s)
	}
	return p
}

func (p *plan) recheck(at time.Time) {
	if !at.IsZero() && (p.recheckAt.IsZero() || at.Before(p.recheckAt)) {
		p.recheckAt = at
	}
}

// due reports whether the moment has come, and plans to look again if not.
func (p *plan) due(s *state, at time.Time) bool {
	if at.After(s.now) {
		p.recheck(at)
		return false
	}
	return true
}

func (p *plan) run(s *state) {
	p.recheck(s.activeDeadline())
	if p.endRound(s) {
		return
	}
	for _, m := range members(s.pod) {
		if s.running(m) && s.launching != m.Name {
			p.tend(s, m)
		}
	}
	if failed, found := s.obstacles[resizing]; (found || len(p.resize) > 0) && s.sandbox.Ready {
		p.resizePod = p.due(s, failed.retryAt)
	}
	if s.starting || s.awaitsMaster() || !p.due(s, s.obstacles[wholePod].retryAt) {
		return
	}
	blocker := s.initializing()
	past := false
	for _, m := range members(s.pod) {
		var eligible bool
		switch m.role {
		case initializer:
			eligible = m.Name == blocker
		case sidecar, regular:
			eligible = !past
		case ephemeral:
			eligible = s.sandbox.Ready && s.latest(m) == nil
		}
		past = past || m.Name == blocker
		if eligible {
			p.startIfDue(s, m)
		}
	}
}

// tend stops or resizes a running container, if it needs that.
func (p *plan) tend(s *state, m member) {
	run := s.latest(m)
	if _, stopping := s.stops[run.ID]; stopping || m.role == ephemeral {
		return
	}
	found := s.health[run.ID]
	deadline := s.now.Add(seconds(cmp.Or(found.grace, s.pod.Spec.TerminationGracePeriodSeconds)))
	halt := func(why string, replace, updated bool) {
		p.stop = append(p.stop, stop{member: m, id: run.ID, message: "Container " + m.Name + " " + why, deadline: deadline, replace: replace, updated: updated})
	}
	changed, needsRestart := resized(s.pod, m, run)
	switch {
	case run.Image != m.Image:
		halt("definition changed, will be restarted", true, true)
	case found.failure != "" && s.policy(m) == corev1.RestartPolicyNever:
		halt(found.failure, false, false)
	case found.failure != "":
		halt(found.failure+", will be restarted", true, false)
	case needsRestart:
		halt("resize requires restart", true, true)
	case changed:
		p.resize = append(p.resize, m)
	}
}

func (p *plan) startIfDue(s *state, m member) {
	next := start{member: m, round: s.round()}
	if run := s.latest(m); run != nil {
		if run.Exit == nil || !s.restarts(m) && !s.stale(m) {
			return
		}
		var delay time.Duration
		delay, next.streak = s.backOff(m)
		if next.attempt = run.Attempt + 1; delay > 0 && !p.due(s, run.Exit.At.Add(delay)) {
			return
		}
	}
	if o, blocked := s.obstacleTo(m); blocked && !p.due(s, o.retryAt) {
		if o.reason == reasonPullFailed {
			p.due(s, o.at.Add(pullErrorShown))
		}
		return
	}
	p.start = append(p.start, next)
}

func (p *plan) end(s *state) {
	p.ending = true
	if s.starting {
		return
	}
	deadline := cmp.Or(s.endingSince, s.now).Add(s.grace())
	if forced := s.goneAt.Add(shortestGrace); !s.goneAt.IsZero() && forced.Before(deadline) {
		deadline = forced
	}
	// Sidecars go last, and in reverse.
	all := members(s.pod)
	slices.Reverse(all)
	slices.SortStableFunc(all, func(a, b member) int { return cmp.Compare(a.lateness(), b.lateness()) })
	var earlier []string
	for _, m := range all {
		if !s.running(m) {
			continue
		}
		next := stop{member: m, id: s.latest(m).ID, message: "Stopping container " + m.Name, deadline: deadline}
		if m.role == sidecar {
			next.after = slices.Clone(earlier)
		}
		earlier = append(earlier, next.id)
		if begun, stopping := s.stops[next.id]; !stopping || deadline.Before(begun.deadline) {
			p.stop = append(p.stop, next)
		}
	}
	switch {
	case len(earlier) > 0:
	case s.sandbox.ID != "":
		p.stopSandbox = true
	case s.mounted || s.unmounting:
		p.unmount = !s.unmounting && p.due(s, s.obstacles[unmounting].retryAt)
	case !s.released:
		p.release = true
	default:
		p.erase = !s.goneAt.IsZero()
	}
}

func (m member) lateness() int {
	if m.role == sidecar {
		return 1
	}
	return 0
}

func seconds(count *int64) time.Duration {
	const century = 100 * 365 * 24 * 3600 // more would overflow
	return time.Duration(min(ptr.Deref(count, corev1.DefaultTerminationGracePeriodSeconds), century)) * time.Second
}

func (s *state) grace() time.Duration {
	if s.evicted {
		return 0
	}
	return seconds(cmp.Or(s.pod.DeletionGracePeriodSeconds, s.pod.Spec.TerminationGracePeriodSeconds))
}

func (s *state) activeDeadline() time.Time {
	if s.pod.Spec.ActiveDeadlineSeconds == nil || s.pod.Status.StartTime == nil {
		return time.Time{}
	}
	return s.pod.Status.StartTime.Add(seconds(s.pod.Spec.ActiveDeadlineSeconds))
}

// awaitsMaster reports whether starting could run the pod twice: while this node
// was down, the master may have seen it finish or moved it elsewhere.
func (s *state) awaitsMaster() bool {
	owner := metav1.GetControllerOfNoCopy(s.pod)
	single := s.pod.Spec.RestartPolicy != corev1.RestartPolicyAlways || owner != nil && owner.Kind == "StatefulSet"
	return s.unconfirmed && (s.doubtful || single && !s.sandbox.Ready)
}

func (s *state) policy(m member) corev1.RestartPolicy {
	policy := corev1.RestartPolicy(ptr.Deref(m.RestartPolicy, corev1.ContainerRestartPolicy(s.pod.Spec.RestartPolicy)))
	switch {
	case m.role == ephemeral:
		return corev1.RestartPolicyNever
	case m.role == initializer && policy == corev1.RestartPolicyAlways:
		return corev1.RestartPolicyOnFailure
	default:
		return policy
	}
}

// restarts reports whether a container that has exited is to run again.
func (s *state) restarts(m member) bool {
	return s.restartsItself(m) || m.role != ephemeral && s.superseded(m)
}

// restartsItself reports whether that follows from its own exit.
func (s *state) restartsItself(m member) bool {
	run := s.latest(m)
	if s.stops[run.ID].replace || ruleFor(m, run.Exit) != "" {
		return true
	}
	policy := s.policy(m)
	return policy == corev1.RestartPolicyAlways || policy == corev1.RestartPolicyOnFailure && run.Exit.Code != 0
}

// stale reports whether an init container's work went with an earlier sandbox.
func (s *state) stale(m member) bool {
	return m.role == initializer && (!s.sandbox.Ready || s.latest(m).SandboxID != s.sandbox.ID)
}

// backOff is the pause after a container's latest run, and the next run's streak.
func (s *state) backOff(m member) (time.Duration, int) {
	run := s.latest(m)
	streak := streakOf(run)
	switch {
	case run.Image != m.Image || s.stops[run.ID].updated || run.Exit.Reason == cri.ReasonUnknown || s.stale(m) && run.Exit.Code == 0:
		return 0, 0
	case streak == 0 || !run.StartedAt.IsZero() && run.Exit.At.Sub(run.StartedAt) >= stableRun:
		return 0, 1
	default:
		return doubling(firstBackOff, longestBackOff, streak), streak + 1
	}
}

// doubling is the pause after the nth failure in a row.
func doubling(first, longest time.Duration, n int) time.Duration {
	return min(first<<min(n-1, 20), longest)
}

// initializing names the init container that the rest are waiting for, or is empty.
func (s *state) initializing() string {
	blocker := ""
	for _, m := range members(s.pod) {
		run := s.latest(m)
		here := run != nil && s.sandbox.Ready && run.SandboxID == s.sandbox.ID && !s.superseded(m)
		if here && m.role != ephemeral {
			blocker = "" // all before it were done, even if a sidecar has crashed since
		}
		done := here && (m.role == sidecar && s.started(m) || m.role == initializer && run.Exit != nil && run.Exit.Code == 0 && !s.restarts(m))
		if blocker == "" && m.role <= sidecar && !done {
			blocker = m.Name
		}
	}
	return blocker
}

// outcome is the phase that the pod will end in, or empty while it goes on.
func (s *state) outcome() corev1.PodPhase {
	if phase := s.pod.Status.Phase; phase == corev1.PodSucceeded || phase == corev1.PodFailed {
		return phase
	}
	unfinished, failed := false, false
	for _, m := range members(s.pod) {
		run := s.latest(m)
		exited := run != nil && run.Exit != nil
		switch {
		case m.role == initializer && exited && run.Exit.Code != 0 && !s.restarts(m):
			return corev1.PodFailed
		case m.role == regular:
			unfinished = unfinished || !exited || s.restarts(m)
			failed = failed || !exited || run.Exit.Code != 0
		}
	}
	// A pod that runs once cannot start over in a new sandbox.
	lost := s.pod.Spec.RestartPolicy == corev1.RestartPolicyNever && !s.sandbox.Ready && len(s.runs) > 0
	switch {
	case s.failure() != nil:
		return corev1.PodFailed
	case unfinished && !s.deleted() && !lost && s.endingSince.IsZero():
		return ""
	case failed:
		return corev1.PodFailed
	default:
		return corev1.PodSucceeded
	}
}

// failure is the node's reason to fail the pod, if it has one.
func (s *state) failure() *verdict {
	deadline := s.activeDeadline()
	if s.verdict == nil && !deadline.IsZero() && !cmp.Or(s.endingSince, s.now).Before(deadline) {
		return &verdict{reason: reasonDeadline, message: "Pod was active on the node longer than the specified deadline"}
	}
	return s.verdict
}
