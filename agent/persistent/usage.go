package persistent

import (
	"context"
	"errors"
	"sync"
	"time"

	spec "github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"

	"skiff/agent/machine"
)

// measurePatience is how long a request for statistics waits for volumes.
const measurePatience = time.Second

// Usage is how full a volume was at some moment.
type Usage struct {
	machine.Disk
	Used int64
	At   time.Time
}

// gauge keeps at most one measurement under way, so a hung volume holds one thread and delays one request.
type gauge struct {
	measuring bool
	last      Usage
}

// Measure brings the figures of every volume that answers in time up to date.
func (m *Manager) Measure() {
	var measuring sync.WaitGroup
	m.mu.Lock()
	for _, u := range m.uses {
		if e := u.entry; e.Ready && e.Kind != hostPath && (!e.Block || e.Kind == driven) && !u.gauge.measuring && m.busy[e.Volume] == nil {
			u.gauge.measuring = true
			measuring.Go(func() {
				usage, err := m.measure(e)
				m.mu.Lock()
				defer m.mu.Unlock()
				if u.gauge.measuring = false; err == nil {
					usage.At = time.Now()
					u.gauge.last = usage
				}
			})
		}
	}
	m.mu.Unlock()
	patience, cancel := context.WithTimeout(m.lifetime, measurePatience)
	defer cancel()
	_ = abandonable(patience, func() error { measuring.Wait(); return nil })
}

// Usage is what Measure last found for one of a pod's volumes.
func (m *Manager) Usage(pod *corev1.Pod, volume *corev1.Volume) (_ Usage, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if u := m.uses[idOf(pod, volume)]; u != nil {
		return u.gauge.last, !u.gauge.last.At.IsZero()
	}
	return Usage{}, false
}

func (m *Manager) measure(e entry) (usage Usage, err error) {
	if e.Kind != driven {
		usage.Disk, err = machine.ReadDisk(e.Path)
		usage.Used = usage.Total - usage.Available
		return usage, err
	}
	driver, err := m.connect(&e)
	if err != nil {
		return usage, err
	}
	defer driver.Close()
	if !driver.Can(spec.NodeServiceCapability_RPC_GET_VOLUME_STATS) {
		return usage, errors.ErrUnsupported
	}
	answer, err := driver.NodeGetVolumeStats(m.lifetime, &spec.NodeGetVolumeStatsRequest{VolumeId: e.Handle, VolumePath: e.Path, StagingTargetPath: e.stagedAt()})
	for _, figures := range answer.GetUsage() {
		switch figures.Unit {
		case spec.VolumeUsage_BYTES:
			usage.Total, usage.Available, usage.Used = figures.Total, figures.Available, figures.Used
		case spec.VolumeUsage_INODES:
			usage.Inodes, usage.FreeInodes = figures.Total, figures.Available
		}
	}
	return usage, err
}
