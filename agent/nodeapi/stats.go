package nodeapi

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/agent/cgroups"
	"skiff/agent/machine"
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
	Fs diskStats `json:"fs"`
}

type podStats struct {
	PodRef struct {
		Name      string `json:"name"`
		Namespace string `json:"namespace"`
		UID       string `json:"uid"`
	} `json:"podRef"`
	StartTime  *metav1.Time     `json:"startTime"`
	Containers []containerStats `json:"containers"`
	usage
}

type containerStats struct {
	Name      string      `json:"name"`
	StartTime metav1.Time `json:"startTime"`
	usage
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
	} `json:"memory"`
}

type diskStats struct {
	Time           metav1.Time `json:"time"`
	AvailableBytes int64       `json:"availableBytes"`
	CapacityBytes  int64       `json:"capacityBytes"`
	UsedBytes      int64       `json:"usedBytes"`
}

const (
	// A rate is taken over the time since an earlier request, if that is between these.
	shortestWindow, longestWindow = 250 * time.Millisecond, 2 * time.Minute
)

// rates turns CPU times into rates without measuring while nobody asks.
type rates struct {
	mu   sync.Mutex
	last summary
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

func (s *Server) summary(w http.ResponseWriter, _ *http.Request) (err error) {
	s.rates.mu.Lock()
	defer s.rates.mu.Unlock()
	before := s.rates.last
	if time.Since(before.Node.CPU.Time.Time) > longestWindow {
		if before, err = s.measure(); err != nil {
			return err
		}
	}
	time.Sleep(time.Until(before.Node.CPU.Time.Add(shortestWindow)))
	now, err := s.measure()
	if err != nil {
		return err
	}
	earlier := map[string]int64{}
	before.each(func(key string, u *usage) { earlier[key] = u.CPU.UsageCoreNanoSeconds })
	window := now.Node.CPU.Time.Sub(before.Node.CPU.Time.Time).Seconds()
	now.each(func(key string, u *usage) {
		u.CPU.UsageNanoCores = int64(float64(max(u.CPU.UsageCoreNanoSeconds-earlier[key], 0)) / window)
	})
	s.rates.last = now
	return writeJSON(w, now)
}

func usageOf(measured cgroups.Usage) (u usage) {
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
		usage:    usageOf(cgroups.Usage{CPUNanoseconds: cpu, MemoryBytes: memory.Total - memory.Free, WorkingSetBytes: memory.Total - memory.Available}),
		Fs:       diskStats{metav1.Now(), disk.Available, disk.Total, disk.Total - disk.Available},
	}}
	all.Node.Memory.AvailableBytes = memory.Available
	// A pod or container that cannot be measured has not started, or has just ended.
	for _, running := range s.Pods.Running() {
		group := translate.Cgroup(running.Pod)
		measured, err := cgroups.Measure(group)
		if err != nil {
			continue
		}
		pod := podStats{StartTime: running.Pod.Status.StartTime, usage: usageOf(measured)}
		pod.PodRef.Name, pod.PodRef.Namespace, pod.PodRef.UID = running.Pod.Name, running.Pod.Namespace, string(running.Pod.UID)
		for _, run := range running.Containers {
			if measured, err := cgroups.Measure(group + "/" + run.ID); err == nil {
				pod.Containers = append(pod.Containers, containerStats{run.Name, metav1.NewTime(run.StartedAt), usageOf(measured)})
			}
		}
		all.Pods = append(all.Pods, pod)
	}
	return all, errors.Join(cpuErr, memoryErr, diskErr)
}

// resourceMetrics is what metrics-server reads, in Prometheus' text format.
func (s *Server) resourceMetrics(w http.ResponseWriter, _ *http.Request) error {
	all, err := s.measure()
	if err != nil {
		return err
	}
	families := map[string][]string{}
	add := func(name, labels string, value float64, at metav1.Time) {
		families[name] = append(families[name], fmt.Sprintf("%s%s %g %d\n", name, labels, value, at.UnixMilli()))
	}
	addUsage := func(scope, labels string, u usage) {
		add(scope+"_cpu_usage_seconds_total", labels, float64(u.CPU.UsageCoreNanoSeconds)/1e9, u.CPU.Time)
		add(scope+"_memory_working_set_bytes", labels, float64(u.Memory.WorkingSetBytes), u.Memory.Time)
	}
	addUsage("node", "", all.Node.usage)
	for _, pod := range all.Pods {
		podLabels := fmt.Sprintf("namespace=%q,pod=%q", pod.PodRef.Namespace, pod.PodRef.Name)
		addUsage("pod", "{"+podLabels+"}", pod.usage)
		for _, container := range pod.Containers {
			labels := fmt.Sprintf("{container=%q,%s}", container.Name, podLabels)
			addUsage("container", labels, container.usage)
			add("container_start_time_seconds", labels, float64(container.StartTime.UnixNano())/1e9, container.CPU.Time)
		}
	}
	var text strings.Builder
	for _, name := range slices.Sorted(maps.Keys(families)) {
		kind := "gauge"
		if strings.HasSuffix(name, "_total") {
			kind = "counter"
		}
		fmt.Fprintf(&text, "# TYPE %s %s\n%s", name, kind, strings.Join(families[name], ""))
	}
	w.Header().Set("Content-Type", "text/plain; version=0.0.4")
	return write(w, text.String())
}
