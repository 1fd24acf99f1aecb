//go:build e2e

package machines

import (
	"fmt"
	"testing"

	"skiff/test/harness"
)

// reachesAPI waits until each pod connects to the kubernetes Service.
func (c *cluster) reachesAPI(nodes int) {
	c.t.Helper()
	for _, pod := range c.readyPods("app=everywhere", nodes) {
		harness.Eventually(c.t, func() error {
			_, err := c.try("", "exec", pod.Name, "--", "nc", "-w", "2", "kubernetes.default", "443", "-e", "true")
			return err
		})
	}
}

func TestAMasterWhoseAddressChangesCarriesOn(t *testing.T) {
	t.Parallel()
	m := withSkiff(t, "only")[0]
	installMaster(t, m, "")
	c := connect(t, m.Run("skiff kubeconfig"))
	c.deploy()
	c.works(1)
	containers, moved := m.Run("pgrep -x hello"), m.Address.Next().Next()
	m.Run(fmt.Sprintf("ip address flush eth0; ip address add %s/24 dev eth0; ip route add default via %s", moved, m.HostAddress()))
	harness.Eventually(t, func() error {
		_, err := m.Try(fmt.Sprintf("skiff get nodes -o wide | grep -w %s && skiff get endpointslice kubernetes | grep -w %[1]s", moved))
		return err
	})
	c = connect(t, m.Run("skiff kubeconfig"))
	c.works(1)
	c.reachesAPI(1)
	same(t, "the containers", containers, m.Run("pgrep -x hello"))
}

func TestMachinesWithOnlyIPv6(t *testing.T) {
	t.Parallel()
	machines := withSkiff(t, "first", "second")
	first, second := machines[0], machines[1]
	for i, m := range machines {
		m.Run(fmt.Sprintf(`ip -4 address flush eth0; sysctl net.ipv6.conf.eth0.disable_ipv6=0
			ip address add fd00:77::%d/64 dev eth0 nodad; ip route add default via fd00:77::ff`, i+1))
	}
	const settings = "sysctl net.ipv6.conf.all.forwarding net.ipv6.conf.eth0.accept_ra; { ip6tables-save; ip -6 route; } | grep -c -e SKIFF -e proto.115 || true"
	before := second.Run(settings)
	fails(t, first, "skiff install master", "IPv4")
	line, server, _ := installMaster(t, first, "--pod-range fd00:10:244::/56")
	contains(t, server, "[fd00:77::1]")
	second.Run(line)
	contains(t, second.Run(settings), "forwarding = 1", "accept_ra = 2")

	archive, err := harness.ImageArchive()
	harness.Check(t, err)
	first.Copy(archive, "/root/images.tar")
	first.WriteFile("/root/pods.yaml", everywhere)
	first.Run("skiff image load /root/images.tar; skiff apply -f /root/pods.yaml; skiff rollout status daemonset/everywhere")
	harness.Eventually(t, func() error {
		_, err := first.Try(`set -e; for pod in $(skiff get pods -o name); do
			skiff exec $pod -- sh -c 'nc -w 2 kubernetes.default 443 -e true && for i in $(seq 20); do timeout 2 wget -qO- everywhere; done | sort -u | wc -l | grep -x 2'; done`)
		return err
	})

	// A route outlasts its link's address, and the kernel then offers any other as the source: a
	// pod range's, while the new one is checked for duplicates, and after that a temporary one.
	second.Run(`sysctl net.ipv6.conf.eth0.use_tempaddr=2 net.ipv6.conf.eth0.accept_dad=1 net.ipv6.conf.eth0.dad_transmits=3
		ip address delete fd00:77::2/64 dev eth0; ip address add fd00:77::9/64 dev eth0 mngtmpaddr`)
	harness.Eventually(t, func() error {
		_, err := first.Try("skiff get node second -o wide | grep -w fd00:77::9")
		return err
	})
	second.Run("skiff uninstall --purge --yes")
	same(t, "the IPv6 settings", before, second.Run(settings))
}
