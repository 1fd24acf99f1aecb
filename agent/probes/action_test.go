package probes

import (
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
)

func TestGRPCProbeFollowsTheHealthService(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server, services := grpc.NewServer(), health.NewServer()
	grpc_health_v1.RegisterHealthServer(server, services)
	services.SetServingStatus("sick", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	for _, c := range []struct {
		service           string
		hostNetwork, want bool
	}{{"", true, true}, {"sick", true, false}, {"unknown", true, false}, {"", false, false}} {
		target := Target{Container: &corev1.Container{}, PodIP: "127.0.0.1", HostNetwork: c.hostNetwork}
		action := &corev1.GRPCAction{Port: int32(listener.Addr().(*net.TCPAddr).Port), Service: &c.service}
		if err := target.Check(t.Context(), &corev1.Probe{TimeoutSeconds: 60, ProbeHandler: corev1.ProbeHandler{GRPC: action}}); (err == nil) != c.want {
			t.Errorf("%+v: %v", c, err)
		}
	}
}
