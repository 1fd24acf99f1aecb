package cgroups

import (
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/opencontainers/cgroups"
	corev1 "k8s.io/api/core/v1"
)

const (
	// CPUPeriod is the time, in microseconds, that a CPU quota is a part of.
	CPUPeriod = 100_000

	minShares, maxShares = 2, 262_144
	minQuota             = 1000
)

// Limits is what a pod or container is promised and allowed. Zero is no limit.
type Limits struct {
	RequestedMilliCPU int64
	MilliCPU          int64
	MemoryBytes       int64
	// HugePages is in bytes, by sizes such as 2MB. Here zero allows none.
	HugePages map[string]uint64
}

// Shares is the CPU weight, in cgroup v1's units.
func (l Limits) Shares() int64 {
	return min(max(min(l.RequestedMilliCPU, maxShares)*1024/1000, minShares), maxShares)
}

// Quota is the CPU time allowed in each CPUPeriod, or zero for any.
func (l Limits) Quota() int64 {
	if l.MilliCPU == 0 {
		return 0
	}
	return max(l.MilliCPU*CPUPeriod/1000, minQuota)
}

// Tree is the hierarchy of QoS classes and pods.
type Tree struct {
	podMaxPIDs int64

	mu sync.Mutex
	// burstableCPU holds each Burstable pod's request; the class weighs their sum.
	burstableCPU map[string]int64
}

// NewTree makes the top groups for a node that offers so much to pods.
func NewTree(milliCPU, memoryBytes, podMaxPIDs int64) (*Tree, error) {
	// Pods together cannot take the last process numbers from the node's own daemons.
	var pids int64
	text, err := os.ReadFile("/proc/sys/kernel/pid_max")
	if err == nil {
		_, err = fmt.Sscan(string(text), &pids)
	}
	if err != nil {
		return nil, err
	}
	if err := create(Root(), Limits{RequestedMilliCPU: milliCPU, MemoryBytes: memoryBytes}, pids/10*9); err != nil {
		return nil, err
	}
	err = errors.Join(create(monitors(), Limits{RequestedMilliCPU: 1000}, 0), create(burstable(), Limits{}, 0), create(bestEffort(), Limits{}, 0))
	return &Tree{podMaxPIDs: podMaxPIDs, burstableCPU: map[string]int64{}}, err
}

// AddPod makes a pod's group. It is safe to repeat.
func (t *Tree) AddPod(uid string, class corev1.PodQOSClass, limits Limits) error {
	if err := create(PodGroup(uid, class), limits, t.podMaxPIDs); err != nil || class != corev1.PodQOSBurstable {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.burstableCPU[uid] = limits.RequestedMilliCPU
	return t.weighBurstable()
}

// RemovePod kills what is left in a pod's group and deletes it.
func (t *Tree) RemovePod(uid string) error {
	for _, class := range []corev1.PodQOSClass{corev1.PodQOSGuaranteed, corev1.PodQOSBurstable, corev1.PodQOSBestEffort} {
		if err := Remove(PodGroup(uid, class)); err != nil {
			return err
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, found := t.burstableCPU[uid]; !found {
		return nil
	}
	delete(t.burstableCPU, uid)
	return t.weighBurstable()
}

func (t *Tree) weighBurstable() error {
	var sum int64
	for _, request := range t.burstableCPU {
		sum += request
	}
	return create(burstable(), Limits{RequestedMilliCPU: sum}, 0)
}

func create(group string, limits Limits, maxPIDs int64) error {
	resources := &cgroups.Resources{SkipDevices: true, Memory: limits.MemoryBytes, CpuShares: uint64(limits.Shares())}
	resources.CpuWeight = cgroups.ConvertCPUSharesToCgroupV2Value(resources.CpuShares)
	if quota := limits.Quota(); quota > 0 {
		resources.CpuQuota, resources.CpuPeriod = quota, CPUPeriod
	}
	for size, limit := range limits.HugePages {
		resources.HugetlbLimit = append(resources.HugetlbLimit, &cgroups.HugepageLimit{Pagesize: size, Limit: limit})
	}
	if maxPIDs > 0 {
		resources.PidsLimit = &maxPIDs
	}
	return set(group, resources)
}

func set(group string, resources *cgroups.Resources) error {
	const noProcess = -1
	manager, err := keeper(group)
	if err == nil {
		err = manager.Apply(noProcess)
	}
	if err == nil {
		err = manager.Set(resources)
	}
	if err != nil {
		return fmt.Errorf("set up cgroup %s: %w", group, err)
	}
	return nil
}
