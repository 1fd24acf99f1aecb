//go:build e2e

package machines

import (
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"skiff/internal/links"
	"skiff/test/harness"
)

// firewall is one that a host may have.
type firewall struct {
	name, start string
	// upsets each undo something of Skiff's, or put rules before it.
	upsets []string
	// deny and allowOnly are the administrator's own rules for a source and a TCP port.
	deny, allowOnly string
	// guardsHost is set if it closes the host's own ports.
	guardsHost bool
}

const (
	// As Docker 28 starts, with no container.
	dockerRules = `for tables in iptables ip6tables; do
		$tables -P FORWARD DROP
		for chain in DOCKER DOCKER-FORWARD DOCKER-USER; do $tables -N $chain; done
		$tables -A DOCKER-FORWARD -i docker0 -j ACCEPT; $tables -A DOCKER ! -i docker0 -o docker0 -j DROP
		$tables -I FORWARD -j DOCKER-FORWARD; $tables -I FORWARD -j DOCKER-USER
	done`
	// Its unit counts as started before it has any rules.
	startFirewalld = "systemctl restart firewalld; until firewall-cmd --quiet --state; do sleep 0.1; done"
	richRule       = `firewall-cmd --quiet --add-rich-rule 'rule family=ipv4 source address=%s port port=%d protocol=tcp `
)

var firewalls = []firewall{
	{name: "docker", start: dockerRules, upsets: []string{
		`for tables in iptables ip6tables; do $tables -D FORWARD -j DOCKER-USER; $tables -I FORWARD -j DOCKER-USER; $tables -A DOCKER-USER -p tcp --dport 8080 -j ACCEPT; done`,
	}},
	{
		name: "ufw", start: "ufw allow 22/tcp; ufw --force enable", upsets: []string{"ufw reload"}, guardsHost: true,
		deny: "ufw insert 1 deny proto tcp from %s to any port %d", allowOnly: "ufw allow proto tcp from %s to any port %d",
	},
	{
		name: "firewalld", start: startFirewalld, upsets: []string{"firewall-cmd --reload", startFirewalld}, guardsHost: true,
		deny: richRule + "reject'", allowOnly: richRule + "accept'",
	},
	{
		name: "firewalld", start: "sed -i s/Backend=nftables/Backend=iptables/ /etc/firewalld/firewalld.conf; " + startFirewalld, upsets: []string{"firewall-cmd --reload"},
		guardsHost: true, deny: richRule + "reject'", allowOnly: richRule + "accept'",
	},
}

func forEachFirewall(t *testing.T, test func(*testing.T, firewall)) {
	t.Parallel()
	for _, wall := range firewalls {
		t.Run(wall.name+map[bool]string{true: "-iptables"}[strings.Contains(wall.start, "Backend=")], func(t *testing.T) {
			t.Parallel()
			test(t, wall)
		})
	}
}

// firewallState has every rule, in order, and every file that rules come from. It leaves
// out the chains that firewalld makes at a zone's first use, but not what leads to them.
func firewallState(m *harness.Machine) string {
	return m.Run(`
		for tables in iptables ip6tables; do $tables-save | grep -v -e '^[#*]' -e ^COMMIT -e '^:[A-Z]* ACCEPT' -e '^\(:\|-A \)[A-Z]*_trusted' | sed 's/ \[[0-9:]*\]$//'; done
		nft --stateless list table inet firewalld 2>/dev/null | sed '/^$/d; /chain .*_trusted/,/^\t}/d'
		! systemctl --quiet is-active firewalld || firewall-cmd --list-all-zones
		find /etc/ufw /etc/firewalld /etc/default/ufw -type f ! -name '*.old' | sort | xargs sha256sum`)
}

// guarded boots machines that have an IPv6 address too.
func guarded(t *testing.T, names ...string) []*harness.Machine {
	machines := harness.NewNetwork(t).Boot(harness.Guarded, names...)
	for _, m := range machines {
		m.Copy(harness.Program("skiff"), "/usr/local/bin/skiff")
		m.Run(fmt.Sprintf("echo 0 >/proc/sys/net/ipv6/conf/eth0/disable_ipv6; ip address add %s/64 dev eth0 nodad", sixOf(m.Address)))
	}
	return machines
}

func sixOf(address netip.Addr) netip.Addr {
	return netip.MustParseAddr(fmt.Sprintf("fd00:%d::%d", address.As4()[2], address.As4()[3]))
}

// reaches dials from a machine's network.
func reaches(from *harness.Machine, address netip.Addr, port uint16) error {
	return from.InNetwork(func() error {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(address, port).String(), 300*time.Millisecond)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func awaitReach(t *testing.T, wanted bool, from *harness.Machine, address netip.Addr, ports ...uint16) {
	t.Helper()
	for _, port := range ports {
		harness.Eventually(t, func() error {
			switch err := reaches(from, address, port); {
			case wanted && err != nil:
				return fmt.Errorf("from %s: %w", from.Name, err)
			case !wanted && err == nil:
				return fmt.Errorf("%s reaches port %d of %s", from.Name, port, address)
			}
			return nil
		})
	}
}

// listenOn stands for a program of the host's that its firewall keeps to itself.
func listenOn(t *testing.T, m *harness.Machine, port string) {
	harness.Check(t, m.InNetwork(func() error {
		listener, err := net.Listen("tcp", port)
		if err == nil {
			t.Cleanup(func() { _ = listener.Close() })
		}
		return err
	}))
}

const exposed = `
apiVersion: v1
kind: Service
metadata: {name: exposed}
spec: {type: NodePort, ipFamilyPolicy: PreferDualStack, selector: {app: everywhere}, ports: [{port: 80, targetPort: 8080, nodePort: 30080}]}
---
apiVersion: v1
kind: Service
metadata: {name: balanced}
spec: {type: LoadBalancer, externalTrafficPolicy: Local, healthCheckNodePort: 30081, selector: {app: everywhere}, ports: [{port: 8000, targetPort: 8080}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {name: exposed}
spec: {defaultBackend: {service: {name: exposed, port: {number: 80}}}}
---
apiVersion: v1
kind: Pod
metadata: {name: exporter, labels: {app: exporter}}
spec: {nodeName: second, hostNetwork: true, terminationGracePeriodSeconds: 0, containers: [{name: main, image: ` + harness.Image + `}]}
---
apiVersion: v1
kind: Service
metadata: {name: exporter}
spec: {type: NodePort, selector: {app: exporter}, ports: [{port: 80, targetPort: 8080, nodePort: 30082}]}
---
apiVersion: v1
kind: Pod
metadata: {name: isolated, labels: {app: isolated}}
spec: {nodeName: second, terminationGracePeriodSeconds: 0, containers: [{name: main, image: ` + harness.Image + `}]}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: isolated}
spec: {podSelector: {matchLabels: {app: isolated}}, policyTypes: [Ingress]}
`

func TestAClusterWorksBehindAFirewall(t *testing.T) { forEachFirewall(t, clusterBehind) }

func clusterBehind(t *testing.T, wall firewall) {
	machines := guarded(t, "first", "second", "stranger")
	first, second, stranger, nodes := machines[0], machines[1], machines[2], machines[:2]
	before := map[*harness.Machine]string{}
	for _, m := range nodes {
		m.Run(wall.start)
		listenOn(t, m, ":5432")
		before[m] = firewallState(m)
	}
	listenOn(t, stranger, ":5432")
	contains(t, first.Run("skiff doctor"), "✓ firewall: Skiff opens what the cluster needs in "+strings.Replace(wall.name, "docker", "iptables", 1))
	line, _, _ := installMaster(t, first, "--pod-range 10.244.0.0/16,fd00:10:244::/56")
	second.Run(line)
	c := connect(t, first.Run("skiff kubeconfig"))
	c.deploy()
	c.apply(exposed)
	isolated := c.readyPods("app=isolated", 1)[0]
	pods := c.readyPods("app=everywhere", 2)
	client, server := pods[0], pods[1]
	if client.Spec.NodeName != "first" {
		client, server = server, client
	}
	inPod := func(script string) error {
		_, err := c.try("", "exec", client.Name, "--", "sh", "-ec", "open() { nc -w 1 $1 $2 </dev/null; }; "+script)
		return err
	}
	holds := func() {
		t.Helper()
		c.works(2)
		harness.Eventually(t, func() error {
			return inPod(fmt.Sprintf("open %s 8080; open exporter 80; open kubernetes 443; open %s 10250; open %s 10250; open %s 80; ping -c1 -W1 %s; ping -c1 -W1 %s",
				server.Status.PodIPs[1].IP, first.Address, second.Address, sixOf(first.Address), stranger.Address, sixOf(stranger.Address)))
		})
		for _, m := range nodes {
			awaitReach(t, true, stranger, m.Address, 80, 443, 8000, 30081, 30082)
			for range 6 { // so that both pods are met
				awaitReach(t, true, stranger, m.Address, 30080)
				awaitReach(t, true, stranger, sixOf(m.Address), 30080, 80)
			}
		}
		awaitReach(t, true, stranger, first.Address, 6443)
		awaitReach(t, true, first, netip.MustParseAddr(server.Status.PodIP), 8080)
		awaitReach(t, true, second, netip.MustParseAddr(isolated.Status.PodIP), 8080)
		for _, address := range isolated.Status.PodIPs {
			if reaches(first, netip.MustParseAddr(address.IP), 8080) == nil {
				t.Errorf("the policy does not hold at %s", address.IP)
			}
		}
	}
	holds()

	stranger.Run(fmt.Sprintf("ip route add 10.244.0.0/16 via %s", second.Address))
	if reaches(stranger, netip.MustParseAddr(server.Status.PodIP), 8080) == nil {
		t.Error("a stranger is forwarded to a pod")
	}
	for port, from := range map[uint16]*harness.Machine{10250: stranger, 8080: stranger, 5432: first} {
		if wall.guardsHost && (reaches(from, second.Address, port) == nil || reaches(from, sixOf(second.Address), port) == nil) {
			t.Errorf("%s reaches port %d", from.Name, port)
		}
	}
	if wall.guardsHost && inPod(fmt.Sprintf("timeout 3 nc -w 1 %s 5432 -e true", first.Address)) == nil {
		t.Error("a pod reaches a closed port of its node")
	}

	for _, upset := range wall.upsets {
		for _, m := range nodes {
			m.Run(upset)
		}
		holds()
	}
	for _, m := range nodes {
		m.Run(fmt.Sprintf("echo 0 | tee /proc/sys/net/ipv4/conf/*/accept_redirects; ip route add %s via %s",
			map[*harness.Machine]netip.Addr{first: second.Address, second: first.Address}[m], m.HostAddress()))
	}
	harness.Check(t, links.Sysctl("ipv4/conf/"+first.Link()+"/forwarding", "1"))
	for m, pod := range map[*harness.Machine]string{first: server.Status.PodIP, second: client.Status.PodIP} {
		harness.Eventually(t, func() error {
			_, err := m.Try("ip route get " + pod + " | grep skiff-vxlan")
			return err
		})
	}
	c.works(2)

	if wall.guardsHost {
		c.skiff("delete", "ingress", "exposed")
		harness.Eventually(t, func() error {
			if state := firewallState(first); strings.Contains(state, "dport 443 -j ACCEPT") || strings.Contains(state, "dport 443 accept") {
				return fmt.Errorf("the Ingress's port is still open:\n%s", state)
			}
			return nil
		})
		first.Run(fmt.Sprintf(wall.deny, stranger.Address, 30081))
		awaitReach(t, false, stranger, first.Address, 30081)
		first.Run(fmt.Sprintf(wall.allowOnly, first.HostAddress(), 6443))
		awaitReach(t, false, stranger, first.Address, 6443)
		awaitReach(t, true, second, first.Address, 6443)
	}

	// The Docker upset is the test's own change, and the first machine has more.
	if wall.name == "docker" {
		second.Run("for tables in iptables ip6tables; do $tables -F DOCKER-USER; done")
	}
	if wall.name == "firewalld" {
		first.Run("firewall-cmd --runtime-to-permanent; skiff uninstall; ! grep -r -e skp -e 10.244 -e priority /etc/firewalld/zones/*.xml; firewall-cmd --list-rich-rules | grep 6443")
	}
	second.Run("skiff uninstall")
	same(t, "the firewall", before[second], firewallState(second))
}

func TestAFirewallThatComesLaterIsOpened(t *testing.T) {
	t.Parallel()
	for _, backEnd := range []string{"nft", "legacy"} {
		t.Run(backEnd, func(t *testing.T) {
			t.Parallel()
			firewallsComeLater(t, backEnd)
		})
	}
}

func firewallsComeLater(t *testing.T, backEnd string) {
	machines := guarded(t, "only", "stranger")
	m, stranger := machines[0], machines[1]
	m.Run("for tables in iptables ip6tables; do update-alternatives --set $tables /usr/sbin/$tables-" + backEnd + "; done")
	installMaster(t, m, "")
	if state := firewallState(m); strings.Contains(state, "SKIFFW") {
		t.Fatalf("a host without a firewall got rules for one:\n%s", state)
	}
	c := connect(t, m.Run("skiff kubeconfig"))
	c.deploy()
	for _, wall := range [][2]string{
		{"ufw default reject incoming; ufw --force enable", "ufw disable"},
		{"iptables -A INPUT -i lo -j ACCEPT; iptables -A INPUT -m conntrack --ctstate ESTABLISHED -j ACCEPT; iptables -A INPUT -j REJECT", "iptables -F INPUT"},
		{startFirewalld + "; firewall-cmd --zone=dmz --add-interface=eth0", "systemctl stop firewalld"},
	} {
		m.Run(wall[0])
		awaitReach(t, true, stranger, m.Address, 6443)
		awaitReach(t, false, stranger, m.Address, 10250)
		c.works(1)
		m.Run(wall[1])
		harness.Eventually(t, func() error {
			_, err := m.Try("! iptables-save | grep SKIFFW")
			return err
		})
	}
	m.Run("ufw --force enable")
	awaitReach(t, true, stranger, m.Address, 6443)
	m.Run("skiff install master --firewall leave")
	awaitReach(t, false, stranger, m.Address, 6443)
}

func TestLocalNodesWorkBehindAFirewall(t *testing.T) { forEachFirewall(t, localNodesBehind) }

func localNodesBehind(t *testing.T, wall firewall) {
	machines := guarded(t, "laptop", "outside")
	m, outside := machines[0], machines[1]
	m.Run(wall.start)
	listenOn(t, m, ":5432")
	resolveOn(t, m, "127.0.0.1", outside.Address.String())
	before := firewallState(m)
	archive, err := harness.ImageArchive()
	harness.Check(t, err)
	m.Copy(archive, "/root/images.tar")
	m.WriteFile("/root/everywhere.yaml", everywhere)
	m.WriteFile("/root/cluster.yaml", "pod-range: 10.244.0.0/16,fd00:10:244::/56\n")
	m.Run("skiff up --nodes 2 -f /root/cluster.yaml; skiff image load /root/images.tar; skiff apply -f /root/everywhere.yaml; skiff rollout status daemonset/everywhere")
	upsets := []string{"true", wall.upsets[0]}
	if wall.name != "firewalld" { // whose reload does this
		upsets = append(upsets, "iptables -t nat -F")
	}
	for _, upset := range upsets {
		m.Run(upset)
		harness.Eventually(t, func() error {
			_, err := m.Try(`
				addresses=$(skiff get pods -o 'jsonpath={..podIPs[*].ip}')
				skiff exec daemonset/everywhere -- sh -ec 'ping -c1 -W1 outside.example.; timeout 2 wget -qO- everywhere; for to in $0; do ping -c1 -W1 $to; done' "$addresses"`)
			return err
		})
	}
	if _, err := m.Try("skiff exec daemonset/everywhere -- timeout 3 nc -w 1 172.30.0.1 5432 -e true"); (err == nil) == wall.guardsHost {
		t.Errorf("a pod's connection to a port of the host's own: %v", err)
	}
	if m.Run("skiff down"); wall.name == "docker" {
		m.Run("for tables in iptables ip6tables; do $tables -F DOCKER-USER; done")
	}
	same(t, "the firewall", before, firewallState(m))
}

func TestDoctorNamesWhatSkiffDoesNotOpen(t *testing.T) {
	t.Parallel()
	m := guarded(t, "only")[0]
	contains(t, m.Run("iptables -P OUTPUT DROP; skiff doctor; iptables -P OUTPUT ACCEPT"), "! firewall", "drops what this machine sends")
	contains(t, m.Run("nft 'table inet own { chain in { type filter hook input priority 0; policy drop; }; }'; skiff doctor; nft delete table inet own"), "table inet own", "6443/tcp")
	contains(t, m.Run(startFirewalld+"; firewall-cmd --remove-forward --quiet; skiff doctor"), "zone public forwards nothing", "--add-forward")
}
