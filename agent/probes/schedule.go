package probes

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// firstGlance is the shortest pause between the extra checks of a new container.
const firstGlance = 50 * time.Millisecond

// Schedule is one probe of one run of a container.
type Schedule struct {
	Probe     *corev1.Probe
	StartedAt time.Time
	// Passing is what is assumed until the probe says otherwise.
	Passing bool
	// OnResult hears of each check that counts, with nil for a success.
	OnResult func(error)
	// OnVerdict hears when a threshold is reached, and says whether to go on.
	OnVerdict func(passing bool) bool
}

// Watch probes until ctx ends or OnVerdict has had enough.
//
// Checks that count fall on whole periods since the container's start. Until
// one passes, extra checks at growing pauses find a container as soon as it is
// up. Their failures do not count, so a slow starter gets all the time it asks for.
func (t Target) Watch(ctx context.Context, s Schedule) {
	watch(ctx, s, func() error { return t.Check(ctx, s.Probe) })
}

func watch(ctx context.Context, s Schedule, check func() error) {
	period := time.Duration(max(s.Probe.PeriodSeconds, 1)) * time.Second
	earliest := s.StartedAt.Add(time.Duration(s.Probe.InitialDelaySeconds) * time.Second)
	tickAfter := func(moment time.Time) time.Time {
		return s.StartedAt.Add((max(moment.Sub(s.StartedAt), 0)/period + 1) * period)
	}
	due := tickAfter(later(earliest.Add(-1), time.Now()))
	glance, pause := later(earliest, time.Now()), firstGlance
	glancing := !s.Passing
	var successes, failures int32
	for {
		next, counts := due, true
		if glancing && glance.Before(due) {
			next, counts = glance, false
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Until(next)):
		}
		err := check()
		if ctx.Err() != nil {
			return
		}
		if counts || err == nil {
			due = tickAfter(time.Now())
		}
		glance, pause = time.Now().Add(pause), min(pause*3/2, period)
		glancing = glancing && err != nil && pause < period
		switch {
		case err == nil:
			successes, failures = successes+1, 0
		case counts:
			successes, failures = 0, failures+1
		default:
			continue
		}
		s.OnResult(err)
		reached := successes == max(s.Probe.SuccessThreshold, 1) || failures == max(s.Probe.FailureThreshold, 1)
		if reached && !s.OnVerdict(err == nil) {
			return
		}
	}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
