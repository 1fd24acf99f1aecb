package probes

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
)

func TestFirstVerdict(t *testing.T) {
	for name, c := range map[string]struct {
		probe   corev1.Probe
		passing bool
		upAfter time.Duration
		want    string
	}{
		"a-quick-starter-is-found-early": {corev1.Probe{PeriodSeconds: 10, FailureThreshold: 3}, false, 100 * time.Millisecond, "true at 125ms"},
		"glances-do-not-count":           {corev1.Probe{PeriodSeconds: 10, FailureThreshold: 2}, false, time.Hour, "10s 20s false at 20s"},
		"the-initial-delay-is-kept":      {corev1.Probe{PeriodSeconds: 10, InitialDelaySeconds: 4}, false, 0, "true at 4s"},
		"successes-are-a-period-apart":   {corev1.Probe{PeriodSeconds: 5, SuccessThreshold: 3}, false, 0, "true at 10s"},
		"liveness-waits-a-period":        {corev1.Probe{PeriodSeconds: 10, FailureThreshold: 1}, true, time.Hour, "10s false at 10s"},
		"liveness-waits-for-its-delay":   {corev1.Probe{PeriodSeconds: 10, FailureThreshold: 1, InitialDelaySeconds: 20}, true, time.Hour, "20s false at 20s"},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var story []string
				began := time.Now()
				watch(t.Context(), Schedule{
					Probe: &c.probe, StartedAt: began, Passing: c.passing,
					OnResult: func(err error) {
						if err != nil {
							story = append(story, time.Since(began).String())
						}
					},
					OnVerdict: func(passing bool) bool {
						story = append(story, fmt.Sprint(passing, " at ", time.Since(began)))
						return false
					},
				}, func() error {
					if time.Since(began) < c.upAfter {
						return errors.New("not up")
					}
					return nil
				})
				if got := strings.Join(story, " "); got != c.want {
					t.Errorf("got %q, want %q", got, c.want)
				}
			})
		})
	}
}
