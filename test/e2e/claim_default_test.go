//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

const claimTemplate = `spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}`

// claimWriters has a pod on each node, which is not root and notes each of its starts.
const claimWriters = `
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  replicas: 2
  selector: {matchLabels: {app: db}}
  volumeClaimTemplates: [{metadata: {name: data}, ` + claimTemplate + `}]
  template:
    metadata: {labels: {app: db}}
    spec:
      securityContext: {runAsUser: 1000}
      containers:
      - name: main
        image: ` + harness.Image + `
        command: [sh, -c, 'hostname >>/data/starts && exec hello']
        volumeMounts: [{name: data, mountPath: /data}]
`

// claimDir returns the node that has a claim's volume, and its path there.
func claimDir(t *testing.T, c *harness.Cluster, claim string) (node, path string) {
	t.Helper()
	volume := answered(c.Client.CoreV1().PersistentVolumes().Get(t.Context(), c.Kubectl("get", "pvc", claim, "-o", "jsonpath={.spec.volumeName}"), metav1.GetOptions{}))(t)
	return volume.Labels["skiff.io/node"], volume.Spec.Local.Path
}

func awaitNoVolumes(t *testing.T, c *harness.Cluster, dir string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if left := c.Kubectl("get", "pv", "-o", "name"); left != "" {
			return fmt.Errorf("these volumes are left: %s", left)
		}
		return nil
	})
	if left := answered(os.ReadDir(filepath.Dir(filepath.Dir(dir))))(t); len(left) != 1 {
		t.Errorf("beside its format, the node still has %v", left)
	}
}

func TestDefaultClassKeepsAStatefulSetsData(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	awaitStarts := func(pod string, count int) {
		t.Helper()
		harness.Eventually(t, func() error {
			if got, err := c.Shell(pod, "cat /data/starts"); got != strings.Repeat(pod+"\n", count) {
				return errors.Join(fmt.Errorf("%s has the starts %q, not %d", pod, got, count), err)
			}
			return nil
		})
	}
	c.Apply(claimWriters)
	c.AwaitReadyPods("app=db", 2)
	for _, pod := range []string{"db-0", "db-1"} {
		awaitStarts(pod, 1)
		c.Kubectl("delete", "pod", pod)
		awaitStarts(pod, 2)
	}
	c.Crash("skiff-2", "agent")
	c.Crash("skiff-1", "master")
	c.Skiff("down")
	c.Up()
	awaitStarts("db-0", 3)
	awaitStarts("db-1", 3)

	lost, kept := "db-0", "db-1"
	if node, _ := claimDir(t, c, "data-db-0"); node == "skiff-1" {
		lost, kept = kept, lost
	}
	mustFail(t, c.UpCommand("--nodes", "1"), "skiff-2 (volumes: pvc-", "for claim default/data-"+lost, "nothing was deleted")
	awaitStarts(lost, 3)
	said := answered(c.UpCommand("--nodes", "1", "--yes").CombinedOutput())(t)
	mustContain(t, string(said), "skiff delete pvc -n default data-"+lost)
	c.AwaitPod(lost, podHasCondition("PodScheduled=False"))
	c.Kubectl("delete", "pvc", "data-"+lost, "--wait=false")
	awaitStarts(lost, 1)
	awaitStarts(kept, 3)

	dir := c.NodePath(claimDir(t, c, "data-"+kept))
	c.Kubectl("delete", "statefulset", "db", "--cascade=foreground")
	answered(os.Stat(dir + "/starts"))(t)
	c.Kubectl("delete", "pvc", "--all")
	awaitNoVolumes(t, c, dir)
}

func TestDeletingAVolumeSparesWhatIsMountedInIt(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(`
apiVersion: v1
kind: Pod
metadata: {name: p}
spec:
  containers: [{name: main, image: ` + harness.Image + `, volumeMounts: [{name: scratch, mountPath: /scratch}]}]
  volumes: [{name: scratch, ephemeral: {volumeClaimTemplate: {` + claimTemplate + `}}}]`)
	c.AwaitPod("p", harness.PodReady)
	node, path := claimDir(t, c, "p-scratch")
	answered(c.Shell("p", "mkdir /scratch/inner; echo spent >/scratch/file"))(t)
	precious := c.WriteFile("precious", "data")
	c.OnNode(node, "mount", "--bind", c.Dir, path+"/inner")
	c.Kubectl("delete", "pod", "p")
	awaitNoVolumes(t, c, c.NodePath(node, path))
	answered(os.Stat(precious))(t)
}
