//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"maps"
	"os"
	"strings"
	"sync"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

// runs identifies each pod's container twice: as the API reports it, and by the
// start time of its process.
func runs(t *testing.T, c *harness.Cluster, pods []corev1.Pod) map[string]string {
	t.Helper()
	found := map[string]string{}
	for _, pod := range pods {
		harness.Eventually(t, func() error {
			started, err := c.Shell(pod.Name, "cut -d' ' -f22 /proc/1/stat")
			container := pod.Status.ContainerStatuses[0]
			found[pod.Name] = fmt.Sprintln(pod.Status.PodIP, container.ContainerID, container.RestartCount, strings.TrimSpace(started))
			return err
		})
	}
	return found
}

// crashMasterWhileWriting returns the ConfigMaps whose creation was acknowledged
// up to the moment of the crash.
func crashMasterWhileWriting(t *testing.T, c *harness.Cluster) []string {
	const writers, beforeCrash = 4, 200
	var (
		group        sync.WaitGroup
		mu           sync.Mutex
		acknowledged []string
	)
	ctx, cancel := context.WithTimeout(t.Context(), harness.Patience)
	defer cancel()
	for range writers {
		group.Go(func() {
			for wanted := (&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{GenerateName: "written-"}}); ; {
				created, err := c.Client.CoreV1().ConfigMaps("default").Create(ctx, wanted.DeepCopy(), metav1.CreateOptions{})
				if err != nil {
					return
				}
				mu.Lock()
				acknowledged = append(acknowledged, created.Name)
				mu.Unlock()
			}
		})
	}
	harness.Eventually(t, func() error {
		mu.Lock()
		defer mu.Unlock()
		if len(acknowledged) < beforeCrash {
			return fmt.Errorf("only %d writes were acknowledged", len(acknowledged))
		}
		return nil
	})
	c.Crash("skiff-1", "master")
	cancel()
	group.Wait()
	return acknowledged
}

func TestCrashesRestartNoContainerAndLoseNothing(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	before := runs(t, c, deployExample(t, c))

	c.Crash("skiff-1", "agent")
	c.Crash("skiff-2", "agent")
	acknowledged := crashMasterWhileWriting(t, c)
	stored := c.Kubectl("get", "configmaps", "-o", "name")
	for _, name := range acknowledged {
		if !strings.Contains(stored, "/"+name+"\n") {
			t.Errorf("ConfigMap %s was acknowledged and is lost", name)
		}
	}

	// New pods on both nodes show that the successors are at work, and by then
	// they have done whatever they would do to the old ones.
	c.Kubectl("scale", "deployment/hello", "--replicas=8")
	pods := c.AwaitReadyPods("app=hello", 8)
	awaitReplies(t, c, "v1", pods)
	after := runs(t, c, pods)
	maps.DeleteFunc(after, func(name, _ string) bool { return before[name] == "" })
	if !maps.Equal(before, after) {
		t.Errorf("the containers were %q, and are now %q", before, after)
	}
}

func TestDownThenUpResumes(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	deployExample(t, c)
	c.Kubectl("create", "secret", "generic", "kept", "--from-literal", "key=value")
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: writer}
spec:
  nodeName: skiff-2
  containers:
    - name: main
      image: %s
      command: [sh, -c, "trap 'echo stopped >>/data/log; exit' TERM; echo started >>/data/log; sleep 3600 & wait"]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, hostPath: {path: /var/lib/writer, type: DirectoryOrCreate}}]
`, harness.Image))
	awaitLog := func(wanted string) {
		t.Helper()
		harness.Eventually(t, func() error {
			log, err := os.ReadFile(c.NodePath("skiff-2", "/var/lib/writer/log"))
			return contains(string(log), wanted, err)
		})
	}
	awaitLog("started\n")
	const identities = `jsonpath={range .items[*]}{.metadata.name} {.metadata.uid}{"\n"}{end}`
	before := c.Kubectl("get", "nodes,pods,secrets,services", "-o", identities)

	c.Skiff("down")
	for _, node := range []string{"skiff-1", "skiff-2"} {
		if left := c.NodeProcesses(node); len(left) > 0 {
			t.Errorf("%s still runs %v", node, left)
		}
	}
	mustFail(t, c.Command("status"), "the cluster is stopped")

	c.Up()
	awaitLog("started\nstopped\nstarted\n")
	awaitReplies(t, c, "v1", c.AwaitReadyPods("app=hello", 6))
	if after := c.Kubectl("get", "nodes,pods,secrets,services", "-o", identities); after != before {
		t.Errorf("the objects were\n%s\nand are now\n%s", before, after)
	}
}

func TestUpAfterAnInterruptedDown(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: stubborn}
spec:
  terminationGracePeriodSeconds: 3
  containers: [{name: main, image: %s, command: [sleep, "3600"]}]
`, harness.Image))
	c.AwaitPod("stubborn", harness.PodReady)

	down := c.Command("down")
	harness.Check(t, down.Start())
	harness.Eventually(t, func() error { return contains(fmt.Sprint(c.NodeProcesses("skiff-1")), "--stop-pods", nil) })
	harness.Check(t, down.Process.Kill())
	_ = down.Wait() // it was killed

	c.Up()
	c.Skiff("status")
	c.AwaitPod("stubborn", func(pod *corev1.Pod) bool {
		return harness.PodReady(pod) && pod.Status.ContainerStatuses[0].RestartCount == 1
	})
	c.Kubectl("delete", "pod", "stubborn", "--now")
	harness.Eventually(t, func() error {
		if zombies := c.OnNode("skiff-1", "sh", "-c", "grep -h ') Z ' /proc/[0-9]*/stat; true"); zombies != "" {
			return fmt.Errorf("the node's first process has not reaped:\n%s", zombies)
		}
		return nil
	})
}
