//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/remotecommand"

	"skiff/test/harness"
)

// podTraces lists all that pods have on the node.
func podTraces(c *harness.Cluster) string {
	return c.OnNode(podNode, "sh", "-c", `
		cd /run/skiff/agent
		find bundles runtime sandboxes pods /var/lib/skiff/agent/containers /var/lib/skiff/agent/pods /var/lib/kubelet/pods /var/log/pods /var/log/containers -mindepth 1 -maxdepth 1
		find /sys/fs/cgroup -type d -path '*/skiff-pods/*pod*' -prune
		grep -e /run/skiff/agent/ -e /var/lib/kubelet/ /proc/self/mountinfo
		ip -o link show type veth | grep -v eth0
		grep -lsx -e conmon -e crun -e hello -e sleep /proc/[0-9]*/comm
		true`)
}

func podAwaitNoTraces(s podSpace, c *harness.Cluster) {
	s.Helper()
	s.eventually(func() error {
		if traces := podTraces(c); traces != "" {
			return fmt.Errorf("left on the node:\n%s", traces)
		}
		return nil
	})
}

func TestPodsOutliveTheAgent(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.putConfigMap("settings", map[string]string{"a": "before"})
	before := s.start("server", `
volumes: [{name: v, configMap: {name: settings}}]
initContainers: [{name: init, args: ["true"]}]
containers: [{readinessProbe: {httpGet: {port: 8080}, periodSeconds: 3600}, volumeMounts: [{name: v, mountPath: /v}]}]`)
	s.start("ends", `{restartPolicy: Never, containers: [{command: [sh, -c, "trap 'exit 9' USR1; touch /tmp/go; sleep 3600 & wait", unattended]}]}`)
	s.awaitShell("ends", "ls /tmp", "go")
	s.start("deleted", `{volumes: [{name: v, emptyDir: {medium: Memory}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
	s.contains("traces", podTraces(c), "/cgroup/", "/comm", "/var/log/containers/", "sandboxes/", "link/ether")

	// All this happens while no agent is looking.
	s.check(syscall.Kill(c.Daemon(podNode, "agent"), syscall.SIGSTOP))
	s.putConfigMap("settings", map[string]string{"a": "after"})
	s.check(s.pods().Delete(t.Context(), "deleted", *metav1.NewDeleteOptions(0)))
	for pid, line := range harness.Processes() {
		if strings.HasSuffix(line, " unattended") {
			s.check(syscall.Kill(pid, syscall.SIGUSR1))
		}
	}
	c.Crash(podNode, "agent")

	s.equal("exit code", fmt.Sprint(podMain(s.await("ends", podEnded)).State.Terminated.ExitCode), "9")
	s.awaitShell("server", "cat /v/a", "after")
	s.equal("version of the pod that was left alone", s.await("server", harness.PodReady).ResourceVersion, before.ResourceVersion)
	s.contains("log", s.log("server", corev1.PodLogOptions{}), "listening")
	s.remove("server")
	s.remove("ends")
	podAwaitNoTraces(s, c)
}

func TestPodsResumeAfterDown(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.start("server", `
volumes: [{name: v, emptyDir: {}}]
initContainers: [{name: init, args: ["echo init >>/v/story"], volumeMounts: &v [{name: v, mountPath: /v}]}]
containers: [{volumeMounts: *v, lifecycle: {preStop: {exec: {command: [sh, -c, "echo stop >>/v/story"]}}}}]`)
	s.start("interrupted", `{restartPolicy: Never, containers: [{}]}`)
	s.output("finished", `containers: [{args: [echo done]}]`)
	c.Skiff("down")
	c.Up()

	s.await("server", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	s.equal("story", s.shell("server", "cat /v/story"), "init\nstop\ninit\n")
	pod := s.await("interrupted", podEnded)
	s.equal("the pod that was to run once", fmt.Sprint(pod.Status.Phase, " ", podMain(pod).RestartCount), "Failed 0")
	s.equal("the finished pod", string(s.await("finished", podEnded).Status.Phase)+" "+s.log("finished", corev1.PodLogOptions{}), "Succeeded done\n")
}

func TestPodsRestartWithoutAMaster(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	dir := s.hostDir()
	s.putConfigMap("settings", map[string]string{"WORD": "remembered"})
	s.start("p", `
volumes: [{name: v, hostPath: {path: `+dir+`}}]
containers:
- args: ["echo $WORD >>/v/runs; until rm /v/end; do sleep 0.05; done 2>/dev/null"]
  envFrom: [{configMapRef: {name: settings}}]
  volumeMounts: [{name: v, mountPath: /v}]`)
	for place, text := range map[string]string{"mirror": "/v/end", "configmaps": "remembered", "network": "kube-dns"} {
		s.awaitText("the agent's copies", func() string {
			return c.OnNode(podNode, "sh", "-c", "grep -rlF "+text+" /var/lib/skiff/agent/"+place+" | grep -vF /.; true")
		}, place)
	}

	master := c.Daemon(podNode, "master")
	s.check(syscall.Kill(master, syscall.SIGSTOP))
	s.Cleanup(func() { s.check(syscall.Kill(master, syscall.SIGCONT)) })
	s.check(syscall.Kill(c.Daemon(podNode, "agent"), syscall.SIGKILL))
	s.check(os.WriteFile(dir+"/end", nil, 0o644))
	s.awaitText("runs", func() string { return s.readFile(dir + "/runs") }, "remembered\nremembered\n")

	s.check(syscall.Kill(master, syscall.SIGCONT))
	s.await("p", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
}

func TestPodIsEvictedFromAFullDisk(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	c.OnNode(podNode, "sh", "-ec", `cd /var/lib/skiff; mkdir small; mount -t tmpfs -o size=64m none small; cp -a agent/. small; mount --bind small agent`)
	c.Crash(podNode, "agent")
	s.start("modest", `containers: [{resources: {requests: {ephemeral-storage: 1Mi}}}]`)
	s.create("greedy", `containers: [{args: ["head -c $(df -k / | awk 'NR==2 {print ($4-3000)*1024}') /dev/zero >/big; exec sleep 3600"]}]`)

	pod := s.await("greedy", podEnded)
	s.contains("status", pod.Status.Reason+": "+pod.Status.Message+podConditions(pod), "Evicted: The node was low on resource: ephemeral-storage", "DisruptionTarget=True")
	s.awaitText("the node", func() string { return c.Kubectl("get", "node", podNode, "-o", "yaml") }, "KubeletHasDiskPressure")
	s.await("modest", harness.PodReady)
}

func TestPodEvictionTakesOnlyThePodThatFillsTheDisk(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	c.OnNode(podNode, "mount", "-t", "tmpfs", "-o", "size=64m", "none", "/var/lib/kubelet")
	c.Crash(podNode, "agent")
	const volume = `volumes: [{name: v, emptyDir: {%s}}], containers: [{name: main, image: ` + harness.Image + `, volumeMounts: [{name: v, mountPath: /v}], command: [sh, -c, "%s; exec sleep 3600"]}]`
	s.check(os.WriteFile(c.NodePath(podNode, "/var/lib/skiff/agent/manifests/static.yaml"), fmt.Appendf(nil,
		`{apiVersion: v1, kind: Pod, metadata: {name: static, namespace: %s}, spec: {`+volume+`}}`, s.namespace, "sizeLimit: 1Mi", "head -c 35000000 /dev/zero >/v/f"), 0o600))
	s.awaitEvent("A critical or static pod is not evicted for that")
	s.start("elsewhere", fmt.Sprintf(`{`+volume+`}`, "", "echo >/v/f; head -c 40000000 /dev/zero >/f"))
	s.start("stopping", fmt.Sprintf(`{terminationGracePeriodSeconds: 3600, `+volume+`}`, "", "trap '' TERM; touch /deaf"))
	s.awaitShell("stopping", "test -e /deaf && echo yes", "yes")
	s.check(s.pods().Delete(t.Context(), "stopping", metav1.DeleteOptions{}))
	s.awaitEvent("Stopping container main")
	// The eviction may cut the command short.
	_ = s.stream("stopping", remotecommand.StreamOptions{Stdout: io.Discard}, "sh", "-c", "head -c 29000000 /dev/zero >/v/f")

	s.awaitGone("stopping")
	s.awaitText("the node", func() string { return s.node(podNode).Spec.String() }, corev1.TaintNodeDiskPressure)
	for _, name := range []string{"elsewhere", "static-" + podNode} {
		s.equal("reason of "+name, s.await(name, harness.PodReady).Status.Reason, "")
	}
}

func TestPodsOfAnEarlierReleaseKeepTheirRuntime(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	s.start("p", `containers: [{}]`)
	s.contains("a change of runtime", c.OnNode(podNode, "sh", "-ec", `rm /run/skiff/agent/runtime-in-use
		! /run/skiff-node/skiff agent --config /run/skiff-node/agent.yaml --data-dir /run/other --runtime-endpoint /run/none.sock 2>&1`), "first run skiff agent --stop-pods")
}

func TestPodsAreKeptFromADiskWithoutInodes(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	c.OnNode(podNode, "sh", "-ec", `cd /var/lib/skiff; mkdir small; mount -t tmpfs -o nr_inodes=2000 none small; cp -a agent/. small; mount --bind small agent
		cd small; seq $(($(stat -fc %d .) - 60)) | xargs touch`)
	c.Crash(podNode, "agent")
	s.awaitText("the node", func() string { return s.node(podNode).Spec.String() }, corev1.TaintNodeDiskPressure)
}

func TestPodsDoNotComeBackFromAnOldCopy(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	dir := s.hostDir()
	for name, others := range map[string]string{"witness": "", "gone": "", "going": `{name: slow, command: [sleep, "3600"]}`} {
		s.start(name, `{automountServiceAccountToken: false, terminationGracePeriodSeconds: 3600, volumes: [{name: v, hostPath: {path: `+dir+`}}], containers: [
			{args: ["trap exit TERM; echo ran >>/v/`+name+`; until rm /v/end-`+name+` 2>&-; do sleep 0.05; done"], volumeMounts: [{name: v, mountPath: /v}]}, `+others+`]}`)
	}
	// The agent writes its copy of the pods a moment after they change.
	const copies = "cd /var/lib/skiff/agent; "
	s.awaitText("the agent's copy", func() string {
		return c.OnNode(podNode, "sh", "-c", copies+"mkdir -p old; cp mirror/pods-* old; grep -aho 'end-[a-z]*' old/* | sort -u | xargs; true")
	}, "end-going end-gone end-witness")
	s.remove("gone")
	s.check(s.pods().Delete(t.Context(), "going", metav1.DeleteOptions{}))
	s.await("going", func(pod *corev1.Pod) bool { return podMain(pod).State.Terminated != nil })

	master, agent := c.Daemon(podNode, "master"), c.Daemon(podNode, "agent")
	s.check(errors.Join(syscall.Kill(master, syscall.SIGSTOP), syscall.Kill(agent, syscall.SIGSTOP)))
	s.Cleanup(func() { s.check(syscall.Kill(master, syscall.SIGCONT)) })
	c.OnNode(podNode, "sh", "-ec", copies+"cp old/* mirror")
	s.check(errors.Join(os.WriteFile(dir+"/end-witness", nil, 0o644), syscall.Kill(agent, syscall.SIGKILL)))
	s.awaitText("the witness's runs", func() string { return s.readFile(dir + "/witness") }, "ran\nran\n")

	s.check(syscall.Kill(master, syscall.SIGCONT))
	s.await("witness", podRestarted(1))
	s.equal("runs of the deleted pods", s.readFile(dir+"/gone")+s.readFile(dir+"/going"), "ran\nran\n")
	s.check(s.pods().Delete(t.Context(), "going", *metav1.NewDeleteOptions(1)))
	s.awaitGone("going")
}
