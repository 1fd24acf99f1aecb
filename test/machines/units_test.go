//go:build e2e

package machines

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

func awaitReady(t *testing.T, m *harness.Machine, unit, formerPID string) {
	t.Helper()
	harness.Eventually(t, func() error {
		if state := m.Run("systemctl show --property=MainPID,StatusText " + unit); !strings.Contains(state, "=Ready") || strings.Contains(state, "PID="+formerPID+"\n") {
			return fmt.Errorf("%s has %s", unit, state)
		}
		return nil
	})
}

func TestDaemonsUnderSystemd(t *testing.T) {
	t.Parallel()
	m := withSkiff(t, "only")[0]
	installMaster(t, m, "")
	c := connect(t, m.Run("skiff kubeconfig"))
	c.deploy()
	c.works(1)
	pidOf := func(unit string) string { return m.Run("systemctl show --value --property=MainPID " + unit) }

	master := pidOf("skiff-master")
	contains(t, m.Run("ps -o user:20= "+master+"; cat /proc/"+master+"/status"), "skiff-master", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1", "Seccomp:\t2")
	fails(t, m, "nsenter --mount --target "+master+" touch /etc/written", "Read-only file system")
	contains(t, m.Run("journalctl --sync; journalctl --unit skiff-master --priority info..info --output verbose SKIFF_NODE=only"), "MESSAGE=a node joined node=only")

	// Its process, its cgroups, and the limits in those.
	const container = `
		pid=$(pgrep -x hello); echo $pid; cat /proc/$pid/cgroup
		for group in $(cut -d: -f3 /proc/$pid/cgroup | sort -u); do
			cat /sys/fs/cgroup$group/memory.max /sys/fs/cgroup$group/cpu.max \
				/sys/fs/cgroup/memory$group/memory.limit_in_bytes /sys/fs/cgroup/cpu$group/cpu.cfs_quota_us 2>/dev/null || true
		done`
	before := m.Run(container)
	contains(t, before, "67108864", "50000")
	for _, disturbance := range []string{"daemon-reload", "daemon-reexec", "restart skiff-agent", "stop skiff-agent", "daemon-reload", "start skiff-agent"} {
		_, _ = m.Try("systemctl " + disturbance) // daemon-reexec may cut off its caller
		m.AwaitBoot(1)
		same(t, "after systemctl "+disturbance+", the container", before, m.Run(container))
	}
	awaitReady(t, m, "skiff-agent", "")

	for _, unit := range []string{"skiff-agent", "skiff-master"} {
		pid := pidOf(unit)
		m.Run("kill -KILL " + pid)
		awaitReady(t, m, unit, pid)

		// A daemon that runs keeps the watchdog content, and one that hangs is replaced.
		m.WriteFile("/etc/systemd/system/"+unit+".service.d/hasty.conf", "[Service]\nWatchdogSec=6\nWatchdogSignal=KILL\n")
		m.Run("systemctl daemon-reload; systemctl restart " + unit)
		pid = pidOf(unit)
		pinged := "systemctl show --property=MainPID,WatchdogTimestampMonotonic " + unit
		began := m.Run(pinged)
		harness.Eventually(t, func() error {
			if now := m.Run(pinged); now == began || pidOf(unit) != pid {
				return fmt.Errorf("%s had %s, and has %s", unit, began, now)
			}
			return nil
		})
		m.Run("kill -STOP " + pid)
		awaitReady(t, m, unit, pid)
		m.Run("rm /etc/systemd/system/" + unit + ".service.d/hasty.conf; systemctl daemon-reload; systemctl restart " + unit)
	}
	c.works(1)
	same(t, "the container", before, m.Run(container))

	// A node starts without its master, or a boot would hang.
	m.Run("systemctl stop skiff-master; systemctl restart skiff-agent")
	fails(t, m, "skiff doctor", "skiff-master.service: it does not run", "Waiting for the master")
	m.Run("echo 'lisen: :1' >>/etc/skiff/master.yaml")
	fails(t, m, "skiff install master", `/etc/skiff/master.yaml: line 1: unknown key "lisen"`)
	m.Run(": >/etc/skiff/master.yaml; echo 999 >/var/lib/skiff/master/format")
	fails(t, m, "skiff install master", "skiff-master.service did not start", "format 999")
}

// unhurried takes longer to stop than logind would wait by default, and notes what it sees by then.
const unhurried = `
apiVersion: v1
kind: Pod
metadata: {name: unhurried, labels: {app: unhurried}}
spec:
  nodeName: second
  containers:
  - name: main
    image: ` + harness.Image + `
    command: [sh, -c, 'trap "sleep 7; timeout 5 wget -qO- http://%s:8080 >>/notes/farewell; exit" TERM; sleep 1000 & wait']
    volumeMounts: [{name: notes, mountPath: /notes}]
  volumes: [{name: notes, hostPath: {path: /var/notes, type: DirectoryOrCreate}}]
---
apiVersion: v1
kind: Pod
metadata: {name: deaf, labels: {app: unhurried}}
spec:
  nodeName: second
  terminationGracePeriodSeconds: 2
  containers: [{name: main, image: ` + harness.Image + `, command: [sleep, "1000"]}]
`

func TestPodsStopGracefullyAtShutdown(t *testing.T) {
	t.Parallel()
	machines := withSkiff(t, "first", "second")
	first, second := machines[0], machines[1]
	line, _, _ := installMaster(t, first, "")
	second.Run(line)
	c := connect(t, first.Run("skiff kubeconfig"))
	c.deploy()
	c.works(2)
	witness := c.skiff("get", "pods", "--field-selector", "spec.nodeName=first", "-o", "jsonpath={.items[0].status.podIP}")
	c.apply(fmt.Sprintf(unhurried, witness))
	c.readyPods("app=unhurried", 2)
	contains(t, second.Run("systemd-inhibit --list"), "Stopping pods", "delay")
	contains(t, second.Run("busctl get-property org.freedesktop.login1 /org/freedesktop/login1 org.freedesktop.login1.Manager InhibitDelayMaxUSec"), " 90000000")

	second.Run("systemctl reboot")
	harness.Eventually(t, func() error {
		if reason := c.skiff("get", "node", "second", "-o", `jsonpath={.status.conditions[?(@.type=="Ready")].reason}`); reason != "NodeShutdown" {
			return fmt.Errorf("the node's reason is %s", reason)
		}
		if ready := c.skiff("get", "endpoints", "everywhere", "-o", "jsonpath={.subsets[*].addresses[*].ip}"); ready != witness {
			return fmt.Errorf("the Service leads to %s", ready)
		}
		return nil
	})
	second.AwaitBoot(2)
	farewells := func() int { return strings.Count(second.Run("cat /var/notes/farewell"), "hello v1") }
	if farewells() != 1 {
		t.Fatal("the pod did not finish its farewell")
	}
	if log := second.Run("journalctl --unit skiff-agent --unit skiff-pods --unit systemd-logind"); strings.Contains(log, "imeout") || strings.Contains(log, "timed out") {
		t.Errorf("the shutdown waited for a timeout:\n%s", log)
	}
	c.works(2)
	restarted := func(pod corev1.Pod) bool { return pod.Status.ContainerStatuses[0].RestartCount > 0 }
	harness.Eventually(t, func() error {
		if pods := c.readyPods("app=unhurried", 2); !restarted(pods[0]) || !restarted(pods[1]) {
			return fmt.Errorf("the pods have not started again: %v", pods)
		}
		return nil
	})

	// The same without logind, and with the agent stopped.
	_, _ = second.Try("systemctl stop skiff-agent; systemctl start --no-block --job-mode=replace-irreversibly reboot.target") // it may be cut off
	second.AwaitBoot(3)
	if farewells() != 2 {
		t.Fatal("without logind, the pod did not finish its farewell")
	}
	c.works(2)
}
