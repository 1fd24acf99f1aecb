//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

// pinned are pods on the third node that must not be replaced in a hurry.
const pinned = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template: {metadata: {labels: {app: db, kept: "yes"}}, spec: {nodeName: skiff-3, containers: [{name: db, image: IMAGE}]}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: single}
spec:
  strategy: {type: Recreate}
  selector: {matchLabels: {app: single}}
  template: {metadata: {labels: {app: single, kept: "yes"}}, spec: {nodeName: skiff-3, containers: [{name: single, image: IMAGE}]}}
---
apiVersion: v1
kind: Pod
metadata: {name: bare, labels: {kept: "yes"}}
spec: {nodeName: skiff-3, containers: [{name: bare, image: IMAGE}]}
`

// outage is a cluster of three nodes with a stateless pod on each.
type outage struct {
	*harness.Cluster
	t   *testing.T
	web []corev1.Pod
}

func newOutage(t *testing.T) outage {
	t.Parallel()
	c := harness.Up(t, 3)
	c.Kubectl("create", "deployment", "web", "--image", harness.Image, "--replicas=3", "--port=8080")
	c.Kubectl("expose", "deployment", "web")
	o := outage{c, t, c.AwaitReadyPods("app=web", 3)}
	o.await("skiff-1 skiff-2 skiff-3", o.serving)
	return o
}

// cut takes -I to drop all that a node sends to the master's machine, and -D to stop that.
func (o outage) cut(action string, node int) {
	o.OnNode("skiff-1", "iptables", action, "INPUT", "-s", o.NodeAddress(node), "-j", "DROP")
}

func (o outage) await(want string, read func() []string) {
	o.t.Helper()
	harness.Eventually(o.t, func() error {
		if got := strings.Join(slices.Sorted(slices.Values(read())), " "); got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

// serving names the node of each ready endpoint.
func (o outage) serving() (nodes []string) {
	all, err := o.Client.DiscoveryV1().EndpointSlices("default").List(o.t.Context(), metav1.ListOptions{LabelSelector: "kubernetes.io/service-name=web"})
	harness.Check(o.t, err)
	for _, slice := range all.Items {
		for _, endpoint := range slice.Endpoints {
			if *endpoint.Conditions.Ready {
				nodes = append(nodes, *endpoint.NodeName)
			}
		}
	}
	return nodes
}

func (o outage) taints() (taints []string) {
	all, err := o.Client.CoreV1().Nodes().List(o.t.Context(), metav1.ListOptions{})
	harness.Check(o.t, err)
	for _, node := range all.Items {
		for _, taint := range node.Spec.Taints {
			taints = append(taints, node.Name+":"+string(taint.Effect))
		}
	}
	return taints
}

// undisturbed waits until these very pods are ready, and checks that none was restarted.
func (o outage) undisturbed(pods []corev1.Pod) {
	o.t.Helper()
	for _, before := range pods {
		if now := o.AwaitPod(before.Name, harness.PodReady); now.UID != before.UID || now.Status.ContainerStatuses[0].RestartCount != 0 {
			o.t.Errorf("%s was replaced or restarted", before.Name)
		}
	}
}

func TestOnlyStatelessPodsLeaveASilentNode(t *testing.T) {
	o := newOutage(t)
	o.Apply(strings.ReplaceAll(pinned, "IMAGE", harness.Image))
	kept := o.AwaitReadyPods("kept", 3)

	o.cut("-I", 3)
	began := time.Now()
	o.await("skiff-3:NoExecute skiff-3:NoSchedule", o.taints)
	o.await("skiff-1 skiff-2", o.serving)
	t.Logf("marked and out of its Service after %.1f s", time.Since(began).Seconds())
	o.await("3", func() []string { return []string{fmt.Sprint(len(o.serving()))} })
	t.Logf("replaced and ready after %.1f s", time.Since(began).Seconds())
	if slices.Contains(o.serving(), "skiff-3") {
		t.Fatal("the silent node serves")
	}

	o.cut("-D", 3)
	o.await("", o.taints)
	o.undisturbed(kept)
	o.AwaitReadyPods("app=web", 3)
}

func TestNothingIsEvictedWhenTheMasterIsCutOffOrDaemonsRestart(t *testing.T) {
	o := newOutage(t)
	o.cut("-I", 2)
	o.cut("-I", 3)
	const noEviction = "skiff-2:NoSchedule skiff-3:NoSchedule"
	o.await(noEviction, o.taints)
	o.Crash("skiff-1", "master")
	// A Job's deadline is the clock: the new master has by then had longer than it needs to evict.
	o.Apply(`{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"clock"},"spec":{"activeDeadlineSeconds":25,
		"template":{"spec":{"restartPolicy":"Never","containers":[{"name":"clock","image":"` + harness.Image + `"}]}}}}`)
	o.Kubectl("wait", "--for=condition=Failed", "job/clock", "--timeout=80s")
	o.await(noEviction, o.taints)

	o.cut("-D", 2)
	o.cut("-D", 3)
	o.await("", o.taints)
	o.Crash("skiff-2", "agent")
	o.await("skiff-1 skiff-2 skiff-3", o.serving)
	o.undisturbed(o.web)
}
