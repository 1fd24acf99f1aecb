package machine

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"skiff/agent/cgroups"
)

// MemoryReserve is the memory, in bytes, that pods may not ask for. With less free, pods are evicted.
const MemoryReserve = 100 << 20

// PodMemory is the most that pods can take together. It lies beyond what they
// may ask for, so that eviction comes before the kernel's killing.
func PodMemory(allocatable corev1.ResourceList) int64 {
	return allocatable.Memory().Value() + MemoryReserve
}

// Memory is in bytes. Available counts the cache that the kernel can give up.
type Memory struct{ Total, Available, Free int64 }

// ReadMemory measures the machine's memory, or that of the container which the node is in.
func ReadMemory() (memory Memory, err error) {
	text, err := os.ReadFile("/proc/meminfo")
	fields := map[string]*int64{"MemTotal": &memory.Total, "MemAvailable": &memory.Available, "MemFree": &memory.Free}
	for line := range strings.Lines(string(text)) {
		if name, value, _ := strings.Cut(line, ":"); fields[name] != nil && err == nil {
			_, err = fmt.Sscan(value, fields[name])
			*fields[name] <<= 10
		}
	}
	limit := ownLimit()
	if err != nil || limit >= memory.Total {
		return memory, err
	}
	used, err := cgroups.Measure("/")
	left := func(onMachine, taken int64) int64 { return min(onMachine, max(limit-taken, 0)) }
	return Memory{limit, left(memory.Available, used.WorkingSetBytes), left(memory.Free, used.MemoryBytes)}, err
}

// ownLimit is the memory limit of the topmost cgroup that the node can see.
func ownLimit() int64 {
	path := "/sys/fs/cgroup/memory/memory.limit_in_bytes"
	if cgroups.Unified() {
		path = "/sys/fs/cgroup/memory.max"
	}
	limit := int64(math.MaxInt64)
	_ = scan(path, "%d", &limit) // with no limit, the file is missing or says "max"
	return limit
}

// readHugePages lists the huge pages that have been set aside, if pods' use of them can be limited.
func readHugePages() (all corev1.ResourceList, total int64, err error) {
	controllers, _ := os.ReadFile("/sys/fs/cgroup/cgroup.controllers") // cgroup v1 has a mount instead
	if _, err := os.Stat("/sys/fs/cgroup/hugetlb"); err != nil && !slices.Contains(strings.Fields(string(controllers)), "hugetlb") {
		return nil, 0, nil
	}
	pools, err := filepath.Glob("/sys/kernel/mm/hugepages/hugepages-*kB")
	all = corev1.ResourceList{}
	for _, pool := range pools {
		var kilobytes, count int64
		if _, err = fmt.Sscanf(filepath.Base(pool), "hugepages-%dkB", &kilobytes); err == nil {
			err = scan(pool+"/nr_hugepages", "%d", &count)
		}
		if err != nil {
			return nil, 0, err
		}
		if size := kilobytes << 10; count > 0 {
			name := corev1.ResourceHugePagesPrefix + resource.NewQuantity(size, resource.BinarySI).String()
			all[corev1.ResourceName(name)] = *resource.NewQuantity(size*count, resource.BinarySI)
			total += size * count
		}
	}
	return all, total, err
}
