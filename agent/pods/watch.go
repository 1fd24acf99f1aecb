package pods

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/agent/cri"
	"skiff/agent/logs"
	"skiff/agent/probes"
)

// watchRuns begins and ends the probing and log rotation of each run.
func (w *worker) watchRuns(s *state) {
	alive := map[string]bool{}
	for _, m := range members(s.pod) {
		if !s.running(m) || s.launching == m.Name {
			continue
		}
		run := *s.latest(m)
		if alive[run.ID] = true; w.watches[run.ID] == nil {
			ctx, stop := context.WithCancel(w.alive)
			w.watches[run.ID] = stop
			w.keepLog(ctx, run)
			w.probe(ctx, s, m, run)
		}
	}
	for id, stop := range w.watches {
		if !alive[id] {
			stop()
			delete(w.watches, id)
		}
	}
	if len(alive) > 0 && !w.guarded {
		w.guarded = true
		w.guardStorage(s.pod)
	}
}

// logLink is where log collectors look for a run's log.
func (w *worker) logLink(run cri.Container) string {
	const longestName = 255
	name, suffix := w.name+"_"+w.namespace+"_"+run.Name, "-"+run.ID+".log"
	return filepath.Join(w.Dirs.Log, "containers", name[:min(len(name), longestName-len(suffix))]+suffix)
}

func (w *worker) keepLog(ctx context.Context, run cri.Container) {
	stop, err := logs.Keep(run.LogPath)
	if err != nil {
		slog.Warn("only the newest part of this log will be kept", "path", run.LogPath, "error", err)
		return
	}
	context.AfterFunc(ctx, stop)
}

func (w *worker) linkLog(run cri.Container) {
	if err := os.Symlink(run.LogPath, w.logLink(run)); err != nil {
		slog.Warn("link log for collectors", "error", err)
	}
}

func (w *worker) podIP(s *state) string {
	var status corev1.PodStatus
	setAddresses(&status, s.pod, s.sandbox, w.Network.Addresses())
	return status.PodIP
}

func (w *worker) probe(ctx context.Context, s *state, m member, run cri.Container) {
	target, assumed := w.target(s.pod, m, run, w.podIP(s)), s.health[run.ID]
	learn := func(alter func(*health)) {
		w.change(func(known *state) {
			found := known.health[run.ID]
			alter(&found)
			known.health[run.ID] = found
		})
	}
	watch := func(ctx context.Context, kind string, probe *corev1.Probe, passing bool, onVerdict func(bool) bool) {
		target.Watch(ctx, probes.Schedule{
			Probe: probe, StartedAt: run.StartedAt, Passing: passing, OnVerdict: onVerdict,
			OnResult: func(err error) {
				w.count(ProbeResult{m.Name, kind, err == nil})
				if err != nil {
					w.warn(m.fieldPath(), "Unhealthy", "%s probe failed: %v", kind, err)
				}
			},
		})
	}
	// watchFatal runs a probe whose failure kills, unless the pod is ending anyway.
	watchFatal := func(kind string, probe *corev1.Probe, untilPassed bool) (passed bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(w.active, cancel)()
		watch(ctx, kind, probe, !untilPassed, func(passing bool) bool {
			if passed = passing; !passing {
				learn(func(h *health) {
					h.failure, h.grace = cmp.Or(h.failure, "failed "+strings.ToLower(kind)+" probe"), probe.TerminationGracePeriodSeconds
				})
			}
			return passing && !untilPassed
		})
		return passed
	}
	if assumed.unusable || m.StartupProbe == nil && m.LivenessProbe == nil && m.ReadinessProbe == nil {
		return
	}
	w.running.Go(func() {
		if m.StartupProbe != nil && !assumed.started {
			if !watchFatal("Startup", m.StartupProbe, true) {
				return
			}
			learn(func(h *health) { h.started = true })
		}
		if m.LivenessProbe != nil {
			w.running.Go(func() { watchFatal("Liveness", m.LivenessProbe, false) })
		}
		if m.ReadinessProbe != nil {
			watch(ctx, "Readiness", m.ReadinessProbe, assumed.ready, func(passing bool) bool {
				learn(func(h *health) { h.ready = passing })
				return true
			})
		}
	})
}

// ProbeResult is one way that one of a pod's probes can come out.
type ProbeResult struct {
	Container, Kind string
	Passed          bool
}

func (w *worker) count(result ProbeResult) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.probed[result]++
}

// Probes counts the results of the pod's probes since the agent started.
func (r Running) Probes() map[ProbeResult]int {
	r.worker.mu.Lock()
	defer r.worker.mu.Unlock()
	return maps.Clone(r.worker.probed)
}
