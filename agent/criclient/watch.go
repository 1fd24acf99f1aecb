package criclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cni"
	"skiff/agent/cri"
	"skiff/agent/logs"
)

const (
	// The runtime is asked often just after a change, and then ever more seldom.
	shortestPause = 20 * time.Millisecond
	// Without events, a look is the only way to learn of an exit. With them it is
	// only for the runtime's health and the logs' sizes.
	longestPause, longestPauseWithEvents = time.Second, 5 * time.Second
	// faultPatience keeps a runtime's restart from taking the node's pods out of their Services.
	faultPatience = 10 * time.Second
)

// ServeNetwork makes the agent the runtime's CNI plugin, until ctx ends. The
// plugin stays installed, since the runtime needs it to stop a sandbox.
func (r *Runtime) ServeNetwork(ctx context.Context) error {
	if r.OwnCNI {
		return cni.Uninstall(r.CNI)
	}
	listener, err := cri.Listen(r.CNISocket)
	if err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	if err := cni.Install(r.CNI, r.CNISocket); err != nil {
		return err
	}
	if err := cni.Serve(listener, r.attach); ctx.Err() == nil {
		return fmt.Errorf("serve the CNI plugin: %w", err)
	}
	return nil
}

// Run follows the runtime until ctx ends. onFault is told why it cannot run pods, and "" when it can again.
func (r *Runtime) Run(ctx context.Context, onFault func(string)) {
	var hearing atomic.Bool
	var listener sync.WaitGroup
	defer listener.Wait()
	listener.Go(func() { r.followEvents(ctx, &hearing) })

	var checkedAt time.Time
	changedAt, healthyAt, reported := time.Now(), time.Now(), ""
	for {
		changed, err := r.relist()
		if changed {
			changedAt = time.Now()
		}
		if err == nil && time.Since(checkedAt) >= longestPause {
			r.rotateLogs()
			if err = r.health(); err == nil {
				checkedAt = time.Now()
			}
		}
		if ctx.Err() != nil {
			return
		}
		if err == nil {
			if healthyAt = time.Now(); reported != "" {
				reported = ""
				onFault(reported)
			}
		} else if reported == "" && time.Since(healthyAt) > faultPatience {
			slog.Error("the container runtime cannot run pods", "error", err)
			reported = "container runtime is down: " + err.Error()
			onFault(reported)
		}
		pause := min(max(time.Since(changedAt)/4, shortestPause), longestPause)
		if hearing.Load() && !changed && err == nil {
			pause = longestPauseWithEvents
		}
		select {
		case <-ctx.Done():
			return
		case <-r.stirred:
			changedAt = time.Now()
		case <-time.After(pause):
		}
	}
}

func (r *Runtime) stir() {
	select {
	case r.stirred <- struct{}{}:
	default:
	}
}

// followEvents takes each event as a cue to look. It returns if the runtime has none.
func (r *Runtime) followEvents(ctx context.Context, hearing *atomic.Bool) {
	for {
		events, err := r.service.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{})
		for err == nil {
			// CRI-O with events switched off may keep the stream open, so it counts only once it has spoken.
			if _, err = events.Recv(); err == nil {
				hearing.Store(true)
				r.stir()
			}
		}
		if hearing.Swap(false) {
			r.stir()
		}
		if status.Code(err) == codes.Unimplemented {
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(longestPause):
		}
	}
}

func (r *Runtime) health() error {
	ctx, cancel := r.ask()
	defer cancel()
	answer, err := r.service.Status(ctx, &runtimeapi.StatusRequest{})
	for _, condition := range answer.GetStatus().GetConditions() {
		if !condition.Status && (condition.Type == runtimeapi.RuntimeReady || condition.Type == runtimeapi.NetworkReady) {
			err = errors.Join(err, fmt.Errorf("%s: %s", condition.Reason, condition.Message))
		}
	}
	return err
}

// rotateLogs does what the CRI leaves to its caller.
func (r *Runtime) rotateLogs() {
	for _, uid := range r.PodUIDs() {
		for _, run := range r.Pod(uid).Containers {
			if run.Exit != nil {
				continue
			}
			if info, err := os.Stat(run.LogPath); err != nil || info.Size() < logs.PartBytes {
				continue
			}
			err := logs.Rotate(run.LogPath, func() error {
				ctx, cancel := r.ask()
				defer cancel()
				_, err := r.service.ReopenContainerLog(ctx, &runtimeapi.ReopenContainerLogRequest{ContainerId: run.ID})
				return err
			})
			if err != nil {
				slog.Warn("rotate log", "path", run.LogPath, "error", err)
			}
		}
	}
}
