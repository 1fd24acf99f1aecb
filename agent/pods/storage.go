package pods

import (
	"errors"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/component-helpers/resource"

	"skiff/agent/mounts"
)

// checkInterval is how often disk and memory are measured. The kernel has no
// notice to give of either, short of refusing.
const checkInterval = 10 * time.Second

// DiskUsage is the node's disk that a pod takes, in bytes.
type DiskUsage struct {
	// Volumes is by volume name, and the others by container name.
	Volumes, Writable, Logs map[string]int64
	Total                   int64
}

// MeasureDisk walks the pod's files. With an error, it still returns the parts that it could measure.
func (r Running) MeasureDisk() (DiskUsage, error) { return r.worker.measureDisk(r.Pod) }

// VolumePath is where one of the pod's volumes is on the node.
func (r Running) VolumePath(volume *corev1.Volume) string { return r.worker.volumes.Path(volume) }

func (w *worker) measureDisk(pod *corev1.Pod) (usage DiskUsage, err error) {
	usage = DiskUsage{Volumes: map[string]int64{}, Writable: map[string]int64{}, Logs: map[string]int64{}}
	add := func(to map[string]int64, name string, bytes int64, failure error) {
		to[name] += bytes
		usage.Total += bytes
		err = errors.Join(err, failure)
	}
	for _, volume := range pod.Spec.Volumes {
		if onDisk(volume) {
			bytes, err := mounts.Usage(w.volumes.Path(&volume))
			add(usage.Volumes, volume.Name, bytes, err)
		}
	}
	for _, run := range live(w.runtime.Pod(w.uid).Containers) {
		bytes, err := w.runtime.WritableBytes(run.ID)
		add(usage.Writable, run.Name, bytes, err)
		bytes, err = mounts.Usage(filepath.Dir(run.LogPath))
		add(usage.Logs, run.Name, bytes, err)
	}
	return usage, err
}

func onDisk(volume corev1.Volume) bool {
	return volume.EmptyDir != nil && volume.EmptyDir.Medium == corev1.StorageMediumDefault
}

func sizeLimited(volume corev1.Volume) bool {
	return onDisk(volume) && volume.EmptyDir.SizeLimit != nil && volume.EmptyDir.SizeLimit.Sign() > 0
}

// guardStorage evicts the pod if it takes more disk than its limits allow.
func (w *worker) guardStorage(pod *corev1.Pod) {
	limits := resource.PodLimits(pod, resource.PodResourcesOptions{})
	if limits.StorageEphemeral().IsZero() && !slices.ContainsFunc(pod.Spec.Volumes, sizeLimited) {
		return
	}
	pod = pod.DeepCopy()
	w.running.Go(func() {
		for pause := time.Second; ; pause = min(2*pause, checkInterval) {
			select {
			case <-w.active.Done():
				return
			case <-time.After(pause):
			}
			usage, err := w.measureDisk(pod)
			if err != nil {
				slog.Warn("measure pod's disk use", "namespace", w.namespace, "pod", w.name, "error", err)
			}
			if message := overLimit(pod, usage); message != "" && critical(pod) {
				w.warn("", "SettingHasNoEffect", "%sA critical or static pod is not evicted for that.", message)
			} else if message != "" {
				w.evict(verdict{message: message})
			}
		}
	})
}

func overLimit(pod *corev1.Pod, usage DiskUsage) string {
	for _, volume := range pod.Spec.Volumes {
		if sizeLimited(volume) && usage.Volumes[volume.Name] > volume.EmptyDir.SizeLimit.Value() {
			return fmt.Sprintf("Usage of EmptyDir volume %q exceeds the limit %q. ", volume.Name, volume.EmptyDir.SizeLimit)
		}
	}
	limits := resource.PodLimits(pod, resource.PodResourcesOptions{})
	if limit := limits.StorageEphemeral(); !limit.IsZero() && usage.Total > limit.Value() {
		return fmt.Sprintf("Pod ephemeral local storage usage exceeds the total limit of containers %s. ", limit)
	}
	for _, m := range members(pod) {
		if limit := m.Resources.Limits.StorageEphemeral(); !limit.IsZero() && usage.Writable[m.Name]+usage.Logs[m.Name] > limit.Value() {
			return fmt.Sprintf("Container %s exceeded its local ephemeral storage limit %q. ", m.Name, limit)
		}
	}
	return ""
}

// evict ends the pod with no grace period. One that was ending already keeps its outcome.
func (w *worker) evict(why verdict) {
	why.reason = reasonEvicted
	w.condemn(why)
	w.change(func(known *state) { known.evicted = true })
}

// condemn fails the pod, unless it is ending already.
func (w *worker) condemn(why verdict) {
	w.change(func(known *state) {
		if known.verdict == nil && known.endingSince.IsZero() {
			known.verdict = &why
		}
	})
}
