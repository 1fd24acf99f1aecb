package nodeapi

import (
	"log/slog"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/agent/machine"
	"skiff/agent/mounts"
	"skiff/agent/persistent"
	"skiff/agent/pods"
	"skiff/agent/volumes"
)

// walkRestFactor rations the walking of pods' files to one part in so many of the time.
const walkRestFactor = 50

type diskStats struct {
	Time           metav1.Time `json:"time"`
	AvailableBytes int64       `json:"availableBytes"`
	CapacityBytes  int64       `json:"capacityBytes"`
	UsedBytes      int64       `json:"usedBytes"`
	InodesFree     int64       `json:"inodesFree"`
	Inodes         int64       `json:"inodes"`
	InodesUsed     int64       `json:"inodesUsed,omitempty"`
}

type volumeStats struct {
	diskStats
	Name  string          `json:"name"`
	Claim *claimReference `json:"pvcRef,omitempty"`
}

type claimReference struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
}

func diskOf(disk machine.Disk) diskStats {
	return diskStats{metav1.Now(), disk.Available, disk.Total, disk.Total - disk.Available, disk.FreeInodes, disk.Inodes, disk.Inodes - disk.FreeInodes}
}

// part describes something that takes so much of this disk.
func (d diskStats) part(used int64) *diskStats {
	d.UsedBytes, d.InodesUsed = used, 0
	return &d
}

// persistentStats has the last figures of a pod's volumes whose data lies outside it.
func (s *Server) persistentStats(pod *corev1.Pod) (all []volumeStats) {
	for _, volume := range volumes.Used(pod) {
		if usage, known := s.Pods.Persistent.Usage(pod, volume); known {
			stats := volumeStats{diskStats: diskOf(usage.Disk), Name: volume.Name}
			stats.Time, stats.UsedBytes = metav1.NewTime(usage.At), usage.Used
			if claim := persistent.ClaimName(pod, volume); claim != "" {
				stats.Claim = &claimReference{claim, pod.Namespace}
			}
			all = append(all, stats)
		}
	}
	return all
}

// walks keeps what pods' files were last found to take.
type walks struct {
	mu    sync.Mutex
	byPod map[string]walk
}

type walk struct {
	pods.DiskUsage
	at, staleAt time.Time
}

func (s *Server) addDisks(all *summary) {
	s.walks.mu.Lock()
	defer s.walks.mu.Unlock()
	current := map[string]walk{}
	for i := range all.Pods {
		pod := &all.Pods[i]
		last := s.walks.byPod[pod.PodRef.UID]
		if began := time.Now(); began.After(last.staleAt) {
			usage, err := pod.running.MeasureDisk()
			if err != nil {
				slog.Warn("measure pod's disk use", "namespace", pod.PodRef.Namespace, "pod", pod.PodRef.Name, "error", err)
			}
			last = walk{usage, began, time.Now().Add(time.Since(began) * walkRestFactor)}
		}
		current[pod.PodRef.UID] = last
		disk := all.Node.Fs
		disk.Time = metav1.NewTime(last.at)
		pod.addDisk(disk, last.DiskUsage)
	}
	s.walks.byPod = current
}

func (p *podStats) addDisk(node diskStats, used pods.DiskUsage) {
	p.EphemeralStorage = node.part(used.Total)
	for i := range p.Containers {
		container := &p.Containers[i]
		container.Rootfs, container.Logs = node.part(used.Writable[container.Name]), node.part(used.Logs[container.Name])
	}
	for _, volume := range volumes.Used(p.running.Pod) {
		if volume.EmptyDir == nil && !volumes.Projected(volume) {
			continue
		}
		path := p.running.VolumePath(volume)
		disk, err := machine.ReadDisk(path)
		stats := *diskOf(disk).part(disk.Total - disk.Available) // an emptyDir in memory has its file system to itself
		if bytes, onDisk := used.Volumes[volume.Name]; onDisk {
			stats.UsedBytes = bytes
		} else if err == nil && volume.EmptyDir == nil {
			stats.UsedBytes, err = mounts.Usage(path)
		}
		if err == nil { // or it has not been set up yet
			p.Volumes = append(p.Volumes, volumeStats{diskStats: stats, Name: volume.Name})
		}
	}
}
