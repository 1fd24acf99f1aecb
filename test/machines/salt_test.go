//go:build e2e

package machines

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"skiff/test/harness"
)

// secrets returns a token and its authority, indented for a pillar.
func secrets(t *testing.T) (token, authority string) {
	path := t.TempDir() + "/authority.pem"
	token, err := harness.Run(exec.Command(harness.Program("skiff"), "token", "generate", "--authority-file", path))
	harness.Check(t, err)
	text, err := os.ReadFile(path)
	harness.Check(t, err)
	return strings.TrimSpace(token), strings.ReplaceAll(string(text), "\n", "\n    ")
}

// writeStates makes the machine a source of the states and of a pillar, whose master is given.
func writeStates(m, master *harness.Machine, token, authority string) {
	m.Copy(checkout+"/salt", "/srv/salt")
	m.Copy(harness.Program("skiff"), "/srv/salt/skiff/files/skiff")
	m.WriteFile("/srv/pillar/top.sls", fmt.Sprintf("base: {'*': [skiff], %s: [skiff-master]}", master.Name))
	m.WriteFile("/srv/pillar/skiff.sls", fmt.Sprintf(`
skiff:
  server: https://%s:6443
  token: %s
  binary: {source: "salt://skiff/files/skiff"}
  agent:
    max-pods: 30
    labels: {salted: true}
    credential-provider-dir: "/srv/it's $HOME; {{ '{{ 1 }}' }}"
    credential-providers: /srv/providers.yaml`, master.Address, token))
	m.WriteFile("/srv/pillar/skiff-master.sls", "skiff:\n  role: master\n  master: {pod-range: 10.70.0.0/16}\n  authority: |\n    "+authority)
}

// runStates returns how many states changed something, or with test=True would.
func runStates(t *testing.T, m *harness.Machine, minions int, command string) (changed int) {
	t.Helper()
	output := m.Run(command + " --out json")
	var answers map[string]map[string]struct {
		Result  *bool
		Changes map[string]json.RawMessage
	}
	if err := json.Unmarshal([]byte(output), &answers); err != nil || len(answers) != minions {
		t.Fatalf("%s: %v:\n%s", command, err, output)
	}
	for _, states := range answers {
		for _, state := range states {
			if state.Result != nil && !*state.Result {
				t.Fatalf("%s failed:\n%s", command, output)
			}
			if state.Result == nil || len(state.Changes) > 0 {
				changed++
			}
		}
	}
	return changed
}

func TestSaltMasterBuildsACluster(t *testing.T) {
	t.Parallel()
	machines := harness.NewNetwork(t).Boot(harness.Prepared, "one", "two", "three")
	one := machines[0]
	token, authority := secrets(t)
	writeStates(one, one, token, authority)
	one.WriteFile("/etc/salt/master", "auto_accept: true\nworker_threads: 3\n")
	one.Run("systemd-run --quiet --unit salt-master salt-master")
	for _, m := range machines {
		m.WriteFile("/etc/salt/minion", fmt.Sprintf("master: %s\nid: %s\nenable_fqdns_grains: false\nacceptance_wait_time: 1\n", one.Address, m.Name))
		m.Run("systemd-run --quiet --unit salt-minion salt-minion")
	}
	const salt = "salt --static --timeout 120 --list one,two,three "
	harness.Eventually(t, func() error {
		_, err := one.Try("test $(salt --timeout 5 --list one,two,three test.ping | grep -c True) = 3")
		return err
	})
	bare := states(t, purgedState, machines)

	if runStates(t, one, 3, salt+"state.apply test=True") == 0 {
		t.Error("test=True foresees no change")
	}
	same(t, "after test=True, the machines", bare, states(t, purgedState, machines))
	runStates(t, one, 3, salt+"state.apply")
	c := connect(t, one.Run("skiff kubeconfig"))
	c.deploy()
	c.works(3)
	if node := c.node("three"); node.Labels["salted"] != "true" || node.Status.Capacity.Pods().Value() != 30 || !strings.HasPrefix(node.Spec.PodCIDR, "10.70.") {
		t.Errorf("the pillar's settings did not reach %+v", node)
	}
	contains(t, machines[2].Run("cat /etc/skiff/agent.yaml"), "s $HOME; {{ 1 }}")

	// Salt does not bring a revoked token back, and its nodes need none.
	c.skiff("token", "revoke", token)
	installed := states(t, installedState, machines)
	if changed := runStates(t, one, 3, salt+"state.apply"); changed != 0 {
		t.Errorf("a second run changed %d states", changed)
	}
	same(t, "after a second run, the installation", installed, states(t, installedState, machines))
	for _, m := range machines {
		m.Run(fmt.Sprintf("! { journalctl; cat /var/log/salt/* /var/cache/salt/master/jobs/*/*/*/*.p; } 2>&1 | grep -a %s", strings.Split(token, ".")[1]))
	}

	runStates(t, one, 3, salt+`state.apply skiff.clean 'pillar={"skiff": {"purge": true}}'`)
	same(t, "after the clean-up, the machines", bare, states(t, purgedState, machines))
}

func TestSaltWithoutAMaster(t *testing.T) {
	t.Parallel()
	machines := harness.NewNetwork(t).Boot(harness.Prepared, "one", "two")
	one, two := machines[0], machines[1]
	token, authority := secrets(t)
	for _, m := range machines {
		writeStates(m, one, token, authority)
		m.WriteFile("/etc/salt/minion", "enable_fqdns_grains: false\nid: "+m.Name)
	}
	const apply = "salt-call --local state.apply"
	runStates(t, one, 1, apply)
	runStates(t, two, 1, apply)
	c := connect(t, one.Run("skiff kubeconfig"))
	c.deploy()
	c.works(2)
	if changed := runStates(t, one, 1, apply+" test=True"); changed != 0 {
		t.Errorf("test=True foresees %d changes to a finished master", changed)
	}

	// A setting that leaves the pillar leaves the node.
	two.Run("sed -i /max-pods/d /srv/pillar/skiff.sls")
	if changed := runStates(t, two, 1, apply); changed != 1 || c.node("two").Status.Capacity.Pods().Value() != 250 {
		t.Errorf("%d states changed, and the node has %v", changed, c.node("two").Status.Capacity)
	}

	runStates(t, two, 1, apply+" skiff.clean")
	two.Run("test -e /var/lib/skiff/node/node.key && ! ls /etc/systemd/system/skiff* /usr/local/bin/skiff")
	runStates(t, two, 1, apply+` skiff.clean 'pillar={"skiff": {"purge": true}}'`)
	two.Run("test ! -e /var/lib/skiff")
}
