//go:build e2e

package e2e

import (
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

// mountServer runs a script in PID and mount namespaces that end with the test.
func mountServer(t *testing.T, script string, args ...string) {
	server := exec.Command("sh", append([]string{"-ec", "mount --make-rprivate /; mount -t proc proc /proc; " + script, "sh"}, args...)...)
	var output strings.Builder
	server.SysProcAttr, server.Stdout, server.Stderr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}, &output, &output
	harness.Check(t, server.Start())
	t.Cleanup(func() {
		_, _ = server.Process.Kill(), server.Wait() // it reports the kill
		if t.Failed() {
			t.Logf("the server said:\n%s", &output)
		}
	})
}

// mountServesTwoPods has a pod with a claim write, and one with an inline volume read.
func mountServesTwoPods(s podSpace, volume, inline, kind, option string) {
	s.Helper()
	s.mountVolume("shared", volume)
	s.create("writer", mountUser("shared", "nodeName: skiff-1"))
	s.start("reader", `{nodeName: skiff-2, volumes: [{name: v, `+inline+`}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
	s.await("writer", harness.PodReady)
	s.contains("the writer's mounts", s.shell("writer", "echo shared >/v/f; grep ' /v ' /proc/mounts"), " "+kind+" ", option)
	s.awaitShell("reader", "cat /v/f; touch /v/g", "shared\ntouch: /v/g: Read-only file system\n")
	if s.mountCapacities("skiff-1")["shared"] == 0 {
		s.Error("the summary lacks the claim")
	}
}

func TestGlusterFS(t *testing.T) {
	t.Parallel()
	brick := t.TempDir()
	mountServer(t, "mount -t tmpfs tmpfs /var/lib; mount -t tmpfs tmpfs /var/log; mkdir /var/log/glusterfs; glusterd --no-daemon --log-file - --log-level ERROR & wait")
	c := harness.Up(t, 2)
	s := newPodSpace(t, c.Config)
	gluster := []string{"--mode=script", "--log-file=/dev/null", "volume"}
	s.eventually(func() error {
		_, err := harness.Run(exec.Command("gluster", append(gluster, "list")...))
		return err
	})
	s.mountRun("gluster", append(gluster, "create", "data", c.HostAddress()+":"+brick, "force")...)
	s.mountRun("gluster", append(gluster, "start", "data")...)
	c.Apply(fmt.Sprintf(`{apiVersion: v1, kind: Endpoints, metadata: {name: servers, namespace: %s}, subsets: [{addresses: [{ip: %s}], ports: [{port: 1}]}]}`, s.namespace, c.HostAddress()))
	mountServesTwoPods(s, `{accessModes: [ReadWriteMany], mountOptions: [noexec], glusterfs: {endpoints: servers, endpointsNamespace: `+s.namespace+`, path: data}}`,
		`glusterfs: {endpoints: servers, path: data, readOnly: true}`, "fuse.glusterfs", "noexec")
	s.create("astray", `{nodeName: skiff-2, volumes: [{name: v, glusterfs: {endpoints: servers, path: absent}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`)
	s.awaitEvent("failed to fetch volume file")
	s.remove("astray")
	s.equal("the brick", s.readFile(brick+"/f"), "shared\n")

	signalClient := func(node string, signal syscall.Signal) {
		for pid, line := range c.NodeProcesses(node) {
			if strings.Contains(line, "--volfile-id") {
				s.contains("the client's groups", s.readFile(fmt.Sprintf("/proc/%d/cgroup", pid)), "/skiff-pods/monitors")
				s.check(syscall.Kill(pid, signal))
				return
			}
		}
		t.Fatalf("no client runs on %s", node)
	}
	// A client that has died is replaced when its container restarts.
	signalClient("skiff-2", syscall.SIGKILL)
	_, _ = harness.Run(c.KubectlCommand("exec", "-n", s.namespace, "reader", "--", "kill", "1")) // its end may cut the command short
	s.await("reader", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	s.equal("the file through a new client", s.shell("reader", "cat /v/f"), "shared\n")
	s.remove("reader")

	// One that hangs stops neither statistics, nor the next agent, nor other pods, nor a purge.
	signalClient("skiff-1", syscall.SIGSTOP)
	if s.mountCapacities("skiff-1")["shared"] == 0 {
		t.Error("the summary lacks the last figures of the hung volume")
	}
	c.Crash("skiff-1", "agent")
	s.output("other", `{nodeName: skiff-1, containers: [{args: ["true"]}]}`)
	c.Skiff("down", "--purge", "--yes")
	s.equal("the brick after a purge", s.readFile(brick+"/f"), "shared\n")
}
