//go:build e2e

package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"sigs.k8s.io/yaml"

	"skiff/test/harness"
)

var probedPorts = []int32{8080, 8081}

// connects is the model: NetworkPolicy's documented meaning, for selectors of one label.
func connects(policies []networkingv1.NetworkPolicy, from, to *corev1.Pod, port int32) bool {
	matches := func(selector *metav1.LabelSelector, value string) bool {
		for _, wanted := range selector.MatchLabels {
			return wanted == value
		}
		return true
	}
	permits := func(own, other *corev1.Pod, peers []networkingv1.NetworkPolicyPeer, ports []networkingv1.NetworkPolicyPort) bool {
		holds := func(cidr string) bool {
			return netip.MustParsePrefix(cidr).Contains(netip.MustParseAddr(other.Status.PodIP))
		}
		return (len(peers) == 0 || slices.ContainsFunc(peers, func(peer networkingv1.NetworkPolicyPeer) bool {
			if peer.IPBlock != nil {
				return holds(peer.IPBlock.CIDR) && !slices.ContainsFunc(peer.IPBlock.Except, holds)
			}
			return (peer.PodSelector == nil || matches(peer.PodSelector, other.Labels["pod"])) &&
				(peer.NamespaceSelector == nil && other.Namespace == own.Namespace || peer.NamespaceSelector != nil && matches(peer.NamespaceSelector, other.Namespace))
		})) && (len(ports) == 0 || slices.ContainsFunc(ports, func(entry networkingv1.NetworkPolicyPort) bool {
			switch {
			case entry.Protocol != nil && *entry.Protocol != corev1.ProtocolTCP:
				return false
			case entry.Port == nil:
				return true
			case entry.Port.StrVal != "":
				return to.Spec.Containers[0].Ports[0].ContainerPort == port
			}
			return port == entry.Port.IntVal || entry.EndPort != nil && port > entry.Port.IntVal && port <= *entry.EndPort
		}))
	}
	var sendingIsolated, maySend, receivingIsolated, mayReceive bool
	for _, policy := range policies {
		applies := func(pod *corev1.Pod, way networkingv1.PolicyType) bool {
			return policy.Namespace == pod.Namespace && matches(&policy.Spec.PodSelector, pod.Labels["pod"]) && slices.Contains(policy.Spec.PolicyTypes, way)
		}
		if applies(from, networkingv1.PolicyTypeEgress) {
			sendingIsolated = true
			for _, rule := range policy.Spec.Egress {
				maySend = maySend || permits(from, to, rule.To, rule.Ports)
			}
		}
		if applies(to, networkingv1.PolicyTypeIngress) {
			receivingIsolated = true
			for _, rule := range policy.Spec.Ingress {
				mayReceive = mayReceive || permits(to, from, rule.From, rule.Ports)
			}
		}
	}
	return from == to || (maySend || !sendingIsolated) && (mayReceive || !receivingIsolated)
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func upToTwo[T any](random *rand.Rand, next func() T) (items []T) {
	for range random.IntN(3) {
		items = append(items, next())
	}
	return items
}

func randomPolicy(random *rand.Rand, name string, pods []*corev1.Pod) networkingv1.NetworkPolicy {
	selector := func(key, value string) *metav1.LabelSelector {
		return pick(random, &metav1.LabelSelector{}, &metav1.LabelSelector{MatchLabels: map[string]string{key: value}})
	}
	somePods := func() *metav1.LabelSelector { return selector("pod", pick(random, pods...).Name) }
	someNamespaces := func() *metav1.LabelSelector {
		return selector(corev1.LabelMetadataName, pick(random, pods...).Namespace)
	}
	peer := func() networkingv1.NetworkPolicyPeer {
		return pick(random, []networkingv1.NetworkPolicyPeer{
			{PodSelector: somePods()}, {NamespaceSelector: someNamespaces()}, {PodSelector: somePods(), NamespaceSelector: someNamespaces()},
			{IPBlock: &networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: []string{pick(random, pods...).Status.PodIP + "/32"}}},
		}...)
	}
	port := func() networkingv1.NetworkPolicyPort {
		return pick(random, []networkingv1.NetworkPolicyPort{
			{}, {Protocol: new(corev1.ProtocolUDP)}, {Port: new(intstr.FromString("web"))},
			{Port: new(intstr.FromInt32(pick(random, probedPorts...)))}, {Port: new(intstr.FromInt32(8000)), EndPort: new(int32(8080))},
		}...)
	}
	return networkingv1.NetworkPolicy{
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: pick(random, pods...).Namespace},
		Spec: networkingv1.NetworkPolicySpec{
			PodSelector: *somePods(),
			PolicyTypes: pick(random, [][]networkingv1.PolicyType{{"Ingress"}, {"Egress"}, {"Ingress", "Egress"}}...),
			Ingress: upToTwo(random, func() networkingv1.NetworkPolicyIngressRule {
				return networkingv1.NetworkPolicyIngressRule{From: upToTwo(random, peer), Ports: upToTwo(random, port)}
			}),
			Egress: upToTwo(random, func() networkingv1.NetworkPolicyEgressRule {
				return networkingv1.NetworkPolicyEgressRule{To: upToTwo(random, peer), Ports: upToTwo(random, port)}
			}),
		},
	}
}

// compareMatrix tries every connection at once, and returns where the model differs.
func compareMatrix(c *harness.Cluster, policies []networkingv1.NetworkPolicy, pods []*corev1.Pod) error {
	var probes errgroup.Group
	for _, from := range pods {
		var script string
		var wanted []string
		for _, to := range pods {
			for _, port := range probedPorts {
				target := fmt.Sprintf("%s/%s:%d", to.Namespace, to.Name, port)
				script += fmt.Sprintf("nc -w 1 %s %d -e true 2>/dev/null && echo %s &\n", to.Status.PodIP, port, target)
				if connects(policies, from, to, port) {
					wanted = append(wanted, target)
				}
			}
		}
		probes.Go(func() error {
			output, err := harness.Run(c.KubectlCommand("exec", "-n", from.Namespace, from.Name, "--", "sh", "-c", script+"wait"))
			got := strings.Fields(output)
			slices.Sort(got)
			if slices.Sort(wanted); err == nil && !slices.Equal(got, wanted) {
				text, _ := yaml.Marshal(policies)
				err = fmt.Errorf("%s/%s reaches %v, and should reach %v under\n%s", from.Namespace, from.Name, got, wanted, text)
			}
			return err
		})
	}
	return probes.Wait()
}

func TestRandomNetworkPoliciesMatchTheModel(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 2)
	c.Kubectl("create", "namespace", "other")
	for i, namespace := range []string{"default", "other"} {
		manifest := serverPod("one", fmt.Sprint("skiff-", 1+i), "{name: web, containerPort: 8080}") + serverPod("two", "skiff-2", "{name: web, containerPort: 8081}")
		c.Kubectl("apply", "-n", namespace, "-f", c.WriteFile("pods.yaml", manifest))
	}
	c.Kubectl("wait", "--for=condition=Ready", "pods", "--all", "--all-namespaces", "--timeout=80s")
	list, err := c.Client.CoreV1().Pods("").List(t.Context(), metav1.ListOptions{})
	harness.Check(t, err)
	var pods []*corev1.Pod
	for i := range list.Items {
		pods = append(pods, &list.Items[i])
	}

	random := rand.New(rand.NewPCG(7, 7))
	for round := range 12 {
		var policies []networkingv1.NetworkPolicy
		for i := range 1 + round%4 {
			policy := randomPolicy(random, fmt.Sprint("policy-", i), pods)
			policies = append(policies, policy)
			_, err := c.Client.NetworkingV1().NetworkPolicies(policy.Namespace).Create(t.Context(), &policy, metav1.CreateOptions{})
			harness.Check(t, err)
		}
		harness.Eventually(t, func() error { return compareMatrix(c, policies, pods) })
		c.Kubectl("delete", "networkpolicies", "--all", "--all-namespaces")
	}
	harness.Eventually(t, func() error { return compareMatrix(c, nil, pods) })
}

func TestANewPodIsNeverOpen(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	c.Apply(serverPod("open", "skiff-1", "") + serverPod("closed", "skiff-1", "") +
		service("open", "selector: {pod: open}, ports: [{port: 8080}]") + service("closed", "selector: {pod: closed}, ports: [{port: 8080}]"))
	c.AwaitReadyPods("app=server", 2)
	awaitOutput(t, c, "open", "timeout 1 wget -qO- closed:8080", "from closed")
	awaitOutput(t, c, "closed", "timeout 1 wget -qO- open:8080", "from open")
	c.Apply(`
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: only-open}
spec:
  podSelector: {matchLabels: {role: client}}
  policyTypes: [Ingress, Egress]
  egress: [{to: [{podSelector: {matchLabels: {pod: open}}}]}]
`)
	c.Apply(fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: client, labels: {role: client}}
spec:
  containers:
    - name: main
      image: %s
      command: [sh, -c, "timeout 1 wget -qO- closed:8080 || echo timed out; timeout 20 wget -qO- open:8080; exec hello"]
      readinessProbe: {httpGet: {port: 8080}, periodSeconds: 1}
`, harness.Image))
	c.AwaitPod("client", harness.PodReady) // so the node's probes get in
	log := c.Kubectl("logs", "client")
	mustContain(t, log, "timed out", "from open")

	c.Crash("skiff-1", "agent")
	output, _ := c.Shell("client", "timeout 1 wget -qO- closed:8080 || echo timed out")
	mustContain(t, output, "timed out")
}
