// Package criclient runs pods on containerd or CRI-O, through the CRI's socket.
//
// [Connect] learns what the runtime is and how it is set up. [Connection.Open]
// adopts the pods that an earlier agent left there, and [Runtime.Run] follows them.
// Sandboxes and containers that Skiff did not make are left alone.
//
// The runtime is the record. What a later agent must know of a sandbox or a
// container is among its annotations, but for the little that changes after it
// is made, which is in a file for each container.
package criclient

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cni"
	"skiff/agent/cri"
)

const (
	// startPatience lets a runtime that starts beside the agent come up.
	startPatience = 10 * time.Second
	// callTimeout bounds a call that changes something, and askTimeout one that does not.
	callTimeout, askTimeout = 2 * time.Minute, 10 * time.Second
	maxMessageBytes         = 64 << 20
)

// Connection is the way to a runtime. It outlasts the runtime's restarts.
type Connection struct {
	// SystemdCgroups says that the runtime has systemd make its cgroups.
	SystemdCgroups bool
	// CNI is where the runtime says that it looks, or else the usual places.
	CNI cni.Dirs

	grpc     *grpc.ClientConn
	service  runtimeapi.RuntimeServiceClient
	info     cri.Info
	dropsCDI bool
}

// Connect waits a little for the runtime on the socket at path.
func Connect(ctx context.Context, path string) (*Connection, error) {
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)), grpc.WithUnaryInterceptor(plainErrors),
		grpc.WithConnectParams(grpc.ConnectParams{MinConnectTimeout: askTimeout, Backoff: backoff.Config{BaseDelay: 20 * time.Millisecond, Multiplier: 1.6, MaxDelay: time.Second}}))
	if err != nil {
		return nil, err
	}
	c := &Connection{grpc: conn, service: runtimeapi.NewRuntimeServiceClient(conn)}
	// containerd listens before it can answer, so waiting for the socket is not enough.
	for began := time.Now(); ; time.Sleep(10*time.Millisecond + time.Since(began)/8) {
		switch err := c.learn(ctx); {
		case err == nil:
			return c, nil
		case status.Code(err) == codes.Unimplemented:
			_ = conn.Close()
			return nil, fmt.Errorf("%s does not serve the CRI: %w; for containerd, take cri out of disabled_plugins in its config.toml", path, err)
		case ctx.Err() != nil || time.Since(began) > startPatience:
			_ = conn.Close()
			return nil, fmt.Errorf("reach the container runtime at %s: %w; is it running?", path, err)
		}
	}
}

// answerError is a runtime's refusal in its own words, without gRPC's frame around them.
type answerError struct{ status *status.Status }

func (e answerError) Error() string              { return e.status.Message() }
func (e answerError) GRPCStatus() *status.Status { return e.status }

func plainErrors(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
	if err := invoke(ctx, method, request, reply, conn, options...); err != nil {
		return answerError{status.Convert(err)}
	}
	return nil
}

func ignoreGone(err error) error {
	if status.Code(err) == codes.NotFound {
		return nil
	}
	return err
}

// containerdSettings is the part of containerd's verbose status that the agent needs.
type containerdSettings struct {
	EnableCDI  bool
	Containerd struct {
		DefaultRuntimeName string
		Runtimes           map[string]struct{ Options struct{ SystemdCgroup bool } }
	}
	CNI struct {
		BinDir, ConfDir string
		BinDirs         []string
	}
}

func (c *Connection) learn(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	version, err := c.service.Version(ctx, &runtimeapi.VersionRequest{})
	if err != nil {
		return err
	}
	state, err := c.service.Status(ctx, &runtimeapi.StatusRequest{Verbose: true})
	if err != nil {
		return err
	}
	c.info = cri.Info{
		Name: version.RuntimeName, Version: version.RuntimeVersion, Handlers: map[string]cri.Features{},
		StrictGroups: state.Features.GetSupplementalGroupsPolicy(), MountOptions: state.Features.GetMountOptions(),
	}
	for _, handler := range state.RuntimeHandlers {
		c.info.Handlers[handler.Name] = cri.Features{RecursiveReadOnly: handler.Features.GetRecursiveReadOnlyMounts()}
	}

	var told containerdSettings
	if text := state.Info["config"]; version.RuntimeName == "containerd" && text != "" {
		if err := json.Unmarshal([]byte(text), &told); err != nil {
			return fmt.Errorf("read containerd's settings: %w", err)
		}
		c.dropsCDI = !told.EnableCDI
	}
	c.CNI = cni.Dirs{Programs: cmp.Or(append(told.CNI.BinDirs, told.CNI.BinDir, cni.UsualDirs.Programs)...), Config: cmp.Or(told.CNI.ConfDir, cni.UsualDirs.Config)}
	config, err := c.service.RuntimeConfig(ctx, &runtimeapi.RuntimeConfigRequest{})
	if status.Code(err) == codes.Unimplemented { // containerd before 2.0
		c.SystemdCgroups = told.Containerd.Runtimes[told.Containerd.DefaultRuntimeName].Options.SystemdCgroup
		return nil
	}
	c.SystemdCgroups = config.GetLinux().GetCgroupDriver() == runtimeapi.CgroupDriver_SYSTEMD
	return err
}
