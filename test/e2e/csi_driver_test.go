//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/signal"
	"path"
	"path/filepath"
	"syscall"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	registration "k8s.io/kubelet/pkg/apis/pluginregistration/v1"

	"skiff/agent/mounts"
)

// With this variable, which names it, the test program is a CSI driver in a pod.
const csiDriverVariable = "SKIFF_TEST_CSI_DRIVER"

func init() {
	if name := os.Getenv(csiDriverVariable); name != "" {
		if err := (&csiDriver{name: name, mountsForGroup: os.Getenv("MOUNT_GROUP") != ""}).serve(); err != nil {
			log.Fatal(err)
		}
		os.Exit(0)
	}
}

// csiDriver keeps each volume in a folder of /data, or on the device that its attachment names.
// It adds each call to /data/calls. A call waits while /data/hang.METHOD exists, fails while
// /data/fail.METHOD does, and does nothing while /data/skip.METHOD does. With /data/crowded it takes fewer volumes.
type csiDriver struct {
	csi.UnimplementedNodeServer
	registration.UnimplementedRegistrationServer
	name           string
	mountsForGroup bool
}

func (d *csiDriver) endpoint() string { return "/var/lib/kubelet/plugins/" + d.name + ".sock" }

func (d *csiDriver) serve() error {
	server := grpc.NewServer(grpc.UnaryInterceptor(csiIntercept))
	csi.RegisterNodeServer(server, d)
	registration.RegisterRegistrationServer(server, d)
	for _, socket := range []string{d.endpoint(), "/var/lib/kubelet/plugins_registry/" + d.name + "-reg.sock"} {
		_ = os.Remove(socket) // a killed driver leaves it
		listener, err := net.Listen("unix", socket)
		if err != nil {
			return err
		}
		go func() { log.Print(server.Serve(listener)) }()
	}
	told, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	defer stop()
	<-told.Done()
	server.Stop()
	return nil
}

func csiIntercept(ctx context.Context, request any, info *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	method := path.Base(info.FullMethod)
	asked := func(fault string) bool {
		_, err := os.Stat("/data/" + fault + "." + method)
		return err == nil
	}
	calls, err := os.OpenFile("/data/calls", os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o644)
	if err != nil {
		return nil, err
	}
	text, err := protojson.Marshal(request.(proto.Message))
	_, writeErr := fmt.Fprintf(calls, "%s %s\n", method, text)
	if err := errors.Join(err, writeErr, calls.Close()); err != nil {
		return nil, err
	}
	for asked("hang") {
		time.Sleep(10 * time.Millisecond)
	}
	switch {
	case asked("fail"):
		return nil, status.Error(codes.Internal, "told to fail")
	case asked("skip"):
		return &csi.NodeUnpublishVolumeResponse{}, nil // any empty message is the same on the wire
	}
	return handle(ctx, request)
}

func (d *csiDriver) GetInfo(context.Context, *registration.InfoRequest) (*registration.PluginInfo, error) {
	return &registration.PluginInfo{Type: registration.CSIPlugin, Name: d.name, Endpoint: d.endpoint(), SupportedVersions: []string{"1.0.0"}}, nil
}

func (*csiDriver) NotifyRegistrationStatus(context.Context, *registration.RegistrationStatus) (*registration.RegistrationStatusResponse, error) {
	return &registration.RegistrationStatusResponse{}, nil
}

func (d *csiDriver) NodeGetInfo(context.Context, *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	limit := int64(5)
	if _, err := os.Stat("/data/crowded"); err == nil {
		limit = 4
	}
	return &csi.NodeGetInfoResponse{NodeId: "machine-7", MaxVolumesPerNode: limit, AccessibleTopology: &csi.Topology{Segments: map[string]string{d.name + "/rack": "r1"}}}, nil
}

func (d *csiDriver) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	can := []csi.NodeServiceCapability_RPC_Type{csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP, csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER}
	if !d.mountsForGroup {
		can = []csi.NodeServiceCapability_RPC_Type{
			csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME, csi.NodeServiceCapability_RPC_EXPAND_VOLUME, csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		}
	}
	answer := &csi.NodeGetCapabilitiesResponse{}
	for _, one := range can {
		answer.Capabilities = append(answer.Capabilities, &csi.NodeServiceCapability{Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: one}}})
	}
	return answer, nil
}

func csiBind(source, target string) error {
	if mounted, _ := mounts.IsMountPoint(target); mounted {
		return nil
	}
	return unix.Mount(source, target, "", unix.MS_BIND, "")
}

func (*csiDriver) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	if r.VolumeCapability.GetBlock() != nil {
		return &csi.NodeStageVolumeResponse{}, nil
	}
	dir := filepath.Join("/data", r.VolumeId)
	return &csi.NodeStageVolumeResponse{}, errors.Join(os.MkdirAll(dir, 0o755), csiBind(dir, r.StagingTargetPath))
}

func (*csiDriver) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (_ *csi.NodePublishVolumeResponse, err error) {
	source := r.StagingTargetPath
	if r.VolumeCapability.GetBlock() != nil {
		source, err = r.PublishContext["device"], os.WriteFile(r.TargetPath, nil, 0o600)
	} else if err = os.MkdirAll(r.TargetPath, 0o750); source == "" {
		source = filepath.Join("/data", r.VolumeId)
		err = errors.Join(err, os.MkdirAll(source, 0o755))
	}
	return &csi.NodePublishVolumeResponse{}, errors.Join(err, csiBind(source, r.TargetPath))
}

func (*csiDriver) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, mounts.Unmount(r.TargetPath)
}

func (*csiDriver) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, mounts.Unmount(r.StagingTargetPath)
}

func (*csiDriver) NodeExpandVolume(context.Context, *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	return &csi.NodeExpandVolumeResponse{}, nil
}

func (*csiDriver) NodeGetVolumeStats(context.Context, *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{{Unit: csi.VolumeUsage_BYTES, Total: 1000, Used: 400, Available: 600}}}, nil
}
