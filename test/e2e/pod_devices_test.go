//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"os"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"skiff/test/harness"
)

// podWidgets is a device plugin with two good widgets and a broken one. Each is /dev/zero.
type podWidgets struct {
	pluginapi.UnimplementedDevicePluginServer
}

func (podWidgets) GetDevicePluginOptions(context.Context, *pluginapi.Empty) (*pluginapi.DevicePluginOptions, error) {
	return &pluginapi.DevicePluginOptions{}, nil
}

func (podWidgets) ListAndWatch(_ *pluginapi.Empty, stream grpc.ServerStreamingServer[pluginapi.ListAndWatchResponse]) error {
	err := stream.Send(&pluginapi.ListAndWatchResponse{Devices: []*pluginapi.Device{
		{ID: "broken", Health: pluginapi.Unhealthy}, {ID: "a", Health: pluginapi.Healthy}, {ID: "b", Health: pluginapi.Healthy},
	}})
	<-stream.Context().Done()
	return err
}

func (podWidgets) Allocate(_ context.Context, request *pluginapi.AllocateRequest) (*pluginapi.AllocateResponse, error) {
	return &pluginapi.AllocateResponse{ContainerResponses: []*pluginapi.ContainerAllocateResponse{{
		Envs:        map[string]string{"WIDGET": strings.Join(request.ContainerRequests[0].DevicesIds, ",")},
		Devices:     []*pluginapi.DeviceSpec{{HostPath: "/dev/zero", ContainerPath: "/dev/widget", Permissions: "rw"}},
		CdiDevices:  []*pluginapi.CDIDevice{{Name: "example.com/part=named"}},
		Annotations: map[string]string{"cdi.k8s.io/widgets": "example.com/part=annotated"},
	}}}, nil
}

func (plugin podWidgets) register(s podSpace, c *harness.Cluster) {
	// A socket's address is too short for the directory's own name.
	dir, err := os.Open(c.NodePath(podNode, pluginapi.DevicePluginPath))
	s.check(err)
	s.Cleanup(func() { s.check(dir.Close()) })
	short := fmt.Sprintf("/proc/self/fd/%d/", dir.Fd())
	listener, err := net.Listen("unix", short+"widgets.sock")
	s.check(err)
	server := grpc.NewServer()
	pluginapi.RegisterDevicePluginServer(server, plugin)
	go func() { _ = server.Serve(listener) }()
	s.Cleanup(server.Stop)
	conn, err := grpc.NewClient("unix://"+short+"kubelet.sock", grpc.WithTransportCredentials(insecure.NewCredentials()))
	s.check(err)
	_, err = pluginapi.NewRegistrationClient(conn).Register(s.Context(),
		&pluginapi.RegisterRequest{Version: pluginapi.Version, Endpoint: "widgets.sock", ResourceName: "example.com/widget"})
	s.check(err)
	s.check(conn.Close())
}

func TestPodsGetDevicesFromPlugins(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	c.OnNode(podNode, "sh", "-ec", `mkdir /run/cdi; echo "$0" >/run/cdi/parts.yaml`, `{cdiVersion: 0.6.0, kind: example.com/part, devices: [
		{name: named, containerEdits: {deviceNodes: [{path: /dev/part, hostPath: /dev/zero}]}}, {name: annotated, containerEdits: {env: [PART=here]}}]}`)
	podWidgets{}.register(s, c)
	s.awaitText("capacity and allocatable", func() string {
		node, err := s.client.CoreV1().Nodes().Get(t.Context(), podNode, metav1.GetOptions{})
		s.check(err)
		return fmt.Sprint(node.Status.Capacity.Name("example.com/widget", ""), node.Status.Allocatable.Name("example.com/widget", ""))
	}, "3 2")

	const spec = `
nodeName: ` + podNode + `
initContainers: [{name: init, args: ["true"], resources: &r {limits: {example.com/widget: 1}}}]
containers: [{resources: *r}]`
	s.start("first", spec)
	s.equal("first", s.shell("first", "echo $WIDGET $PART; head -qc3 /dev/widget /dev/part | wc -c"), "a here\n6\n")

	health := func(want string) {
		s.awaitText("health", func() string {
			held := podMain(s.await("first", harness.PodReady)).AllocatedResourcesStatus[0]
			return fmt.Sprint(held.Name, " ", held.Resources[0].ResourceID, " ", held.Resources[0].Health)
		}, "example.com/widget a "+want)
	}
	health("Healthy")

	c.Crash(podNode, "agent")
	health("Unknown")
	s.create("second", spec)
	s.awaitEvent("allocate example.com/widget: 1 requested, and 0 are healthy and free")
	podWidgets{}.register(s, c)
	s.await("second", harness.PodReady)
	health("Healthy")
	s.equal("second", s.shell("second", "echo $WIDGET"), "b\n")

	s.create("third", spec)
	s.await("third", func(pod *corev1.Pod) bool {
		return strings.Contains(pod.Status.String(), "DeviceUnavailable")
	})
	s.remove("first")
	s.await("third", harness.PodReady)
	s.equal("third", s.shell("third", "echo $WIDGET"), "a\n")
}
