package servicerules

import (
	"crypto/sha256"
	"encoding/base32"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/internal/iptables"
	"skiff/internal/ranges"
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

// PolicyChain sees all that pods send, and all that is forwarded to them. It is
// empty unless the surroundings fill it. In the filter table, any ACCEPT that Docker
// or a firewall put before it would let packets by.
var PolicyChain = iptables.Chain{Table: "mangle", Name: Prefix + "POLICY"}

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

// HostPort sends a port of the node to a pod.
type HostPort struct {
	Protocol corev1.Protocol `json:"protocol"`
	// Address, unless zero, limits it to one of the node's addresses.
	Address netip.Addr     `json:"address"`
	Port    uint16         `json:"port"`
	Pod     netip.AddrPort `json:"pod"`
}

// Surroundings are what a node's rules follow from, besides Services. All is of the proxy's family.
type Surroundings struct {
	HostPorts []HostPort
	// Traffic to PeerRanges keeps its source address. Only Peers may send to the overlay.
	PeerRanges, Peers []netip.Prefix
	// Pods are the node's own, where a plugin has given them their addresses.
	Pods []netip.Addr
	// Policies are PolicyChain and the chains below it.
	Policies iptables.Rules
}

// The roots of the trees.
const byAddress, byPort = "SERVICES", "NODEPORTS"

// ownPods marks what comes from the Pods of the surroundings for masquerading.
const ownPods = "OWN-PODS"

const fromPod, toPod = "-i " + PodLinkPrefix + "+", "-o " + PodLinkPrefix + "+"

var loopback = map[ranges.Family]string{ranges.IPv4: "127.0.0.0/8", ranges.IPv6: "::1"}

type chains iptables.Rules

func (c chains) add(table, suffix string, rules ...string) string {
	c[iptables.Chain{Table: table, Name: Prefix + suffix}] = rules
	return Prefix + suffix
}

// Digest names a chain after a text, within the 28 characters that iptables allows.
func Digest(text string) string {
	sum := sha256.Sum256([]byte(text))
	return base32.StdEncoding.EncodeToString(sum[:10])
}

func hostPortRoutes(ports []HostPort) (routes []route) {
	for _, port := range ports {
		front := frontend{Protocols[port.Protocol], port.Address, port.Port}
		routes = append(routes, route{front, front.match() + " -j DNAT --to-destination " + port.Pod.String(), []netip.AddrPort{port.Pod}})
	}
	slices.SortFunc(routes, func(a, b route) int { return strings.Compare(a.rule, b.rule) })
	return routes
}

// frame is all the chains but those of Services and the trees.
func (p *Proxy) frame(around Surroundings, hostPorts []route) iptables.Rules {
	all, localPods := chains{PolicyChain: nil}, slices.Collect(maps.Keys(p.local))
	var hostPortRules []string
	for _, route := range hostPorts {
		hostPortRules, localPods = append(hostPortRules, route.rule), append(localPods, route.backends[0].Addr())
	}
	// Loopback packets cannot be sent on to another machine, nor in IPv6 even to a pod.
	onNode := []string{"-j " + all.add("nat", "HOSTPORTS", hostPortRules...), "-d " + loopback[p.node.family()] + " -j RETURN", "-j " + Prefix + byPort}
	if p.node.family() == ranges.IPv6 {
		onNode[0], onNode[1] = onNode[1], onNode[0]
	}
	entry := "-j " + all.add("nat", "ENTRY", "-j "+Prefix+byAddress, "-m addrtype --dst-type LOCAL -j "+all.add("nat", "NODE", onNode...))
	arriving := append(p.node.DNS.relayed(p.node.DNS.Relay.Addr().String()), entry)
	all.add("nat", "PREROUTING", arriving...)
	if p.node.DNS.ForLoopback {
		arriving = append(p.node.DNS.relayed(loopback[p.node.family()]), arriving...)
	}
	all.add("nat", "OUTPUT", arriving...)
	if p.node.Delegated {
		var marks []string
		for _, pod := range slices.SortedFunc(slices.Values(around.Pods), netip.Addr.Compare) {
			marks = append(marks, "-s "+pod.String()+" "+setMark(markMasquerade))
		}
		all.add("nat", ownPods, marks...)
	}
	p.masquerade(all, localPods, around.PeerRanges)
	p.filter(all, around)
	if p.node.GuardMetadata {
		guardMetadata(all, p.node.family())
	}
	maps.Copy(all, around.Policies)
	return iptables.Rules(all)
}

func (p *Proxy) masquerade(all chains, localPods []netip.Addr, peerRanges []netip.Prefix) {
	// Without --random-fully, connections that start together can pick one source port.
	const masquerade = "-j MASQUERADE --random-fully"
	own := p.node.PodRange.String()

	// A pod that is sent to itself must see another source, or its answer skips the node.
	var hairpins []string
	slices.SortFunc(localPods, netip.Addr.Compare)
	for _, pod := range slices.Compact(localPods) {
		hairpins = append(hairpins, fmt.Sprintf("-s %s -d %[1]s %s", pod, masquerade))
	}
	hairpin := "-m conntrack --ctstate DNAT -j " + all.add("nat", "HAIRPIN", hairpins...)
	rules := []string{
		"-o lo -j RETURN",
		// The mark comes off, or a tunnel's outer packet would inherit it.
		hasMark(markMasquerade) + " -j " + all.add("nat", "MASQUERADE", setMark(markNone), masquerade),
	}
	notFromPod := "! -s " + own
	if p.node.Delegated {
		rules, notFromPod = append(rules, hairpin), "-m addrtype --src-type LOCAL"
	} else {
		var leaving []string
		for _, podRange := range Merge(append(slices.Clone(peerRanges), p.node.PodRange)) {
			leaving = append(leaving, "-d "+podRange.String()+" -j RETURN")
		}
		rules = append(rules,
			"-s "+loopback[p.node.family()]+" "+toPod+" "+masquerade,
			"-s "+own+" -d "+own+" "+hairpin,
			"-s "+own+" -j "+all.add("nat", "LEAVING", append(leaving, masquerade)...))
	}
	if p.serviceRange.IsValid() {
		rules = append(rules, fmt.Sprintf("%s -m conntrack --ctstate DNAT --ctorigdst %s %s", notFromPod, p.serviceRange, masquerade))
	}
	all.add("nat", "POSTROUTING", rules...)
}

func (p *Proxy) filter(all chains, around Surroundings) {
	refuse := "-j " + all.add("filter", "REFUSE",
		// A stray packet of a live connection must not reset it.
		"-m conntrack --ctstate INVALID -j DROP",
		"-p tcp -j REJECT --reject-with tcp-reset",
		"-j REJECT")
	verdicts := []string{hasMark(markDrop) + " -j DROP", hasMark(markRefuse) + " " + refuse}
	// Here a translated packet still shows the link that it was first routed to.
	output := append(slices.Clone(verdicts), "-o "+SinkLink+" -m conntrack ! --ctstate DNAT "+refuse)
	input, forward := slices.Clone(verdicts), append(slices.Clone(verdicts), "-o "+SinkLink+" "+refuse)
	client := fromPod
	if p.node.Delegated {
		client = "-m conntrack --ctstate DNAT"
	}
	output, input = append(output, p.node.DNS.hushed(p.node.family())...), append(input, p.node.DNS.arriving(client+" -j ACCEPT")...)
	if !p.node.Delegated {
		podInput, podForward := p.filterPods(all, around)
		input, forward = append(input, podInput...), append(forward, podForward...)
	}
	all.add("filter", "OUTPUT", output...)
	all.add("filter", "INPUT", input...)
	all.add("filter", "FORWARD", append(forward,
		hasMark(markMasquerade)+" -j ACCEPT",
		"-m conntrack --ctstate DNAT -m conntrack --ctstate ESTABLISHED,RELATED -j ACCEPT")...)
}

// filterPods is for pods that the agent connects itself.
func (p *Proxy) filterPods(all chains, around Surroundings) (input, forward []string) {
	var fromPeers, toPeers []string
	if p.node.Address.IsValid() {
		// Peers keep their pods only from the address that they know.
		fromPeers = []string{"! -d " + p.node.Address.String() + " -j DROP"}
	}
	for _, peer := range Merge(slices.Clone(around.Peers)) {
		fromPeers = append(fromPeers, "-s "+peer.String()+" -j ACCEPT")
		// Masqueraded, a pod's packet would pass for its node's at a peer's overlay.
		toPeers = append(toPeers, "-d "+peer.String()+" -j DROP")
	}
	if p.node.family() == ranges.IPv6 {
		// A pod may send only from its own address. IPv4 has a setting of the link for that.
		all.add("raw", "PREROUTING", fromPod+" -m rpfilter --invert -j DROP")
	}
	// What is about to be refused is not dropped first.
	refused := hasMark(markRefuse) + " -j RETURN"
	all.add("mangle", "INPUT", slices.Concat([]string{"! " + fromPod + " -j RETURN", refused}, p.node.DNS.arriving("-j RETURN"), []string{"-j " + PolicyChain.Name})...)
	all.add("mangle", "FORWARD", refused, "-j "+PolicyChain.Name)
	fromCluster := []string{"-m conntrack --ctstate ESTABLISHED,RELATED,DNAT -j ACCEPT"}
	for _, senders := range Merge(slices.Concat(around.Peers, around.PeerRanges)) {
		fromCluster = append(fromCluster, "-s "+senders.String()+" -j ACCEPT")
	}
	overlay := fmt.Sprintf("-p udp --dport %d ", OverlayPort)
	input = []string{
		// The link of a pod with a host port carries loopback addresses: for answers only.
		fromPod + " -d " + loopback[p.node.family()] + " -m conntrack ! --ctstate ESTABLISHED,RELATED -j DROP",
		overlay + "-j " + all.add("filter", "PEERS", append(fromPeers, "-j DROP")...),
	}
	return input, []string{
		// Such a packet is not translated back, and its receiver would reset the connection.
		fromPod + " -m conntrack --ctstate INVALID -j DROP",
		fromPod + " " + overlay + "-j " + all.add("filter", "TO-PEERS", toPeers...),
		// These matter where the policy is DROP, as Docker leaves it. Strangers are left to it.
		fromPod + " -j ACCEPT",
		toPod + " -j " + all.add("filter", "TO-PODS", fromCluster...),
	}
}
