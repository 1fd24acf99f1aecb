//go:build e2e && runtimes

package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/test/harness"
)

const (
	containerdSocket = "/run/containerd/containerd.sock"
	pauseImage       = "example.com/pause:1"
	// containerdConfig keeps all that containerd writes in the node's own /run and /var/lib.
	containerdConfig = `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "` + pauseImage + `"
restrict_oom_score_adj = true
disable_apparmor = true
cni = {bin_dir = "/run/cni/bin", conf_dir = "/run/cni/net.d"}
`
)

// containerdNode is a cluster's first node, with its pods on containerd.
type containerdNode struct {
	*harness.Cluster
	t *testing.T
	// keeper is the process that restarts the agent.
	keeper int
}

func upWithContainerd(t *testing.T, nodes int, settings ...string) containerdNode {
	t.Helper()
	n := containerdNode{Cluster: harness.UpWith(t, nodes, strings.Join(settings, "\n")), t: t}
	state, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.Daemon(podNode, "agent")))
	harness.Check(t, err)
	n.keeper, err = strconv.Atoi(strings.Fields(string(state))[3])
	harness.Check(t, err)
	n.run("mkdir -p /run/cni/bin && ln -s /usr/lib/cni/loopback /run/cni/bin/")
	n.startContainerd()

	images, err := harness.ImageArchive()
	harness.Check(t, err)
	n.run("ctr -n k8s.io images import " + images + " && ctr -n k8s.io images import " + pauseArchive(t, n.Dir))
	podSetAgent(n.Cluster, "runtime-endpoint: unix://"+containerdSocket)
	n.awaitNode(".nodeInfo.containerRuntimeVersion", "containerd://")
	return n
}

func pauseArchive(t *testing.T, dir string) string {
	image, err := harness.NewImage("pause")
	harness.Check(t, err)
	image, err = mutate.Config(image, v1.Config{Cmd: []string{"/bin/sleep", "2147483647"}})
	harness.Check(t, err)
	path := filepath.Join(dir, "pause.tar")
	harness.Check(t, tarball.WriteToFile(path, name.MustParseReference(pauseImage), image))
	return path
}

// run runs a script on the node, whether or not it has an agent.
func (n containerdNode) run(script string) string {
	n.t.Helper()
	output, err := harness.Run(exec.Command("nsenter", "--all", "--target", strconv.Itoa(n.keeper), "sh", "-ec", script))
	harness.Check(n.t, err)
	return output
}

func (n containerdNode) startContainerd() {
	n.t.Helper()
	// Entering the node's namespaces does not put a process in the node's cgroups.
	_, err := harness.Run(exec.Command("sh", "-ec", `
		cd /proc/$0/root/sys/fs/cgroup
		if [ -e cgroup.procs ]; then mkdir -p containerd; groups=containerd; else groups=*; fi
		for group in $groups; do echo $$ >$group/cgroup.procs; done
		exec nsenter --all --target $0 sh -c 'setsid -f containerd --config $0 >>/var/log/skiff/containerd.log 2>&1' $1`,
		strconv.Itoa(n.keeper), n.WriteFile("containerd.toml", containerdConfig)))
	harness.Check(n.t, err)
	n.run("until [ -S " + containerdSocket + " ] && ctr --connect-timeout 1s version >/dev/null; do sleep 0.05; done")
}

func (n containerdNode) killContainerd() {
	for pid, line := range n.NodeProcesses(podNode) {
		if strings.HasPrefix(line, "containerd --config") {
			harness.Check(n.t, syscall.Kill(pid, syscall.SIGKILL))
			awaitEnd(n.t, pid)
		}
	}
}

func awaitEnd(t *testing.T, pid int) {
	t.Helper()
	harness.Eventually(t, func() error {
		if line, runs := harness.Processes()[pid]; runs {
			return fmt.Errorf("%s still runs", line)
		}
		return nil
	})
}

func (n containerdNode) awaitNode(field, want string) {
	n.t.Helper()
	harness.Eventually(n.t, func() error {
		return contains(n.Kubectl("get", "node", podNode, "-o", "jsonpath={.status"+field+"}"), want, nil)
	})
}

func (n containerdNode) awaitNoTraces() {
	n.t.Helper()
	harness.Eventually(n.t, func() error {
		traces := n.run(`ctr -n k8s.io containers ls -q; exec 2>&1; set +e
			find /run/skiff/agent/network /var/lib/skiff/agent/runtime-notes /var/lib/kubelet/pods /var/log/pods -mindepth 1 -maxdepth 1
			find /sys/fs/cgroup -type d -path '*/skiff-pods/*pod*' -prune
			ip -o link show type veth | grep -v eth0 || true`)
		if traces != "" {
			return fmt.Errorf("left on the node:\n%s", traces)
		}
		return nil
	})
}

func TestContainerdRunsThePodTests(t *testing.T) {
	t.Parallel()
	runPodCases(t, upWithContainerd(t, 1).Config, podKubernetesCases...)
}

func TestContainerdPodsAreOnTheClustersNetwork(t *testing.T) {
	t.Parallel()
	n := upWithContainerd(t, 2)
	n.Apply(serverPod("one", "skiff-1", "{containerPort: 8080, hostPort: 8000}") + serverPod("two", "skiff-2", "") +
		service("one", "selector: {pod: one}, ports: [{port: 8081}]") + service("two", "selector: {pod: two}, ports: [{port: 8081}]"))
	one, two := n.AwaitPod("one", harness.PodReady).Status.PodIP, n.AwaitPod("two", harness.PodReady).Status.PodIP
	const get = "timeout 2 wget -qO- "
	awaitOutput(t, n.Cluster, "one", get+"two:8081/cgi-bin/client", "client "+one+".")
	awaitOutput(t, n.Cluster, "two", get+"one:8081/cgi-bin/client", "client "+two+".")
	awaitOutput(t, n.Cluster, "two", get+n.NodeAddress(1)+":8000", "from one")
	n.Apply("{apiVersion: networking.k8s.io/v1, kind: NetworkPolicy, metadata: {name: closed}, spec: {podSelector: {matchLabels: {pod: one}}}}")
	awaitOutput(t, n.Cluster, "two", get+one+":8080 || echo dropped", "dropped")
}

func TestContainerdPodsHaveBothFamilies(t *testing.T) {
	t.Parallel()
	n := upWithContainerd(t, 2, dualStack)
	n.Apply(serverPod("one", "skiff-1", "") + service("one", "selector: {pod: one}, ipFamilies: [IPv6], ports: [{port: 8080}]") + clientPod("client", "skiff-2"))
	awaitOutput(t, n.Cluster, "client", "timeout 2 wget -qO- one:8080", "from one")
}

func TestContainerdWithItsOwnCNIPlugin(t *testing.T) {
	t.Parallel()
	n := upWithContainerd(t, 1, "network: cni")
	n.run("ln -s /usr/lib/cni/ptp /usr/lib/cni/host-local /usr/lib/cni/portmap /run/cni/bin/; mkdir -p /run/cni/net.d; echo '" + fmt.Sprintf(pluginNetwork, 1) + "' >/run/cni/net.d/10-test.conflist")
	n.Apply(serverPod("one", `""`, "") + service("one", "selector: {pod: one}, ports: [{port: 8080}]"))
	address := n.AwaitPod("one", harness.PodReady).Status.PodIP
	mustContain(t, address, "10.77.1.")
	n.Crash(podNode, "agent")
	awaitOutput(t, n.Cluster, "one", "timeout 2 wget -qO- one:8080; ip address", "from one")
	mustContain(t, n.Kubectl("get", "pod", "one", "-o", "jsonpath={.status.podIP} {.status.containerStatuses[0].restartCount}"), address+" 0")
	n.Kubectl("delete", "pod", "one")
	n.awaitNoTraces()
}

func TestContainerdThatUsesAnotherCNIPluginRunsNoPod(t *testing.T) {
	t.Parallel()
	n := upWithContainerd(t, 1)
	n.run(`ln -s /usr/lib/cni/ptp /usr/lib/cni/static /run/cni/bin/
		echo '{"cniVersion": "1.0.0", "name": "other", "type": "ptp", "ipam": {"type": "static", "addresses": [{"address": "10.99.0.2/24", "gateway": "10.99.0.1"}]}}' >/run/cni/net.d/0-other.conf`)
	n.killContainerd() // or it may not have read the file yet
	n.startContainerd()
	s := newPodSpace(t, n.Config)
	s.create("p", `containers: [{}]`)
	s.awaitEvent("containerd did not call Skiff's CNI plugin")
	n.run("rm /run/cni/net.d/0-other.conf")
	s.contains("address", s.await("p", harness.PodReady).Status.PodIP, "10.244.")
}

func TestContainerdNode(t *testing.T) {
	t.Parallel()
	n := upWithContainerd(t, 1)
	runPodCases(t, n.Config, podCases{
		"private-image-stays-private": func(s podSpace) {
			image := podRegistry(s, n.Cluster)
			login, err := json.Marshal(map[string]map[string]*authn.AuthConfig{"auths": {strings.Split(image, "/")[0]: {Username: "user", Password: "password"}}})
			s.check(err)
			s.putSecret("login", corev1.SecretTypeDockerConfigJson, map[string]string{corev1.DockerConfigJsonKey: string(login)})
			status := podMain(s.start("p", `{imagePullSecrets: [{name: login}], containers: [{image: "`+image+`"}]}`))
			s.contains("IDs", status.ImageID+" "+status.ContainerID, "/team/app@sha256:", " containerd://")
			s.contains("image ls", n.Skiff("image", "ls"), image, pauseImage)

			other := newPodSpace(s.T, n.Config)
			other.create("p", `containers: [{image: "`+image+`", imagePullPolicy: IfNotPresent}]`)
			s.contains("message", podMain(other.await("p", podWaitsFor("ImagePullBackOff"))).State.Waiting.Message, "authoriz")
		},
		"a-privileged-debugger-joins-a-plain-pod": func(s podSpace) {
			s.start("p", `containers: [{}]`)
			s.patch("p", `{"spec":{"ephemeralContainers":[{"name":"debug","image":"`+harness.Image+`","command":["true"],"securityContext":{"privileged":true}}]}}`, "ephemeralcontainers")
			s.awaitEvent("Created container: debug")
		},
		"image-load-is-refused": func(s podSpace) {
			_, err := harness.Run(n.Command("image", "load", filepath.Join(n.Dir, "pause.tar")))
			s.contains("error", fmt.Sprint(err), "ctr -n k8s.io images import")
		},
		"what-the-runtime-would-drop-is-refused": func(s podSpace) {
			s.create("users", `{hostUsers: false, containers: [{}]}`)
			s.awaitEvent("hostUsers: false")
			// containerd 1.6 has neither of these, and later ones honour them.
			s.create("groups", `{securityContext: {runAsUser: 65534, supplementalGroupsPolicy: Strict}, containers: [{}]}`)
			if harness.PodReady(s.await("groups", func(pod *corev1.Pod) bool { return harness.PodReady(pod) || podWaitsFor("CreateContainerError")(pod) })) {
				s.equal("groups", s.shell("groups", "id -G"), "65534\n")
			} else {
				s.awaitEvent("supplementalGroupsPolicy: Strict is not supported by containerd")
			}
		},
		"logs-rotate-and-lose-nothing": func(s podSpace) {
			pod := s.start("p", `containers: [{args: ["seq -w 300000; AWAIT_FILE; echo last; IDLE"]}]`)
			path := filepath.Join(s.TempDir(), "followed")
			follower := n.KubectlCommand("logs", "-f", "-n", s.namespace, "p")
			followed := answered(os.Create(path))(s.T)
			follower.Stdout = followed
			s.check(errors.Join(follower.Start(), followed.Close()))
			s.awaitText("the log's files", func() string { return n.run("ls /var/log/pods/*_" + string(pod.UID) + "/main") }, "0.log.2")
			s.release("p")
			s.awaitText("the end of what was followed", func() string { text := s.readFile(path); return text[max(len(text)-20, 0):] }, "last\n")
			// containerd ends the line that it is at when it changes files.
			s.equal("bytes", fmt.Sprint(len(strings.ReplaceAll(s.log("p", corev1.PodLogOptions{}), "\n", ""))), fmt.Sprint(300000*6+len("last")))
			s.remove("p")
			s.check(follower.Wait())
		},
		"usage-is-measured": func(s podSpace) {
			s.start("measured", `containers: [{name: counted}]`)
			metrics := func() string { return n.Kubectl("get", "--raw", "/api/v1/nodes/"+podNode+"/proxy/metrics/cadvisor") }
			s.awaitText("metrics", metrics, `container_memory_working_set_bytes{container="counted"`)
			s.contains("metrics", metrics(), "container_network_receive_bytes_total")
		},
		"a-removed-container-counts-as-a-run": func(s podSpace) {
			id := strings.TrimPrefix(podMain(s.start("p", `{restartPolicy: Never, containers: [{}]}`)).ContainerID, "containerd://")
			conn := answered(grpc.NewClient(fmt.Sprintf("unix:///proc/%d/root%s", n.keeper, containerdSocket), grpc.WithTransportCredentials(insecure.NewCredentials())))(s.T)
			_, err := runtimeapi.NewRuntimeServiceClient(conn).RemoveContainer(s.Context(), &runtimeapi.RemoveContainerRequest{ContainerId: id})
			s.check(errors.Join(err, conn.Close()))
			s.equal("phase", string(s.await("p", podEnded).Status.Phase), "Failed")
		},
	})
}

func TestContainerdPodsOutliveTheAgentAndTheRuntime(t *testing.T) {
	t.Parallel()
	n := upWithContainerd(t, 1)
	s := newPodSpace(t, n.Config)
	s.start("server", `containers: [{resources: {limits: {memory: 64Mi}}}]`)
	s.patch("server", `{"spec": {"containers": [{"name": "main", "resources": {"limits": {"memory": "96Mi"}}}]}}`, "resize")
	resized := func(pod *corev1.Pod) bool {
		return podMain(pod).Resources.Limits.Memory().String() == "96Mi" && harness.PodReady(pod)
	}
	before := podMain(s.await("server", resized)).ContainerID
	s.start("interrupted", `{restartPolicy: Never, containers: [{}]}`)

	dir, random := s.hostDir(), rand.New(rand.NewPCG(1, 2))
	const jobs = 6
	for job := range jobs {
		s.create(fmt.Sprint("job-", job), fmt.Sprintf(`
restartPolicy: OnFailure
volumes: [{name: v, hostPath: {path: %s}}]
containers: [{args: ["echo run >>/v/%d"], volumeMounts: [{name: v, mountPath: /v}]}]`, dir, job))
		<-time.After(time.Duration(random.IntN(500)) * time.Millisecond)
		n.Crash(podNode, "agent")
	}
	for job := range jobs {
		// A start that the crash cut short counts as failed, but may have begun its work.
		pod := s.await(fmt.Sprint("job-", job), podEnded)
		if runs := strings.Count(s.readFile(filepath.Join(dir, fmt.Sprint(job))), "run\n"); runs < 1 || runs > int(podMain(pod).RestartCount)+1 {
			t.Errorf("%s ran %d times, with %d restarts", pod.Name, runs, podMain(pod).RestartCount)
		}
	}
	s.equal("container after the crashes", podMain(s.await("server", resized)).ContainerID, before)

	n.killContainerd()
	const ready = `.conditions[?(@.type=="Ready")].message`
	n.awaitNode(ready, "container runtime is down")
	n.startContainerd()
	n.awaitNode(ready, "posting ready status")
	s.equal("container after containerd's restart", podMain(s.await("server", resized)).ContainerID, before)
	s.equal("exec", s.shell("server", "echo still here"), "still here\n")

	agent := n.Daemon(podNode, "agent")
	s.check(syscall.Kill(n.keeper, syscall.SIGSTOP))
	s.check(syscall.Kill(agent, syscall.SIGTERM))
	awaitEnd(t, agent)
	const program = "/run/skiff-node/skiff agent "
	s.contains("a change of runtime", n.run("sed /runtime-endpoint/d /run/skiff-node/agent.yaml >/run/other.yaml; ! "+program+"--config /run/other.yaml 2>&1"), "first run skiff agent --stop-pods")
	s.equal("left after --stop-pods", n.run(program+"--stop-pods; ctr -n k8s.io tasks ls -q; ls /run/cni/net.d"), "")
	s.check(syscall.Kill(n.keeper, syscall.SIGCONT))
	s.await("server", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	s.equal("the pod that was to run once", string(s.await("interrupted", podEnded).Status.Phase), "Failed")

	s.check(s.pods().DeleteCollection(t.Context(), *metav1.NewDeleteOptions(1), metav1.ListOptions{}))
	n.awaitNoTraces()
}
