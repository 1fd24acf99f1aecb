package main

import (
	"context"
	"errors"
	"time"

	"github.com/prometheus/procfs"

	"skiff/test/harness"
)

// usage is the total over a cluster's processes.
type usage struct {
	memory, written uint64 // bytes: proportional set size, and sent to a disk
	workloads       uint64 // the part of memory that pods' own programs take
	cpu             time.Duration
}

func (c *cluster) usage() (total usage, err error) {
	for pid, line := range harness.Processes() {
		if _, foreign := c.before[pid]; foreign {
			continue
		}
		process, err := procfs.NewProc(pid)
		if err != nil {
			continue // it was short-lived
		}
		memory, memoryErr := process.ProcSMapsRollup()
		disk, diskErr := process.IO()
		times, timesErr := process.Stat()
		if errors.Join(memoryErr, diskErr, timesErr) == nil {
			const tick = 10 * time.Millisecond
			total.memory, total.written = total.memory+memory.Pss, total.written+disk.WriteBytes
			if line == "/bin/hello" {
				total.workloads += memory.Pss
			}
			total.cpu += tick * time.Duration(int(times.UTime+times.STime)+times.CUTime+times.CSTime)
		}
	}
	if total.memory == 0 {
		return total, errors.New("none of the cluster's processes can be seen from here")
	}
	return total, nil
}

func (m *measurement) idle(ctx context.Context, c *cluster) error {
	after := func(wait time.Duration) (usage, error) {
		select {
		case <-time.After(wait):
			return c.usage()
		case <-ctx.Done():
			return usage{}, ctx.Err()
		}
	}
	first, err := after(settling)
	if err != nil {
		return err
	}
	last, err := after(*idleFor)
	if err != nil {
		return err
	}
	m.record(idleMemory, float64(last.memory)/(1<<20))
	m.record(idleCPU, float64((last.cpu-first.cpu).Milliseconds())/idleFor.Minutes())
	m.record(idleWrites, float64(last.written-first.written)/(1<<10)/idleFor.Minutes())
	return nil
}
