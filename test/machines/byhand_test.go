//go:build e2e

package machines

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"skiff/test/harness"
)

var joinLine = regexp.MustCompile(`sudo (skiff join (\S+) --token (\S+))`)

// installMaster returns the line that it printed, that line's URL, and its token.
func installMaster(t *testing.T, m *harness.Machine, flags string) (line, server, token string) {
	t.Helper()
	output := m.Run("skiff install master " + flags)
	found := joinLine.FindStringSubmatch(output)
	if found == nil {
		t.Fatalf("no line to join with in:\n%s", output)
	}
	return found[1], found[2], found[3]
}

// withSkiff boots machines that have the binary where make install puts it.
func withSkiff(t *testing.T, names ...string) []*harness.Machine {
	machines := harness.NewNetwork(t).Boot(harness.Prepared, names...)
	for _, m := range machines {
		m.Copy(harness.Program("skiff"), "/usr/local/bin/skiff")
	}
	return machines
}

func TestTheDebRunsAClusterWithTwoCommands(t *testing.T) {
	t.Parallel()
	dist, skiff := t.TempDir(), harness.Program("skiff")
	_, err := harness.Run(exec.Command(checkout+"/packaging/pack", "deb", "linux", runtime.GOARCH, skiff, skiff, dist))
	harness.Check(t, err)
	debs, _ := filepath.Glob(dist + "/*.deb")
	machines := harness.NewNetwork(t).Boot(harness.Bare, "first", "second")
	first, second := machines[0], machines[1]
	for _, m := range machines {
		m.Copy(debs[0], "/root/skiff.deb")
		m.Run("dpkg --install /root/skiff.deb")
	}
	fails(t, first, "skiff doctor", "✗ programs: missing: crun, conmon, iptables-restore", "remedy: ")

	line, _, token := installMaster(t, first, "")
	second.Run(line)
	c := connect(t, first.Run("skiff kubeconfig"))
	c.deploy()
	c.works(2)
	contains(t, first.Run("skiff get nodes"), "first", "second")
	for _, m := range machines {
		contains(t, m.Run("skiff doctor"), "✓ skiff-agent.service: ready", "knows this machine as "+m.Name)
		if complaints := m.Run("systemd-analyze verify /etc/systemd/system/skiff-*.service 2>&1"); complaints != "" {
			t.Errorf("systemd-analyze verify says:\n%s", complaints)
		}
		secret := strings.Split(token, ".")[1]
		if found := m.Run(fmt.Sprintf("{ journalctl --output export | grep -a %s; grep -rls %[1]s /etc /var/lib/skiff; } || true", secret)); found != "" {
			t.Errorf("%s has the token in %s", m.Name, found)
		}
	}
	contains(t, first.Run("zcat /usr/share/man/man1/skiff.1.gz"), ".TH skiff 1", "uninstall")
	contains(t, first.Run("cat /usr/share/bash-completion/completions/skiff; skiff __complete install master --adv 2>&1"), "__start_skiff", "--advertise-address")

	// An upgrade restarts the daemons, and no container.
	const daemon, containers = "systemctl show --value --property=MainPID skiff-agent", "pgrep -x hello"
	agent, running := second.Run(daemon), second.Run(containers)
	if second.Run("dpkg --install /root/skiff.deb"); second.Run(daemon) == agent {
		t.Error("the agent still runs the old binary")
	}
	c.works(2)
	same(t, "the container", running, second.Run(containers))

	second.Run("dpkg --remove skiff")
	fails(t, second, containers)
	second.Run("! ls /etc/systemd/system/skiff* && ! ip link show skiff0 && test -e /var/lib/skiff/node/agent.kubeconfig")
}

func TestUninstallUndoesExactlyWhatWasDone(t *testing.T) {
	t.Parallel()
	m := harness.NewNetwork(t).Boot(harness.Prepared, "only")[0]
	m.Copy(harness.Program("skiff"), "/root/built/skiff")
	m.Run("sysctl net.ipv4.conf.all.accept_redirects=0; iptables -A INPUT -p tcp --dport 99 -j DROP; mkdir -p /var/lib/kubelet/pods/theirs /var/log/pods/theirs /var/log/containers")
	before, beforeData := hostState(m), purgedState(m)
	fails(t, m, "/root/built/skiff install master --check", "Add the user skiff-master", "Join as only")
	same(t, "the machine after --check", beforeData, purgedState(m))

	// The master's sandbox hides /root, so the binary is copied.
	m.Run("/root/built/skiff install master --pod-range 10.50.0.0/16 --max-pods 20")
	c := connect(t, m.Run("skiff kubeconfig"))
	c.deploy()
	c.works(1)
	m.Run("echo '# mine' >>/etc/skiff/agent.yaml; skiff install master")
	installed := installedState(m)
	contains(t, m.Run("skiff install master --check && skiff install master"), "nothing had to change")
	same(t, "the installation", installed, installedState(m))
	fails(t, m, "skiff install master --pod-range 10.60.0.0/16", "cannot change")
	fails(t, m, "skiff install master --max-pods many", `--max-pods: "many" is not a whole number`)
	m.Run("skiff install master --max-pods 30")
	contains(t, m.Run("cat /etc/skiff/agent.yaml; skiff get node only -o jsonpath={.status.capacity.pods}pods"), "# mine", "30pods")

	contains(t, m.Run("skiff uninstall"), "Its data stays")
	same(t, "the machine", before, hostState(m))
	m.Run("/root/built/skiff install master")
	c.works(1)
	if address := c.readyPods("app=everywhere", 1)[0].Status.PodIP; !strings.HasPrefix(address, "10.50.") {
		t.Errorf("the resumed cluster gave its pod %s", address)
	}

	fails(t, m, "skiff uninstall --purge </dev/null", "This machine is a master", "nothing was deleted")
	c.works(1)
	m.Run("mkdir /srv/disk /var/lib/skiff/agent/disk; touch /srv/disk/precious; mount --bind /srv/disk /var/lib/skiff/agent/disk")
	m.Run("skiff uninstall --purge --yes; test -e /srv/disk/precious")
	harness.Eventually(t, func() error {
		_, err := m.Try("! systemctl is-active var-lib-skiff-agent-disk.mount") // systemd notices a moment later
		return err
	})
	same(t, "what pods have left", "/var/lib/kubelet/pods/theirs\n/var/log/pods/theirs", m.Run("find /var/lib/kubelet/pods /var/log/pods /var/log/containers -mindepth 1"))
	same(t, "the machine", beforeData, purgedState(m))
	contains(t, m.Run("/root/built/skiff uninstall"), "nothing to undo")
}

func TestTokensAndNames(t *testing.T) {
	t.Parallel()
	machines := withSkiff(t, "first", "second", "third")
	first, second, third := machines[0], machines[1], machines[2]
	line, server, token := installMaster(t, first, "")
	c := connect(t, first.Run("skiff kubeconfig"))
	untouched, join := purgedState(third), "skiff join "+server+" --token "

	id, _, _ := strings.Cut(token, ".")
	if listed := c.skiff("token", "list"); !strings.Contains(listed, id) || strings.Contains(listed, strings.Split(token, ".")[1]) {
		t.Errorf("token list shows:\n%s", listed)
	}
	revoked := c.skiff("token", "create", "--quiet")
	c.skiff("token", "revoke", revoked)
	fails(t, third, join+revoked, "has expired, was revoked or is mistyped")
	fails(t, third, join+c.skiff("token", "create", "--quiet", "--ttl", "1ms"), "has expired")
	fails(t, third, join+c.skiff("token", "create", "--quiet", "--node-name", "other"), `only for the node "other"`)
	fails(t, third, join+c.skiff("token", "generate", "--authority-file", t.TempDir()+"/authority"), "not the cluster that the token is for")
	fails(t, third, join+token[:40], "not a whole join token")
	fails(t, third, "skiff join "+first.Address.String()+":1 --token "+token, "cannot reach the master")
	fails(t, third, line+" --node-name first", `already has a node "first"`, "skiff delete node first")
	fails(t, third, "ip route add 10.244.8.0/24 dev eth0; "+line, "pod-range 10.244.0.0/16 overlaps 10.244.8.0/24", "remedy: ")
	third.Run("ip route del 10.244.8.0/24")
	same(t, "the refused machine", untouched, purgedState(third))

	second.Run("echo " + token + " | skiff join " + server + " --token-file - --labels disk=ssd --taints dedicated=db:NoSchedule")
	if node := c.node("second"); node.Labels["disk"] != "ssd" || len(node.Spec.Taints) != 1 {
		t.Errorf("the node has the labels %v and the taints %v", node.Labels, node.Spec.Taints)
	}
	contains(t, second.Run("skiff join "+server), "nothing had to change")
	fails(t, second, line+" --node-name renamed", "cannot be renamed")
	fails(t, second, "skiff install master", "a node of another master")
	fails(t, first, line, "this machine is a master")

	// The master's new name needs no new token.
	second.Run(fmt.Sprintf("echo %s api.example.com >>/etc/hosts", first.Address))
	fails(t, second, "skiff join api.example.com --token "+token, "skiff install master --extra-hosts api.example.com")
	first.Run("skiff install master --extra-hosts api.example.com")
	contains(t, second.Run("skiff join api.example.com && skiff doctor"), "https://api.example.com:6443 knows this machine as second")

	// A wiped machine is a stranger until its Node is deleted.
	second.Run("skiff uninstall --purge --yes")
	fails(t, second, line, "skiff delete node second")
	c.skiff("delete", "node", "second")
	second.Run(line)

	// So is a live one, after that.
	c.skiff("delete", "node", "second")
	fails(t, second, "skiff doctor", "its Node was deleted")
	fails(t, second, "skiff join "+server, "needs a token")
	second.Run(line)
	c.deploy()
	c.works(2)
}

func TestDoctorFindsWhatIsInTheWay(t *testing.T) {
	t.Parallel()
	m := withSkiff(t, "only")[0]
	before := purgedState(m)
	contains(t, m.Run("skiff doctor"), "✓ systemd", "✓ kernel", "✓ cgroups", "✓ programs", "✓ iptables: NAT", "✓ ports", " clock: ", " disk: ", "✓ addresses", "✓ firewall")
	fails(t, m, "setpriv --reuid nobody skiff doctor", "sudo")
	fails(t, m, "skiff install master --listen :22", "ports: cannot have TCP :22", "--listen")
	fails(t, m, "skiff install master --listen :443", "cannot have a port below 1024")
	fails(t, m, "cd /root; skiff install master --addons manifests", "sandbox hides /root, and so /root/manifests")
	fails(t, m, "skiff install master --scheduler-settings /tmp/scheduler.yaml", "sandbox hides /tmp")
	fails(t, m, "skiff install master --service-range 192.168.0.0/16", "service-range 192.168.0.0/16 overlaps")
	fails(t, m, "skiff install master --node-address 192.0.2.9", "192.0.2.9 is not this machine's")
	fails(t, m, "skiff install master --runtime /opt/youki", "missing: /opt/youki")
	same(t, "the refused machine", before, purgedState(m))

	contains(t, m.Run("iptables -P INPUT DROP; skiff doctor --firewall leave; iptables -P INPUT ACCEPT"), "! firewall", "6443/tcp")
	fails(t, m, "systemd-run --quiet --unit k3s sleep 1000; skiff doctor", "another Kubernetes runs here, as k3s.service")
	fails(t, m, "mkdir /var/lib/skiff; mount -t tmpfs -o ro tmpfs /var/lib/skiff; skiff doctor", "✗ disk: /var/lib/skiff is read-only")
}
