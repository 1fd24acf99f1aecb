package pods

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/cri"
	"skiff/agent/mounts"
	"skiff/agent/persistent"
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
	// MakesMounts says that its mounts reach the node, as a CSI driver's do.
	MakesMounts bool `json:"makesMounts,omitempty"`
}

func farewellOf(pod *corev1.Pod, m member) farewell {
	f := farewell{GraceSeconds: pod.Spec.TerminationGracePeriodSeconds, Sidecar: m.role == sidecar}
	f.MakesMounts = slices.ContainsFunc(m.VolumeMounts, func(mount corev1.VolumeMount) bool {
		return ptr.Deref(mount.MountPropagation, "") == corev1.MountPropagationBidirectional
	})
	if m.Lifecycle != nil && m.Lifecycle.PreStop != nil {
		f.PreStop, f.Ports, f.PodIP, f.HostNetwork = m.Lifecycle.PreStop, m.Ports, pod.Status.PodIP, pod.Spec.HostNetwork
	}
	return f
}

// Shutdown stops every pod as for a reboot, and unmounts what they used. Their
// files on disk stay. Once ctx ends, what still runs is killed.
func Shutdown(ctx context.Context, runtime cri.Runtime, dirs Dirs) error {
	marked, err := mounts.Names(dirs.marker(""))
	if err != nil {
		return err
	}
	mounted, err := persistent.OpenStopping(dirs.Persistent())
	if err != nil {
		return err
	}
	uids := slices.Compact(slices.Sorted(slices.Values(slices.Concat(marked, runtime.PodUIDs()))))
	// A CSI driver outlasts the pods that it serves: they may write through it to the last.
	served := slices.DeleteFunc(slices.Clone(uids), func(uid string) bool { return !mounted.NeedsDriver(uid) })
	var beingServed sync.WaitGroup
	beingServed.Add(len(served))
	var pods errgroup.Group
	for _, uid := range uids {
		pods.Go(func() error {
			if slices.Contains(served, uid) {
				defer beingServed.Done()
			} else if slices.ContainsFunc(runtime.Pod(uid).Containers, func(run cri.Container) bool { return farewellIn(run).MakesMounts }) {
				beingServed.Wait()
			}
			if err := interruptPod(ctx, runtime, uid); err != nil || !slices.Contains(marked, uid) {
				return err
			}
			return errors.Join((&volumes.Set{DiskDir: dirs.disk(uid), MemoryDir: dirs.memory(uid)}).Unmount(), mounted.Unmount(uid))
		})
	}
	return errors.Join(pods.Wait(), mounted.Finish())
}

func farewellIn(run cri.Container) (f farewell) {
	_ = json.Unmarshal([]byte(run.Annotations[farewellAnnotation]), &f) // without it, the defaults apply
	return f
}

func interruptPod(ctx context.Context, runtime cri.Runtime, uid string) error {
	if !slices.Contains(runtime.PodUIDs(), uid) {
		return nil
	}
	began := time.Now()
	for _, sidecars := range []bool{false, true} {
		var stopping sync.WaitGroup
		for _, run := range runtime.Pod(uid).Containers {
			if f := farewellIn(run); run.Exit == nil && f.Sidecar == sidecars {
				stopping.Go(func() { interrupt(ctx, runtime, run, f, began.Add(seconds(f.GraceSeconds))) })
			}
		}
		stopping.Wait()
	}
	return runtime.StopSandbox(context.WithoutCancel(ctx), uid)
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
