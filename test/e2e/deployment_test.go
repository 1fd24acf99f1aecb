//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

const exampleManifest = "../../examples/hello/hello.yaml"

// clientPod is a pod to run commands in, on the given node if that is not empty.
func clientPod(name, node string) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %s, labels: {role: client}}
spec:
  nodeName: %q
  containers: [{name: main, image: %s}]
`, name, node, harness.Image)
}

// deployExample applies the example, with a pod "client" beside it, and returns its replicas.
func deployExample(t *testing.T, c *harness.Cluster) []corev1.Pod {
	t.Helper()
	manifest, err := os.ReadFile(exampleManifest)
	harness.Check(t, err)
	c.Apply(string(manifest) + "---" + clientPod("client", ""))
	c.AwaitPod("client", harness.PodReady)
	return c.AwaitReadyPods("app=hello", 6)
}

// awaitReplies waits until the Service's replies to the client come from exactly these pods.
func awaitReplies(t *testing.T, c *harness.Cluster, version string, pods []corev1.Pod) {
	t.Helper()
	var wanted []string
	for _, pod := range pods {
		wanted = append(wanted, fmt.Sprintf("hello %s from %s on %s", version, pod.Name, pod.Spec.NodeName))
	}
	slices.Sort(wanted)
	harness.Eventually(t, func() error {
		output, err := c.Shell("client", "for i in $(seq 80); do wget -qO- http://hello || exit; done | sort -u")
		if got := strings.Split(strings.TrimSpace(output), "\n"); err == nil && !slices.Equal(got, wanted) {
			err = fmt.Errorf("the replies are %q, and should be %q", got, wanted)
		}
		return err
	})
}

// fetch gets a URL over a new connection from the test's host.
func fetch(url string) (string, error) {
	client := http.Client{Timeout: 5 * time.Second, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

func contains(text, wanted string, err error) error {
	if err == nil && !strings.Contains(text, wanted) {
		return fmt.Errorf("%q is missing from:\n%s", wanted, text)
	}
	return err
}

func mustContain(t *testing.T, text string, wanted ...string) {
	t.Helper()
	for _, part := range wanted {
		harness.Check(t, contains(text, part, nil))
	}
}

func awaitPage(t *testing.T, url, wanted string) {
	t.Helper()
	harness.Eventually(t, func() error {
		page, err := fetch(url)
		return contains(page, wanted, err)
	})
}

func TestDeploymentOnThreeNodes(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 3)
	pods := deployExample(t, c)

	perNode := map[string]int{}
	for _, pod := range pods {
		perNode[pod.Spec.NodeName]++
	}
	if wanted := map[string]int{"skiff-1": 2, "skiff-2": 2, "skiff-3": 2}; !maps.Equal(perNode, wanted) {
		t.Errorf("the replicas are spread as %v, and should be as %v", perNode, wanted)
	}
	awaitReplies(t, c, "v1", pods)
	for node := 1; node <= 3; node++ {
		awaitPage(t, "http://"+c.NodeAddress(node)+":30080", "hello v1")
	}
	mustContain(t, c.Skiff("status"), "skiff-3", "Ready")
	mustContain(t, c.Skiff("image", "ls"), harness.ImageV2, "3/3")
	mustFail(t, c.Command("image", "load", exampleManifest), "(on skiff-1, skiff-2, skiff-3)")

	deleted := pods[0].Name
	c.Kubectl("delete", "pod", deleted)
	pods = c.AwaitReadyPods("app=hello", 6)
	if slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Name == deleted }) {
		t.Fatalf("pod %s is still there", deleted)
	}
	awaitReplies(t, c, "v1", pods)

	for _, replicas := range []int{8, 3} {
		c.Kubectl("scale", "deployment/hello", fmt.Sprint("--replicas=", replicas))
		awaitReplies(t, c, "v1", c.AwaitReadyPods("app=hello", replicas))
	}

	c.Kubectl("set", "image", "deployment/hello", "hello="+harness.ImageV2)
	c.Kubectl("rollout", "status", "deployment/hello")
	awaitReplies(t, c, "v2", c.AwaitReadyPods("app=hello", 3))
}

func TestRolloutsRefuseNoConnection(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	awaitReplies(t, c, "v1", deployExample(t, c))
	c.Kubectl("scale", "deployment/hello", "--replicas=2")
	awaitReplies(t, c, "v1", c.AwaitReadyPods("app=hello", 2))

	ctx, stop := context.WithTimeout(t.Context(), 2*harness.Patience)
	defer stop()
	var clients errgroup.Group
	for node := 1; node <= 2; node++ {
		clients.Go(func() error {
			pace := time.NewTicker(5 * time.Millisecond)
			defer pace.Stop()
			for ; ctx.Err() == nil; <-pace.C {
				if _, err := fetch("http://" + c.NodeAddress(node) + ":30080"); err != nil {
					return err
				}
			}
			return nil
		})
	}
	for round := range 10 {
		c.Kubectl("set", "env", "deployment/hello", fmt.Sprint("VERSION=", round))
		c.Kubectl("rollout", "status", "deployment/hello")
	}
	awaitReplies(t, c, "9", c.AwaitReadyPods("app=hello", 2))
	stop()
	harness.Check(t, clients.Wait())
}
