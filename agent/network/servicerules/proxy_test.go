package servicerules

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/agent/network/catalog"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

var testNode = Node{Name: "here", Zone: "near", PodRange: netip.MustParsePrefix("10.244.0.0/24"), DNS: DNS{Cluster: netip.MustParseAddrPort("10.244.0.1:10053")}}

func testEntry(key catalog.Key, clusterIP string, endpoints ...discoveryv1.Endpoint) catalog.Entry {
	return catalog.Entry{
		Service: &corev1.Service{
			ObjectMeta: metav1.ObjectMeta{Namespace: key.Namespace, Name: key.Name},
			Spec:       corev1.ServiceSpec{ClusterIP: clusterIP, Ports: []corev1.ServicePort{{Protocol: corev1.ProtocolTCP, Port: 53}}},
		},
		Slices: []*discoveryv1.EndpointSlice{{AddressType: discoveryv1.AddressType(ranges.FamilyOf(netip.MustParseAddr(clusterIP))), Ports: []discoveryv1.EndpointPort{{Port: new(int32(5353))}}, Endpoints: endpoints}},
	}
}

func testEndpoint(address string, ready, terminating bool) discoveryv1.Endpoint {
	return discoveryv1.Endpoint{Addresses: []string{address}, Conditions: discoveryv1.EndpointConditions{Ready: &ready, Terminating: &terminating}}
}

// walk follows a packet for address through the nat table. It returns every
// backend that the packet may reach, and how many rules it meets.
func walk(rules iptables.Rules, chain string, address netip.Addr) (backends []string, met int) {
	for _, rule := range rules[iptables.Chain{Table: "nat", Name: chain}] {
		met++
		words := strings.Fields(rule)
		if words[0] == "-d" && words[1] != address.String() {
			if prefix, err := netip.ParsePrefix(words[1]); err != nil || !prefix.Contains(address) {
				continue
			}
		}
		if last := words[len(words)-1]; slices.Contains(words, "DNAT") {
			backends = append(backends, last)
		} else if below, more := walk(rules, last, address); more > 0 {
			return below, met + more
		}
	}
	return backends, met
}

func rulesOf(services ...*service) iptables.Rules {
	rules := dispatch(slices.Values(services))
	for _, service := range services {
		maps.Copy(rules, service.chains)
	}
	return rules
}

func hinted(address, zone, node string) discoveryv1.Endpoint {
	endpoint := testEndpoint(address, true, false)
	endpoint.Hints = &discoveryv1.EndpointHints{ForZones: []discoveryv1.ForZone{{Name: zone}}, ForNodes: []discoveryv1.ForNode{{Name: node}}}
	return endpoint
}

func TestChoiceOfBackends(t *testing.T) {
	ready, starting, draining := testEndpoint("10.244.1.1", true, false), testEndpoint("10.244.1.2", false, false), testEndpoint("10.244.1.3", false, true)
	web := catalog.Key{Namespace: "default", Name: "web"}
	for name, test := range map[string]struct {
		entry  catalog.Entry
		wanted []string
	}{
		"only ready ones":                 {testEntry(web, "10.96.0.5", ready, starting, draining, ready), []string{"10.244.1.1:5353"}},
		"draining ones if none is ready":  {testEntry(web, "10.96.0.5", starting, draining), []string{"10.244.1.3:5353"}},
		"none":                            {testEntry(web, "10.96.0.5", starting), nil},
		"the node answers DNS":            {testEntry(DNSService, "10.96.0.5"), []string{"10.244.0.1:10053"}},
		"unless the user runs a resolver": {testEntry(DNSService, "10.96.0.5", ready), []string{"10.244.1.1:5353"}},
		"hinted for the node":             {testEntry(web, "10.96.0.5", hinted("10.244.0.2", "near", "here"), hinted("10.244.1.2", "near", "a")), []string{"10.244.0.2:5353"}},
		"or else for its zone":            {testEntry(web, "10.96.0.5", hinted("10.244.2.2", "far", "b"), hinted("10.244.1.2", "near", "a")), []string{"10.244.1.2:5353"}},
		"or else all":                     {testEntry(web, "10.96.0.5", hinted("10.244.2.2", "far", "b")), []string{"10.244.2.2:5353"}},
		"and all if one has no hint":      {testEntry(web, "10.96.0.5", hinted("10.244.0.2", "near", "here"), ready), []string{"10.244.0.2:5353", "10.244.1.1:5353"}},
	} {
		if got, _ := walk(rulesOf(planService(test.entry, testNode)), Prefix+"SERVICES", netip.MustParseAddr("10.96.0.5")); !slices.Equal(got, test.wanted) {
			t.Errorf("%s: got %v, want %v", name, got, test.wanted)
		}
	}
}

func TestAPacketMeetsFewRulesAmongManyServices(t *testing.T) {
	for serviceRange, podRange := range map[string]string{"10.96.0.0/16": "10.244.0.0/24", "fd00:96::/112": "fd00:244::/64"} {
		node := Node{PodRange: netip.MustParsePrefix(podRange)}
		var services []*service
		wanted := map[netip.Addr]string{}
		for _, n := range rand.New(rand.NewPCG(1, 2)).Perm(1 << 16)[:10_000] {
			clusterIP, pod := ranges.Advance(netip.MustParsePrefix(serviceRange).Addr(), n), ranges.Advance(node.PodRange.Addr(), n)
			services = append(services, planService(testEntry(catalog.Key{Name: fmt.Sprint("s", n)}, clusterIP.String(), testEndpoint(pod.String(), true, false)), node))
			wanted[clusterIP] = netip.AddrPortFrom(pod, 5353).String()
		}
		rules := rulesOf(services...)
		for address, backend := range wanted {
			if got, met := walk(rules, Prefix+"SERVICES", address); !slices.Equal(got, []string{backend}) || met > 4*fanOut+1 {
				t.Fatalf("%s reaches %v after %d rules; want %s", address, got, met, backend)
			}
		}
	}
}

func TestANameCannotBecomeARule(t *testing.T) {
	plan := planService(testEntry(catalog.Key{Namespace: "a", Name: "b -j ACCEPT\n\"c"}, "10.96.0.5"), testNode)
	if rule := plan.routes[0].rule; strings.Count(rule, " -j ") != 1 || strings.ContainsAny(rule, "\n\"") {
		t.Errorf("the rule is %q", rule)
	}
}

func TestMergeKeepsExactlyTheSameAddresses(t *testing.T) {
	var all []netip.Prefix
	for _, third := range []int{3, 0, 1, 2, 5, 6, 2} {
		all = append(all, netip.MustParsePrefix(fmt.Sprintf("10.0.%d.0/24", third)))
	}
	if got := fmt.Sprint(Merge(all)); got != "[10.0.0.0/22 10.0.5.0/24 10.0.6.0/24]" {
		t.Errorf("got %s", got)
	}
}

func TestSourceRangesMayComeFromTheAnnotation(t *testing.T) {
	plan := func(annotation string, listed ...string) iptables.Rules {
		entry := testEntry(catalog.Key{Name: "web"}, "10.96.0.5")
		entry.Service.Annotations = map[string]string{corev1.AnnotationLoadBalancerSourceRangesKey: annotation}
		entry.Service.Spec.Type, entry.Service.Spec.LoadBalancerSourceRanges = corev1.ServiceTypeLoadBalancer, listed
		entry.Service.Status.LoadBalancer.Ingress = []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}}
		return planService(entry, testNode).chains
	}
	wanted := plan("", "10.1.0.0/16", "10.2.0.0/16")
	for _, got := range []iptables.Rules{plan("10.1.0.0/16, 10.2.0.0/16"), plan("10.3.0.0/16", "10.1.0.0/16", "10.2.0.0/16")} {
		if !maps.EqualFunc(got, wanted, slices.Equal) {
			t.Errorf("got %v, want %v", got, wanted)
		}
	}
}
