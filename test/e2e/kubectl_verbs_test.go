//go:build e2e

package e2e

import (
	"context"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

const storeController = `
apiVersion: v1
kind: ReplicationController
metadata: {name: store}
spec:
  replicas: 2
  template:
    metadata: {labels: {app: store}}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
      - name: store
        image: ` + harness.Image + `
        ports: [{containerPort: 6379}]
        readinessProbe: {tcpSocket: {port: 6379}}
        command:
        - sh
        - -c
        - |
          mkdir -p /www/cgi-bin
          printf '#!/bin/sh\necho $QUERY_STRING >> /www/entries\necho\ncat /www/entries\n' > /www/cgi-bin/add
          chmod +x /www/cgi-bin/add
          httpd -f -p 6379 -h /www
`

func TestKubectlOnAReplicationController(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(storeController)
	pod := c.AwaitReadyPods("app=store", 2)[0].Name
	c.Kubectl("expose", "rc", "store", "--port=1234", "--target-port=6379")
	c.Kubectl("expose", "service", "store", "--name=second", "--port=2345", "--target-port=6379")
	mustContain(t, c.Kubectl("describe", "pod", pod), "app=store", "Running", "ReplicationController/store")
	mustContain(t, c.Kubectl("describe", "rc", "store"), "2 current / 2 desired", "2 Running")
	mustContain(t, c.Kubectl("describe", "service", "second"), "2345/TCP", "6379/TCP")
	mustContain(t, c.Kubectl("describe", "namespace", "default"), "Active")
	c.Kubectl("patch", "pod", pod, "-p", `{"metadata":{"annotations":{"note":"added"}}}`)
	mustContain(t, c.Kubectl("get", "pod", pod, "-o", "jsonpath={.metadata.annotations}"), "added")

	c.Kubectl("scale", "rc", "store", "--replicas=1", "--current-replicas=2")
	c.AwaitReadyPods("app=store", 1)
	// What one client writes through a Service, another reads through the API's proxy.
	c.Kubectl("run", "front", "--image", harness.Image)
	c.AwaitPod("front", harness.PodReady)
	harness.Eventually(t, func() error {
		_, err := c.Shell("front", "wget -qO- http://second:2345/cgi-bin/add?greeting")
		return err
	})
	mustContain(t, c.Kubectl("get", "--raw", "/api/v1/namespaces/default/services/store:1234/proxy/entries"), "greeting")
	c.Kubectl("scale", "rc", "store", "--replicas=2")
	c.AwaitReadyPods("app=store", 2)
	c.Kubectl("delete", "rc", "store")
	c.AwaitReadyPods("app=store", 0)
}

func TestKubectlOnAPod(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Kubectl("run", "one", "--image", harness.Image, "--restart=Never", "--command", "--", "sh", "-c", "echo first; echo last")
	c.AwaitPod("one", func(pod *corev1.Pod) bool { return pod.Status.Phase == corev1.PodSucceeded })
	printed := func(want string, args ...string) {
		t.Helper()
		if got := c.Kubectl(args...); got != want {
			t.Errorf("%s printed %q, not %q", args, got, want)
		}
	}
	printed("last\n", "logs", "one", "--tail=1")
	printed("f", "logs", "one", "--limit-bytes=1")
	printed("first\nlast\n", "logs", "one", "--since=24h")
	logged, err := time.Parse(time.RFC3339Nano, strings.Fields(c.Kubectl("logs", "one", "--tail=1", "--timestamps"))[0])
	harness.Check(t, err)
	printed("", "logs", "one", "--since-time", logged.Add(time.Second).Format(time.RFC3339))

	c.Kubectl("label", "pod", "one", "colour=red")
	printed("pod/one\n", "get", "pods", "-l", "colour=red", "-o", "name")
	c.Kubectl("label", "pod", "one", "colour-")
	printed("", "get", "pods", "-l", "colour", "-o", "name")
	mustContain(t, c.Kubectl("set", "image", "pod/one", "one="+harness.ImageV2, "--dry-run=server", "-o", "yaml"), harness.ImageV2)
	printed(harness.Image, "get", "pod", "one", "-o", "jsonpath={.spec.containers[0].image}")

	c.Kubectl("run", "two", "--image", harness.Image)
	c.AwaitPod("two", harness.PodReady)
	harness.Eventually(t, func() error {
		changed := strings.ReplaceAll(c.Kubectl("get", "pod", "two", "-o", "yaml"), harness.Image, harness.ImageV2)
		_, err := harness.Run(c.KubectlCommand("replace", "-f", c.WriteFile("two.yaml", changed)))
		return err
	})
	c.AwaitPod("two", func(pod *corev1.Pod) bool { return pod.Status.ContainerStatuses[0].Image == harness.ImageV2 })
}

func TestKubectlOnTheCluster(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Up()
	mustContain(t, c.Kubectl("api-versions"), "\nv1\n", "apps/v1")
	mustContain(t, c.Kubectl("cluster-info"), "control plane", "is running at")
	mustContain(t, c.Skiff("kubectl", "version", "-o", "yaml"), "clientVersion", "serverVersion", "gitCommit", `minor: "37"`)

	manifest := c.Kubectl("create", "deployment", "a", "--image=before", "--replicas=0", "--dry-run=client", "-o", "yaml")
	c.Kubectl("apply", "--server-side", "-f", c.WriteFile("before.yaml", manifest))
	difference, _ := harness.Run(c.KubectlCommand("diff", "--server-side", "-f", c.WriteFile("after.yaml", strings.Replace(manifest, "image: before", "image: after", 1))))
	mustContain(t, difference, "-      - image: before", "+      - image: after")
	edit := c.KubectlCommand("edit", "deployment", "a")
	edit.Env = append(edit.Env, "KUBE_EDITOR=sed -i s/before/edited/")
	_, err := harness.Run(edit)
	harness.Check(t, err)
	mustContain(t, c.Kubectl("get", "deployment", "a", "-o", "wide"), "edited")

	socket := filepath.Join(c.Dir, "proxy.sock")
	for network, flag := range map[string]string{"tcp": "--port=0", "unix": "--unix-socket=" + socket} {
		said := strings.Fields(follow(t, c.KubectlCommand("proxy", flag))("Starting to serve on"))
		client := http.Client{Transport: &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return (&net.Dialer{}).DialContext(ctx, network, said[len(said)-1])
		}}}
		response, err := client.Get("http://localhost/api")
		harness.Check(t, err)
		body, err := io.ReadAll(response.Body)
		harness.Check(t, err)
		harness.Check(t, response.Body.Close())
		mustContain(t, string(body), `"versions":["v1"]`)
	}
}
