package criserver

import (
	"context"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cgroups"
)

func count[T int64 | uint64](value T) *runtimeapi.UInt64Value {
	return &runtimeapi.UInt64Value{Value: uint64(value)}
}

// measure returns nothing for a group that is not there, or no longer.
func measure(group string) (*runtimeapi.CpuUsage, *runtimeapi.MemoryUsage) {
	used, err := cgroups.Measure(group)
	if err != nil {
		return nil, nil
	}
	now := time.Now().UnixNano()
	return &runtimeapi.CpuUsage{Timestamp: now, UsageCoreNanoSeconds: count(used.CPUNanoseconds)},
		&runtimeapi.MemoryUsage{Timestamp: now, UsageBytes: count(used.MemoryBytes), WorkingSetBytes: count(used.WorkingSetBytes), RssBytes: count(used.ResidentBytes)}
}

func (s *Server) containerStats(c *container) *runtimeapi.ContainerStats {
	config := s.configOf(c)
	stats := &runtimeapi.ContainerStats{Attributes: &runtimeapi.ContainerAttributes{Id: c.id, Metadata: config.Metadata, Labels: config.Labels, Annotations: config.Annotations}}
	if run := s.runOf(c); run.ID != "" && run.Exit == nil {
		stats.Cpu, stats.Memory = measure(run.Cgroup)
		if used, err := s.runtime.WritableBytes(c.id); err == nil {
			stats.WritableLayer = s.diskUsage(used)
		}
	}
	return stats
}

func (s *Server) diskUsage(bytes int64) *runtimeapi.FilesystemUsage {
	return &runtimeapi.FilesystemUsage{Timestamp: time.Now().UnixNano(), FsId: &runtimeapi.FilesystemIdentifier{Mountpoint: s.ImagesDir}, UsedBytes: count(bytes)}
}

func (s *Server) statsOf(chosen []*container) (all []*runtimeapi.ContainerStats) {
	for _, c := range chosen {
		all = append(all, s.containerStats(c))
	}
	return all
}

// ContainerStats implements the RuntimeService.
func (s *Server) ContainerStats(_ context.Context, request *runtimeapi.ContainerStatsRequest) (*runtimeapi.ContainerStatsResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ContainerStatsResponse{Stats: s.containerStats(c)}, nil
}

// ListContainerStats implements the RuntimeService.
func (s *Server) ListContainerStats(_ context.Context, request *runtimeapi.ListContainerStatsRequest) (*runtimeapi.ListContainerStatsResponse, error) {
	filter := request.Filter
	return &runtimeapi.ListContainerStatsResponse{Stats: s.statsOf(s.chooseContainers(filter.GetId(), filter.GetPodSandboxId(), filter.GetLabelSelector()))}, nil
}

func (s *Server) sandboxStats(box *sandbox) *runtimeapi.PodSandboxStats {
	used := &runtimeapi.LinuxPodSandboxStats{Containers: s.statsOf(s.chooseContainers("", box.id, nil))}
	used.Cpu, used.Memory = measure(box.cgroup())
	if traffic, err := s.runtime.Traffic(box.id); err == nil { // on the host's network it has none of its own
		used.Network = &runtimeapi.NetworkUsage{Timestamp: time.Now().UnixNano(), DefaultInterface: &runtimeapi.NetworkInterfaceUsage{
			Name: "eth0", RxBytes: count(traffic.Received.Bytes), RxErrors: count(traffic.Received.Errors), TxBytes: count(traffic.Sent.Bytes), TxErrors: count(traffic.Sent.Errors),
		}}
	}
	config := box.config
	return &runtimeapi.PodSandboxStats{Linux: used, Attributes: &runtimeapi.PodSandboxAttributes{Id: box.id, Metadata: config.Metadata, Labels: config.Labels, Annotations: config.Annotations}}
}

// PodSandboxStats implements the RuntimeService.
func (s *Server) PodSandboxStats(_ context.Context, request *runtimeapi.PodSandboxStatsRequest) (*runtimeapi.PodSandboxStatsResponse, error) {
	box, err := s.findSandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.PodSandboxStatsResponse{Stats: s.sandboxStats(box)}, nil
}

// ListPodSandboxStats implements the RuntimeService.
func (s *Server) ListPodSandboxStats(_ context.Context, request *runtimeapi.ListPodSandboxStatsRequest) (*runtimeapi.ListPodSandboxStatsResponse, error) {
	answer := &runtimeapi.ListPodSandboxStatsResponse{}
	for _, box := range s.chooseSandboxes(request.Filter.GetId(), request.Filter.GetLabelSelector()) {
		answer.Stats = append(answer.Stats, s.sandboxStats(box))
	}
	return answer, nil
}
