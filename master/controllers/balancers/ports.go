package balancers

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
)

// port is one that every node has.
type port struct {
	protocol corev1.Protocol
	number   int32
}

func tcp(number int32) port { return port{corev1.ProtocolTCP, number} }
func udp(number int32) port { return port{corev1.ProtocolUDP, number} }

// reserved are the ports without which an operator would lose the machine or the cluster.
func reserved(apiPort uint16) map[port]string {
	return map[port]string{
		tcp(22): "ssh", udp(68): "DHCP", tcp(2379): "etcd", tcp(2380): "etcd", udp(8473): "the pods' overlay",
		tcp(10053): "cluster DNS", udp(10053): "cluster DNS", tcp(10054): "cluster DNS", udp(10054): "cluster DNS",
		tcp(10250): "the node API", tcp(int32(apiPort)): "the API server",
	}
}

// claim is a Service, or all the Ingresses together.
type claim struct {
	name    string
	ports   []port
	holding bool
	created time.Time
	// refusal is set by allot.
	refusal string
}

// allot gives each claim all of its ports or none. Whoever has a port keeps it, and otherwise the oldest gets it.
func allot(claims []*claim, taken map[port]string) {
	waits := map[bool]int{false: 1}
	slices.SortFunc(claims, func(a, b *claim) int {
		return cmp.Or(cmp.Compare(waits[a.holding], waits[b.holding]), a.created.Compare(b.created), cmp.Compare(a.name, b.name))
	})
	for _, c := range claims {
		if index := slices.IndexFunc(c.ports, func(p port) bool { return cmp.Or(taken[p], c.name) != c.name }); index >= 0 {
			p := c.ports[index]
			c.refusal = fmt.Sprintf("port %d/%s of the nodes belongs to %s", p.number, p.protocol, taken[p])
			continue
		}
		for _, p := range c.ports {
			taken[p] = c.name
		}
	}
}
