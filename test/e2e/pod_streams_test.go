//go:build e2e

package e2e

import (
	"bufio"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"time"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/httpstream" //nolint:staticcheck // client-go's dialers still have its types
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	stats "k8s.io/kubelet/pkg/apis/stats/v1alpha1"
	"k8s.io/utils/ptr"

	"skiff/test/harness"
)

// podTerminal has one size.
type podTerminal struct{ size *remotecommand.TerminalSize }

func (t *podTerminal) Next() (size *remotecommand.TerminalSize) {
	size, t.size = t.size, nil
	return size
}

// overWebSocket returns the messages from a subresource of a pod, to a client that is not client-go.
func (s podSpace) overWebSocket(request *rest.Request, protocol string) (messages []string) {
	s.Helper()
	config, err := websocket.NewConfig(strings.Replace(request.URL().String(), "https", "wss", 1), s.config.Host)
	s.check(err)
	config.Protocol = []string{protocol}
	config.TlsConfig, err = rest.TLSConfigFor(s.config)
	s.check(err)
	conn, err := websocket.DialConfig(config)
	s.check(err)
	s.check(conn.SetDeadline(time.Now().Add(harness.Patience)))
	for {
		var message string
		if err := websocket.Message.Receive(conn, &message); errors.Is(err, io.EOF) {
			_ = conn.Close() // the server has closed it
			return messages
		} else if s.check(err); len(message) > 0 {
			messages = append(messages, message)
		}
	}
}

func (s podSpace) summary(node string) (summary stats.Summary) {
	s.Helper()
	s.check(json.Unmarshal(s.fromNode(node, "stats/summary"), &summary))
	return summary
}

// awaitSample returns once one of cAdvisor's metrics is above zero for the pod p.
func (s podSpace) awaitSample(node, family string) {
	s.Helper()
	sample := regexp.MustCompile(family + `\{.*namespace="` + s.namespace + `",pod="p"\} [0-9.]*[1-9]`)
	s.awaitText(family, func() string { return string(sample.Find(s.fromNode(node, "metrics/cadvisor"))) }, family)
}

var podStreamCases = podCases{
	"log-options": func(s podSpace) {
		long := strings.Repeat("0", 40000)
		s.equal("log", s.output("p", `containers: [{args: ["echo one; printf %040000d 0; echo; echo; echo last"]}]`), "one\n"+long+"\n\nlast\n")
		s.equal("tail", s.log("p", corev1.PodLogOptions{TailLines: new(int64(2))}), "\nlast\n")
		s.equal("no tail", s.log("p", corev1.PodLogOptions{TailLines: new(int64(0))}), "")
		s.equal("limit", s.log("p", corev1.PodLogOptions{LimitBytes: new(int64(6))}), "one\n00")
		s.equal("future", s.log("p", corev1.PodLogOptions{SinceTime: new(metav1.NewTime(time.Now().Add(time.Hour)))}), "")
		s.contains("last hour", s.log("p", corev1.PodLogOptions{SinceSeconds: new(int64(3600))}), "one\n")
		stamp, rest, _ := strings.Cut(s.log("p", corev1.PodLogOptions{Timestamps: true}), " ")
		_, err := time.Parse(time.RFC3339Nano, stamp)
		s.check(err)
		s.contains("stamped", rest, "one\n", " "+long+"\n")
		err = s.pods().GetLogs("p", &corev1.PodLogOptions{Previous: true}).Do(s.Context()).Error()
		s.contains("error", fmt.Sprint(err), `previous terminated container "main" in pod "p" not found`)
	},
	"follow-ends-with-the-container": func(s podSpace) {
		s.start("p", `{restartPolicy: Never, containers: [{args: ["echo early; AWAIT_FILE; echo late >&2"]}]}`)
		stream, err := s.pods().GetLogs("p", &corev1.PodLogOptions{Follow: true}).Stream(s.Context())
		s.check(err)
		lines := bufio.NewReader(stream)
		first, err := lines.ReadString('\n')
		s.check(err)
		s.release("p")
		rest, err := io.ReadAll(lines)
		s.check(errors.Join(err, stream.Close()))
		s.equal("log", first+string(rest), "early\nlate\n")
	},
	"exec": func(s podSpace) {
		s.start("p", `containers: [{}]`)
		var out, complaint strings.Builder
		err := s.stream("p", remotecommand.StreamOptions{Stdout: &out, Stderr: &complaint}, "sh", "-c", "echo out; echo err >&2; exit 42")
		s.equal("result", fmt.Sprint(&out, &complaint, err), "out\n err\n command terminated with exit code 42")

		data := strings.Repeat("\x00binary\r\n\xff", 300_000)
		out.Reset()
		s.check(s.stream("p", remotecommand.StreamOptions{Stdin: strings.NewReader(data), Stdout: &out}, "cat"))
		s.equal("digest of the echo", fmt.Sprintf("%x", sha256.Sum256([]byte(out.String()))), fmt.Sprintf("%x", sha256.Sum256([]byte(data))))

		if err := s.stream("p", remotecommand.StreamOptions{Stdout: io.Discard}, "/no/such/program"); err == nil {
			s.Error("a missing program was run")
		}
	},
	"plain-web-sockets-and-spdy": func(s podSpace) {
		s.start("p", `containers: [{args: ["echo logged; IDLE"]}]`)
		s.awaitText("log", func() string { return strings.Join(s.overWebSocket(s.request("p", "log"), "binary.k8s.io"), "") }, "logged\n")
		exec := s.request("p", "exec").Param("command", "echo").Param("command", "ran").Param("stdout", "true")
		s.contains("messages", strings.Join(s.overWebSocket(exec, "channel.k8s.io"), "|"), "\x01ran\n")

		executor, err := remotecommand.NewSPDYExecutor(s.config, http.MethodPost, exec.URL())
		s.check(err)
		var out strings.Builder
		s.check(executor.StreamWithContext(s.Context(), remotecommand.StreamOptions{Stdout: &out}))
		s.equal("over SPDY", out.String(), "ran\n")
	},
	"container-with-a-terminal": func(s podSpace) {
		s.contains("log", s.output("p", `containers: [{command: [tty], tty: true}]`), "/dev/pts/0")
	},
	"exec-with-a-terminal": func(s podSpace) {
		s.start("p", `containers: [{}]`)
		keys, keyboard := io.Pipe()
		go func() { _, _ = io.WriteString(keyboard, "typed\n") }()
		var out strings.Builder
		streams := remotecommand.StreamOptions{Stdin: keys, Stdout: &out, Tty: true, TerminalSizeQueue: &podTerminal{&remotecommand.TerminalSize{Width: 99, Height: 33}}}
		err := s.stream("p", streams, "sh", "-c", `read word; until [ "$(stty size 2>&1)" = '33 99' ]; do sleep 0.05; done; echo "got $word"; exit 5`)
		s.check(keyboard.Close())
		s.contains("screen", fmt.Sprint(&out, err), "got typed\r\n", "exit code 5")
	},
	"attach": func(s podSpace) {
		s.start("p", `{restartPolicy: Never, containers: [{args: ["read word; echo got $word; cat; echo end"], stdin: true, stdinOnce: true}]}`)
		var out strings.Builder
		s.check(s.stream("p", remotecommand.StreamOptions{Stdin: strings.NewReader("this\n"), Stdout: &out}))
		s.equal("phase", string(s.await("p", podEnded).Status.Phase), "Succeeded")
		s.equal("output", out.String(), "got this\nend\n")
	},
	"port-forward-and-proxy": func(s podSpace) {
		s.start("p", `containers: [{readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}}]`)
		transport, upgrader, err := spdy.RoundTripperFor(s.config)
		s.check(err)
		url := s.request("p", "portforward").URL()
		tunnelled, err := portforward.NewSPDYOverWebsocketDialer(url, s.config)
		s.check(err)
		for _, dialer := range []httpstream.Dialer{spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, url), tunnelled} {
			ready, failed := make(chan struct{}), make(chan error, 1)
			forwarder, err := portforward.NewOnAddresses(dialer, []string{"127.0.0.1"}, []string{":8080"}, s.Context().Done(), ready, io.Discard, io.Discard)
			s.check(err)
			go func() { failed <- forwarder.ForwardPorts() }()
			select {
			case <-ready:
			case err := <-failed:
				s.Fatal(err)
			}
			ports, err := forwarder.GetPorts()
			s.check(err)
			response, err := http.Get(fmt.Sprint("http://127.0.0.1:", ports[0].Local))
			s.check(err)
			body, err := io.ReadAll(response.Body)
			s.check(errors.Join(err, response.Body.Close()))
			s.equal("forwarded", string(body), "hello v1 from p\n")
		}

		body, err := s.pods().ProxyGet("http", "p", "8080", "/", nil).DoRaw(s.Context())
		s.check(err)
		s.equal("proxied", string(body), "hello v1 from p\n")
	},
	"statistics": func(s podSpace) {
		node := s.start("p", `containers: [{readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}}]`).Spec.NodeName
		get := func(path string) []byte { return s.fromNode(node, path) }
		s.awaitText("metrics", func() string { return string(get("metrics/resource")) },
			`container_memory_working_set_bytes{container="main",namespace="`+s.namespace+`",pod="p"} `)
		for _, family := range []string{"container_cpu_usage_seconds_total", "container_memory_rss"} {
			s.awaitSample(node, family)
		}
		s.awaitText("probes", func() string { return string(get("metrics/probes")) }, `namespace="`+s.namespace+`",pod="p",pod_uid=`)
		s.contains("the node's own metrics", string(get("metrics")), `kubelet_node_name{node="`+node+`"} 1`)
	},
	"statistics-from-the-runtime": func(s podSpace) {
		node := s.start("p", `containers: [{args: ["echo >/file; exec hello"], readinessProbe: {tcpSocket: {port: 8080}, periodSeconds: 1}}]`).Spec.NodeName
		s.awaitSample(node, "container_network_transmit_bytes_total")
		s.awaitSample(node, "container_fs_usage_bytes")
	},
	"summary-of-memory-and-disks": func(s podSpace) {
		node := s.start("p", `
volumes: [{name: disk, emptyDir: {}}, {name: memory, emptyDir: {medium: Memory, sizeLimit: 8Mi}}]
containers:
- args: ["echo logged; for f in /root /disk/a /disk/b /memory/a /memory/b /memory/c; do head -c 1048576 /dev/zero >$f; done; IDLE"]
  volumeMounts: [{name: disk, mountPath: /disk}, {name: memory, mountPath: /memory}]`).Spec.NodeName
		s.awaitText("figures in MiB", func() (figures string) {
			used := func(disk *stats.FsStats) uint64 { return ptr.Deref(ptr.Deref(disk, stats.FsStats{}).UsedBytes, 0) }
			for _, pod := range s.summary(node).Pods {
				if pod.PodRef.Namespace != s.namespace || len(pod.Containers) == 0 || pod.Memory == nil {
					continue
				}
				volumes := map[string]uint64{}
				for _, volume := range pod.VolumeStats {
					volumes[volume.Name] = used(&volume.FsStats) >> 20
				}
				figures = fmt.Sprintln(used(pod.Containers[0].Rootfs)>>20, volumes["disk"], volumes["memory"], used(pod.EphemeralStorage)>>20,
					used(pod.Containers[0].Logs) > 0, ptr.Deref(pod.Memory.WorkingSetBytes, 0) >= 3<<20)
			}
			return figures
		}, "1 2 3 3 true true\n")
	},
}
