//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"skiff/test/harness"
)

func TestStopSignalReachesAProgramThatWasStillStarting(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: late}
spec:
  terminationGracePeriodSeconds: 3600
  containers:
    - name: main
      image: %s
      command: [sh, -c, "until [ -e /data/go ]; do sleep 0.05; done; trap 'exit 0' TERM; sleep 3600 & wait"]
      volumeMounts: [{name: data, mountPath: /data}]
  volumes: [{name: data, hostPath: {path: /var/lib/late, type: DirectoryOrCreate}}]
`, harness.Image))
	c.AwaitPod("late", harness.PodReady)
	c.Kubectl("delete", "pod", "late", "--wait=false")
	harness.Eventually(t, func() error { return contains(c.Kubectl("get", "events"), "Killing", nil) })
	harness.Check(t, os.WriteFile(c.NodePath("skiff-1", "/var/lib/late/go"), nil, 0o600))
	harness.Eventually(t, func() error {
		if left := c.Kubectl("get", "pods", "-o", "name"); strings.Contains(left, "pod/late") {
			return fmt.Errorf("%s still runs", left)
		}
		return nil
	})
}
