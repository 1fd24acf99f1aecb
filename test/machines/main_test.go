//go:build e2e

// Package machines tests the ways to install Skiff, on machines that systemd runs.
package machines

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/test/harness"
)

// checkout is the top of the source tree.
const checkout = "../.."

func TestMain(m *testing.M) { harness.Main(m) }

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("%q is missing from:\n%s", part, text)
		}
	}
}

// fails runs a script that has to fail, and to say these things.
func fails(t *testing.T, m *harness.Machine, script string, parts ...string) string {
	t.Helper()
	output, err := m.Try("exec 2>&1; " + script)
	if err == nil {
		t.Fatalf("on %s, %s succeeded:\n%s", m.Name, script, output)
	}
	contains(t, output, parts...)
	return output
}

func same(t *testing.T, what, before, after string) {
	t.Helper()
	if before == after {
		return
	}
	had, has := strings.Split(before, "\n"), strings.Split(after, "\n")
	gone := slices.DeleteFunc(slices.Clone(had), func(line string) bool { return slices.Contains(has, line) })
	added := slices.DeleteFunc(slices.Clone(has), func(line string) bool { return slices.Contains(had, line) })
	t.Fatalf("%s changed.\nGone:\n%s\nNew:\n%s", what, strings.Join(gone, "\n"), strings.Join(added, "\n"))
}

// hostState is what an uninstall has to leave as it found it, but for the data.
func hostState(m *harness.Machine) string {
	return m.Run(`
		systemctl list-units --all --no-legend --plain '*skiff*' '*kubelet*'
		cat /etc/passwd /etc/group
		iptables-save | grep -v -e '^[#*]' -e ^COMMIT -e '^:[A-Z]* ACCEPT' || true
		ip -o link | cut -d' ' -f2 | cut -d@ -f1; ip -4 route show table all
		findmnt --raw --noheadings --output TARGET | grep -v -e ^/run/user -e ^/run/credentials | sort
		sysctl net.ipv4 net.core 2>/dev/null | grep -v -e tcp_fastopen_key
		find /sys/fs/cgroup -name skiff-pods
		find /etc /usr/local /run/skiff* 2>/dev/null | grep -v -e '-$' -e ^/etc/skiff -e ^/etc/salt -e '\.lock$' | sort
		ls /opt`)
}

// purgedState is hostState with the places of the data.
func purgedState(m *harness.Machine) string {
	return hostState(m) + m.Run("ls -A /var/lib /etc/skiff 2>/dev/null || true; ls -d /var/log/pods /var/log/containers 2>/dev/null || true")
}

// installedState changes if anything is written again or restarted.
func installedState(m *harness.Machine) string {
	return m.Run(`
		systemctl show --property=Id,InvocationID,MainPID skiff-master skiff-agent skiff-pods
		find /etc/skiff /etc/systemd /opt/skiff /var/lib/skiff/node -type f -printf '%p %i %C@\n' 2>/dev/null | sort`)
}

// cluster is the test's own way to an API.
type cluster struct {
	t          *testing.T
	kubeconfig string
	client     kubernetes.Interface
}

func connect(t *testing.T, kubeconfig string) *cluster {
	t.Helper()
	c := &cluster{t: t, kubeconfig: filepath.Join(t.TempDir(), "kubeconfig")}
	harness.Check(t, os.WriteFile(c.kubeconfig, []byte(kubeconfig), 0o600))
	config, err := clientcmd.BuildConfigFromFlags("", c.kubeconfig)
	harness.Check(t, err)
	config.QPS = -1
	c.client = kubernetes.NewForConfigOrDie(config)
	return c
}

func (c *cluster) try(input string, args ...string) (string, error) {
	command := exec.CommandContext(c.t.Context(), harness.Program("skiff"), args...)
	command.Env = append(os.Environ(), "KUBECONFIG="+c.kubeconfig, "HOME="+filepath.Dir(c.kubeconfig))
	command.Stdin = strings.NewReader(input)
	return harness.Run(command)
}

func (c *cluster) skiff(args ...string) string {
	c.t.Helper()
	output, err := c.try("", args...)
	harness.Check(c.t, err)
	return strings.TrimSpace(output)
}

func (c *cluster) apply(manifest string) {
	c.t.Helper()
	_, err := c.try(manifest, "apply", "-f", "-")
	harness.Check(c.t, err)
}

func (c *cluster) loadImages() {
	c.t.Helper()
	archive, err := harness.ImageArchive()
	harness.Check(c.t, err)
	harness.Eventually(c.t, func() error {
		_, err := c.try("", "image", "load", archive)
		return err
	})
}

func (c *cluster) node(name string) *corev1.Node {
	c.t.Helper()
	node, err := c.client.CoreV1().Nodes().Get(c.t.Context(), name, metav1.GetOptions{})
	harness.Check(c.t, err)
	return node
}

// readyPods waits for exactly so many.
func (c *cluster) readyPods(selector string, count int) (pods []corev1.Pod) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		list, err := c.client.CoreV1().Pods("default").List(c.t.Context(), metav1.ListOptions{LabelSelector: selector})
		if err != nil {
			return err
		}
		pods = slices.DeleteFunc(slices.Clone(list.Items), func(pod corev1.Pod) bool { return !harness.PodReady(&pod) })
		if len(pods) != count || len(list.Items) != count {
			shown, _ := c.try("", "get", "nodes,pods,events", "-o", "wide")
			return fmt.Errorf("there should be %d pods with %s, all Ready:\n%s", count, selector, shown)
		}
		return nil
	})
	return pods
}

const everywhere = `
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: everywhere}
spec:
  selector: {matchLabels: {app: everywhere}}
  template:
    metadata: {labels: {app: everywhere}}
    spec:
      tolerations: [{operator: Exists}]
      containers: [{name: main, image: ` + harness.Image + `, resources: {limits: {memory: 64Mi, cpu: 500m}, requests: {cpu: 10m}}}]
---
apiVersion: v1
kind: Service
metadata: {name: everywhere}
spec: {selector: {app: everywhere}, ports: [{port: 80, targetPort: 8080}]}
`

// deploy puts a pod on each node.
func (c *cluster) deploy() {
	c.t.Helper()
	c.loadImages()
	c.apply(everywhere)
}

// works holds once each of so many nodes has a pod that reaches all the others, and their Service by name.
func (c *cluster) works(nodes int) {
	c.t.Helper()
	harness.Eventually(c.t, func() error {
		pods, script := c.readyPods("app=everywhere", nodes), "timeout 5 wget -qO- http://everywhere"
		for _, pod := range pods {
			script += fmt.Sprintf(" && timeout 5 wget -qO- http://%s:8080 | grep %s", pod.Status.PodIP, pod.Name)
		}
		for _, pod := range pods {
			if _, err := c.try("", "exec", pod.Name, "--", "sh", "-c", script); err != nil {
				return err
			}
		}
		return nil
	})
}
