//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/ranges"
	"skiff/test/harness"
)

const (
	dualStack = "pod-range: 10.244.0.0/16,fd00:10:244::/56\n"
	onlyIPv6  = "pod-range: fd00:10:244::/56\n"
)

var protocols = []string{"tcp", "udp", "sctp"}

// end is a pod or a node, as a place to send from and an address to send to.
type end struct {
	place     harness.Place
	addresses ranges.Addresses
}

// pair is a cluster with a responder, "one" or "two", in a pod on each of its two nodes.
type pair struct {
	*harness.Cluster
	t        *testing.T
	one, two end
}

func responderPod(name, node string, hostPort int) string {
	return fmt.Sprintf(`
apiVersion: v1
kind: Pod
metadata: {name: %[1]s, labels: {app: responder, pod: %[1]s}}
spec:
  nodeName: %[2]s
  containers:
    - name: main
      image: %[3]s
      env: [{name: OWN, valueFrom: {fieldRef: {fieldPath: status.podIPs}}}]
      ports: [{name: answer, containerPort: 7000, hostPort: %[4]d}, {containerPort: 7000, hostPort: %[4]d, protocol: UDP}]
---`, name, node, harness.Image, hostPort)
}

// answering offers a responder's ports as 70 and 71, in each family. With base they are node ports too.
func answering(name, spec string, base int) string {
	var ports []string
	for _, protocol := range protocols {
		ports = append(ports, fmt.Sprintf("{name: %s, protocol: %s, port: 70, targetPort: 7000, nodePort: %d}", protocol, strings.ToUpper(protocol), base))
	}
	ports = append(ports, fmt.Sprintf("{name: bulk, port: 71, targetPort: 7001, nodePort: %d}", base+min(base, 1)))
	return service(name, "ipFamilyPolicy: PreferDualStack, ports: ["+strings.Join(ports, ", ")+"], "+spec)
}

func newPair(t *testing.T, c *harness.Cluster) pair {
	c.Apply(responderPod("one", "skiff-1", 0) + responderPod("two", "skiff-2", 8000) +
		answering("two", "selector: {pod: two}, type: LoadBalancer", 30070) +
		answering("direct", "selector: {pod: two}, type: NodePort, externalTrafficPolicy: Local", 30080) +
		answering("both", "selector: {app: responder}, type: NodePort", 30090) +
		answering("empty", "selector: {app: none}", 0))
	p := pair{Cluster: c, t: t}
	p.one, p.two = p.responder("one"), p.responder("two")
	return p
}

func (p pair) responder(name string) end {
	pod := p.AwaitPod(name, harness.PodReady)
	respond(p.t, p.PodPlace(pod), name)
	return end{p.PodPlace(pod), ranges.OfPod(&pod.Status)}
}

func (p pair) node(number int) end {
	node, err := p.Client.CoreV1().Nodes().Get(p.t.Context(), fmt.Sprint("skiff-", number), metav1.GetOptions{})
	harness.Check(p.t, err)
	return end{p.NodePlace(node.Name), ranges.OfNode(node)}
}

func (p pair) clusterIPs(name string) ranges.Addresses {
	service, err := p.Client.CoreV1().Services("default").Get(p.t.Context(), name, metav1.GetOptions{})
	harness.Check(p.t, err)
	return ranges.AddressesIn(service.Spec.ClusterIPs...)
}

// hostAddress is the test's own, on the nodes' link.
func (p pair) hostAddress(family ranges.Family) netip.Addr {
	conn, err := net.Dial("udp", netip.AddrPortFrom(p.node(1).addresses.Of(family), 9).String())
	harness.Check(p.t, err)
	defer func() { _ = conn.Close() }()
	return netip.MustParseAddrPort(conn.LocalAddr().String()).Addr()
}

// exercise sends packets along every way between the two pods, their nodes and the outside.
func (p pair) exercise(families ...ranges.Family) {
	t, first, second := p.t, p.node(1), p.node(2)
	if len(p.one.addresses.All()) != len(families) || ranges.FamilyOf(p.one.addresses[0]) != families[0] || ranges.FamilyOf(first.addresses[0]) != families[0] {
		t.Fatalf("in a cluster of %v, a pod has %s and its node %s", families, p.one.addresses, first.addresses)
	}
	for _, family := range families {
		two, byService := p.two.addresses.Of(family), p.clusterIPs("two").Of(family)
		sawOne, sawHost := fmt.Sprintf("two saw %s.", p.one.addresses.Of(family)), fmt.Sprintf("two saw %s.", p.hostAddress(family))
		for _, protocol := range protocols {
			awaitAnswer(t, p.one.place, protocol, two, answerPort, sawOne)
			awaitAnswer(t, p.one.place, protocol, byService, 70, sawOne)
			awaitAnswer(t, p.two.place, protocol, byService, 70, "two saw")
			awaitAnswer(t, "", protocol, second.addresses.Of(family), 30080, sawHost)
			for _, node := range []end{first, second} {
				awaitAnswer(t, node.place, protocol, two, answerPort, "two saw")
				awaitAnswer(t, node.place, protocol, byService, 70, "two saw")
				for _, from := range []harness.Place{"", p.one.place, p.two.place} {
					awaitAnswer(t, from, protocol, node.addresses.Of(family), 30070, "two saw")
				}
				awaitAnswer(t, "", protocol, node.addresses.Of(family), 70, "two saw")
			}
		}
		for _, protocol := range []string{"tcp", "udp"} {
			awaitAnswer(t, "", protocol, second.addresses.Of(family), 8000, "two saw")
			awaitFailure(t, p.one.place, protocol, p.clusterIPs("empty").Of(family), 70, "refused")
		}
		sendBulk(t, p.one.place, byService, 71)
		sendBulk(t, p.two.place, p.one.addresses.Of(family), bulkPort)
		sendBulk(t, "", first.addresses.Of(family), 30071)
	}
	awaitOutput(t, p.Cluster, "one", "nc -w 2 two 70 </dev/null", "two saw")
	awaitOutput(t, p.Cluster, "two", "nc -w 2 $KUBERNETES_SERVICE_HOST 443 </dev/null && echo connected", "connected")
	mustContain(t, p.Kubectl("get", "--raw", "/api/v1/namespaces/default/pods/two:8080/proxy/"), "from two")
}

// isolate has a policy cut one off from two, in every family, and then let it in by its address.
func (p pair) isolate() {
	const policy = "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: two}\nspec: {podSelector: {matchLabels: {pod: two}}, policyTypes: [Ingress, Egress], ingress: [%s]}"
	p.Apply(fmt.Sprintf(policy, "{from: [{podSelector: {matchLabels: {pod: one}}}], ports: [{protocol: UDP}, {protocol: SCTP, port: 7000}]}"))
	for _, two := range p.two.addresses.All() {
		awaitFailure(p.t, p.one.place, "tcp", two, answerPort, "timeout")
		awaitFailure(p.t, p.two.place, "udp", p.one.addresses.Of(ranges.FamilyOf(two)), answerPort, "timeout")
		awaitAnswer(p.t, p.one.place, "udp", two, answerPort, "two saw")
		awaitAnswer(p.t, p.one.place, "sctp", two, answerPort, "two saw")
	}
	last := len(p.one.addresses.All()) - 1
	p.Apply(fmt.Sprintf(policy, "{from: [{ipBlock: {cidr: '"+ranges.Single(p.one.addresses[last]).String()+"'}}]}"))
	awaitAnswer(p.t, p.one.place, "tcp", p.two.addresses[last], answerPort, "two saw")
	if last > 0 {
		awaitFailure(p.t, p.one.place, "tcp", p.two.addresses[0], answerPort, "timeout")
	}
	p.Kubectl("delete", "networkpolicy", "two")
}

// distinctAnswers says which pods 30 connections reach.
func distinctAnswers(t *testing.T, from harness.Place, address netip.Addr, port uint16, wanted int) {
	t.Helper()
	harness.Eventually(t, func() error {
		pods := map[string]bool{}
		for range 30 {
			answer, err := ask(from, "tcp", address, port)
			if err != nil {
				return err
			}
			pods[strings.Fields(answer)[0]] = true
		}
		if len(pods) != wanted {
			return fmt.Errorf("%s reaches %v, and should reach %d", address, pods, wanted)
		}
		return nil
	})
}

func TestDualStack(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.UpWith(t, 2, dualStack))
	p.exercise(ranges.IPv4, ranges.IPv6)
	p.isolate()
	awaitOutput(t, p.Cluster, "one", "echo $OWN; grep -cw one /etc/hosts", p.one.addresses.String()+"\n2")
	mustContain(t, p.Kubectl("get", "service", "two"), p.node(2).addresses[0].String(), p.node(1).addresses[1].String())
	p.Apply("apiVersion: networking.k8s.io/v1\nkind: Ingress\nmetadata: {name: web}\nspec: {defaultBackend: {service: {name: web, port: {number: 80}}}}\n---" +
		service("web", "selector: {pod: two}, ipFamilies: [IPv6], ports: [{port: 80, targetPort: 8080}]"))
	for _, address := range p.node(1).addresses.All() {
		awaitPage(t, "http://"+netip.AddrPortFrom(address, 80).String(), "from two")
	}

	// A pod cannot send as another, even where the host checks sources loosely, as Ubuntu does.
	p.OnNode("skiff-1", "sh", "-c", "echo 2 >/proc/sys/net/ipv4/conf/all/rp_filter")
	heard := opened(t, p.two.place, func() (net.PacketConn, error) { return net.ListenPacket("udp", ":7002") })
	for i, own := range p.one.addresses {
		forged := own.Next().Next()
		p.OnNode("skiff-1", "sh", "-c", fmt.Sprintf("nsenter --net=%s ip address add %s dev eth0 nodad", strings.SplitN(string(p.one.place), "/root", 2)[1], forged))
		for _, source := range []netip.Addr{forged, own} {
			_, err := opened(t, p.one.place, func() (*net.UDPConn, error) {
				return net.DialUDP("udp", &net.UDPAddr{IP: source.AsSlice()}, &net.UDPAddr{IP: p.two.addresses[i].AsSlice(), Port: 7002})
			}).Write([]byte("?"))
			harness.Check(t, errors.Join(err, heard.SetDeadline(time.Now().Add(harness.Patience))))
		}
		if _, first, err := heard.ReadFrom(make([]byte, 1)); err != nil || netip.MustParseAddrPort(first.String()).Addr() != own {
			t.Errorf("the first packet to arrive is from %s: %v", first, err)
		}
	}

	// A node puts back its routes, its rules and its forwarding.
	for _, upset := range []string{
		"ip route flush proto 115; ip -6 route flush proto 115; ip6tables -t nat -F",
		"echo 0 | tee /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding",
	} {
		p.OnNode("skiff-2", "sh", "-c", upset)
		for i, address := range p.one.addresses {
			awaitAnswer(t, p.two.place, "tcp", address, answerPort, "one saw")
			awaitAnswer(t, p.two.place, "tcp", p.clusterIPs("two")[i], 70, "two saw")
		}
	}
}

func TestIPv6(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.UpWith(t, 2, onlyIPv6))
	p.exercise(ranges.IPv6)
	p.isolate()
	p.Crash("skiff-2", "agent")
	p.exercise(ranges.IPv6)
	if restarts := p.AwaitPod("two", harness.PodReady).Status.ContainerStatuses[0].RestartCount; restarts != 0 {
		t.Errorf("the pod restarted %d times", restarts)
	}
}

func TestLegacyIptables(t *testing.T) {
	t.Parallel()
	legacy, err := exec.LookPath("xtables-legacy-multi")
	harness.Check(t, err)
	programs := t.TempDir()
	for _, name := range []string{"iptables-save", "iptables-restore", "ip6tables-save", "ip6tables-restore"} {
		harness.Check(t, os.Symlink(legacy, filepath.Join(programs, name)))
	}
	p := newPair(t, harness.UpWith(t, 2, dualStack, "PATH="+programs+":"+os.Getenv("PATH")))
	p.exercise(ranges.IPv4, ranges.IPv6)
	p.isolate()
	mustContain(t, p.OnNode("skiff-1", "ip6tables-legacy-save"), "SKIFF-SERVICES")
	p.OnNode("skiff-1", "iptables-legacy", "-t", "nat", "-F")
	awaitAnswer(t, p.one.place, "tcp", p.clusterIPs("two")[0], 70, "two saw")
}

func TestServicesAsTheyChange(t *testing.T) {
	t.Parallel()
	p := newPair(t, harness.Up(t, 2))
	p.exercise(ranges.IPv4)
	patch := func(name, spec string) { p.Kubectl("patch", "service", name, "--type=merge", "-p", "spec: {"+spec+"}") }
	both, node := p.clusterIPs("both")[0], p.node(1).addresses[0]
	for _, step := range []struct {
		spec string
		pods int
	}{{"sessionAffinity: ClientIP", 1}, {"sessionAffinity: None, sessionAffinityConfig: null", 2}, {"trafficDistribution: PreferSameNode", 1}, {"trafficDistribution: PreferSameZone", 2}} {
		patch("both", step.spec)
		distinctAnswers(t, p.one.place, both, 70, step.pods)
		distinctAnswers(t, "", node, 30090, step.pods)
	}
	for number, zone := range []string{"east", "west"} {
		p.Kubectl("label", "node", fmt.Sprint("skiff-", number+1), corev1.LabelTopologyZone+"="+zone)
	}
	distinctAnswers(t, p.two.place, both, 70, 1)
	awaitFailure(t, "", "tcp", node, 30080, "timeout") // Local, with its endpoint elsewhere

	for kept, dropped := range map[string]string{"tcp": "udp", "udp": "tcp"} {
		patch("both", "ports: [{port: 70, targetPort: 7000, nodePort: 30090, protocol: "+strings.ToUpper(kept)+"}]")
		awaitAnswer(t, p.one.place, kept, both, 70, "saw")
		awaitFailure(t, p.one.place, dropped, both, 70, "refused")
	}
	for _, kind := range []string{"ClusterIP", "NodePort", "ClusterIP"} {
		patch("both", "type: ExternalName, externalName: two.default.svc.cluster.local, ports: null")
		awaitFailure(t, "", "tcp", node, 30090, "refused")
		awaitOutput(t, p.Cluster, "one", "nslookup -type=a both.default.svc.cluster.local", p.clusterIPs("two")[0].String())
		patch("both", "type: "+kind+", externalName: null, ports: [{port: 72, targetPort: answer"+map[string]string{"NodePort": ", nodePort: 30090"}[kind]+"}]")
		awaitOutput(t, p.Cluster, "one", "nc -w 1 both 72 </dev/null", "one saw")
		if kind == "NodePort" {
			awaitAnswer(t, "", "tcp", node, 30090, "one saw")
		}
	}

	const slice = "\napiVersion: discovery.k8s.io/v1\nkind: EndpointSlice\nmetadata: {name: manual-%s, labels: {kubernetes.io/service-name: manual}}\n" +
		"addressType: IPv4\nports: [{name: %[1]s, port: 7000}]\nendpoints: [{addresses: [%s], conditions: {%s}}]\n---"
	p.Apply(service("manual", "ports: [{name: a, port: 1}, {name: b, port: 2}, {name: c, port: 3}]") + fmt.Sprintf(slice, "a", p.one.addresses, "") +
		fmt.Sprintf(slice, "b", p.two.addresses, "") + fmt.Sprintf(slice, "c", p.two.addresses, "ready: false, serving: true, terminating: true"))
	for port, wanted := range []string{"one saw", "two saw", "two saw"} {
		awaitAnswer(t, p.one.place, "tcp", p.clusterIPs("manual")[0], uint16(port+1), wanted)
	}
}

func TestHostPortsDifferByAddressAndProtocol(t *testing.T) {
	t.Parallel()
	p := pair{Cluster: harness.Up(t, 1), t: t}
	ports := map[string][2]string{"a": {"127.0.0.1", "tcp"}, "b": {p.NodeAddress(1), "tcp"}, "c": {p.NodeAddress(1), "udp"}}
	for name, port := range ports {
		p.Apply(serverPod(name, `""`, fmt.Sprintf("{containerPort: 7000, hostPort: 54323, hostIP: %s, protocol: %s}", port[0], strings.ToUpper(port[1]))))
		p.responder(name)
	}
	for name, port := range ports {
		awaitAnswer(t, p.NodePlace("skiff-1"), port[1], netip.MustParseAddr(port[0]), 54323, name+" saw")
	}
}
