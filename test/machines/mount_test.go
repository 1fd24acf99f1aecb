//go:build e2e

package machines

import (
	"testing"

	"skiff/test/harness"
)

// mounter mounts a folder of the machine's below the kubelet's, as a CSI driver does.
const mounter = `
apiVersion: v1
kind: Pod
metadata: {name: mounter}
spec:
  volumes: [{name: data, hostPath: {path: /srv/data}}, {name: plugins, hostPath: {path: /var/lib/kubelet/plugins, type: Directory}}]
  containers:
  - name: main
    image: ` + harness.Image + `
    command: [sh, -c, 'mkdir -p /plugins/staged && mount --bind /data /plugins/staged && exec hello']
    securityContext: {privileged: true}
    volumeMounts: [{name: data, mountPath: /data}, {name: plugins, mountPath: /plugins, mountPropagation: Bidirectional}]
`

func TestDriversMountReachesTheMachineAndSurvivesAPurge(t *testing.T) {
	t.Parallel()
	m := withSkiff(t, "only")[0]
	m.WriteFile("/srv/data/precious", "kept")
	installMaster(t, m, "")
	c := connect(t, m.Run("skiff kubeconfig"))
	c.loadImages()
	c.apply(mounter)
	harness.Eventually(t, func() error {
		_, err := m.Try("grep kept /var/lib/kubelet/plugins/staged/precious")
		return err
	})
	m.Run("skiff uninstall --purge --yes && ! grep kubelet /proc/mounts && grep kept /srv/data/precious")
}
