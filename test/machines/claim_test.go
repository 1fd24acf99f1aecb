//go:build e2e

package machines

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"skiff/test/harness"
)

// diarist notes each of its starts in its volume.
const diarist = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}]
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: main, image: ` + harness.Image + `, command: [sh, -c, 'echo start >>/data/starts; exec hello'], volumeMounts: [{name: data, mountPath: /data}]}]
`

func TestClaimedDataOutlivesRebootAndUninstall(t *testing.T) {
	t.Parallel()
	m := withSkiff(t, "only")[0]
	installMaster(t, m, "")
	c := connect(t, m.Run("skiff kubeconfig"))
	awaitStarts := func(count int) {
		t.Helper()
		harness.Eventually(t, func() error {
			if got, err := c.try("", "exec", "db-0", "--", "cat", "/data/starts"); got != strings.Repeat("start\n", count) {
				return errors.Join(fmt.Errorf("the starts are %q, not %d", got, count), err)
			}
			return nil
		})
	}
	c.loadImages()
	c.apply(diarist)
	awaitStarts(1)
	m.Run("systemctl reboot")
	m.AwaitBoot(2)
	awaitStarts(2)
	m.Run("skiff uninstall; ! grep kubelet /proc/mounts")
	m.Run("skiff install master")
	awaitStarts(3)
	m.Run("skiff uninstall --purge --yes; ! test -e /var/lib/skiff/agent")
}
