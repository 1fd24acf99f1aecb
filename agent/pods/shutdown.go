package pods

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"skiff/agent/cri"
	"skiff/agent/mounts"
	"skiff/agent/probes"
	"skiff/agent/volumes"
)

// farewell is how to stop a container when its pod's spec is not at hand.
type farewell struct {
	GraceSeconds *int64                   `json:"graceSeconds,omitempty"`
	Sidecar      bool                     `json:"sidecar,omitempty"`
	PreStop      *corev1.LifecycleHandler `json:"preStop,omitempty"`
	Ports        []corev1.ContainerPort   `json:"ports,omitempty"`
	PodIP        string                   `json:"podIP,omitempty"`
	HostNetwork  bool                     `json:"hostNetwork,omitempty"`
}

func farewellOf(pod *corev1.Pod, m member) farewell {
	f := farewell{GraceSeconds: pod.Spec.TerminationGracePeriodSeconds, Sidecar: m.role == sidecar}
	if m.Lifecycle != nil && m.Lifecycle.PreStop != nil {
		f.PreStop, f.Ports, f.PodIP, f.HostNetwork = m.Lifecycle.PreStop, m.Ports, pod.Status.PodIP, pod.Spec.HostNetwork
	}
	return f
}

// Shutdown stops every pod as for a reboot, and unmounts what they used. Their
// files on disk stay. Once ctx ends, what still runs is killed.
func Shutdown(ctx context.Context, runtime cri.Runtime, dirs Dirs) error {
	var pods errgroup.Group
	for _, uid := range runtime.PodUIDs() {
		pods.Go(func() error {
			began := time.Now()
			for _, sidecars := range []bool{false, true} {
				var stopping sync.WaitGroup
				for _, run := range runtime.Pod(uid).Containers {
					var f farewell
					_ = json.Unmarshal([]byte(run.Annotations[farewellAnnotation]), &f) // without it, the defaults apply
					if run.Exit == nil && f.Sidecar == sidecars {
						stopping.Go(func() { interrupt(ctx, runtime, run, f, began.Add(seconds(f.GraceSeconds))) })
					}
				}
				stopping.Wait()
			}
			return runtime.StopSandbox(context.WithoutCancel(ctx), uid)
		})
	}
	if err := pods.Wait(); err != nil {
		return err
	}
	uids, err := mounts.Names(dirs.marker(""))
	for _, uid := range uids {
		err = errors.Join(err, (&volumes.Set{DiskDir: dirs.disk(uid), MemoryDir: dirs.memory(uid)}).Unmount())
	}
	return err
}

func interrupt(ctx context.Context, runtime cri.Runtime, run cri.Container, f farewell, deadline time.Time) {
	err := runtime.Interrupt(run.ID)
	if f.PreStop != nil {
		patience, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		target := probes.Target{Runtime: runtime, ID: run.ID, Container: &corev1.Container{Ports: f.Ports}, PodIP: f.PodIP, HostNetwork: f.HostNetwork}
		err = errors.Join(err, target.Hook(patience, f.PreStop))
	}
	if err = errors.Join(err, runtime.StopContainer(ctx, run.ID, max(time.Until(deadline), shortestGrace))); err != nil && ctx.Err() == nil {
		slog.Warn("stop container", "container", run.Name, "pod", run.PodUID, "error", err)
	}
}
