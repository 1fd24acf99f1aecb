//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

func TestStatelessPodsLeaveASilentNode(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	c.Kubectl("create", "deployment", "web", "--image", harness.Image, "--replicas=2")
	c.Kubectl("run", "bare", "--image", harness.Image, "--overrides", `{"spec":{"nodeName":"skiff-2"}}`)
	c.AwaitPod("bare", harness.PodReady)
	onSecond := func(pod corev1.Pod) bool { return pod.Spec.NodeName == "skiff-2" }
	if !slices.ContainsFunc(c.AwaitReadyPods("app=web", 2), onSecond) {
		t.Fatal("the replicas were not spread")
	}

	cut := []string{"INPUT", "-s", c.NodeAddress(2), "-j", "DROP"}
	c.OnNode("skiff-1", append([]string{"iptables", "-I"}, cut...)...)
	if bare := c.AwaitPod("bare", func(pod *corev1.Pod) bool { return !harness.PodReady(pod) }); bare.DeletionTimestamp != nil {
		t.Fatal("a pod that nothing would replace was evicted")
	}
	harness.Eventually(t, func() error {
		const moved = "skiff-1=true skiff-1=true"
		if got := c.Kubectl("get", "pods", "-l", "app=web", "--sort-by=.spec.nodeName", "-o", "jsonpath={range .items[*]}{.spec.nodeName}={.status.containerStatuses[0].ready} {end}"); !strings.HasPrefix(got, moved) {
			return fmt.Errorf("the replicas are %s", got)
		}
		return nil
	})

	c.OnNode("skiff-1", append([]string{"iptables", "-D"}, cut...)...)
	if bare := c.AwaitPod("bare", harness.PodReady); bare.Status.ContainerStatuses[0].RestartCount != 0 {
		t.Error("the outage restarted a container")
	}
	c.AwaitReadyPods("app=web", 2)
}
