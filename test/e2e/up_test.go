//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"strings"
	"testing"

	"skiff/test/harness"
)

func mustFail(t *testing.T, command *exec.Cmd, wanted ...string) {
	t.Helper()
	output, err := command.CombinedOutput()
	if err == nil {
		t.Fatalf("%s succeeded:\n%s", command, output)
	}
	mustContain(t, string(output), wanted...)
}

func TestUpRepeatsAndResizes(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	nodes := func() int { return strings.Count(c.Kubectl("get", "nodes", "-o", "name"), "\n") }
	daemons := func() map[string]int {
		return map[string]int{"master": c.Daemon("skiff-1", "master"), "agent": c.Daemon("skiff-1", "agent")}
	}
	before := daemons()

	if c.Up(); nodes() != 2 {
		t.Errorf("up without --nodes left %d of 2 nodes", nodes())
	}
	c.Kubectl("delete", "node", "skiff-2")
	shown, _ := harness.Run(c.Command("status"))
	mustContain(t, shown, "Unregistered")
	if c.Up("--nodes", "3"); nodes() != 3 {
		t.Errorf("up --nodes 3 left %d nodes", nodes())
	}
	c.LoadImages()
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: keeper}
spec:
  nodeName: skiff-3
  containers: [{name: main, image: %s, volumeMounts: [{name: data, mountPath: /data}]}]
  volumes: [{name: data, hostPath: {path: /var/lib/keeper, type: DirectoryOrCreate}}]
`, harness.Image))
	c.AwaitPod("keeper", harness.PodReady)
	deployExample(t, c)

	mustFail(t, c.UpCommand("--nodes", "1"), "skiff-2 (volumes: none)", `skiff-3 (volumes: hostPath "/var/lib/keeper")`, "nothing was deleted")
	if nodes() != 3 {
		t.Errorf("a refused removal left %d of 3 nodes", nodes())
	}
	agreed := c.UpCommand("--nodes", "1")
	agreed.Stdin = strings.NewReader("y\n")
	_, err := harness.Run(agreed)
	harness.Check(t, err)
	if _, err := os.Stat(c.NodePath("skiff-3", "/var/lib")); nodes() != 1 || err == nil {
		t.Errorf("up --nodes 1 left %d nodes, and looking for a removed one's disk gives %v", nodes(), err)
	}
	for _, pod := range c.AwaitReadyPods("app=hello", 6) {
		if pod.Spec.NodeName != "skiff-1" {
			t.Errorf("pod %s is on %s", pod.Name, pod.Spec.NodeName)
		}
	}
	if after := daemons(); !maps.Equal(before, after) {
		t.Errorf("the first node's daemons were %v, and are now %v", before, after)
	}
}

func TestUpKeepsTheUsersKubeconfig(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	const broken = "clusters: [oops"
	c.WriteFile("kubeconfig", broken)
	output, err := c.UpCommand().CombinedOutput()
	harness.Check(t, contains(string(output), "not added to your kubeconfig", err))
	if content, _ := os.ReadFile(c.Kubeconfig); string(content) != broken {
		t.Errorf("an unreadable kubeconfig was overwritten with:\n%s", content)
	}

	c.WriteFile("kubeconfig", "")
	c.Kubectl("config", "set-context", "work", "--namespace", "mine")
	c.Up()
	mustContain(t, c.Kubectl("config", "get-contexts"), "work", "mine", "skiff")
	mustContain(t, c.Kubectl("--kubeconfig", c.WriteFile("printed", c.Skiff("kubeconfig")), "get", "nodes"), "skiff-1")
	c.Skiff("down", "--purge", "--yes")
	if contexts := c.Kubectl("config", "get-contexts", "-o", "name"); contexts != "work\n" {
		t.Errorf("after the purge the contexts are %q", contexts)
	}
}

func TestUpShowsWhyADaemonFails(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Up()
	c.Skiff("down")
	harness.Check(t, os.WriteFile(c.NodePath("skiff-1", "/var/lib/skiff/master/format"), []byte("999\n"), 0o600))
	mustFail(t, c.UpCommand(), "the master exited", "format 999")
	if left := c.NodeProcesses("skiff-1"); len(left) > 0 {
		t.Errorf("the failed node still runs %v", left)
	}
}
