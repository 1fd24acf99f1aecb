//go:build e2e && runtimes

package e2e

import (
	"fmt"
	"maps"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/test/harness"
)

func TestContainerdWithTheSystemdCgroupDriver(t *testing.T) {
	t.Parallel()
	m := harness.NewNetwork(t).Boot(harness.Prepared, "one")[0]
	for _, program := range []string{"containerd", "containerd-shim-runc-v2", "ctr", "runc"} {
		m.Copy(answered(exec.LookPath(program))(t), "/usr/local/bin/"+program)
	}
	m.Copy(harness.Program("skiff"), "/root/skiff")
	m.Copy("/usr/lib/cni/loopback", "/run/cni/bin/loopback")
	m.Copy(answered(harness.ImageArchive())(t), "/root/images.tar")
	m.Copy(pauseArchive(t, t.TempDir()), "/root/pause.tar")
	m.WriteFile("/etc/containerd/config.toml", containerdConfig+`
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options.SystemdCgroup = true
`)
	m.Run(`systemd-run --unit containerd -p Type=notify -p Delegate=yes -p KillMode=process containerd
		for archive in /root/*.tar; do ctr -n k8s.io images import $archive; done
		/root/skiff install master --runtime-endpoint ` + containerdSocket)
	config := answered(clientcmd.RESTConfigFromKubeConfig([]byte(m.Run("skiff kubeconfig"))))(t)
	config.QPS = -1
	cases := maps.Clone(podResourceCases)
	// On cgroup v1, containerd misses the kill if systemd is first to remove the container's group.
	delete(cases, "out-of-memory")
	runPodCases(t, config, cases)

	s := newPodSpace(t, config)
	pod := s.start("p", `containers: [{resources: {requests: {cpu: 10m}, limits: {cpu: 500m, memory: 64Mi}}}]`)
	slice := "skiffpods-burstable-pod" + strings.ReplaceAll(string(pod.UID), "-", "_") + ".slice"
	m.Run("systemctl daemon-reload; systemctl restart skiff-agent")
	s.equal("the pod's slice", m.Run("systemctl show --value -p MemoryMax,MemoryLimit,CPUQuotaPerSecUSec "+slice+" | grep -v infinity | sort"), fmt.Sprint("500ms\n", 64<<20))
	s.awaitText("metrics", func() string { return m.Run("skiff get --raw /api/v1/nodes/one/proxy/metrics/cadvisor || true") }, slice+"/cri-containerd-")
	s.equal("container", podMain(s.await("p", harness.PodReady)).ContainerID, podMain(pod).ContainerID)

	m.Run("systemctl stop skiff-pods")
	s.equal("left after the pods were stopped", m.Run("systemctl list-units --no-legend 'skiffpods*'; find /sys/fs/cgroup -name 'skiffpods*'"), "")
	m.Run("systemctl start skiff-agent")
	s.await("p", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	s.remove("p")
	s.equal("left after the pod", m.Run("systemctl list-units --no-legend "+slice), "")
}
