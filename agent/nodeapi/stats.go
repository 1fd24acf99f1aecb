package nodeapi

import (
	"errors"
	"net/http"
	"strconv"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/agent/cgroups"
	"skiff/agent/cri"
	"skiff/agent/machine"
	"skiff/agent/pods"
	"skiff/agent/translate"
)

// The types below are the part of the kubelet's Summary that is served.

type summary struct {
	Node nodeStats  `json:"node"`
	Pods []podStats `json:"pods"`
}

type nodeStats struct {
	NodeName string `json:"nodeName"`
	usage
	Fs      diskStats `json:"fs"`
	Runtime struct {
		ImageFs diskStats `json:"imageFs"`
	} `json:"runtime"`
	Rlimit struct {
		Time    metav1.Time `json:"time"`
		MaxPID  int64       `json:"maxpid"`
		Current int64       `json:"curproc"`
	} `json:"rlimit"`
}

type podStats struct {
	PodRef struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
		UID       string `json:"uid"`
	} `json:"podRef"`
	Network    *networkStats    `json:"network,omitempty"`
	StartTime  *metav1.Time     `json:"startTime"`
	Containers []containerStats `json:"containers"`
	usage
	Volumes          []volumeStats `json:"volume,omitempty"`
	EphemeralStorage *diskStats    `json:"ephemeral-storage,omitempty"`

	running pods.Running
}

type containerStats struct {
	Name      string      `json:"name"`
	StartTime metav1.Time `json:"startTime"`
	usage
	Rootfs *diskStats `json:"rootfs,omitempty"`
	Logs   *diskStats `json:"logs,omitempty"`

	run cri.Container
}

type usage struct {
	CPU struct {
		Time                 metav1.Time `json:"time"`
		UsageNanoCores       int64       `json:"usageNanoCores"`
		UsageCoreNanoSeconds int64       `json:"usageCoreNanoSeconds"`
	} `json:"cpu"`
	Memory struct {
		Time            metav1.Time `json:"time"`
		AvailableBytes  int64       `json:"availableBytes,omitempty"`
		UsageBytes      int64       `json:"usageBytes"`
		WorkingSetBytes int64       `json:"workingSetBytes"`
		RSSBytes        int64       `json:"rssBytes"`
	} `json:"memory"`

	group    string
	measured cgroups.Usage
}

type networkStats struct {
	Time    metav1.Time `json:"time"`
	Name    string      `json:"name"`
	RxBytes uint64      `json:"rxBytes"`
	TxBytes uint64      `json:"txBytes"`

	traffic cri.Traffic
}

const (
	// A rate is taken over the time since an earlier request, if that is between these.
	shortestWindow, longestWindow = 250 * time.Millisecond, 2 * time.Minute
)

// rates turns CPU times into rates without measuring while nobody asks.
type rates struct {
	mu sync.Mutex
	at time.Time
	// counters are the CPU times at that moment.
	counters map[string]int64
}

// each visits every measurement, with a key that lasts as long as its counter.
func (s *summary) each(visit func(key string, u *usage)) {
	visit("", &s.Node.usage)
	for i := range s.Pods {
		pod := &s.Pods[i]
		visit(pod.PodRef.UID, &pod.usage)
		for j := range pod.Containers {
			container := &pod.Containers[j]
			visit(pod.PodRef.UID+container.Name+container.StartTime.String(), &container.usage)
		}
	}
}

func (s *Server) summary(w http.ResponseWriter, r *http.Request) error {
	all, err := s.measureRates()
	if err != nil {
		return err
	}
	if brief, _ := strconv.ParseBool(r.URL.Query().Get("only_cpu_and_memory")); !brief { // it is usually absent
		s.addDisks(&all)
		s.Pods.Persistent.Measure()
		for i, pod := range all.Pods {
			all.Pods[i].Volumes = append(pod.Volumes, s.persistentStats(pod.running.Pod)...)
		}
	}
	return writeJSON(w, all)
}

func (s *Server) measureRates() (now summary, err error) {
	s.rates.mu.Lock()
	defer s.rates.mu.Unlock()
	if time.Since(s.rates.at) > longestWindow {
		if now, err = s.measure(); err != nil {
			return now, err
		}
		s.rates.note(&now)
	}
	time.Sleep(time.Until(s.rates.at.Add(shortestWindow)))
	if now, err = s.measure(); err != nil {
		return now, err
	}
	window := now.Node.CPU.Time.Sub(s.rates.at).Seconds()
	now.each(func(key string, u *usage) {
		u.CPU.UsageNanoCores = int64(float64(max(u.CPU.UsageCoreNanoSeconds-s.rates.counters[key], 0)) / window)
	})
	s.rates.note(&now)
	return now, nil
}

func (r *rates) note(now *summary) {
	r.at, r.counters = now.Node.CPU.Time.Time, map[string]int64{}
	now.each(func(key string, u *usage) { r.counters[key] = u.CPU.UsageCoreNanoSeconds })
}

func usageOf(group string, measured cgroups.Usage) (u usage) {
	u.group, u.measured, u.Memory.RSSBytes = group, measured, measured.ResidentBytes
	u.CPU.Time, u.CPU.UsageCoreNanoSeconds = metav1.Now(), measured.CPUNanoseconds
	u.Memory.Time, u.Memory.UsageBytes, u.Memory.WorkingSetBytes = u.CPU.Time, measured.MemoryBytes, measured.WorkingSetBytes
	return u
}

func (s *Server) measure() (summary, error) {
	cpu, cpuErr := machine.CPUNanoseconds()
	memory, memoryErr := machine.ReadMemory()
	disk, diskErr := machine.ReadDisk(s.DataDir)
	all := summary{Pods: []podStats{}, Node: nodeStats{
		NodeName: s.NodeName,
		usage:    usageOf("/", cgroups.Usage{CPUNanoseconds: cpu, MemoryBytes: memory.Total - memory.Free, WorkingSetBytes: memory.Total - memory.Available}),
		Fs:       diskOf(disk),
	}}
	all.Node.Memory.AvailableBytes = memory.Available
	tasks, tasksErr := machine.ReadTasks()
	all.Node.Rlimit.Time, all.Node.Rlimit.MaxPID, all.Node.Rlimit.Current = metav1.Now(), tasks.Limit, tasks.Running
	var imageBytes int64
	for _, image := range s.Images.List() {
		imageBytes += image.Size
	}
	all.Node.Runtime.ImageFs = *all.Node.Fs.part(imageBytes)
	// A pod or container that cannot be measured has not started, or has just ended.
	for _, running := range s.Pods.Running() {
		group := translate.Cgroup(running.Pod)
		measured, err := cgroups.Measure(group)
		if err != nil {
			continue
		}
		pod := podStats{StartTime: running.Pod.Status.StartTime, usage: usageOf(group, measured), running: running}
		pod.PodRef.Name, pod.PodRef.Namespace, pod.PodRef.UID = running.Pod.Name, running.Pod.Namespace, string(running.Pod.UID)
		for _, run := range running.Containers {
			if measured, err := cgroups.Measure(run.Cgroup); err == nil {
				pod.Containers = append(pod.Containers, containerStats{Name: run.Name, StartTime: metav1.NewTime(run.StartedAt), usage: usageOf(run.Cgroup, measured), run: run})
			}
		}
		if traffic, err := s.Runtime.Traffic(pod.PodRef.UID); err == nil && !running.Pod.Spec.HostNetwork {
			pod.Network = &networkStats{metav1.Now(), "eth0", traffic.Received.Bytes, traffic.Sent.Bytes, traffic}
		}
		all.Pods = append(all.Pods, pod)
	}
	return all, errors.Join(cpuErr, memoryErr, diskErr, tasksErr)
}
