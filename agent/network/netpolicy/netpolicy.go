// Package netpolicy turns NetworkPolicies into one node's iptables rules.
//
// Start at [Plan], which touches nothing. A node judges what its own pods send
// and receive, and only the first packet of a connection. Below the chain
// [servicerules.PolicyChain] there is a chain for each isolated pod and direction,
// which asks the chains of the policies that select it. These allow a packet by
// marking it, since an ACCEPT would skip the other end's policies.
package netpolicy

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/utils/ptr"

	"skiff/agent/network/servicerules"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

const (
	allow      = "-j MARK --set-xmark 0x10000/0x10000"
	forget     = "-j MARK --set-xmark 0x0/0x10000"
	dropOthers = "-m mark ! --mark 0x10000/0x10000 -j DROP"
)

// Local is a pod's attachment to this node.
type Local struct {
	Addresses ranges.Addresses
	Link      string
}

// Cluster is all that a plan follows from.
type Cluster struct {
	Policies   []*networkingv1.NetworkPolicy
	Pods       []*corev1.Pod
	Namespaces []*corev1.Namespace
	// Local is by pod UID. An attachment whose pod is not among Pods gets no traffic.
	Local map[string]Local
	// DNS is the cluster's name server, which every pod may ask.
	DNS ranges.Addresses
}

// member is a pod that has an address of its own.
type member struct {
	*corev1.Pod
	address netip.Addr
}

type direction struct {
	kind networkingv1.PolicyType
	// peerFlag matches the address of the other end.
	peerFlag string
}

var (
	ingress = direction{networkingv1.PolicyTypeIngress, "-s "}
	egress  = direction{networkingv1.PolicyTypeEgress, "-d "}
)

type planner struct {
	Cluster
	family ranges.Family
	rules  iptables.Rules
	// members are by namespace.
	members map[string][]member
	local   []member
}

// Plan returns the node's policy chains for one family. A chain is named after its rules, so
// equal ones are shared and a changed one is a new one.
func Plan(cluster Cluster, family ranges.Family) iptables.Rules {
	p := planner{Cluster: cluster, family: family, rules: iptables.Rules{}, members: map[string][]member{}}
	unknown := maps.Clone(cluster.Local)
	for _, pod := range cluster.Pods {
		address := AddressesOf(pod).Of(family)
		if own := cluster.Local[string(pod.UID)].Addresses.Of(family); own.IsValid() {
			address = own // the status comes later
			p.local = append(p.local, member{pod, address})
			delete(unknown, string(pod.UID))
		}
		if address.IsValid() {
			p.members[pod.Namespace] = append(p.members[pod.Namespace], member{pod, address})
		}
	}
	var dispatch []string
	for _, local := range unknown {
		if address := local.Addresses.Of(family); address.IsValid() {
			dispatch = append(dispatch, "-i "+local.Link+" -j DROP", "-d "+address.String()+" -j DROP")
		}
	}
	for _, way := range []direction{egress, ingress} {
		for pod, asked := range p.isolate(way) {
			own, match := pod.address.String(), "-d "+pod.address.String()
			if way == egress {
				// By link: whatever source it writes, a pod's packet is its own.
				match = "-i " + p.Local[string(pod.UID)].Link
			}
			slices.Sort(asked)
			// A pod cannot be cut off from itself.
			verdict := slices.Concat([]string{way.peerFlag + own + " -j RETURN", forget}, asked, []string{dropOthers, forget})
			dispatch = append(dispatch, match+" -j "+p.chain(verdict))
		}
	}
	slices.Sort(dispatch)
	root := []string{"-m conntrack --ctstate ESTABLISHED,RELATED -j RETURN"}
	if dns := cluster.DNS.Of(family); dns.IsValid() {
		root = append(root, "-m conntrack --ctstate DNAT --ctorigdst "+dns.String()+" --ctorigdstport 53 -j RETURN")
	}
	p.rules[servicerules.PolicyChain] = append(root, dispatch...)
	return p.rules
}

// AddressesOf returns a pod's own addresses, if it has any now.
func AddressesOf(pod *corev1.Pod) ranges.Addresses {
	if pod.Spec.HostNetwork || pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return ranges.Addresses{}
	}
	return ranges.OfPod(&pod.Status)
}

// isolate returns, for each local pod that policies select, the jumps to them.
func (p *planner) isolate(way direction) map[member][]string {
	asked := map[member][]string{}
	for _, policy := range p.Policies {
		if !slices.Contains(policy.Spec.PolicyTypes, way.kind) {
			continue
		}
		selector := selectorOf(&policy.Spec.PodSelector)
		selected := slices.DeleteFunc(slices.Clone(p.local), func(pod member) bool {
			return pod.Namespace != policy.Namespace || !selector.Matches(labels.Set(pod.Labels))
		})
		if len(selected) == 0 {
			continue
		}
		var rules []string
		if way == ingress {
			for _, rule := range policy.Spec.Ingress {
				rules = append(rules, portRules(rule.Ports, selected, p.peers(way, policy.Namespace, rule.From))...)
			}
		} else {
			everyone := slices.Concat(slices.Collect(maps.Values(p.members))...)
			for _, rule := range policy.Spec.Egress {
				rules = append(rules, portRules(rule.Ports, everyone, p.peers(way, policy.Namespace, rule.To))...)
			}
		}
		slices.Sort(rules)
		jump := "-j " + p.chain(slices.Compact(rules))
		for _, pod := range selected {
			asked[pod] = append(asked[pod], jump)
		}
	}
	return asked
}

// peers returns a rule's ending that allows a packet if its other end is among them.
func (p *planner) peers(way direction, namespace string, peers []networkingv1.NetworkPolicyPeer) string {
	if len(peers) == 0 {
		return allow
	}
	var permitted []netip.Prefix
	for _, peer := range peers {
		if peer.IPBlock != nil {
			permitted = append(permitted, rangesOf(peer.IPBlock, p.family)...)
			continue
		}
		pods, namespaces := selectorOf(peer.PodSelector), []string{namespace}
		if peer.NamespaceSelector != nil {
			namespaces = p.namespaces(selectorOf(peer.NamespaceSelector))
		}
		for _, name := range namespaces {
			for _, pod := range p.members[name] {
				if pods.Matches(labels.Set(pod.Labels)) {
					permitted = append(permitted, ranges.Single(pod.address))
				}
			}
		}
	}
	var rules []string
	for _, allowed := range servicerules.Merge(permitted) {
		rules = append(rules, way.peerFlag+allowed.String()+" "+allow)
	}
	return "-j " + p.chain(rules)
}

func (p *planner) namespaces(selector labels.Selector) (names []string) {
	for _, namespace := range p.Namespaces {
		if selector.Matches(labels.Set(namespace.Labels)) {
			names = append(names, namespace.Name)
		}
	}
	return names
}

func (p *planner) chain(rules []string) string {
	name := servicerules.Prefix + "NP-" + servicerules.Digest(strings.Join(rules, "\n"))
	p.rules[iptables.Chain{Table: servicerules.PolicyChain.Table, Name: name}] = rules
	return name
}

// portRules gives each port the ending. A named port is looked up in each of the receivers.
func portRules(ports []networkingv1.NetworkPolicyPort, receivers []member, ending string) []string {
	if len(ports) == 0 {
		return []string{ending}
	}
	var rules []string
	for _, port := range ports {
		protocol := ptr.Deref(port.Protocol, corev1.ProtocolTCP)
		switch name, known := servicerules.Protocols[protocol]; {
		case !known:
		case port.Port == nil:
			rules = append(rules, "-p "+name+" "+ending)
		case port.Port.Type == intstr.Int:
			rules = append(rules, fmt.Sprintf("-p %s --dport %d:%d %s", name, port.Port.IntVal, ptr.Deref(port.EndPort, port.Port.IntVal), ending))
		default:
			for _, pod := range receivers {
				for _, container := range slices.Concat(pod.Spec.Containers, pod.Spec.InitContainers) {
					for _, declared := range container.Ports {
						if declared.Name == port.Port.StrVal && declared.Protocol == protocol {
							rules = append(rules, fmt.Sprintf("-d %s -p %s --dport %d %s", pod.address, name, declared.ContainerPort, ending))
						}
					}
				}
			}
		}
	}
	return rules
}

// selectorOf takes a missing selector for everything, and a malformed one for nothing.
func selectorOf(selector *metav1.LabelSelector) labels.Selector {
	if selector == nil {
		return labels.Everything()
	}
	parsed, err := metav1.LabelSelectorAsSelector(selector)
	if err != nil {
		return labels.Nothing()
	}
	return parsed
}

// rangesOf returns a block's addresses of the family, less its exceptions.
func rangesOf(block *networkingv1.IPBlock, family ranges.Family) []netip.Prefix {
	whole, err := netip.ParsePrefix(block.CIDR)
	if err != nil || ranges.FamilyOf(whole.Addr()) != family {
		return nil
	}
	var holes []netip.Prefix
	for _, text := range block.Except {
		hole, err := netip.ParsePrefix(text)
		if err != nil {
			return nil
		}
		holes = append(holes, hole)
	}
	return without(whole.Masked(), holes)
}

func without(whole netip.Prefix, holes []netip.Prefix) []netip.Prefix {
	switch hole := slices.IndexFunc(holes, whole.Overlaps); {
	case hole < 0:
		return []netip.Prefix{whole}
	case holes[hole].Bits() <= whole.Bits():
		return nil
	}
	upper, bits := whole.Addr().AsSlice(), whole.Bits()
	upper[bits/8] |= 0x80 >> (bits % 8)
	middle, _ := netip.AddrFromSlice(upper)
	return append(without(netip.PrefixFrom(whole.Addr(), bits+1), holes), without(netip.PrefixFrom(middle, bits+1), holes)...)
}
