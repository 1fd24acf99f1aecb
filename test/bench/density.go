package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/prometheus/procfs"

	"skiff/test/harness"
)

const fullNode = 250

// density fills a node, and divides the growth of all but the pods' own programs among them.
func (m *measurement) density(ctx context.Context, c *cluster) error {
	settled := func() (overhead, kernel uint64, err error) {
		select {
		case <-time.After(settling):
		case <-ctx.Done():
			return 0, 0, ctx.Err()
		}
		all, err := c.usage()
		kernel, kernelErr := kernelMemory()
		return all.memory - all.workloads, kernel, errors.Join(err, kernelErr)
	}
	if err := m.system.load(c.dir, m.archive); err != nil {
		return err
	}
	before, kernelBefore, err := settled()
	if err != nil {
		return err
	}
	if _, err := c.timeUntil(ctx, "full", fullNode, harness.PodReady, func() error { return c.deploy(ctx, "full", fullNode) }); err != nil {
		return err
	}
	after, kernelAfter, err := settled()
	if err != nil {
		return err
	}
	m.record(podOverhead, (float64(after)-float64(before))/fullNode/(1<<10))
	m.record(podKernel, (float64(kernelAfter)-float64(kernelBefore))/fullNode/(1<<10))
	return nil
}

// kernelMemory is what the whole machine's kernel holds and cannot give up.
func kernelMemory() (uint64, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return 0, err
	}
	info, err := proc.Meminfo()
	if err != nil {
		return 0, fmt.Errorf("measure the kernel: %w", err)
	}
	return *info.SUnreclaimBytes + *info.KernelStackBytes + *info.PageTablesBytes + *info.PercpuBytes, nil
}
