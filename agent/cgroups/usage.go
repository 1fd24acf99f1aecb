package cgroups

import (
	"errors"

	"github.com/opencontainers/cgroups/fscommon"
)

// Usage is what a group and those below it use.
type Usage struct {
	// CPUNanoseconds is since the group was made.
	CPUNanoseconds int64
	MemoryBytes    int64
	// WorkingSetBytes leaves out the cache that has not been used of late.
	WorkingSetBytes int64
}

// Measure reads a group's usage.
func Measure(group string) (Usage, error) {
	cpuDir, cpuErr := controllerDir("cpuacct", group)
	memoryDir, memoryErr := controllerDir("memory", group)
	if err := errors.Join(cpuErr, memoryErr); err != nil {
		return Usage{}, err
	}
	var cpu, memory, inactive uint64
	var inactiveErr error
	if Unified() {
		cpu, cpuErr = fscommon.GetValueByKey(cpuDir, "cpu.stat", "usage_usec")
		cpu *= 1000
		memory, memoryErr = fscommon.GetCgroupParamUint(memoryDir, "memory.current")
		inactive, inactiveErr = fscommon.GetValueByKey(memoryDir, "memory.stat", "inactive_file")
	} else {
		cpu, cpuErr = fscommon.GetCgroupParamUint(cpuDir, "cpuacct.usage")
		memory, memoryErr = fscommon.GetCgroupParamUint(memoryDir, "memory.usage_in_bytes")
		inactive, inactiveErr = fscommon.GetValueByKey(memoryDir, "memory.stat", "total_inactive_file")
	}
	return Usage{int64(cpu), int64(memory), int64(memory - min(inactive, memory))}, errors.Join(cpuErr, memoryErr, inactiveErr)
}
