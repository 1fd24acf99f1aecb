//go:build e2e

package e2e

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/remotecommand"

	"skiff/internal/pki"
	"skiff/test/harness"
)

// podSetAgent restarts the node's agent with further lines in its configuration.
func podSetAgent(c *harness.Cluster, lines ...string) {
	for _, line := range lines { // in place of the empty value that up may have written
		c.OnNode(podNode, "sh", "-c", `sed -i "/^${0%%:*}:/d" "$1" && printf '\n%s\n' "$0" >>"$1"`, line, "/run/skiff-node/agent.yaml")
	}
	c.Crash(podNode, "agent")
}

func TestPodsFollowTheAgentsSettings(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	wrapper := c.WriteFile("wrapper", "#!/bin/sh\necho \"$*\" >>"+c.Dir+"/calls\nexec crun \"$@\"\n")
	s.check(os.Chmod(wrapper, 0o755))
	c.Kubectl("delete", "node", podNode) // taints are given only to a new one
	podSetAgent(c, "reserved: [cpu=250m]", "pod-max-pids: 20", "unsafe-sysctls: [net.core.*]", "taints: ['kept=yes:NoSchedule']", "runtime-handlers: [boxed="+wrapper+"]")
	node := s.node(podNode).Status
	s.equal("reserved CPU", fmt.Sprint(node.Capacity.Cpu().MilliValue()-node.Allocatable.Cpu().MilliValue()), "250")

	s.create("plain", `containers: [{}]`)
	s.awaitEvent("untolerated taint")
	const tolerant = "tolerations: [{key: kept, value: 'yes'}]"
	s.contains("output", s.output("p", tolerant+`
securityContext: {sysctls: [{name: net.core.somaxconn, value: "777"}]}
containers: [{args: ["cat /proc/sys/net/core/somaxconn; (for i in $(seq 30); do sleep 60 & done) 2>&1; true"]}]`), "777\n", "can't fork")
	s.contains("calls of the other runtime so far", s.readFile(c.Dir+"/calls"), "no such file")

	c.Apply("{apiVersion: node.k8s.io/v1, kind: RuntimeClass, metadata: {name: boxed}, handler: boxed, overhead: {podFixed: {memory: 16Mi}}}")
	pod := s.start("boxed", `{runtimeClassName: boxed, `+tolerant+`, containers: [{resources: {limits: {memory: 48Mi}}}]}`)
	_, id, _ := strings.Cut(podMain(pod).ContainerID, "://")
	s.shell("boxed", "true")
	s.contains("calls of the other runtime", s.readFile(c.Dir+"/calls"), " create ", " start "+id, " exec ")
	s.equal("the pod's limit, with the overhead", c.OnNode(podNode, "sh", "-c",
		`cat $(find /sys/fs/cgroup -path "*/pod$0/memory.max" -o -path "*/pod$0/memory.limit_in_bytes")`, string(pod.UID)), fmt.Sprintln(64<<20))
}

func TestPodsAreEvictedForWantOfMemory(t *testing.T) {
	t.Parallel()
	const room = 400 << 20
	for name, confine := range map[string]func(podSpace, *harness.Cluster){
		"in-a-limited-node": func(s podSpace, c *harness.Cluster) {
			// From outside, as a container's runtime would do it.
			dir, limit, use := fmt.Sprintf("/proc/%d/root/sys/fs/cgroup/", c.Daemon(podNode, "agent")), "memory.max", "memory.current"
			if _, err := os.Stat(dir + "memory"); err == nil {
				limit, use = "memory/memory.limit_in_bytes", "memory/memory.usage_in_bytes"
			}
			var used int64
			_, err := fmt.Sscan(s.readFile(dir+use), &used)
			s.check(errors.Join(err, os.WriteFile(dir+limit, fmt.Append(nil, used+room), 0)))
			rounded := s.readFile(dir + limit)
			podSetAgent(c)
			s.equal("capacity", fmt.Sprintln(s.node(podNode).Status.Capacity.Memory().Value()), rounded)
		},
		"beyond-what-is-reserved": func(s podSpace, c *harness.Cluster) {
			podSetAgent(c, fmt.Sprintf("reserved: [memory=%d]", s.node(podNode).Status.Capacity.Memory().Value()-room))
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c := harness.Up(t, 1)
			s := newPodSpace(t, c.Config)
			confine(s, c)
			const spec = `{volumes: [{name: a, emptyDir: {medium: Memory}}, {name: b, emptyDir: {medium: Memory}}], %s
				containers: [{volumeMounts: [{name: a, mountPath: /a}, {name: b, mountPath: /b}], resources: {requests: {memory: %s}}}]}`
			// The greedy pod is not the largest, but alone is over its request and can be spared.
			s.start("modest", fmt.Sprintf(spec, "", "160Mi"))
			s.shell("modest", "head -c 140000000 /dev/zero >/a/f")
			s.start("critical", fmt.Sprintf(spec, "priorityClassName: system-cluster-critical,", "1Mi"))
			s.shell("critical", "head -c 100000000 /dev/zero >/a/f")
			s.start("greedy", fmt.Sprintf(spec, "", "1Mi"))
			pod := s.await("greedy", func(pod *corev1.Pod) bool {
				summary, podsLeft := s.summary(podNode), uint64(s.node(podNode).Status.Allocatable.Memory().Value()+100<<20)
				for _, one := range summary.Pods {
					podsLeft -= min(*one.Memory.WorkingSetBytes, podsLeft)
				}
				if left := min(podsLeft, *summary.Node.Memory.AvailableBytes); left > 80<<20 && !podEnded(pod) {
					// The eviction may cut the command short.
					_ = s.stream("greedy", remotecommand.StreamOptions{Stdout: io.Discard}, "sh", "-c", fmt.Sprintf("for d in a b; do head -c %d /dev/zero >>/$d/f; done", (left-60<<20)/2))
				}
				return podEnded(pod)
			})
			s.contains("status", pod.Status.Reason+": "+pod.Status.Message+podConditions(pod), "Evicted: The node was low on resource: memory", "DisruptionTarget=True")
			s.awaitText("the node", func() string { return s.node(podNode).Spec.String() }, corev1.TaintNodeMemoryPressure)
			s.create("late", `{nodeName: `+podNode+`, containers: [{}]}`)
			s.contains("a new BestEffort pod", s.await("late", podEnded).Status.Message, "[MemoryPressure]")
			for _, name := range []string{"modest", "critical"} {
				s.equal("restarts of "+name, fmt.Sprint(podMain(s.await(name, harness.PodReady)).RestartCount), "0")
			}
		})
	}
}

func TestPodMetricsAreOpenOnlyToThoseWithTheRight(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.start("p", `containers: [{}]`)
	tokens := map[string]string{"nobody": "", "forger": "not-a-token"}
	for account, right := range map[string]string{"scraper": "nodes/metrics", "lister": "nodes/proxy", "stranger": "pods"} {
		c.Kubectl("create", "serviceaccount", account)
		c.Kubectl("create", "clusterrole", account, "--verb=get", "--resource="+right)
		c.Kubectl("create", "clusterrolebinding", account, "--clusterrole="+account, "--serviceaccount=default:"+account)
		tokens[account] = strings.TrimSpace(c.Kubectl("create", "token", account))
	}
	admin, err := tls.X509KeyPair(c.Config.CertData, c.Config.KeyData)
	s.check(err)
	other, err := pki.OpenAuthority(t.TempDir())
	s.check(err)
	forged, err := other.IssueClient(pki.Admin())
	s.check(err)
	outsider, err := forged.TLS()
	s.check(err)
	certificates := map[string][]tls.Certificate{"admin": {admin}, "outsider": {outsider}}

	node := s.node(podNode)
	address := fmt.Sprintf("https://%s:%d", node.Status.Addresses[0].Address, node.Status.DaemonEndpoints.KubeletEndpoint.Port)
	s.equal("address", address, "https://"+c.NodeAddress(1)+":10250")
	logs := "/containerLogs/" + s.namespace + "/p/main"
	for _, step := range [][3]string{
		{"scraper", "/metrics/resource", "200 OK # TYPE container_cpu_usage_seconds_total"}, {"scraper", "/metrics/cadvisor", "200 OK # TYPE"},
		{"scraper", "/stats/summary", "403"}, {"scraper", "/pods", "403"}, {"scraper", logs, "403"},
		{"lister", "/pods", `200 OK {"kind":"PodList"`}, {"lister", logs, "200"}, {"lister", "/metrics", "403"},
		{"stranger", "/metrics", "403"}, {"nobody", "/healthz", "401"}, {"forger", "/metrics", "401"}, {"outsider", "/metrics", "401"},
		{"admin", "/stats/summary", `200 OK {"node":`}, {"admin", "/exec/" + s.namespace + "/p/main?command=true", "404"},
	} {
		request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, address+step[1], nil)
		s.check(err)
		request.Header.Set("Authorization", "Bearer "+tokens[step[0]])
		transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates[step[0]]}}
		response, err := transport.RoundTrip(request)
		s.check(err)
		body, err := io.ReadAll(response.Body)
		s.check(errors.Join(err, response.Body.Close()))
		if got := response.Status + " " + string(body); !strings.HasPrefix(got, step[2]) {
			t.Errorf("%s asks for %s: got %.200q, want %q", step[0], step[1], got, step[2])
		}
	}
}

func TestPodResizeWaitsForRoomAndOutlastsTheAgent(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.start("large", fmt.Sprintf(`containers: [{resources: {requests: {cpu: %dm}}}]`, s.node(podNode).Status.Allocatable.Cpu().MilliValue()-100))
	s.start("p", `{resources: {requests: {cpu: 100m}, limits: {cpu: 200m}}, containers: [{}]}`)
	s.resize("p", `{resources: {requests: {cpu: 300m}, limits: {cpu: 400m}}}`)
	s.awaitEvent("ResizeDeferred")
	c.Crash(podNode, "agent")
	s.patch("p", `{"spec":{"activeDeadlineSeconds":3600}}`) // so that the new agent reports
	pod := s.await("p", podObserved(3))
	s.contains("while it waits", fmt.Sprint(podConditions(pod), " ", pod.Status.AllocatedResources.Cpu(), " ", s.shell("p", podShowLimits)), "PodResizePending=True Deferred", " 100m max 20000\n")
	s.remove("large")
	s.await("p", podResized)
	s.equal("limits", s.shell("p", podShowLimits), "max 40000\n")
}
