//go:build e2e

package e2e

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"net"
	"net/netip"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/internal/links"
	"skiff/internal/ranges"
	"skiff/test/harness"
)

func onHost(t *testing.T, script string) {
	t.Helper()
	_, err := harness.Run(exec.CommandContext(t.Context(), "sh", "-ec", script))
	harness.Check(t, err)
}

// throughRouter has the nodes reach each other by way of the test's host, whose links to them carry mtu bytes.
func (p pair) throughRouter(mtu int) {
	harness.Check(p.t, links.ForwardIPv6())
	for number := 1; number <= 2; number++ {
		// Unsplit, large segments would pass any link.
		script := "echo 0 | tee /proc/sys/net/ipv*/conf/*/accept_redirects; ip link set eth0 gso_max_segs 1"
		for _, peer := range p.node(3 - number).addresses.All() {
			script += fmt.Sprintf("; ip route add %s via %s", peer, p.hostAddress(ranges.FamilyOf(peer)))
			onHost(p.t, fmt.Sprintf("ip route add %s $(ip route get %[1]s | grep -o 'dev [^ ]*') mtu lock %d", peer, mtu))
		}
		p.OnNode(fmt.Sprint("skiff-", number), "sh", "-ec", script)
	}
	for number, pod := range []end{p.two, p.one} {
		for _, address := range pod.addresses.Strings() {
			harness.Eventually(p.t, func() error {
				return contains(p.OnNode(fmt.Sprint("skiff-", number+1), "ip", "route", "get", address), "skiff-vxlan", nil)
			})
		}
	}
}

func (p pair) awaitMTU(pod string, most int) {
	awaitOutput(p.t, p.Cluster, pod, fmt.Sprintf("[ $(cat /sys/class/net/eth0/mtu) -le %d ] && echo fits", most), "fits")
}

func TestOverlayAcrossANarrowLink(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.UpWith(t, 2, dualStack))
	p.throughRouter(1300)
	// Less, if a node has heard from the router already.
	p.awaitMTU("one", 1450)
	p.awaitMTU("two", 1450)
	p.exercise(ranges.IPv4, ranges.IPv6)
	p.isolate()

	// The same packet counts from a node, and not from a stranger or a pod.
	heard := opened(t, p.two.place, func() (net.PacketConn, error) { return net.ListenPacket("udp4", ":7002") })
	p.OnNode("skiff-2", "ip", "address", "add", p.NodeAddress(50), "dev", "eth0")
	for sender, place := range []harness.Place{"", p.one.place, p.two.place, p.node(1).place} {
		for _, node := range []string{p.NodeAddress(50), p.NodeAddress(2)} {
			_, err := opened(t, place, func() (net.Conn, error) { return net.Dial("udp", node+":8473") }).Write(encapsulated(p.one.addresses[0], p.two.addresses[0], byte(sender)))
			harness.Check(t, errors.Join(err, heard.SetDeadline(time.Now().Add(harness.Patience))))
		}
	}
	sender := make([]byte, 1)
	if _, _, err := heard.ReadFrom(sender); err != nil || sender[0] != 3 {
		t.Errorf("the first packet to arrive is from sender %d: %v", sender[0], err)
	}
}

// encapsulated is the overlay's form of a datagram with one byte, for port 7002.
func encapsulated(from, to netip.Addr, content byte) []byte {
	header := slices.Concat([]byte{0x45, 0, 0, 29, 0, 0, 0, 0, 64, 17, 0, 0}, from.AsSlice(), to.AsSlice())
	var sum uint32
	for pair := range slices.Chunk(header, 2) {
		sum += uint32(binary.BigEndian.Uint16(pair))
	}
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum+sum>>16))
	hardware := func(pod netip.Addr) []byte {
		return links.HardwareAddress(netip.PrefixFrom(pod, 24).Masked().Addr().Next())
	}
	return slices.Concat([]byte{8, 0, 0, 0, 0, 0, 115, 0}, hardware(to), hardware(from), []byte{8, 0}, header, []byte{0x1b, 0x5a, 0x1b, 0x5a, 0, 9, 0, 0, content})
}

func TestPodsFollowTheirNodesMTU(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.UpWith(t, 2, onlyIPv6))
	p.OnNode("skiff-1", "ip", "link", "set", "eth0", "gso_max_segs", "1")
	p.OnNode("skiff-2", "ip", "link", "set", "eth0", "mtu", "1300", "gso_max_segs", "1")
	p.awaitMTU("two", 1300)
	p.exercise(ranges.IPv6)

	// With the overlay's headers, that leaves less than IPv6 allows a link.
	p.OnNode("skiff-1", "ip", "link", "set", "eth0", "mtu", "1300")
	p.throughRouter(1300)
	p.awaitMTU("one", 1280)
	p.awaitMTU("two", 1280)
	p.exercise(ranges.IPv6)
}

func TestANodeWhoseAddressChangesCarriesOn(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.Up(t, 2))
	p.Apply(strings.Replace(clientPod("hosted", "skiff-2"), "spec:", "spec:\n  hostNetwork: true", 1))
	p.AwaitPod("hosted", harness.PodReady)
	moved := p.NodeAddress(50)
	p.OnNode("skiff-2", "sh", "-ec", fmt.Sprintf("ip address flush eth0; ip address add %s/24 dev eth0; ip route add default via %s", moved, p.HostAddress()))
	p.AwaitPod("hosted", func(pod *corev1.Pod) bool { return pod.Status.PodIP == moved })
	two := p.AwaitPod("two", func(pod *corev1.Pod) bool { return pod.Status.HostIP == moved && harness.PodReady(pod) })
	p.Kubectl("wait", "service/two", "--for=jsonpath={.status.loadBalancer.ingress[1].ip}="+moved)
	p.exercise(ranges.IPv4)
	if restarts := two.Status.ContainerStatuses[0].RestartCount; restarts != 0 {
		t.Errorf("the pod restarted %d times", restarts)
	}
}

// The plugin's ranges are not the nodes', as with Calico or Cilium.
const pluginNetwork = `{"cniVersion": "1.0.0", "name": "test", "plugins": [
	{"type": "ptp", "ipam": {"type": "host-local", "subnet": "10.77.%d.0/24", "routes": [{"dst": "0.0.0.0/0"}]}},
	{"type": "portmap", "capabilities": {"portMappings": true}}]}`

func TestACNIPluginConnectsThePods(t *testing.T) {
	t.Parallel()
	c := harness.UpWith(t, 2, "network: cni\n")
	mustContain(t, c.Kubectl("describe", "node", "skiff-1"), "there is no CNI configuration in /etc/cni/net.d", corev1.TaintNodeNotReady)
	for number := 1; number <= 2; number++ {
		node := fmt.Sprint("skiff-", number)
		c.OnNode(node, "ip", "route", "add", fmt.Sprintf("10.77.%d.0/24", 3-number), "via", c.NodeAddress(3-number))
		c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: install-%d}
spec:
  nodeName: %s
  hostNetwork: true
  restartPolicy: Never
  volumes: [{name: config, hostPath: {path: /etc/cni/net.d}}]
  containers:
    - name: main
      image: %s
      command: [sh, -c, 'echo "$0" >/config/10-test.conflist', %q]
      volumeMounts: [{name: config, mountPath: /config}]
`, number, node, harness.Image, fmt.Sprintf(pluginNetwork, number)))
	}
	c.Kubectl("wait", "--for=condition=Ready", "nodes", "--all")
	p := newPair(t, c)
	mustContain(t, p.two.addresses.String(), "10.77.2.")
	p.exercise(ranges.IPv4)
	c.Crash("skiff-2", "agent")
	p.exercise(ranges.IPv4)
	// A Local policy binds outside clients, and not pods, whatever their range.
	awaitAnswer(t, p.one.place, "tcp", p.node(1).addresses[0], 30080, "two saw")
	awaitFailure(t, "", "tcp", p.node(1).addresses[0], 30080, "timeout")

	awaitBooked := func(node string, wanted int) {
		harness.Eventually(t, func() error {
			if booked, _ := filepath.Glob(c.NodePath(node, "/var/lib/cni/networks/test/10.*")); len(booked) != wanted {
				return fmt.Errorf("the plugin holds %v, and should hold %d", booked, wanted)
			}
			return nil
		})
	}
	c.Kubectl("delete", "pod", "one")
	awaitBooked("skiff-1", 0)
	// A power cut gives the plugin no word.
	harness.Check(t, syscall.Kill(slices.Min(slices.Collect(maps.Keys(c.NodeProcesses("skiff-2")))), syscall.SIGKILL))
	harness.Eventually(t, func() error {
		if left := c.NodeProcesses("skiff-2"); len(left) > 0 {
			return fmt.Errorf("these still run: %v", left)
		}
		return nil
	})
	c.Up()
	c.AwaitPod("two", func(pod *corev1.Pod) bool {
		return harness.PodReady(pod) && pod.Status.PodIP != p.two.addresses.String()
	})
	awaitBooked("skiff-2", 1)
}
