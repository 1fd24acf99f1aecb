package cgroups

import (
	"fmt"

	"github.com/opencontainers/cgroups"
)

// Usage is what a group and those below it use. Counts are since it was made.
type Usage struct {
	CPUNanoseconds int64
	// Periods are those of a CPU quota in which it ran.
	Periods, ThrottledPeriods, ThrottledNanoseconds int64

	MemoryBytes, ResidentBytes, CacheBytes int64
	// WorkingSetBytes leaves out the cache that has not been used of late.
	WorkingSetBytes int64
}

// Measure reads a group's usage.
func Measure(group string) (Usage, error) {
	manager, err := manager(group)
	if err != nil {
		return Usage{}, err
	}
	if !manager.Exists() {
		return Usage{}, fmt.Errorf("there is no cgroup %s", group)
	}
	stats, err := manager.Stats(&cgroups.StatsOptions{Controllers: cgroups.CPU | cgroups.Memory})
	if err != nil {
		return Usage{}, err
	}
	detail, total, throttling := stats.MemoryStats.Stats, stats.MemoryStats.Usage.Usage, stats.CpuStats.ThrottlingData
	resident, cache, inactive := detail["total_rss"], detail["total_cache"], detail["total_inactive_file"]
	if Unified() {
		resident, cache, inactive = detail["anon"], detail["file"], detail["inactive_file"]
	}
	return Usage{
		CPUNanoseconds: int64(stats.CpuStats.CpuUsage.TotalUsage),
		Periods:        int64(throttling.Periods), ThrottledPeriods: int64(throttling.ThrottledPeriods), ThrottledNanoseconds: int64(throttling.ThrottledTime),
		MemoryBytes: int64(total), ResidentBytes: int64(resident), CacheBytes: int64(cache), WorkingSetBytes: int64(total - min(inactive, total)),
	}, nil
}
