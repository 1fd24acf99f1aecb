// Package criserver serves the built-in runtime and image store on a CRI socket.
//
// Start at [Open] and [Server.Serve]. The package adds only what the CRI has and
// pod workers do without: sandboxes that outlive their stop, containers that are
// created before they start, labels, and /etc/resolv.conf. The runtime knows each
// sandbox as a pod whose UID is the sandbox's ID.
//
//	RUN/<sandbox>/sandbox.json      the request that made it, and its files for /etc
//	RUN/<sandbox>/<container>.json  likewise; these hold secrets, so they end with a reboot
package criserver

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	"k8s.io/cri-streaming/pkg/streaming"

	"skiff/agent/cgroups"
	"skiff/agent/containers"
	"skiff/agent/images"
	"skiff/agent/streams"
	"skiff/internal/ranges"
)

// defaultPodRange lasts until a client names another.
const defaultPodRange = "10.88.0.0/24"

// Options is what a Server works with.
type Options struct {
	// RunDir is on a tmpfs, and ImagesDir on the disk that has the images.
	RunDir, ImagesDir string
	Images            *images.Store
	Cgroups           *cgroups.Tree
	// UsePodRange says where new sandboxes get their addresses.
	UsePodRange func(ranges.Prefixes) error
}

// Server is the CRI's RuntimeService.
type Server struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	Options
	runtime *containers.Runtime
	streams streaming.Server

	// imageUse keeps an image from being removed while a container takes it up.
	imageUse sync.RWMutex

	mu         sync.Mutex
	sandboxes  map[string]*sandbox
	containers map[string]*container
	listeners  map[chan *runtimeapi.ContainerEventResponse]bool
}

// Open returns a server with the sandboxes and containers of an earlier one.
func Open(ctx context.Context, options Options, openRuntime func(onExit func(sandboxID string)) (*containers.Runtime, error)) (*Server, error) {
	s := &Server{
		Options: options, sandboxes: map[string]*sandbox{}, containers: map[string]*container{},
		listeners: map[chan *runtimeapi.ContainerEventResponse]bool{},
	}
	if err := os.MkdirAll(s.RunDir, 0o700); err != nil {
		return nil, err
	}
	podRange, err := os.ReadFile(s.podRangePath())
	if err != nil {
		podRange = []byte(defaultPodRange)
	}
	if err := s.usePodRange(string(podRange)); err != nil {
		return nil, err
	}
	// Exits that come meanwhile find no containers to tell of.
	if s.runtime, err = openRuntime(s.announceExits); err != nil {
		return nil, err
	}
	return s, s.adopt(ctx)
}

// Serve answers until ctx ends. Streams go through a port on the loopback, which
// serves only the single-use addresses that the socket hands out.
func (s *Server) Serve(ctx context.Context, listener net.Listener) error {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	config := streaming.DefaultConfig
	config.Addr = port.Addr().String()
	if s.streams, err = streaming.NewServer(config, streamer{streams.Pods{Runtime: s.runtime}}); err != nil {
		return errors.Join(err, port.Close())
	}
	calls, web := grpc.NewServer(grpc.MaxRecvMsgSize(maxMessageBytes)), &http.Server{Handler: s.streams, ReadHeaderTimeout: time.Minute}
	runtimeapi.RegisterRuntimeServiceServer(calls, s)
	runtimeapi.RegisterImageServiceServer(calls, imageService{server: s})
	parts, running := errgroup.WithContext(ctx)
	parts.Go(func() error { return calls.Serve(listener) })
	parts.Go(func() error { return web.Serve(port) })
	<-running.Done()
	calls.Stop()
	if err := errors.Join(web.Close(), parts.Wait()); ctx.Err() == nil {
		return err
	}
	return nil
}

const maxMessageBytes = 16 << 20

// Version implements the RuntimeService.
func (s *Server) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	info := s.runtime.Info()
	return &runtimeapi.VersionResponse{Version: "0.1.0", RuntimeName: info.Name, RuntimeVersion: info.Version, RuntimeApiVersion: "v1"}, nil
}

// Status implements the RuntimeService. The socket is served only once both conditions hold.
func (s *Server) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	info := s.runtime.Info()
	answer := &runtimeapi.StatusResponse{
		Status:   &runtimeapi.RuntimeStatus{Conditions: []*runtimeapi.RuntimeCondition{{Type: runtimeapi.RuntimeReady, Status: true}, {Type: runtimeapi.NetworkReady, Status: true}}},
		Features: &runtimeapi.RuntimeFeatures{SupplementalGroupsPolicy: info.StrictGroups, MountOptions: info.MountOptions},
	}
	for _, name := range slices.Sorted(maps.Keys(info.Handlers)) {
		can := info.Handlers[name]
		features := &runtimeapi.RuntimeHandlerFeatures{RecursiveReadOnlyMounts: can.RecursiveReadOnly, UserNamespaces: can.UserNamespaces}
		answer.RuntimeHandlers = append(answer.RuntimeHandlers, &runtimeapi.RuntimeHandler{Name: name, Features: features})
	}
	return answer, nil
}

// RuntimeConfig implements the RuntimeService.
func (s *Server) RuntimeConfig(context.Context, *runtimeapi.RuntimeConfigRequest) (*runtimeapi.RuntimeConfigResponse, error) {
	return &runtimeapi.RuntimeConfigResponse{Linux: &runtimeapi.LinuxRuntimeConfiguration{CgroupDriver: runtimeapi.CgroupDriver_CGROUPFS}}, nil
}

// UpdateRuntimeConfig implements the RuntimeService.
func (s *Server) UpdateRuntimeConfig(_ context.Context, request *runtimeapi.UpdateRuntimeConfigRequest) (_ *runtimeapi.UpdateRuntimeConfigResponse, err error) {
	if podRange := request.RuntimeConfig.GetNetworkConfig().GetPodCidr(); podRange != "" {
		err = s.usePodRange(podRange)
	}
	return &runtimeapi.UpdateRuntimeConfigResponse{}, err
}

func (s *Server) podRangePath() string { return filepath.Join(s.RunDir, "pod-range") }

func (s *Server) usePodRange(text string) error {
	podRanges, err := ranges.ParsePrefixes(text)
	if err != nil {
		return invalid("%v", err)
	}
	if err := s.UsePodRange(podRanges); err != nil {
		return fmt.Errorf("set up the pods' network: %w", err)
	}
	return os.WriteFile(s.podRangePath(), []byte(text), 0o600)
}

func invalid(format string, args ...any) error {
	return status.Errorf(codes.InvalidArgument, format, args...)
}

// lookUp finds what has an ID, or is alone in having one that starts so.
func lookUp[T any](s *Server, all map[string]*T, kind, id string) (*T, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if exact := all[id]; exact != nil {
		return exact, nil
	}
	var found *T
	for whole, candidate := range all {
		if id != "" && strings.HasPrefix(whole, id) {
			if found != nil {
				return nil, invalid("more than one %s has an ID that starts with %s", kind, id)
			}
			found = candidate
		}
	}
	if found == nil {
		return nil, status.Errorf(codes.NotFound, "there is no %s %q", kind, id)
	}
	return found, nil
}

func listOf[T any](s *Server, all map[string]*T) []*T {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Collect(maps.Values(all))
}

func ignoreGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

func hasLabels(labels, wanted map[string]string) bool {
	for key, value := range wanted {
		if got, found := labels[key]; !found || got != value {
			return false
		}
	}
	return true
}
