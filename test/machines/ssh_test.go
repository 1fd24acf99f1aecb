//go:build e2e

package machines

import (
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"skiff/test/harness"
)

// operator is a user without root, on a machine of their own, who has a key to the others.
type operator struct {
	*harness.Machine
	t *testing.T
}

const asOperator = "runuser --login operator --shell /bin/sh <<'END'\nset -e\n%s\nEND"

// newOperator knows each machine's host key, and may log in there as admin, who has sudo.
func newOperator(t *testing.T, network *harness.Network, machines []*harness.Machine) operator {
	o := operator{network.Boot(harness.Bare, "laptop")[0], t}
	o.Copy(harness.Program("skiff"), "/usr/local/bin/skiff")
	o.Run("useradd --create-home --gid users operator")
	key := o.run("ssh-keygen -q -t ed25519 -N '' -f ~/.ssh/id_ed25519; cat ~/.ssh/id_ed25519.pub")
	for _, m := range machines {
		m.Run(`useradd --create-home --password '*' admin; echo 'admin ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/admin`)
		m.WriteFile("/home/admin/.ssh/authorized_keys", key)
		o.run(fmt.Sprintf("echo '%s %s' >>~/.ssh/known_hosts", m.Address, m.Run("cat /etc/ssh/ssh_host_ed25519_key.pub")))
	}
	return o
}

func (o operator) run(script string) string {
	o.t.Helper()
	return o.Run("exec 2>&1; " + fmt.Sprintf(asOperator, script))
}

func (o operator) fails(script string, parts ...string) string {
	o.t.Helper()
	return fails(o.t, o.Machine, fmt.Sprintf(asOperator, script), parts...)
}

// write puts the machines' addresses in place of their names in braces.
func (o operator) write(name, text string, machines ...*harness.Machine) {
	for _, m := range machines {
		text = strings.ReplaceAll(text, "{"+m.Name+"}", m.Address.String())
	}
	o.WriteFile("/home/operator/"+name, text)
}

func states(t *testing.T, of func(*harness.Machine) string, machines []*harness.Machine) (all string) {
	for _, m := range machines {
		// Logins come and go.
		harness.Eventually(t, func() error {
			_, err := m.Try("! pgrep -u admin -x sshd")
			return err
		})
		all += m.Name + ": " + strings.ReplaceAll(of(m), "\n", "\n"+m.Name+": ") + "\n"
	}
	return all
}

func TestUpOverSSH(t *testing.T) {
	t.Parallel()
	network := harness.NewNetwork(t)
	machines := network.Boot(harness.Prepared, "one", "two", "three")
	o := newOperator(t, network, machines)
	o.write("cluster.yaml", "name: prod\nssh: {user: admin}\nmachines:\n- {one}\n- {two}\n- {three}\n", machines...)
	bare, stopped := states(t, purgedState, machines), states(t, hostState, machines)

	contains(t, o.run("skiff up -f cluster.yaml --dry-run"), "create with the ssh provider", "node one:", "add as the master", "node three:")
	same(t, "after a dry run, the machines", bare, states(t, purgedState, machines))
	began := time.Now()
	output := o.run("skiff up -f cluster.yaml")
	t.Logf("up took %s:\n%s", time.Since(began), output)
	contains(t, output, "✓ one: Copy the binary", "✓ three: Join")
	contains(t, o.run("skiff get nodes; skiff status --name prod"), "two ", "Ready")
	c := connect(t, o.run("skiff kubeconfig --name prod"))
	if tokens := c.skiff("token", "list"); strings.Contains(tokens, "\n") {
		t.Errorf("up left tokens:\n%s", tokens)
	}
	c.deploy()
	c.works(3)
	for _, m := range machines {
		// sudo logs each command line that came over ssh.
		contains(t, m.Run("journalctl --identifier sudo"), " --order")
		m.Run(`! journalctl | grep -E '[a-z2-7]{6}\.[a-z2-7]{26}\.'`)
	}

	versions := func() string {
		return c.skiff("get", "nodes,secrets,pods", "--all-namespaces", "-o", "custom-columns=:metadata.name,:metadata.uid,:metadata.labels,:spec")
	}
	installed, objects := states(t, installedState, machines), versions()
	contains(t, o.run("skiff up -f cluster.yaml --dry-run"), "would change nothing")
	// The same holds on a computer that has no record of the cluster.
	o.run("skiff up -f cluster.yaml; rm -r ~/.local/state/skiff; skiff up -f cluster.yaml")
	same(t, "after a second up, the installation", installed, states(t, installedState, machines))
	same(t, "after a second up, the objects", objects, versions())

	for _, m := range machines {
		m.Run("systemctl reboot")
	}
	for _, m := range machines {
		m.AwaitBoot(2)
	}
	c.works(3)

	o.run("skiff down --name prod")
	same(t, "after down, the machines", stopped, states(t, hostState, machines))
	o.fails("skiff status --name prod", "Stopped", "the cluster is stopped")
	// An up that is killed while the first node starts is finished by the next.
	o.run(`skiff up --name prod 2>log & until grep -q 'Install the master' log; do kill -0 $!; sleep 0.05; done; kill -KILL $!`)
	harness.Eventually(t, func() error {
		_, err := o.Try(fmt.Sprintf(asOperator, "skiff up --name prod"))
		return err
	})
	c.works(3)

	o.run("skiff down -f cluster.yaml --purge --yes; test ! -e ~/.local/state/skiff/clusters; ! grep prod ~/.kube/config")
	same(t, "after down --purge, the machines", bare, states(t, purgedState, machines))
}

const (
	greeting = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: greeting}\ndata: {text: %s}\n"
	movable  = `
apiVersion: apps/v1
kind: Deployment
metadata: {name: movable}
spec:
  selector: {matchLabels: {app: movable}}
  template:
    metadata: {labels: {app: movable}}
    spec:
      affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 100, preference: {matchExpressions: [{key: disk, operator: Exists}]}}]}}
      containers: [{name: main, image: ` + harness.Image + `}]
`
)

func TestUpFollowsTheFile(t *testing.T) {
	t.Parallel()
	network := harness.NewNetwork(t)
	machines := append(network.Boot(harness.Prepared, "one", "two"), network.Boot(harness.Bare, "three")...)
	two, three := machines[1], machines[2]
	o := newOperator(t, network, machines)
	bare := states(t, purgedState, machines[1:2])
	up := func(text string) string {
		o.write("cluster.yaml", "ssh: {user: admin}\n"+text, machines...)
		return "skiff up -f cluster.yaml"
	}
	awaitGreeting := func(c *cluster, wanted string) {
		harness.Eventually(t, func() error {
			if got := c.skiff("get", "configmap", "greeting", "--ignore-not-found", "-o", "jsonpath={.data.text}"); got != wanted {
				return fmt.Errorf("the add-on says %q", got)
			}
			return nil
		})
	}

	o.write("extras/greeting.yaml", fmt.Sprintf(greeting, "hello"))
	o.run(up(`
add-ons: extras
disable: [ingress]
registry-mirrors: {docker.io: "https://mirror.example.com"}
machines:
- {host: "{one}", role: master, taints: [busy:PreferNoSchedule]}
- {host: "{two}", name: db, labels: {disk: ssd, node-role.kubernetes.io/db: ""}}`))
	c := connect(t, o.run("skiff kubeconfig"))
	c.loadImages()
	c.apply(movable)
	c.skiff("label", "node", "one", "theirs=yes")
	awaitGreeting(c, "hello")
	contains(t, c.skiff("get", "nodes", "--show-labels"), "disk=ssd", "node-role.kubernetes.io/db=")
	contains(t, machines[0].Run("cat /etc/skiff/master.yaml"), "disable: ingress")
	contains(t, two.Run("cat /etc/skiff/agent.yaml /etc/skiff/mirrors.yaml"), "registries: /etc/skiff/mirrors.yaml", "https://mirror.example.com")
	if on := c.readyPods("app=movable", 1)[0].Spec.NodeName; on != "db" {
		t.Fatalf("the pod is on %s", on)
	}

	// The third is bare, so joining installs its packages.
	o.write("extras/greeting.yaml", fmt.Sprintf(greeting, "again"))
	changed := up("add-ons: extras\nmachines:\n- {host: '{one}', labels: {zone: a}}\n- {three}")
	contains(t, o.run(changed+" --dry-run"), "set label zone=a; remove taint busy:PreferNoSchedule", "add at "+three.Address.String(), "drain and remove", "registry-mirrors:", "add-ons:")
	o.fails(changed+" </dev/null", "db (volumes: none)", "nothing was deleted")
	c.node("db")
	awaitGreeting(c, "again")
	c.loadImages()
	o.run(changed + " --yes")
	if one := c.node("one"); len(one.Spec.Taints) != 0 || one.Labels["zone"] != "a" || one.Labels["theirs"] != "yes" {
		t.Errorf("the node has the labels %v and the taints %v", one.Labels, one.Spec.Taints)
	}
	same(t, "the list of nodes", "node/one\nnode/three", c.skiff("get", "nodes", "-o", "name"))
	same(t, "the removed machine", bare, states(t, purgedState, machines[1:2]))
	c.readyPods("app=movable", 1)

	c.skiff("delete", "node", "three")
	o.run(changed)
	c.node("three")

	// A machine that is gone for good can still be taken out.
	three.PowerOff()
	harness.Eventually(t, func() error {
		if shown := c.skiff("get", "node", "three"); !strings.Contains(shown, "NotReady") {
			return fmt.Errorf("still %s", shown)
		}
		return nil
	})
	contains(t, o.run(up("machines: ['{one}']")+" --yes"), "three cannot be reached")
	same(t, "the list of nodes", "node/one", c.skiff("get", "nodes", "-o", "name"))
	awaitGreeting(c, "")
	o.fails(up("machines: ['{two}']"), "master is one, which can be neither removed")
}

func TestWaysToLogInAndToFail(t *testing.T) {
	t.Parallel()
	network := harness.NewNetwork(t)
	machines := network.Boot(harness.Prepared, "one", "two", "three")
	one, three := machines[0], machines[2]
	o := newOperator(t, network, machines)

	// The master is reached only through two, as root, with a key that only an agent holds.
	one.WriteFile("/root/.ssh/authorized_keys", o.run("ssh-keygen -q -t ed25519 -N '' -f ~/held; cat ~/held.pub"))
	one.Run(fmt.Sprintf("iptables -A INPUT -s %s -p tcp -j REJECT; echo 'echo a chatty login' >/root/.bashrc", o.Address))
	o.Run("systemd-run --quiet --uid operator --service-type forking ssh-agent -a /home/operator/agent")
	o.run("SSH_AUTH_SOCK=~/agent ssh-add -q held; rm held; echo 'export SSH_AUTH_SOCK=~/agent' >.profile")
	o.write(".ssh/config", "StrictHostKeyChecking no\nHost inner\n  HostName {one}\n  User root\n  ProxyJump admin@{two}\n", machines...)
	o.write("cluster.yaml", "machines: [inner, 'admin@{two}:22', 'admin@{three}']", machines...)
	const up = "skiff up -f cluster.yaml"

	// Each failure is the third machine's alone.
	o.run("ssh-keygen -R " + three.Address.String())
	output := o.fails(up, "✗ admin@"+three.Address.String()+": Log in", "is not in known_hosts", "The other machines run the cluster")
	contains(t, output, "✓ two: Join")
	c := connect(t, o.run("skiff kubeconfig"))
	same(t, "the list of nodes", "node/one\nnode/two", c.skiff("get", "nodes", "-o", "name"))

	o.write("cluster.yaml", "machines: [inner, 'admin@{two}:22', 'admin@{three}']\nssh: {host-keys: accept-new}", machines...)
	o.run(fmt.Sprintf("echo %s $(cat held.pub) >>.ssh/known_hosts", three.Address))
	o.fails(up, "host key is not the one in known_hosts")
	o.run("ssh-keygen -R " + three.Address.String())

	three.Run("mv /etc/sudoers.d/admin /root/")
	o.fails(up, "a password is required", "let this user sudo without a password")
	three.Run("mv /root/admin /etc/sudoers.d/")

	three.WriteFile("/usr/local/bin/uname", "#!/bin/sh\n/bin/uname \"$@\" | sed s/x86_64/ARM/\\;s/aarch64/x86_64/\\;s/ARM/aarch64/\n")
	harness.Check(t, os.Chmod(three.Path("/usr/local/bin/uname"), 0o755))
	o.fails(up, "the machine is linux/", "binaries: {")
	o.Run("for arch in amd64 arm64; do ln /usr/local/bin/skiff /usr/local/bin/skiff-linux-$arch; done")
	o.fails(up, "is built for EM_")
	three.Run("rm /usr/local/bin/uname")

	// A machine of another cluster is not taken over.
	three.Copy(harness.Program("skiff"), "/usr/local/bin/skiff")
	installMaster(t, three, "")
	o.fails(up, "node three: this machine belongs to a cluster that skiff up did not create")
	three.Run("test ! -e /opt/skiff && skiff get node three && skiff uninstall --purge --yes")

	contains(t, o.run(up), "reaches the API only through ssh")
	contains(t, o.run("skiff status"), "three")
	c.deploy()
	c.works(3)
}
