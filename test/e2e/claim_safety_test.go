//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"skiff/test/harness"
)

// claimDiarist takes a moment to stop, as a database does.
const claimDiarist = `
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
` + claimTemplate + `
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  strategy: {type: Recreate}
  template:
    metadata: {labels: {app: db}}
    spec:
      nodeSelector: {kubernetes.io/hostname: %s}
      containers:
      - name: main
        image: ` + harness.Image + `
        command: [sh, -c, 'trap "sleep 0.5; echo close >>/data/diary; exit" TERM; echo open >>/data/diary; hello & wait']
        volumeMounts: [{name: data, mountPath: /data}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
`

func TestReplacementWaitsForTheLastWriter(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(fmt.Sprintf(claimDiarist, podNode))
	c.AwaitReadyPods("app=db", 1)
	diary := c.NodePath(claimDir(t, c, "data")) + "/diary"
	await := func(want string) {
		t.Helper()
		var got []byte
		harness.Eventually(t, func() (err error) {
			if got, err = os.ReadFile(diary); len(got) < len(want) {
				return errors.Join(err, fmt.Errorf("the diary has only %q", got))
			}
			return nil
		})
		if string(got) != want {
			t.Fatalf("two pods had the volume at once: %q", got)
		}
	}
	await("open\n")
	for round, how := range []string{"--wait=false", "--force"} {
		c.Kubectl("delete", "pod", "--all", how)
		await("open\n" + strings.Repeat("close\nopen\n", round+1))
	}
}

func TestRemovingANodeNamesItsVolumesEvenIfItsObjectHasGone(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	c.Apply(fmt.Sprintf(claimDiarist, "skiff-2"))
	s := newPodSpace(t, c.Config)
	s.mountVolume("by-hand", `hostPath: {path: /var/lib/rows}`)
	s.start("p", mountUser("by-hand", "nodeName: skiff-2"))
	c.AwaitReadyPods("app=db", 1)
	mustFail(t, c.UpCommand("--nodes", "1"), "for claim default/data", "for claim "+s.namespace+"/by-hand")
	c.Kubectl("delete", "node", "skiff-2")
	mustFail(t, c.UpCommand("--nodes", "1"), "for claim default/data")
}

func TestVolumeWhoseObjectsAreLostCanBeFoundAndUsed(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(fmt.Sprintf(claimDiarist, podNode))
	c.AwaitReadyPods("app=db", 1)
	c.Kubectl("delete", "deployment", "db", "--cascade=foreground")
	volume := c.Kubectl("get", "pvc", "data", "-o", "jsonpath={.spec.volumeName}")
	c.Kubectl("patch", "pv", volume, "-p", `{"spec": {"persistentVolumeReclaimPolicy": "Retain"}}`)
	c.Kubectl("delete", "pvc/data", "pv/"+volume)

	found := c.OnNode(podNode, "sh", "-c", "grep -lx default/data /var/lib/skiff/agent/local-volumes/*/claim")
	c.Apply(`
apiVersion: v1
kind: PersistentVolume
metadata: {name: found}
spec:
  claimRef: {namespace: default, name: data}
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  local: {path: ` + filepath.Dir(found) + `/data}
  nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [` + podNode + `]}]}]}}`)
	c.Apply(fmt.Sprintf(claimDiarist, podNode))
	s, pod := podSpace{t, c.Config, c.Client, "default"}, c.AwaitReadyPods("app=db", 1)[0]
	s.awaitText("the diary", func() string { return s.shell(pod.Name, "cat /data/diary") }, "close\nopen\n")
}

func TestPodNeverStartsOnAnEmptyDirectoryInPlaceOfItsVolume(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(fmt.Sprintf(claimDiarist, podNode))
	c.AwaitReadyPods("app=db", 1)
	c.Kubectl("delete", "deployment", "db", "--cascade=foreground")

	// An empty mount point is what a disk leaves when it fails to mount.
	const shelf = "/var/lib/skiff/agent/local-volumes"
	c.OnNode(podNode, "sh", "-c", "mv "+shelf+" "+shelf+".away && mkdir "+shelf)
	c.Crash(podNode, "agent")
	c.Apply(fmt.Sprintf(claimDiarist, podNode))
	c.Apply(strings.NewReplacer("name: db", "name: new", "app: db", "app: new", "replicas: 2", "replicas: 1").Replace(claimWriters))
	s := podSpace{t, c.Config, c.Client, "default"}
	for _, reason := range []string{"FailedMount", "ProvisioningFailed"} {
		s.awaitText(reason, func() string { return c.Kubectl("get", "events", "--field-selector", "reason="+reason) }, "is its disk mounted?")
	}
	c.OnNode(podNode, "sh", "-c", "rmdir "+shelf+" && mv "+shelf+".away "+shelf)
	c.AwaitReadyPods("app=new", 1)
	c.AwaitReadyPods("app=db", 1)
	s.awaitText("the diary", func() string { return s.readFile(c.NodePath(claimDir(t, c, "data")) + "/diary") }, "close\nopen\n")
}
