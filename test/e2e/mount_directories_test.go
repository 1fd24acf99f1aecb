//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/test/harness"
)

// mountCases are among the cases of TestPods, so they run on other runtimes too.
var mountCases = podCases{
	"claim-of-a-local-directory": func(s podSpace) {
		dir, outside := s.hostDir(), filepath.Join(s.hostDir(), "outside")
		s.check(os.WriteFile(outside, nil, 0o600))
		s.check(os.WriteFile(dir+"/old", []byte("#!/bin/sh\n"), 0o711))
		s.check(os.Symlink(outside, dir+"/link"))
		s.mountVolume("data", fmt.Sprintf(`{local: {path: %q}, mountOptions: [noexec]}`, dir))
		s.equal("output", s.output("p", `
securityContext: {runAsUser: 1000, fsGroup: 3000}
volumes:
- {name: v, persistentVolumeClaim: {claimName: data}}
- {name: reader, persistentVolumeClaim: {claimName: data, readOnly: true}}
containers:
- args: ["echo kept >/part/f; cat /r/deep/part/f; stat -c '%g %a' /v /v/old /part/f; touch /r/f 2>&1; /v/old 2>/dev/null || echo refused"]
  volumeMounts: [{name: v, mountPath: /v}, {name: v, mountPath: /part, subPath: deep/part}, {name: reader, mountPath: /r}]`),
			"kept\n3000 2777\n3000 771\n3000 644\ntouch: /r/f: Read-only file system\nrefused\n")
		s.remove("p")
		s.equal("the file after the pod", s.readFile(dir+"/deep/part/f"), "kept\n")
		var stat unix.Stat_t
		s.check(unix.Stat(outside, &stat))
		s.equal("what a link leads to", fmt.Sprintf("%d %o", stat.Gid, stat.Mode&0o7777), "0 600")

		s.check(os.Chown(dir+"/old", 0, 0))
		for _, step := range [][2]string{{"OnRootMismatch", "0\n"}, {"Always", "3000\n"}} {
			s.start("p", mountUser("data", "securityContext: {fsGroup: 3000, fsGroupChangePolicy: "+step[0]+"}"))
			s.equal("the group with "+step[0], s.shell("p", "stat -c %g /v/old"), step[1])
			s.remove("p")
		}
	},
	"claim-mounted-read-only": func(s podSpace) {
		s.mountVolume("data", fmt.Sprintf(`{local: {path: %q}, mountOptions: [ro]}`, s.hostDir()))
		s.start("p", mountUser("data"))
		s.contains("mounts", s.shell("p", "grep ' /v ' /proc/mounts"), " ro,")
	},
	"claim-of-a-host-path": func(s podSpace) {
		dir := s.hostDir() + "/new"
		node := s.start("scout", `containers: [{}]`).Spec.NodeName
		s.create("p", mountUser("data", "nodeName: "+node, "securityContext: {fsGroup: 3000}"))
		s.awaitEvent("FailedMount")
		s.mountVolume("data", fmt.Sprintf(`hostPath: {path: %q, type: DirectoryOrCreate}`, dir))
		s.await("p", harness.PodReady)
		s.equal("the group, which stays the node's", s.shell("p", "echo kept >/v/f; stat -c %g /v"), "0\n")
		s.remove("p")
		s.equal("the file", s.readFile(dir+"/f"), "kept\n")
	},
	"claim-of-a-raw-device": func(s podSpace) {
		loop := s.mountLoop(1)
		s.mountVolume("raw", `{volumeMode: Block, local: {path: `+loop.path+`}}`)
		s.output("p", `
volumes: [{name: v, persistentVolumeClaim: {claimName: raw}}]
containers: [{args: ["echo written | dd of=/dev/mine conv=fsync"], volumeDevices: [{name: v, devicePath: /dev/mine}]}]`)
		s.equal("the device", s.readFile(loop.image)[:8], "written\n")
		s.create("confused", mountUser("raw"))
		s.awaitEvent("volume v has volumeMode Block, but is specified in volumeMounts")
	},
}

func TestMounts(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	runPodCases(t, c.Config, mountDeviceCases(c), podCases{
		"ephemeral": func(s podSpace) {
			s.start("p", `
volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}}]
containers: [{volumeMounts: [{name: v, mountPath: /v}]}]`)
			s.equal("output", s.shell("p", "echo mine >/v/f; cat /v/f"), "mine\n")
			if s.mountCapacities(podNode)["p-v"] == 0 {
				s.Error("the summary lacks the claim")
			}
			s.contains("metrics", string(s.fromNode(podNode, "metrics")), `kubelet_volume_stats_used_bytes{namespace="`+s.namespace+`",persistentvolumeclaim="p-v"}`)

			s.mountVolume("thief-v", fmt.Sprintf(`local: {path: %q}`, s.hostDir()))
			s.create("thief", `
nodeName: `+podNode+`
volumes: [{name: v, ephemeral: {volumeClaimTemplate: {spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Mi}}}}}}]
containers: [{volumeMounts: [{name: v, mountPath: /v}]}]`)
			s.awaitEvent(`MountVolume.SetUp failed for volume "v" : PVC ` + s.namespace + `/thief-v was not created for pod`)
		},
		"one-pod-at-a-time": func(s podSpace) {
			s.mountVolume("data", fmt.Sprintf(`{accessModes: [ReadWriteOncePod], local: {path: %q}}`, s.hostDir()))
			s.start("first", mountUser("data"))
			s.create("second", mountUser("data", "nodeName: "+podNode))
			s.awaitEvent("already in use by another pod")
			s.remove("first")
			s.await("second", harness.PodReady)
		},
		"what-cannot-be-mounted-is-explained": func(s podSpace) {
			missing := s.hostDir() + "/missing"
			for name, c := range map[string][2]string{
				"missing":   {fmt.Sprintf(`local: {path: %q}`, missing), missing + `": no such file or directory`},
				"iscsi":     {`iscsi: {targetPortal: 127.0.0.1, iqn: "iqn.2001-04.com.example:disk", lun: 0}`, "its source is iscsi, which Skiff cannot mount"},
				"option":    {`nfs: {server: "-oremount", path: /}`, `the server "-oremount" may hold only`},
				"words":     {`glusterfs: {endpoints: e, path: "v --log-file=/tmp/x"}`, `the path "v --log-file=/tmp/x" may hold only`},
				"elsewhere": {`{local: {path: /tmp}, nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: absent, operator: Exists}]}]}}}`, "MountVolume.NodeAffinity check failed"},
			} {
				s.mountVolume(name, c[0])
				s.create(name, mountUser(name, "nodeName: "+podNode))
				s.awaitEvent(c[1])
				s.remove(name)
			}
			if _, err := os.Stat(missing); err == nil {
				s.Error("a local volume's directory was made up")
			}
		},
	})
}

func TestMountsOutliveTheAgent(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	dir, loop := s.hostDir(), s.mountLoop(16)
	s.mountVolume("directory", fmt.Sprintf(`local: {path: %q}`, dir))
	s.mountVolume("device", `local: {path: `+loop.path+`}`)
	for name, claim := range map[string]string{"stays": "device", "goes": "device", "goes-too": "directory"} {
		s.start(name, mountUser(claim, "automountServiceAccountToken: false"))
		s.shell(name, "echo kept >/v/"+name)
	}

	s.check(syscall.Kill(c.Daemon(podNode, "agent"), syscall.SIGSTOP))
	for _, name := range []string{"goes", "goes-too"} {
		s.check(s.pods().Delete(t.Context(), name, *metav1.NewDeleteOptions(0)))
	}
	c.Crash(podNode, "agent")
	s.awaitText("the number of mounts", func() string {
		return c.OnNode(podNode, "sh", "-c", "echo mounts: $(grep -c local-volume /proc/self/mountinfo)")
	}, "mounts: 1\n")
	s.equal("the directory", s.readFile(dir+"/goes-too"), "kept\n")

	// A container that restarts after someone has unmounted its volume must not write to the node's disk.
	c.OnNode(podNode, "sh", "-c", "umount /var/lib/kubelet/pods/*/volumes/*local-volume/*")
	_, _ = harness.Run(c.KubectlCommand("exec", "-n", s.namespace, "stays", "--", "kill", "1")) // its end may cut the command short
	s.await("stays", func(pod *corev1.Pod) bool { return podRestarted(1)(pod) && harness.PodReady(pod) })
	s.equal("the device", s.shell("stays", "cat /v/stays /v/goes"), "kept\nkept\n")

	c.Skiff("down")
	s.contains("the file system after down", s.mountRun("dumpe2fs", "-h", loop.path), "state:         clean")
	c.Up()
	s.await("stays", func(pod *corev1.Pod) bool { return podRestarted(2)(pod) && harness.PodReady(pod) })
	s.equal("the device after down and up", s.shell("stays", "cat /v/stays"), "kept\n")
	s.remove("stays")
	podAwaitNoTraces(s, c)

	s.start("device", mountUser("device"))
	s.start("directory", mountUser("directory"))
	c.Skiff("down", "--purge", "--yes")
	s.equal("the directory after a purge", s.readFile(dir+"/goes-too"), "kept\n")
	s.contains("the device after a purge", s.mountRun("debugfs", "-R", "cat /stays", loop.path), "kept")
}

func TestClaimIsMountedAgainWithoutAMaster(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	s := newPodSpace(t, c.Config)
	const node = "skiff-2"
	dir := s.hostDir()
	s.mountVolume("data", fmt.Sprintf(`local: {path: %q}`, dir))
	s.start("p", `
nodeName: `+node+`
automountServiceAccountToken: false
volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]
containers: [{args: ["echo start >>/v/runs; IDLE"], volumeMounts: [{name: v, mountPath: /v}]}]`)
	for place, text := range map[string]string{"mirror": "/v/runs", "mounts/claims": "Bound", "mounts/volumes": dir, "network": "kube-dns"} {
		s.awaitText("the agent's copies", func() string {
			return c.OnNode(node, "sh", "-c", "grep -rlF "+text+" /var/lib/skiff/agent/"+place+" | grep -vF /.; true")
		}, place)
	}

	master := c.Daemon(podNode, "master")
	s.check(syscall.Kill(master, syscall.SIGSTOP))
	s.Cleanup(func() { s.check(syscall.Kill(master, syscall.SIGCONT)) })
	// The node's first process is kept from starting the next agent until the pods are as after a reboot.
	agent := c.Daemon(node, "agent")
	keeper, err := strconv.Atoi(strings.Fields(s.readFile(fmt.Sprintf("/proc/%d/stat", agent)))[3])
	s.check(errors.Join(err, syscall.Kill(keeper, syscall.SIGSTOP), syscall.Kill(agent, syscall.SIGKILL)))
	s.eventually(func() error {
		_, err := harness.Run(exec.Command("nsenter", "--all", "--target", strconv.Itoa(keeper), "/run/skiff-node/skiff", "agent", "--config", "/run/skiff-node/agent.yaml", "--stop-pods"))
		return err
	})
	s.check(syscall.Kill(keeper, syscall.SIGCONT))
	s.awaitText("runs", func() string { return s.readFile(dir + "/runs") }, "start\nstart\n")
}

func TestHungMountBlocksOnlyItsPod(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	s := newPodSpace(t, c.Config)
	// A FUSE file system whose server never answers.
	hung := filepath.Join(c.Dir, "hung")
	s.check(os.Mkdir(hung, 0o755))
	server, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	s.check(err)
	s.check(unix.Mount("hung", hung, "fuse", 0, fmt.Sprintf("fd=%d,rootmode=40000,user_id=0,group_id=0,allow_other", server)))
	defer func() { s.check(errors.Join(unix.Close(server), unix.Unmount(hung, unix.MNT_DETACH))) }()
	s.mountVolume("hung", fmt.Sprintf(`local: {path: %q}`, hung))
	s.mountVolume("sound", fmt.Sprintf(`local: {path: %q}`, s.hostDir()))
	s.create("stuck", mountUser("hung"))
	s.create("stuck-too", mountUser("hung"))
	s.create("stuck-host-path", fmt.Sprintf(`{volumes: [{name: v, hostPath: {path: %q}}], containers: [{volumeMounts: [{name: v, mountPath: /v}]}]}`, hung))
	s.await("stuck", podWaitsFor("ContainerCreating"))

	s.start("other", mountUser("sound"))
	if s.mountCapacities(podNode)["sound"] == 0 {
		t.Error("the summary lacks the sound volume")
	}
	s.remove("stuck-too")
	old := c.Daemon(podNode, "agent")
	s.check(syscall.Kill(old, syscall.SIGTERM))
	s.eventually(func() error {
		if c.Daemon(podNode, "agent") == old {
			return errors.New("the agent has not ended")
		}
		return nil
	})
	s.remove("other")
	c.Skiff("down")
}
