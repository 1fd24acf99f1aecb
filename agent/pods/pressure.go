package pods

import (
	"cmp"
	"fmt"
	"log/slog"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apiresource "k8s.io/apimachinery/pkg/api/resource"
	scheduling "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	"k8s.io/kubectl/pkg/util/qos"

	"skiff/agent/cgroups"
	"skiff/agent/machine"
	"skiff/agent/translate"
)

const (
	// calmPeriod is how long a condition stays after the shortage, so that it does not flap.
	calmPeriod       = 5 * time.Minute
	criticalPriority = 2_000_000_000
)

// Pressure is what the node is short of.
type Pressure struct{ Memory, Disk, PIDs bool }

func (m *Manager) currentPressure() Pressure {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.pressure
}

// critical includes static pods, which nothing would replace.
func critical(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	return static || scheduling.PodPriority(pod) >= criticalPriority
}

func (p Pressure) refuses(pod *corev1.Pod) *verdict {
	taint := &corev1.Taint{Key: corev1.TaintNodeMemoryPressure, Effect: corev1.TaintEffectNoSchedule}
	switch {
	case critical(pod):
		return nil
	case p.Disk:
		return &verdict{reason: reasonEvicted, message: "The node had condition: [DiskPressure]. "}
	case p.PIDs:
		return &verdict{reason: reasonEvicted, message: "The node had condition: [PIDPressure]. "}
	case p.Memory && qos.GetPodQOS(pod) == corev1.PodQOSBestEffort && !scheduling.TolerationsTolerateTaint(klog.Background(), pod.Spec.Tolerations, taint, true):
		return &verdict{reason: reasonEvicted, message: "The node had condition: [MemoryPressure]. "}
	default:
		return nil
	}
}

// RelievePressure frees disk and memory when the node runs short, first of
// unused images and then of pods, until the manager's context ends.
func (m *Manager) RelievePressure(onChange func(Pressure)) {
	var memoryShortAt, diskShortAt time.Time
	for pause := checkInterval; ; {
		select {
		case <-m.lifetime.Done():
			return
		case <-time.After(pause):
		}
		memory, memoryErr := m.availableMemory()
		tasks, tasksErr := machine.ReadTasks()
		if err := m.collectImages(); err != nil {
			slog.Warn("remove unused images", "error", err)
		}
		disk, diskErr := shortestDisk(m.Images.Disk(), m.Dirs.Data, m.Dirs.Kubelet)
		if err := cmp.Or(memoryErr, tasksErr, diskErr); err != nil {
			slog.Warn("measure the node", "error", err)
			continue
		}
		pause = time.Second
		switch {
		case memory < machine.MemoryReserve:
			memoryShortAt = time.Now()
			m.evictHungriest(corev1.ResourceMemory, machine.MemoryReserve, memory)
		case disk.ShortOfSpace():
			diskShortAt = time.Now()
			m.evictHungriest(corev1.ResourceEphemeralStorage, disk.Reserve(), disk.Available)
		case disk.ShortOfInodes():
			diskShortAt, pause = time.Now(), checkInterval
		default:
			pause = checkInterval
		}
		pressure := Pressure{Memory: time.Since(memoryShortAt) < calmPeriod, Disk: time.Since(diskShortAt) < calmPeriod, PIDs: tasks.Short()}
		if pressure != m.currentPressure() {
			m.mu.Lock()
			m.pressure = pressure
			m.mu.Unlock()
			onChange(pressure)
		}
	}
}

// availableMemory is the less of what the node has left, and what is left of the pods' part.
func (m *Manager) availableMemory() (int64, error) {
	memory, err := machine.ReadMemory()
	part := machine.PodMemory(m.Allocatable)
	if err != nil || memory.Total-memory.Available < part-machine.MemoryReserve { // the pods cannot be using theirs up
		return memory.Available, err
	}
	pods, err := cgroups.Measure(cgroups.Root())
	return min(memory.Available, max(part-pods.WorkingSetBytes, 0)), err
}

// shortestDisk is one of these paths' disks that is short of space, or else of inodes, or else any.
func shortestDisk(paths ...string) (shortest machine.Disk, _ error) {
	for _, path := range paths {
		disk, err := machine.ReadDisk(path)
		if err != nil || disk.ShortOfSpace() {
			return disk, err
		}
		if !shortest.ShortOfInodes() {
			shortest = disk
		}
	}
	return shortest, nil
}

// collectImages deletes unused images while their disk is nearly short.
func (m *Manager) collectImages() error {
	for {
		disk, err := machine.ReadDisk(m.Images.Disk())
		if err != nil || disk.Available >= disk.Reserve()*3/2 && !disk.ShortOfInodes() {
			return err
		}
		inUse := map[string]bool{}
		for _, uid := range m.runtime.PodUIDs() {
			for _, run := range m.runtime.Pod(uid).Containers {
				for _, id := range run.ImageIDs {
					inUse[id] = true
				}
			}
		}
		if removed, err := m.Images.RemoveLeastUsed(inUse); err != nil || !removed {
			return err
		}
	}
}

// candidate is a pod that could be evicted, with its use of what is short.
type candidate struct {
	worker          *worker
	priority        int32
	used, requested int64
}

// evictionOrder puts pods that use more than they asked for first, then those
// of lower priority, then those furthest over.
func evictionOrder(a, b candidate) int {
	over := func(c candidate) int64 { return min(max(c.used-c.requested, 0), 1) }
	return cmp.Or(cmp.Compare(over(b), over(a)), cmp.Compare(a.priority, b.priority), cmp.Compare(b.used-b.requested, a.used-a.requested))
}

func (m *Manager) evictHungriest(name corev1.ResourceName, threshold, available int64) {
	var candidates []candidate
	for _, w := range m.allWorkers() {
		pod := w.share()
		if pod == nil || critical(pod) {
			continue
		}
		w.mu.Lock()
		evicting := w.known.evicted
		w.mu.Unlock()
		if evicting {
			return // that may be enough
		}
		// One that is stopping counts too, or others would go in its place during its grace period.
		if used := w.uses(pod, name); used > 0 {
			candidates = append(candidates, candidate{w, scheduling.PodPriority(pod), used, requests(pod)[name]})
		}
	}
	if len(candidates) > 0 {
		show := func(bytes int64) *apiresource.Quantity {
			return apiresource.NewQuantity(bytes>>10<<10, apiresource.BinarySI)
		}
		message := fmt.Sprintf("The node was low on resource: %s. Threshold quantity: %s, available: %s. ", name, show(threshold), show(available))
		slices.MinFunc(candidates, evictionOrder).worker.evict(verdict{message: message, disruption: true})
	}
}

// uses is how much the pod takes of the memory, or of the disks that are short, as far as that can be measured.
func (w *worker) uses(pod *corev1.Pod, name corev1.ResourceName) (used int64) {
	if name == corev1.ResourceMemory {
		usage, _ := cgroups.Measure(translate.Cgroup(pod)) // it may not have started
		return usage.WorkingSetBytes
	}
	usage, _ := w.measureDisk(pod) // a part is better than nothing
	add := func(dir string, parts map[string]int64) {
		if disk, err := machine.ReadDisk(dir); err == nil && disk.ShortOfSpace() {
			for _, bytes := range parts {
				used += bytes
			}
		}
	}
	add(w.Dirs.Kubelet, usage.Volumes)
	add(w.Images.Disk(), usage.Writable)
	add(filepath.Dir(w.Dirs.logs(pod)), usage.Logs)
	return used
}
