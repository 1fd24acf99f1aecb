//go:build e2e

package e2e

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/remotecommand"

	"skiff/test/harness"
)

// podPatient answers probes for a pod, which passes them on from its port 9000.
// So the test sees each one, and decides how it goes.
type podPatient struct {
	relay  string
	visits atomic.Int32
	ill    atomic.Bool
}

func newPodPatient(s podSpace, node string, secure bool) *podPatient {
	// Connecting a UDP socket finds this machine's address towards the node, and sends nothing.
	route, err := net.Dial("udp", node+":9")
	s.check(err)
	listener, err := net.Listen("tcp", route.LocalAddr().(*net.UDPAddr).IP.String()+":0")
	s.check(err)
	s.check(route.Close())
	p := &podPatient{relay: "nc -ll -p 9000 -e nc " + strings.Replace(listener.Addr().String(), ":", " ", 1)}

	services, rpc := health.NewServer(), grpc.NewServer()
	grpc_health_v1.RegisterHealthServer(rpc, services)
	services.SetServingStatus("", grpc_health_v1.HealthCheckResponse_NOT_SERVING)
	server := &httptest.Server{Listener: listener, EnableHTTP2: true, Config: &http.Server{Protocols: new(http.Protocols)}}
	server.Config.Protocols.SetHTTP1(true)
	server.Config.Protocols.SetHTTP2(true)
	server.Config.Protocols.SetUnencryptedHTTP2(true)
	server.Config.ConnState = func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			p.visits.Add(1)
		}
	}
	server.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		status := grpc_health_v1.HealthCheckResponse_SERVING
		if p.ill.Load() {
			status = grpc_health_v1.HealthCheckResponse_NOT_SERVING
		}
		if services.SetServingStatus("patient", status); r.Header.Get("Content-Type") == "application/grpc" {
			rpc.ServeHTTP(w, r)
		} else if p.ill.Load() || r.URL.Path != "/healthz" && (r.URL.Path != "/http2" || r.ProtoMajor != 2) || secure && r.Header.Get("X-Word") != "said" {
			w.WriteHeader(http.StatusInternalServerError)
		}
	})
	if secure {
		server.StartTLS()
	} else {
		server.Start()
	}
	s.Cleanup(server.Close)
	return p
}

var podProbeCases = podCases{
	"readiness-follows-the-probe": func(s podSpace) {
		s.create("p", `containers: [{args: ["IDLE"], readinessProbe: {exec: {command: [test, -e, /tmp/go]}, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}}]`)
		s.awaitEvent("Unhealthy: Readiness probe failed")
		pod := s.await("p", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning })
		s.contains("conditions", podConditions(pod), " Ready=False ContainersNotReady")
		s.release("p")
		s.await("p", harness.PodReady)
		s.shell("p", "rm /tmp/go")
		pod = s.await("p", func(pod *corev1.Pod) bool { return !harness.PodReady(pod) })
		s.equal("restarts", fmt.Sprint(podMain(pod).RestartCount), "0")
	},
	"failed-probes-restart": func(s podSpace) {
		for name, probe := range map[string]string{
			"http":    `startupProbe: {tcpSocket: {port: web}, periodSeconds: 1, failureThreshold: 90}, livenessProbe: {httpGet: {port: web, path: /missing}, timeoutSeconds: 30`,
			"tcp":     `livenessProbe: {tcpSocket: {port: 81}`,
			"grpc":    `livenessProbe: {grpc: {port: 80}`,
			"slow":    `livenessProbe: {exec: {command: [sleep, "60"]}`,
			"startup": `startupProbe: {exec: {command: ["false"]}`,
		} {
			s.create(name, `containers: [{args: ["httpd -p 80 -h /etc; IDLE"], ports: [{name: web, containerPort: 80}], `+probe+`, periodSeconds: 1, failureThreshold: 2}}]`)
		}
		s.start("healthy", `containers: [{livenessProbe: &p {httpGet: {port: 8080}, periodSeconds: 1, failureThreshold: 60}, readinessProbe: *p, startupProbe: *p}]`)
		for _, name := range []string{"http", "tcp", "grpc", "slow", "startup"} {
			s.await(name, podRestarted(1))
		}
		s.awaitEvent("Liveness probe failed: HTTP probe failed with statuscode: 404")
		s.awaitEvent("Container main failed startup probe, will be restarted")
		s.equal("restarts of the healthy pod", fmt.Sprint(podMain(s.await("healthy", harness.PodReady)).RestartCount), "0")
	},
	"readiness-gate": func(s podSpace) {
		s.create("p", `{readinessGates: [{conditionType: example.com/open}], containers: [{}]}`)
		s.await("p", func(pod *corev1.Pod) bool {
			return strings.Contains(podConditions(pod), "Ready=False ReadinessGatesNotReady")
		})
		s.patch("p", `{"status":{"conditions":[{"type":"example.com/open","status":"True"}]}}`, "status")
		s.await("p", harness.PodReady)
	},
	"liveness-spares-the-healthy-and-restarts-the-ill": func(s podSpace) {
		node, patients := s.start("first", `containers: [{}]`).Status.HostIP, map[string]*podPatient{}
		for name, action := range map[string]string{
			"http":  `httpGet: {port: 9000, path: /healthz}`,
			"https": `httpGet: {port: 9000, path: /healthz, scheme: HTTPS, httpHeaders: [{name: X-Word, value: said}]}`,
			"grpc":  `grpc: {port: 9000, service: patient}`,
			"exec":  `exec: {command: [wget, -qO-, "http://127.0.0.1:9000/healthz"]}`,
			"tcp":   `tcpSocket: {port: 9000}`,
		} {
			patients[name] = newPodPatient(s, node, name == "https")
			s.create(name, fmt.Sprintf(`containers: [{args: ["%s & IDLE"],
				startupProbe: {%s, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 90}, livenessProbe: {%[2]s, periodSeconds: 1, timeoutSeconds: 30, failureThreshold: 1}}]`, patients[name].relay, action))
		}
		for name, p := range patients {
			s.await(name, harness.PodReady)
			p.visits.Store(0)
		}
		for name, p := range patients {
			pod := s.await(name, func(*corev1.Pod) bool { return p.visits.Load() >= 3 })
			s.equal("restarts with "+name, fmt.Sprint(podMain(pod).RestartCount), "0")
			p.ill.Store(true)
		}
		// The restart may cut the command short.
		_ = s.stream("tcp", remotecommand.StreamOptions{Stdout: io.Discard}, "sh", "-c", "kill $(pidof nc)")
		for name := range patients {
			s.await(name, podRestarted(1))
		}
	},
	"restart-counts-only-rise": func(s podSpace) {
		changes, err := s.pods().Watch(s.Context(), metav1.ListOptions{TimeoutSeconds: new(int64(harness.Patience.Seconds()))})
		s.check(err)
		defer changes.Stop()
		// The probe's own grace period applies, since sleep does not heed the signal.
		s.create("p", `{terminationGracePeriodSeconds: 3600, containers: [{command: [sleep, "3600"],
			livenessProbe: {exec: {command: ["false"]}, periodSeconds: 1, failureThreshold: 1, terminationGracePeriodSeconds: 1}}]}`)
		var last int32
		for change := range changes.ResultChan() {
			count := podMain(change.Object.(*corev1.Pod)).RestartCount
			if count < last {
				s.Fatalf("the count went from %d to %d", last, count)
			}
			if last = count; last >= 2 {
				return
			}
		}
		s.Errorf("the watch ended after %d restarts", last)
	},
	"readiness-waits-for-its-delay-and-threshold": func(s podSpace) {
		pod := s.start("p", `containers: [{readinessProbe: {exec: {command: [sh, -c, "echo >>/tmp/probes"]}, initialDelaySeconds: 3, periodSeconds: 1, timeoutSeconds: 30, successThreshold: 2}}]`)
		if waited := time.Since(podMain(pod).State.Running.StartedAt.Time); waited < 3*time.Second || podMain(pod).RestartCount != 0 {
			s.Errorf("Ready after %s and %d restarts", waited, podMain(pod).RestartCount)
		}
		s.equal("two probes", s.shell("p", "head -n2 /tmp/probes"), "\n\n")
	},
}
