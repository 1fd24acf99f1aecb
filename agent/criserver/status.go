package criserver

import (
	"cmp"
	"context"
	"path/filepath"
	"slices"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func (s *Server) containerStatus(c *container) *runtimeapi.ContainerStatus {
	config, run := s.configOf(c), s.runOf(c)
	told := &runtimeapi.ContainerStatus{
		Id: c.id, Metadata: config.Metadata, CreatedAt: c.createdAt.UnixNano(), Image: config.Image, ImageId: c.imageID, ImageRef: cmp.Or(run.ImageRef, c.imageID),
		Labels: config.Labels, Annotations: config.Annotations, Mounts: config.Mounts, StopSignal: config.StopSignal,
		Resources: &runtimeapi.ContainerResources{Linux: config.Linux.GetResources()},
	}
	if c.box.config.LogDirectory != "" && config.LogPath != "" {
		told.LogPath = filepath.Join(c.box.config.LogDirectory, config.LogPath)
	}
	if !run.StartedAt.IsZero() {
		told.State, told.StartedAt = runtimeapi.ContainerState_CONTAINER_RUNNING, run.StartedAt.UnixNano()
	}
	if exit := run.Exit; exit != nil {
		told.State, told.FinishedAt = runtimeapi.ContainerState_CONTAINER_EXITED, exit.At.UnixNano()
		told.ExitCode, told.Reason, told.Message = exit.Code, exit.Reason, exit.Message
	}
	if user := run.User; user != nil {
		told.User = &runtimeapi.ContainerUser{Linux: &runtimeapi.LinuxContainerUser{Uid: user.UID, Gid: user.GID, SupplementalGroups: user.Groups}}
	}
	return told
}

func (s *Server) statusesIn(box *sandbox) (all []*runtimeapi.ContainerStatus) {
	for _, c := range s.chooseContainers("", box.id, nil) {
		all = append(all, s.containerStatus(c))
	}
	return all
}

// ContainerStatus implements the RuntimeService.
func (s *Server) ContainerStatus(_ context.Context, request *runtimeapi.ContainerStatusRequest) (*runtimeapi.ContainerStatusResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ContainerStatusResponse{Status: s.containerStatus(c)}, nil
}

func (s *Server) chooseContainers(id, sandboxID string, labels map[string]string) []*container {
	return slices.DeleteFunc(listOf(s, s.containers), func(c *container) bool {
		return !strings.HasPrefix(c.id, id) || !strings.HasPrefix(c.box.id, sandboxID) || !hasLabels(s.configOf(c).Labels, labels)
	})
}

// ListContainers implements the RuntimeService.
func (s *Server) ListContainers(_ context.Context, request *runtimeapi.ListContainersRequest) (*runtimeapi.ListContainersResponse, error) {
	answer, filter := &runtimeapi.ListContainersResponse{}, request.Filter
	for _, c := range s.chooseContainers(filter.GetId(), filter.GetPodSandboxId(), filter.GetLabelSelector()) {
		if told := s.containerStatus(c); filter.GetState() == nil || filter.State.State == told.State {
			answer.Containers = append(answer.Containers, &runtimeapi.Container{
				Id: told.Id, PodSandboxId: c.box.id, Metadata: told.Metadata, State: told.State, CreatedAt: told.CreatedAt,
				Image: told.Image, ImageRef: told.ImageRef, ImageId: told.ImageId, Labels: told.Labels, Annotations: told.Annotations,
			})
		}
	}
	return answer, nil
}
