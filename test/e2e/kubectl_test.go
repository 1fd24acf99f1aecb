//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"os/exec"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"skiff/test/harness"
)

// follow starts a command, and returns a function that reads its output up to a
// line with the wanted text.
func follow(t *testing.T, command *exec.Cmd) (until func(wanted string) string) {
	t.Helper()
	output, err := command.StdoutPipe()
	harness.Check(t, err)
	command.Stderr = command.Stdout
	harness.Check(t, command.Start())
	t.Cleanup(func() { _, _ = command.Process.Kill(), command.Wait() })
	lines := bufio.NewScanner(output)
	return func(wanted string) string {
		t.Helper()
		var seen []string
		for lines.Scan() {
			if seen = append(seen, lines.Text()); strings.Contains(lines.Text(), wanted) {
				return lines.Text()
			}
		}
		t.Fatalf("%s ended without printing %q:\n%s", command, wanted, strings.Join(seen, "\n"))
		return ""
	}
}

func TestKubectl(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)

	mustContain(t, c.Kubectl("apply", "-f", exampleManifest), "deployment.apps/hello created", "service/hello created")
	mustContain(t, c.Kubectl("apply", "-f", exampleManifest), "deployment.apps/hello unchanged", "service/hello unchanged")
	c.Kubectl("rollout", "status", "deployment/hello")
	mustContain(t, c.Kubectl("get", "all"), "deployment.apps/hello", "6/6", "Running", "80:30080/TCP")
	mustContain(t, c.Kubectl("describe", "deployment", "hello"), "6 desired", "ScalingReplicaSet")
	mustContain(t, c.Kubectl("describe", "node", "skiff-1"), "InternalIP", c.NodeAddress(1), "hello-")

	watched := follow(t, c.KubectlCommand("get", "deployment", "hello", "--watch"))
	watched("6/6")
	c.Kubectl("scale", "deployment", "hello", "--replicas", "1")
	watched("1/1")

	pod := c.AwaitReadyPods("app=hello", 1)[0].Name
	mustContain(t, c.Kubectl("describe", "pod", pod), "Started", harness.Image)
	mustContain(t, c.Kubectl("logs", pod), "listening on :8080")
	logged := follow(t, c.KubectlCommand("logs", "--follow", pod))
	logged("listening")
	mustContain(t, c.Kubectl("exec", pod, "--", "wget", "-qO-", "http://127.0.0.1:8080/from-exec"), "hello v1 from "+pod)
	logged("/from-exec")

	piped := c.KubectlCommand("exec", "-i", pod, "--", "sh", "-c", "tr a-z A-Z; exit 7")
	piped.Stdin = strings.NewReader("shout")
	output, err := harness.Run(piped)
	if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 7 || output != "SHOUT" {
		t.Errorf("exec printed %q and ended with %v, and should print SHOUT and exit with 7", output, err)
	}

	forwarding := follow(t, c.KubectlCommand("port-forward", "--address", "127.0.0.1", pod, ":8080"))("Forwarding from")
	awaitPage(t, "http://"+strings.Fields(forwarding)[2], pod)

	c.Kubectl("delete", "-f", exampleManifest)
	c.AwaitReadyPods("app=hello", 0)
}

func TestAnonymousRequestIsRefused(t *testing.T) {
	t.Parallel()
	c := harness.New(t)
	c.Up()
	anonymous, err := kubernetes.NewForConfig(rest.AnonymousClientConfig(c.Config))
	harness.Check(t, err)
	_, err = anonymous.CoreV1().Secrets("").List(t.Context(), metav1.ListOptions{})
	if !apierrors.IsUnauthorized(err) && !apierrors.IsForbidden(err) {
		t.Errorf("listing Secrets without credentials gave %v", err)
	}
}
