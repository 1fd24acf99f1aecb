package criserver

import (
	"context"
	"errors"
	"math"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/containers"
	"skiff/agent/cri"
	"skiff/agent/machine"
	"skiff/agent/mounts"
)

// container is only a record until it is started.
type container struct {
	id, imageID string
	box         *sandbox
	createdAt   time.Time

	// These change under the server's lock. The configuration is replaced, never altered.
	config *runtimeapi.ContainerConfig
	// failure is why it could not be started, if the runtime keeps no record of that.
	failure       *cri.Exit
	exitAnnounced bool
}

func (s *Server) findContainer(id string) (*container, error) {
	return lookUp(s, s.containers, "container", id)
}

func (s *Server) configOf(c *container) *runtimeapi.ContainerConfig {
	s.mu.Lock()
	defer s.mu.Unlock()
	return c.config
}

// runOf is the container as the runtime has it. It has no ID before it is started.
func (s *Server) runOf(c *container) cri.Container {
	for _, run := range s.runtime.Pod(c.box.id).Containers {
		if run.ID == c.id {
			return run
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.failure != nil {
		return cri.Container{ID: c.id, Exit: c.failure}
	}
	return cri.Container{}
}

// CreateContainer implements the RuntimeService.
func (s *Server) CreateContainer(_ context.Context, request *runtimeapi.CreateContainerRequest) (*runtimeapi.CreateContainerResponse, error) {
	box, err := s.findSandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	if err := validate(request.Config); err != nil {
		return nil, err
	}
	box.changing.Lock()
	defer box.changing.Unlock()
	if !s.runtime.Pod(box.id).Sandbox.Ready {
		return nil, status.Errorf(codes.FailedPrecondition, "sandbox %s is not running", box.id)
	}
	for _, other := range s.chooseContainers("", box.id, nil) {
		if proto.Equal(s.configOf(other).Metadata, request.Config.Metadata) {
			return nil, status.Errorf(codes.AlreadyExists, "container %s has that name and attempt", other.id)
		}
	}
	s.imageUse.RLock()
	defer s.imageUse.RUnlock()
	image, found := s.findImage(request.Config.Image.GetImage())
	if !found {
		return nil, status.Errorf(codes.NotFound, "image %q is not on this node", request.Config.Image.GetImage())
	}
	c := &container{id: containers.NewID(), imageID: image.ID, box: box, createdAt: time.Now(), config: request.Config}
	if err := s.saveContainer(c); err != nil {
		return nil, err
	}
	s.mu.Lock()
	s.containers[c.id] = c
	s.mu.Unlock()
	s.announce(box, c.id, runtimeapi.ContainerEventType_CONTAINER_CREATED_EVENT)
	return &runtimeapi.CreateContainerResponse{ContainerId: c.id}, nil
}

// validate refuses what the CRI forbids, and what the runtime would not honour.
func validate(config *runtimeapi.ContainerConfig) error {
	security := config.GetLinux().GetSecurityContext()
	switch {
	case config.GetMetadata().GetName() == "" || config.Metadata.Name == containers.InitName:
		return invalid("a container needs a name, and %s is taken", containers.InitName)
	case security.GetRunAsGroup() != nil && security.RunAsUser == nil && security.RunAsUsername == "":
		return invalid("run_as_group needs run_as_user or run_as_username")
	case len(security.GetCapabilities().GetAddAmbientCapabilities()) > 0:
		return invalid("ambient capabilities are not supported")
	case proto.Size(security.GetSelinuxOptions()) > 0 && machine.HasSELinux():
		return invalid("SELinux labels are not supported")
	}
	if _, err := containers.LocalAppArmorProfile(appArmorOf(security)); err != nil {
		return invalid("%v", err)
	}
	for _, mount := range config.Mounts {
		if mount.RecursiveReadOnly && (!mount.Readonly || mount.Propagation != runtimeapi.MountPropagation_PROPAGATION_PRIVATE) {
			return invalid("mount %s: recursive_read_only needs readonly, and private propagation", mount.ContainerPath)
		}
	}
	return nil
}

// appArmorOf also reads the older field, which is all that some clients set.
func appArmorOf(security *runtimeapi.LinuxContainerSecurityContext) *runtimeapi.SecurityProfile {
	switch name := security.GetApparmorProfile(); { //nolint:staticcheck // see above
	case security.GetApparmor() != nil || name == "" || name == "runtime/default":
		return security.GetApparmor()
	case name == "unconfined":
		return &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined}
	default:
		return &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Localhost, LocalhostRef: name}
	}
}

// complete returns the configuration with the CRI's defaults spelt out, as pod workers do.
func (s *Server) complete(c *container) *runtimeapi.ContainerConfig {
	config := &runtimeapi.ContainerConfig{Linux: &runtimeapi.LinuxContainerConfig{
		SecurityContext: &runtimeapi.LinuxContainerSecurityContext{NamespaceOptions: &runtimeapi.NamespaceOption{}},
	}}
	proto.Merge(config, s.configOf(c))
	config.Image.Image, config.Annotations = c.imageID, nil
	security := config.Linux.SecurityContext
	if security.Seccomp == nil {
		security.Seccomp = &runtimeapi.SecurityProfile{ProfileType: runtimeapi.SecurityProfile_Unconfined}
	}
	security.Apparmor = appArmorOf(security)
	if security.NamespaceOptions.Pid == runtimeapi.NamespaceMode_POD {
		security.NamespaceOptions.Pid = c.box.namespaces().GetPid()
	}
	for _, mount := range config.Mounts {
		if mount.Image != nil {
			if image, found := s.findImage(mount.Image.Image); found {
				mount.Image.Image = image.ID
			}
		}
	}
	for _, name := range etcFiles {
		if !slices.ContainsFunc(config.Mounts, func(own *runtimeapi.Mount) bool { return filepath.Join("/", own.ContainerPath) == "/etc/"+name }) {
			config.Mounts = append(config.Mounts, &runtimeapi.Mount{HostPath: filepath.Join(s.sandboxDir(c.box.id), name), ContainerPath: "/etc/" + name, Readonly: security.ReadonlyRootfs})
		}
	}
	return config
}

// StartContainer implements the RuntimeService.
func (s *Server) StartContainer(ctx context.Context, request *runtimeapi.StartContainerRequest) (*runtimeapi.StartContainerResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	c.box.changing.Lock()
	defer c.box.changing.Unlock()
	if _, err := s.findContainer(c.id); err != nil {
		return nil, err
	}
	if s.runOf(c).ID != "" {
		return nil, status.Errorf(codes.FailedPrecondition, "container %s has been started before", c.id)
	}
	s.imageUse.RLock()
	defer s.imageUse.RUnlock()
	run, err := s.runtime.RunContainerAs(context.WithoutCancel(ctx), c.id, c.box.id, s.complete(c))
	if err != nil {
		s.mu.Lock()
		c.failure = &cri.Exit{At: time.Now(), Code: cri.StartErrorCode, Reason: cri.ReasonStartError, Message: err.Error()}
		s.mu.Unlock()
		err = errors.Join(err, s.saveContainer(c))
	} else if run.Exit != nil {
		err = errors.New(run.Exit.Message)
	}
	if err != nil {
		s.announceExits(c.box.id)
		return nil, err
	}
	s.announce(c.box, c.id, runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT)
	return &runtimeapi.StartContainerResponse{}, nil
}

// StopContainer implements the RuntimeService.
func (s *Server) StopContainer(ctx context.Context, request *runtimeapi.StopContainerRequest) (*runtimeapi.StopContainerResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err == nil {
		err = s.runtime.StopContainer(ctx, c.id, seconds(request.Timeout))
	}
	return &runtimeapi.StopContainerResponse{}, ignoreGone(err)
}

func seconds(count int64) time.Duration {
	return time.Duration(min(count, math.MaxInt32)) * time.Second
}

// RemoveContainer implements the RuntimeService.
func (s *Server) RemoveContainer(ctx context.Context, request *runtimeapi.RemoveContainerRequest) (*runtimeapi.RemoveContainerResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return &runtimeapi.RemoveContainerResponse{}, ignoreGone(err)
	}
	c.box.changing.Lock()
	defer c.box.changing.Unlock()
	// The record goes first, or after a crash the container would show as never started.
	if err := mounts.Remove(s.containerPath(c)); err != nil {
		return nil, err
	}
	if err := s.runtime.RemoveContainer(ctx, c.id); err != nil {
		return nil, err
	}
	s.mu.Lock()
	delete(s.containers, c.id)
	s.mu.Unlock()
	s.announce(c.box, c.id, runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT)
	return &runtimeapi.RemoveContainerResponse{}, nil
}

// UpdateContainerResources implements the RuntimeService.
func (s *Server) UpdateContainerResources(ctx context.Context, request *runtimeapi.UpdateContainerResourcesRequest) (*runtimeapi.UpdateContainerResourcesResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	c.box.changing.Lock()
	defer c.box.changing.Unlock()
	// What the request leaves out stays as it is.
	config := proto.CloneOf(s.configOf(c))
	if resources := config.Linux.GetResources(); resources != nil && len(request.Linux.GetHugepageLimits()) > 0 {
		resources.HugepageLimits = nil
	}
	proto.Merge(config, &runtimeapi.ContainerConfig{Linux: &runtimeapi.LinuxContainerConfig{Resources: request.Linux}})
	if s.runOf(c).ID != "" {
		if err := s.runtime.UpdateContainer(ctx, c.id, config.Linux.Resources, nil); err != nil {
			return nil, err
		}
	}
	s.mu.Lock()
	c.config = config
	s.mu.Unlock()
	return &runtimeapi.UpdateContainerResourcesResponse{}, s.saveContainer(c)
}

// ReopenContainerLog implements the RuntimeService.
func (s *Server) ReopenContainerLog(ctx context.Context, request *runtimeapi.ReopenContainerLogRequest) (*runtimeapi.ReopenContainerLogResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.ReopenContainerLogResponse{}, s.runtime.ReopenLog(ctx, c.id)
}
