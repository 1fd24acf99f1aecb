//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/network"
	"skiff/test/harness"
)

// answered takes a call's results, and then the test that an error fails.
func answered[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		harness.Check(t, err)
		return value
	}
}

// serveRuntime starts skiff agent --runtime-only. That takes the throwaway host
// itself for its node, so the test does not run beside others.
func serveRuntime(t *testing.T, dir string) *exec.Cmd {
	ready := filepath.Join(dir, "ready")
	server := exec.Command(harness.Program("skiff"), "agent", "--runtime-only", "--data-dir", dir+"/data", "--ready-file", ready)
	server.Stderr = t.Output()
	harness.Check(t, server.Start())
	t.Cleanup(func() { _, _ = server.Process.Kill(), server.Wait() })
	harness.Eventually(t, func() error { return os.Remove(ready) })
	return server
}

func TestTheBuiltInRuntimeOnACRISocket(t *testing.T) {
	ctx, dir := t.Context(), harness.New(t).Dir
	const forwarding = "/proc/sys/net/ipv4/ip_forward"
	forwarded := answered(os.ReadFile(forwarding))(t)
	t.Cleanup(func() {
		_, err := harness.Run(exec.Command(harness.Program("skiff"), "agent", "--stop-pods", "--data-dir", dir+"/data"))
		harness.Check(t, errors.Join(err, network.Remove(context.Background()), os.WriteFile(forwarding, forwarded, 0)))
	})
	server := serveRuntime(t, dir)
	conn := answered(grpc.NewClient("unix:///run/skiff/cri.sock", grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))(t)
	defer func() { harness.Check(t, conn.Close()) }()
	runtime, images := runtimeapi.NewRuntimeServiceClient(conn), runtimeapi.NewImageServiceClient(conn)
	s := podSpace{T: t}

	source := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer source.Close()
	image := &runtimeapi.ImageSpec{Image: source.Listener.Addr().String() + "/hello:1"}
	harness.Check(t, remote.Write(answered(name.ParseReference(image.Image))(t), answered(harness.NewImage("v1"))(t)))
	answered(images.PullImage(ctx, &runtimeapi.PullImageRequest{Image: image}))(t)

	sandbox := answered(runtime.RunPodSandbox(ctx, &runtimeapi.RunPodSandboxRequest{Config: &runtimeapi.PodSandboxConfig{
		Metadata: &runtimeapi.PodSandboxMetadata{Name: "p", Uid: "uid"}, Hostname: "named", LogDirectory: dir,
		DnsConfig: &runtimeapi.DNSConfig{Servers: []string{"127.0.0.53"}}, PortMappings: []*runtimeapi.PortMapping{{ContainerPort: 8080, HostPort: 18099}},
	}}))(t).PodSandboxId
	id := answered(runtime.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: sandbox, Config: &runtimeapi.ContainerConfig{
		Metadata: &runtimeapi.ContainerMetadata{Name: "main"}, Image: image, LogPath: "main.log", Labels: map[string]string{"kept": "yes"},
	}}))(t).ContainerId
	state := func() (states string) {
		filter := &runtimeapi.ContainerFilter{LabelSelector: map[string]string{"kept": "yes"}}
		for _, c := range answered(runtime.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: filter}))(t).Containers {
			states += c.State.String()
		}
		return states
	}
	s.equal("state", state(), "CONTAINER_CREATED")
	answered(runtime.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id}))(t)
	awaitPage(t, "http://127.0.0.1:18099", "hello v1 from named")
	s.awaitText("log", func() string { return s.readFile(dir + "/main.log") }, "listening")

	harness.Check(t, server.Process.Signal(syscall.SIGKILL))
	_ = server.Wait() // it reports the kill
	serveRuntime(t, dir)
	s.equal("state after a crash", state(), "CONTAINER_RUNNING")
	_, err := images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: image})
	s.contains("removing an image in use", fmt.Sprint(err), "is using the image")

	address := answered(runtime.Exec(ctx, &runtimeapi.ExecRequest{ContainerId: id[:13], Cmd: []string{"cat", "/etc/resolv.conf", "-"}, Stdin: true, Stdout: true}))(t).Url
	var output strings.Builder
	executor := answered(remotecommand.NewSPDYExecutor(&rest.Config{}, http.MethodPost, answered(url.Parse(address))(t)))(t)
	harness.Check(t, executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdin: strings.NewReader("typed"), Stdout: &output}))
	s.equal("output", output.String(), "nameserver 127.0.0.53\ntyped")

	resources := &runtimeapi.LinuxContainerResources{MemoryLimitInBytes: 64 << 20}
	answered(runtime.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{ContainerId: id, Linux: resources}))(t)
	limit := []string{"sh", "-c", "cat /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes"}
	s.equal("limit", string(answered(runtime.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: limit}))(t).Stdout), "67108864\n")
	stats := answered(runtime.PodSandboxStats(ctx, &runtimeapi.PodSandboxStatsRequest{PodSandboxId: sandbox}))(t).Stats.Linux
	if stats.Containers[0].Memory.GetUsageBytes().GetValue() == 0 || stats.Network.GetDefaultInterface().GetRxBytes().GetValue() == 0 {
		t.Errorf("stats: %v", stats)
	}

	events := answered(runtime.GetContainerEvents(ctx, &runtimeapi.GetEventsRequest{}))(t)
	answered(events.Header())(t)
	answered(runtime.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: 60}))(t)
	event := answered(events.Recv())(t)
	s.equal("event", fmt.Sprint(event.ContainerEventType, " ", event.ContainersStatuses[0].Reason), "CONTAINER_STOPPED_EVENT Completed")

	answered(runtime.RemovePodSandbox(ctx, &runtimeapi.RemovePodSandboxRequest{PodSandboxId: sandbox}))(t)
	answered(images.RemoveImage(ctx, &runtimeapi.RemoveImageRequest{Image: image}))(t)
	left := answered(harness.Run(exec.Command("find", "/run/skiff/agent/sandboxes", "/run/skiff/agent/bundles", dir+"/data/containers", dir+"/data/images/layers", "-mindepth", "1")))(t)
	s.equal("left", state()+left, "")
}
