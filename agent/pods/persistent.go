package pods

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/persistent"
	"skiff/agent/volumes"
)

// longestUnmountRetry is short, since another node may be waiting for the volume.
const longestUnmountRetry = 15 * time.Second

// persistentIn lists the pod's volumes whose data lies outside it.
func persistentIn(pod *corev1.Pod) []*corev1.Volume {
	return slices.DeleteFunc(volumes.Used(pod), func(volume *corev1.Volume) bool { return !persistent.Handles(volume) })
}

// StorageChanged has a pod's volumes looked at again, as when its claim has been bound.
func (m *Manager) StorageChanged(podUID string) { m.configMapChanged(podUID) }

// DriverRegistered retries what may have been waiting for a CSI driver.
func (m *Manager) DriverRegistered() {
	for _, uid := range m.Persistent.PodUIDs() {
		m.StorageChanged(uid)
	}
}

// AwaitStopped returns once a deleted pod's containers have ended, and at once for a pod that stays.
func (m *Manager) AwaitStopped(ctx context.Context, podUID string) {
	if slices.ContainsFunc(m.mirror.List(), func(pod *corev1.Pod) bool { return string(pod.UID) == podUID && pod.DeletionTimestamp == nil }) {
		return
	}
	for _, run := range live(m.runtime.Pod(podUID).Containers) {
		select {
		case <-m.runtime.Exited(run.ID):
		case <-ctx.Done():
		}
	}
}

func (w *worker) setUpVolumes(ctx context.Context, pod *corev1.Pod) error {
	if err := w.volumes.SetUp(ctx, pod); err != nil {
		return err
	}
	return w.volumes.Persistent.Mount(ctx, pod, persistentIn(pod))
}

// addPersistent gives a container its raw devices, and the groups that its volumes ask for.
func (w *worker) addPersistent(pod *corev1.Pod, container *corev1.Container, config *runtimeapi.ContainerConfig) error {
	for _, wanted := range container.VolumeMounts {
		if w.volumes.Persistent.Find(findVolume(pod, wanted.Name)).Block {
			return fmt.Errorf("volume %s has volumeMode Block, but is specified in volumeMounts", wanted.Name)
		}
	}
	for _, wanted := range container.VolumeDevices {
		found := w.volumes.Persistent.Find(findVolume(pod, wanted.Name))
		if !found.Block {
			return fmt.Errorf("volume %s has volumeMode Filesystem, but is specified in volumeDevices", wanted.Name)
		}
		device := &runtimeapi.Device{ContainerPath: wanted.DevicePath, HostPath: found.Path, Permissions: "mrw"}
		if found.ReadOnly {
			device.Permissions = "r"
		}
		config.Devices = append(config.Devices, device)
	}
	security := config.Linux.SecurityContext
	security.SupplementalGroups = append(security.SupplementalGroups, w.volumes.Persistent.Groups()...)
	return nil
}

// beginUnmount unmounts beside the worker, since a server or a driver may take for ever.
func (w *worker) beginUnmount() {
	w.mu.Lock()
	w.known.unmounting = true
	changes := w.refresher.changes
	w.mu.Unlock()
	w.running.Go(func() {
		err := w.volumes.Unpin()
		if err == nil {
			err = w.volumes.Persistent.Unmount(w.alive)
		}
		if err != nil && w.alive.Err() == nil {
			slog.Warn("cannot unmount; trying again", "namespace", w.namespace, "pod", w.name, "uid", w.uid, "error", err)
			w.warn("", "FailedUnMount", "%v", err)
			w.block(unmounting, obstacle{}, firstRetry, longestUnmountRetry)
		}
		w.change(func(known *state) {
			if known.unmounting = false; w.refresher.changes != changes { // the driver may have come meanwhile
				w.sourcesChanged(known)
			}
		})
	})
}
