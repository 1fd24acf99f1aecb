package servicerules

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"skiff/agent/network/catalog"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

// recordScripts stands in for iptables. It returns a way to take what was last given to iptables-restore.
func recordScripts(t *testing.T) (take func() string) {
	dir := t.TempDir()
	for name, body := range map[string]string{"iptables-save": "", "iptables-restore": `exec cat >"$0.input"`} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte("#!/bin/sh\n"+body), 0o755); err != nil {
			t.Fatal(err)
		}
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return func() string {
		path := filepath.Join(dir, "iptables-restore.input")
		script, _ := os.ReadFile(path) // there is none if nothing changed
		_ = os.Remove(path)
		return string(script)
	}
}

// restore does to rules what iptables-restore --noflush does, and refuses a jump to nowhere.
func restore(rules iptables.Rules, script string) error {
	var table string
	for line := range strings.Lines(script) {
		words := append(strings.SplitN(strings.TrimSpace(line), " ", 3), "", "")
		switch chain := (iptables.Chain{Table: table, Name: words[1]}); {
		case line[0] == '*':
			table = words[0][1:]
		case strings.Contains(line, Prefix+"STAMP"):
		case line[0] == ':':
			rules[iptables.Chain{Table: table, Name: words[0][1:]}] = nil
		case words[0] == "-A", words[0] == "-I":
			rules[chain] = append(rules[chain], words[2])
		case words[0] == "-D":
			rules[chain] = slices.DeleteFunc(rules[chain], func(rule string) bool { return rule == words[2] })
		case words[0] == "-X":
			delete(rules, chain)
		}
	}
	for chain, chainRules := range rules {
		for _, rule := range chainRules {
			_, suffix, jumps := strings.Cut(rule, "-j "+Prefix)
			if _, exists := rules[iptables.Chain{Table: chain.Table, Name: Prefix + suffix}]; jumps && !exists {
				return fmt.Errorf("%s of %v leads nowhere", rule, chain)
			}
		}
	}
	return nil
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func randomService(random *rand.Rand, number int) *corev1.Service {
	service := &corev1.Service{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("s", number)}, Spec: corev1.ServiceSpec{
		Type:                     oneOf(random, corev1.ServiceTypeNodePort, corev1.ServiceTypeLoadBalancer),
		ClusterIP:                oneOf(random, fmt.Sprint("10.96.0.", number), fmt.Sprint("10.96.7.", number), fmt.Sprint("10.96.7.", number), corev1.ClusterIPNone),
		ExternalIPs:              oneOf(random, nil, []string{"198.51.100.7"}),
		ExternalTrafficPolicy:    oneOf(random, "", corev1.ServiceExternalTrafficPolicyLocal),
		InternalTrafficPolicy:    oneOf(random, nil, new(corev1.ServiceInternalTrafficPolicyLocal)),
		SessionAffinity:          oneOf(random, "", corev1.ServiceAffinityClientIP),
		LoadBalancerSourceRanges: oneOf(random, nil, []string{"203.0.113.0/24"}),
	}}
	for _, protocol := range []corev1.Protocol{corev1.ProtocolUDP, corev1.ProtocolTCP}[:1+random.IntN(2)] {
		service.Spec.Ports = append(service.Spec.Ports, corev1.ServicePort{Protocol: protocol, Port: oneOf[int32](random, 53, 80), NodePort: oneOf(random, 0, int32(30000+number), int32(31000+number))})
	}
	service.Status.LoadBalancer.Ingress = oneOf(random, nil, []corev1.LoadBalancerIngress{{IP: "192.0.2.1"}, {IP: "192.0.2.2"}})
	return service
}

func randomSlice(random *rand.Rand, name, service string) *discoveryv1.EndpointSlice {
	slice := &discoveryv1.EndpointSlice{
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: service}}, AddressType: discoveryv1.AddressTypeIPv4,
		Ports: []discoveryv1.EndpointPort{{Port: new(int32(7000))}, {Port: new(int32(7000)), Protocol: new(corev1.ProtocolUDP)}},
	}
	for range random.IntN(4) {
		node := random.IntN(2)
		endpoint := testEndpoint(fmt.Sprintf("10.244.%d.%d", node, 2+random.IntN(30)), random.IntN(4) > 0, random.IntN(2) > 0)
		endpoint.NodeName, endpoint.TargetRef = new([]string{"here", "there"}[node]), &corev1.ObjectReference{UID: types.UID(endpoint.Addresses[0])}
		slice.Endpoints = append(slice.Endpoints, endpoint)
	}
	return slice
}

func TestUpdatesLeaveWhatAFreshStartWould(t *testing.T) {
	const count = 50
	random, takeScript, all := rand.New(rand.NewPCG(3, 4)), recordScripts(t), catalog.New()
	install := func(proxy *Proxy, rules iptables.Rules, node Node, changed []catalog.Key, around Surroundings) {
		proxy.Update(node, all, changed)
		err := proxy.commit(around)
		if err == nil {
			err = restore(rules, takeScript())
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	var services [count]*corev1.Service
	var endpoints [count]*discoveryv1.EndpointSlice
	running, rules, node := NewProxy(ranges.IPv4), iptables.Rules{}, testNode
	for step := range 80 {
		for range oneOf(random, 1, 1, 2, 40) {
			i := random.IntN(count)
			switch change := random.IntN(8); {
			case change == 0 && services[i] != nil:
				all.UpdateService(services[i], nil)
				services[i] = nil
			case change == 1 && endpoints[i] != nil:
				all.UpdateSlice(endpoints[i], nil)
				endpoints[i] = nil
			case change < 4 && services[i] != nil: // its frontends stay
				old, other := services[i], randomService(random, i).Spec
				services[i] = old.DeepCopy()
				services[i].Spec.InternalTrafficPolicy, services[i].Spec.LoadBalancerSourceRanges = other.InternalTrafficPolicy, other.LoadBalancerSourceRanges
				all.UpdateService(old, services[i])
			case change < 6:
				old := services[i]
				services[i] = randomService(random, i)
				all.UpdateService(old, services[i])
			default:
				old := endpoints[i]
				endpoints[i] = randomSlice(random, fmt.Sprint(i), fmt.Sprint("s", oneOf(random, i, i, random.IntN(count))))
				all.UpdateSlice(old, endpoints[i])
			}
		}
		if step%10 == 0 {
			node.Address, node.Delegated = netip.MustParseAddr(oneOf(random, "192.0.2.1", "192.0.2.2")), oneOf(random, false, true)
		}
		around := Surroundings{HostPorts: oneOf(random, nil, []HostPort{{Protocol: corev1.ProtocolUDP, Port: 53, Pod: netip.MustParseAddrPort("10.244.0.9:53")}})}
		install(running, rules, node, all.TakeChanged(), around)

		fresh, wanted := NewProxy(ranges.IPv4), iptables.Rules{}
		fresh.serviceRange = running.serviceRange // it never narrows
		install(fresh, wanted, node, nil, around)
		for _, chain := range slices.Concat(slices.Collect(maps.Keys(rules)), slices.Collect(maps.Keys(wanted))) {
			_, kept := wanted[chain]
			if !slices.Equal(rules[chain], wanted[chain]) || !kept && strings.HasPrefix(chain.Name, Prefix) {
				t.Fatalf("after step %d, %v is %q; want %q", step, chain, rules[chain], wanted[chain])
			}
		}
		if !maps.Equal(running.receivers, fresh.receivers) || !reflect.DeepEqual(running.flows.byOwner, fresh.flows.byOwner) {
			t.Fatalf("after step %d, the receivers or the UDP backends differ from a fresh start's", step)
		}
	}
}
