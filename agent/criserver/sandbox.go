package criserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cgroups"
	"skiff/agent/containers"
	"skiff/agent/mounts"
)

type sandbox struct {
	id, handler string
	createdAt   time.Time
	config      *runtimeapi.PodSandboxConfig
	// changing orders the making, starting and removing of it and its containers.
	changing sync.Mutex
}

// cgroup is the client's, or else one of the server's own.
func (box *sandbox) cgroup() string {
	return cmp.Or(box.config.Linux.GetCgroupParent(), cgroups.PodGroup(box.id, corev1.PodQOSBestEffort))
}

func (box *sandbox) namespaces() *runtimeapi.NamespaceOption {
	return box.config.Linux.GetSecurityContext().GetNamespaceOptions()
}

func (s *Server) findSandbox(id string) (*sandbox, error) {
	return lookUp(s, s.sandboxes, "sandbox", id)
}

// RunPodSandbox implements the RuntimeService.
func (s *Server) RunPodSandbox(ctx context.Context, request *runtimeapi.RunPodSandboxRequest) (*runtimeapi.RunPodSandboxResponse, error) {
	if request.Config.GetMetadata() == nil {
		return nil, invalid("a sandbox needs metadata")
	}
	if parent := request.Config.Linux.GetCgroupParent(); parent != "" && !filepath.IsAbs(parent) {
		return nil, invalid("cgroup_parent %q is not a path; the cgroup driver is cgroupfs", parent)
	}
	box := &sandbox{id: containers.NewID(), handler: request.RuntimeHandler, createdAt: time.Now(), config: request.Config}
	box.changing.Lock()
	defer box.changing.Unlock()
	if err := s.addSandbox(box); err != nil {
		return nil, err
	}
	if err := s.build(ctx, box); err != nil {
		return nil, errors.Join(err, s.erase(context.WithoutCancel(ctx), box.id))
	}
	s.announce(box, box.id, runtimeapi.ContainerEventType_CONTAINER_STARTED_EVENT)
	return &runtimeapi.RunPodSandboxResponse{PodSandboxId: box.id}, nil
}

// addSandbox refuses a repeat, so that a client which has timed out makes no second one.
func (s *Server) addSandbox(box *sandbox) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, other := range s.sandboxes {
		if proto.Equal(other.config.Metadata, box.config.Metadata) {
			return status.Errorf(codes.AlreadyExists, "sandbox %s has that name and attempt", other.id)
		}
	}
	s.sandboxes[box.id] = box
	return nil
}

func (s *Server) build(ctx context.Context, box *sandbox) error {
	config := &runtimeapi.PodSandboxConfig{Linux: &runtimeapi.LinuxPodSandboxConfig{}}
	proto.Merge(config, box.config)
	config.Metadata.Uid, config.Linux.CgroupParent = box.id, box.cgroup()
	var err error
	if config.Hostname == "" {
		config.Hostname, err = os.Hostname()
	}
	if err = errors.Join(err, os.Mkdir(s.sandboxDir(box.id), 0o700)); err != nil {
		return err
	}
	if err := s.writeEtc(box, config.Hostname); err != nil {
		return err
	}
	if box.config.Linux.GetCgroupParent() == "" {
		if err := s.Cgroups.AddPod(box.id, corev1.PodQOSBestEffort, cgroups.Limits{}); err != nil {
			return err
		}
	}
	if err := s.runtime.RunSandbox(ctx, config, box.handler); err != nil {
		return err
	}
	return writeRecord(filepath.Join(s.sandboxDir(box.id), sandboxRecord), record{CreatedAt: box.createdAt, Handler: box.handler}, box.config)
}

// etcFiles are those that a container gets unless it mounts its own.
var etcFiles = []string{"hostname", "hosts", "resolv.conf"}

func (s *Server) writeEtc(box *sandbox, hostname string) (err error) {
	texts := map[string][]byte{"hostname": []byte(hostname + "\n")}
	for _, name := range []string{"hosts", "resolv.conf"} {
		texts[name], _ = os.ReadFile("/etc/" + name) // a node may have none
	}
	if dns := box.config.DnsConfig; dns != nil {
		var text []byte
		for _, server := range dns.Servers {
			text = fmt.Appendln(text, "nameserver", server)
		}
		if len(dns.Searches) > 0 {
			text = fmt.Appendln(text, "search", strings.Join(dns.Searches, " "))
		}
		if len(dns.Options) > 0 {
			text = fmt.Appendln(text, "options", strings.Join(dns.Options, " "))
		}
		texts["resolv.conf"] = text
	}
	for name, text := range texts {
		err = errors.Join(err, os.WriteFile(filepath.Join(s.sandboxDir(box.id), name), text, 0o644))
	}
	return err
}

// StopPodSandbox implements the RuntimeService.
func (s *Server) StopPodSandbox(ctx context.Context, request *runtimeapi.StopPodSandboxRequest) (*runtimeapi.StopPodSandboxResponse, error) {
	box, err := s.findSandbox(request.PodSandboxId)
	if err == nil {
		box.changing.Lock()
		defer box.changing.Unlock()
		if err = s.runtime.StopSandbox(ctx, box.id); err == nil {
			s.announce(box, box.id, runtimeapi.ContainerEventType_CONTAINER_STOPPED_EVENT)
		}
	}
	return &runtimeapi.StopPodSandboxResponse{}, ignoreGone(err)
}

// RemovePodSandbox implements the RuntimeService.
func (s *Server) RemovePodSandbox(ctx context.Context, request *runtimeapi.RemovePodSandboxRequest) (*runtimeapi.RemovePodSandboxResponse, error) {
	box, err := s.findSandbox(request.PodSandboxId)
	if err == nil {
		box.changing.Lock()
		defer box.changing.Unlock()
		if err = s.erase(ctx, box.id); err == nil {
			s.announce(box, box.id, runtimeapi.ContainerEventType_CONTAINER_DELETED_EVENT)
		}
	}
	return &runtimeapi.RemovePodSandboxResponse{}, ignoreGone(err)
}

// erase removes a sandbox with its containers, however far it got.
func (s *Server) erase(ctx context.Context, id string) error {
	if err := s.runtime.StopSandbox(ctx, id); err != nil {
		return err
	}
	for _, run := range s.runtime.Pod(id).Containers {
		if err := s.runtime.RemoveContainer(ctx, run.ID); err != nil {
			return err
		}
	}
	if err := errors.Join(s.Cgroups.RemovePod(id), mounts.Remove(s.sandboxDir(id))); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sandboxes, id)
	maps.DeleteFunc(s.containers, func(_ string, c *container) bool { return c.box.id == id })
	return nil
}

func (s *Server) sandboxStatus(box *sandbox) *runtimeapi.PodSandboxStatus {
	told := &runtimeapi.PodSandboxStatus{
		Id: box.id, Metadata: box.config.Metadata, State: runtimeapi.PodSandboxState_SANDBOX_NOTREADY, CreatedAt: box.createdAt.UnixNano(),
		Labels: box.config.Labels, Annotations: box.config.Annotations, RuntimeHandler: box.handler,
		Network: &runtimeapi.PodSandboxNetworkStatus{},
		Linux:   &runtimeapi.LinuxPodSandboxStatus{Namespaces: &runtimeapi.Namespace{Options: box.namespaces()}},
	}
	held := s.runtime.Pod(box.id).Sandbox
	if held.Ready {
		told.State = runtimeapi.PodSandboxState_SANDBOX_READY
	}
	for i, address := range held.IPs.Strings() {
		if i == 0 {
			told.Network.Ip = address
		} else {
			told.Network.AdditionalIps = append(told.Network.AdditionalIps, &runtimeapi.PodIP{Ip: address})
		}
	}
	return told
}

// PodSandboxStatus implements the RuntimeService.
func (s *Server) PodSandboxStatus(_ context.Context, request *runtimeapi.PodSandboxStatusRequest) (*runtimeapi.PodSandboxStatusResponse, error) {
	box, err := s.findSandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	return &runtimeapi.PodSandboxStatusResponse{Timestamp: time.Now().UnixNano(), Status: s.sandboxStatus(box), ContainersStatuses: s.statusesIn(box)}, nil
}

func (s *Server) chooseSandboxes(id string, labels map[string]string) []*sandbox {
	return slices.DeleteFunc(listOf(s, s.sandboxes), func(box *sandbox) bool {
		return !strings.HasPrefix(box.id, id) || !hasLabels(box.config.Labels, labels)
	})
}

// ListPodSandbox implements the RuntimeService.
func (s *Server) ListPodSandbox(_ context.Context, request *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	answer, filter := &runtimeapi.ListPodSandboxResponse{}, request.Filter
	for _, box := range s.chooseSandboxes(filter.GetId(), filter.GetLabelSelector()) {
		if told := s.sandboxStatus(box); filter.GetState() == nil || filter.State.State == told.State {
			answer.Items = append(answer.Items, &runtimeapi.PodSandbox{
				Id: told.Id, Metadata: told.Metadata, State: told.State, CreatedAt: told.CreatedAt,
				Labels: told.Labels, Annotations: told.Annotations, RuntimeHandler: told.RuntimeHandler,
			})
		}
	}
	return answer, nil
}
