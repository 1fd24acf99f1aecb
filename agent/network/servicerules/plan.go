// Package servicerules sends Service and host port traffic to pods, and pods'
// traffic to the outside, using iptables.
//
// Start at [PlanService] and [Assemble], which turn API objects into rules
// without touching the host. [Installer] puts a plan in place. Rules stay when
// the agent exits, so a restart does not interrupt traffic.
package servicerules

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"skiff/internal/iptables"
)

const (
	// Prefix starts the name of every chain that the agent owns.
	Prefix = "SKIFF-"
	// PodLinkPrefix starts the name of the node's end of each pod's link.
	PodLinkPrefix = "skp"
	// SinkLink leads nowhere. The Service range and the node's pod range are
	// routed to it, so a packet that gets there was meant for nobody.
	SinkLink = "skiff0"
	// OverlayLink carries pods' traffic, on OverlayPort, to nodes beyond a router.
	OverlayLink = "skiff-vxlan"
	OverlayPort = 8473
)

// PolicyChain sees all that pods send, and all that is forwarded to them. A plan
// leaves it empty.
var PolicyChain = iptables.Chain{Table: "filter", Name: Prefix + "POLICY"}

// The nat table may not drop a packet, so it leaves its verdict in two bits of
// the packet's mark: the two that Kubernetes has always reserved.
const (
	markNone       = 0
	markMasquerade = 0x4000
	markRefuse     = 0x8000
	markDrop       = 0xc000
	markMask       = 0xc000
)

func setMark(mark int) string { return fmt.Sprintf("-j MARK --set-xmark %#x/%#x", mark, markMask) }
func hasMark(mark int) string { return fmt.Sprintf("-m mark --mark %#x/%#x", mark, markMask) }

// Node is the machine that a plan is for.
type Node struct {
	Name     string
	Address  netip.Addr
	PodRange netip.Prefix
	// DNS is where the agent answers queries.
	DNS netip.AddrPort
}

// HostPort sends a port of the node to a pod.
type HostPort struct {
	Protocol corev1.Protocol `json:"protocol"`
	// Address, unless zero, limits it to one of the node's addresses.
	Address netip.Addr     `json:"address"`
	Port    uint16         `json:"port"`
	Pod     netip.AddrPort `json:"pod"`
}

// Peer is another node. Traffic to its pods keeps its source address.
type Peer struct {
	Address  netip.Addr
	PodRange netip.Prefix
}

// Plan is all of a node's rules.
type Plan struct {
	Rules iptables.Rules
	// ServiceRange is the smallest range that holds every cluster IP.
	ServiceRange netip.Prefix
	// Receivers are the node's pods that are ready endpoints.
	Receivers []netip.Addr
	// udp says where each UDP frontend's flows may go.
	udp map[frontend][]netip.AddrPort
}

// Assemble joins the plans of Services with the node's host ports.
func Assemble(node Node, services []*Service, hostPorts []HostPort, peers []Peer) Plan {
	plan := Plan{Rules: iptables.Rules{}, udp: map[frontend][]netip.AddrPort{}}
	var routes []route
	var localPods []netip.Addr
	for _, service := range services {
		maps.Copy(plan.Rules, service.chains)
		routes = append(routes, service.routes...)
		localPods = append(localPods, service.local...)
		plan.Receivers = append(plan.Receivers, service.receivers...)
		plan.ServiceRange = cover(plan.ServiceRange, service.clusterIP)
	}
	slices.SortFunc(plan.Receivers, netip.Addr.Compare)
	plan.Receivers = slices.Compact(plan.Receivers)
	var hostPortRules []string
	for _, hostPort := range hostPorts {
		front := frontend{Protocols[hostPort.Protocol], hostPort.Address, hostPort.Port}
		hostPortRules = append(hostPortRules, front.match()+" -j DNAT --to-destination "+hostPort.Pod.String())
		localPods = append(localPods, hostPort.Pod.Addr())
		plan.noteUDP(front, hostPort.Pod)
	}
	slices.Sort(hostPortRules)
	for _, route := range routes {
		plan.noteUDP(route.frontend, route.backends...)
	}

	byAddress, byPort := plan.dispatch(routes)
	entry := "-j " + plan.add("nat", "ENTRY",
		"-j "+byAddress,
		"-m addrtype --dst-type LOCAL -j "+plan.add("nat", "NODE",
			"-j "+plan.add("nat", "HOSTPORTS", hostPortRules...),
			// Loopback packets cannot be sent on to another machine.
			"! -d 127.0.0.0/8 -j "+byPort))
	plan.add("nat", "PREROUTING", entry)
	plan.add("nat", "OUTPUT", entry)
	var podRanges, peerAddresses []netip.Prefix
	for _, peer := range peers {
		podRanges = append(podRanges, peer.PodRange)
		peerAddresses = append(peerAddresses, netip.PrefixFrom(peer.Address, peer.Address.BitLen()))
	}
	plan.masquerade(node, localPods, podRanges)
	plan.filter(node, peerAddresses)
	return plan
}

func (p Plan) noteUDP(front frontend, backends ...netip.AddrPort) {
	if front.protocol == "udp" {
		p.udp[front] = append(p.udp[front], backends...)
	}
}

func (p Plan) add(table, suffix string, rules ...string) string {
	p.Rules[iptables.Chain{Table: table, Name: Prefix + suffix}] = rules
	return Prefix + suffix
}

func (p Plan) masquerade(node Node, localPods []netip.Addr, podRanges []netip.Prefix) {
	// Without --random-fully, connections that start together can pick one source port.
	const masquerade = "-j MASQUERADE --random-fully"
	own := node.PodRange.String()

	// A pod that is sent to itself must see another source, or its answer skips the node.
	var hairpins []string
	slices.SortFunc(localPods, netip.Addr.Compare)
	for _, pod := range slices.Compact(localPods) {
		hairpins = append(hairpins, fmt.Sprintf("-s %s -d %[1]s %s", pod, masquerade))
	}
	var leaving []string
	for _, podRange := range Merge(append(slices.Clone(podRanges), node.PodRange)) {
		leaving = append(leaving, "-d "+podRange.String()+" -j RETURN")
	}
	rules := []string{
		"-o lo -j RETURN",
		// The mark comes off, or a tunnel's outer packet would inherit it.
		hasMark(markMasquerade) + " -j " + p.add("nat", "MASQUERADE", setMark(markNone), masquerade),
		"-s 127.0.0.0/8 -o " + PodLinkPrefix + "+ " + masquerade,
		"-s " + own + " -d " + own + " -m conntrack --ctstate DNAT -j " + p.add("nat", "HAIRPIN", hairpins...),
		"-s " + own + " -j " + p.add("nat", "LEAVING", append(leaving, masquerade)...),
	}
	if p.ServiceRange.IsValid() {
		rules = append(rules, fmt.Sprintf("! -s %s -m conntrack --ctstate DNAT --ctorigdst %s %s", own, p.ServiceRange, masquerade))
	}
	p.add("nat", "POSTROUTING", rules...)
}

func (p Plan) filter(node Node, peers []netip.Prefix) {
	const fromPod, toPod = "-i " + PodLinkPrefix + "+", "-o " + PodLinkPrefix + "+"
	refuse := "-j " + p.add("filter", "REFUSE",
		// A stray packet of a live connection must not reset it.
		"-m conntrack --ctstate INVALID -j DROP",
		"-p tcp -j REJECT --reject-with tcp-reset",
		"-j REJECT")
	verdicts := []string{hasMark(markDrop) + " -j DROP", hasMark(markRefuse) + " " + refuse}
	toDNS := fmt.Sprintf("%s -d %s -p %%s --dport %d -j ACCEPT", fromPod, node.DNS.Addr(), node.DNS.Port())

	var fromPeers, toPeers []string
	for _, peer := range Merge(peers) {
		fromPeers = append(fromPeers, "-s "+peer.String()+" -j ACCEPT")
		// Masqueraded, a pod's packet would pass for its node's at a peer's overlay.
		toPeers = append(toPeers, "-d "+peer.String()+" -j DROP")
	}
	overlay := fmt.Sprintf("-p udp --dport %d ", OverlayPort)

	p.Rules[PolicyChain] = nil
	p.add("filter", "OUTPUT", append(slices.Clone(verdicts),
		// Here a translated packet still shows the link that it was first routed to.
		"-o "+SinkLink+" -m conntrack ! --ctstate DNAT "+refuse,
		// While the agent restarts, a resolver that hears nothing asks again; one that is refused gives up.
		fmt.Sprintf("-p icmp -m conntrack --ctproto udp --ctreplsrc %s --ctreplsrcport %d -j DROP", node.DNS.Addr(), node.DNS.Port()))...)
	p.add("filter", "INPUT", append(slices.Clone(verdicts),
		// The link of a pod with a host port carries loopback addresses: for answers only.
		fromPod+" -d 127.0.0.0/8 -m conntrack ! --ctstate ESTABLISHED,RELATED -j DROP",
		fmt.Sprintf(toDNS, "udp"), fmt.Sprintf(toDNS, "tcp"),
		fromPod+" -j "+PolicyChain.Name,
		overlay+"-j "+p.add("filter", "PEERS", append(fromPeers, "-j DROP")...))...)
	p.add("filter", "FORWARD", append(slices.Clone(verdicts),
		"-o "+SinkLink+" "+refuse,
		// Such a packet is not translated back, and its receiver would reset the connection.
		fromPod+" -m conntrack --ctstate INVALID -j DROP",
		"-j "+PolicyChain.Name,
		// These matter where the policy is DROP, as Docker leaves it.
		fromPod+" "+overlay+"-j "+p.add("filter", "TO-PEERS", toPeers...),
		fromPod+" -j ACCEPT",
		toPod+" -j ACCEPT",
		hasMark(markMasquerade)+" -j ACCEPT",
		"-m conntrack --ctstate DNAT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT")...)
}

// cover widens a range just enough to hold address.
func cover(prefix netip.Prefix, address netip.Addr) netip.Prefix {
	if !prefix.IsValid() {
		return netip.PrefixFrom(address, address.BitLen())
	}
	for !prefix.Contains(address) {
		prefix = parent(prefix)
	}
	return prefix
}

func parent(prefix netip.Prefix) netip.Prefix {
	return netip.PrefixFrom(prefix.Addr(), prefix.Bits()-1).Masked()
}

// Merge returns the fewest ranges that hold exactly the same addresses.
func Merge(ranges []netip.Prefix) []netip.Prefix {
	slices.SortFunc(ranges, netip.Prefix.Compare)
	var merged []netip.Prefix
	for _, next := range ranges {
		if len(merged) > 0 && merged[len(merged)-1].Overlaps(next) {
			continue
		}
		for len(merged) > 0 && parent(merged[len(merged)-1]) == parent(next) {
			merged, next = merged[:len(merged)-1], parent(next)
		}
		merged = append(merged, next)
	}
	return merged
}
