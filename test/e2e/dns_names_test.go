//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"skiff/test/harness"
)

// dnsClient asks a server from the network of a process.
type dnsClient struct {
	t               *testing.T
	pid             int
	network, server string
}

// dnsClientIn asks the pod's first name server over UDP. No other test's pod may have its name.
func dnsClientIn(t *testing.T, c *harness.Cluster, pod string) dnsClient {
	t.Helper()
	c.AwaitPod(pod, harness.PodReady)
	for pid := range harness.Processes() {
		if environment, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid)); strings.Contains(string(environment), "HOSTNAME="+pod+"\x00") {
			if config, err := dns.ClientConfigFromFile(fmt.Sprintf("/proc/%d/root/etc/resolv.conf", pid)); err == nil && len(config.Servers) > 0 {
				return dnsClient{t, pid, "udp", net.JoinHostPort(config.Servers[0], "53")}
			}
		}
	}
	t.Fatalf("pod %s has no process with a name server", pod)
	return dnsClient{}
}

func (d dnsClient) over(network, server string) dnsClient {
	return dnsClient{d.t, d.pid, network, server}
}

// ask takes "TYPE NAME" or "PTR ADDRESS", and returns the answer's code and its sorted values.
func (d dnsClient) ask(question string, patience time.Duration) (answer string, err error) {
	kind, name, _ := strings.Cut(question, " ")
	if reversed, err := dns.ReverseAddr(name); err == nil {
		name = reversed
	}
	err = harness.InNetworkOf(d.pid, func() error {
		client := dns.Client{Net: d.network, Timeout: patience}
		reply, _, err := client.ExchangeContext(context.Background(), new(dns.Msg).SetQuestion(dns.Fqdn(name), dns.StringToType[kind]), d.server)
		if err != nil {
			return err
		}
		var values []string
		for _, record := range reply.Answer {
			values = append(values, strings.TrimPrefix(record.String(), record.Header().String()))
		}
		if answer = dnsAnswer(values...); reply.Rcode != dns.RcodeSuccess {
			answer = dns.RcodeToString[reply.Rcode]
		}
		return nil
	})
	return answer, err
}

func dnsAnswer(values ...string) string {
	return strings.Join(slices.Sorted(slices.Values(values)), ", ")
}

func (d dnsClient) await(question string, values ...string) {
	d.t.Helper()
	harness.Eventually(d.t, func() error {
		got, err := d.ask(question, 3*time.Second)
		if err == nil && got != dnsAnswer(values...) {
			err = fmt.Errorf("got %q, want %q", got, dnsAnswer(values...))
		}
		if err != nil {
			return fmt.Errorf("%s, asked of %s over %s: %w", question, d.server, d.network, err)
		}
		return nil
	})
}

func dnsPod(name, fields string) string {
	return fmt.Sprintf("\napiVersion: v1\nkind: Pod\nmetadata: {name: %s, labels: {app: named}}\nspec: {terminationGracePeriodSeconds: 0, containers: [{name: main, image: %s, command: [sleep, '1000']}], %s}\n---", name, harness.Image, fields)
}

func addressType(address string) string {
	return map[bool]string{true: "A", false: "AAAA"}[netip.MustParseAddr(address).Is4()]
}

func TestDNSFollowsTheSpecification(t *testing.T) {
	t.Parallel()
	for families, podRange := range map[string]string{
		"ipv4": "10.244.0.0/16", "ipv6": "fd00:10:244::/56", "dual": "10.244.0.0/16,fd00:10:244::/56",
	} {
		t.Run(families, func(t *testing.T) {
			t.Parallel()
			checkDNSNames(t, harness.UpWith(t, 2, "pod-range: "+podRange+"\n"), "named-"+families)
		})
	}
}

func checkDNSNames(t *testing.T, c *harness.Cluster, name string) {
	const domain, ports = ".default.svc.cluster.local.", "ipFamilyPolicy: PreferDualStack, selector: {app: named}, ports: [{name: http, port: 80, targetPort: 8080}]"
	c.Apply(dnsPod(name, "hostname: "+name+", subdomain: headless") + dnsPod("nameless", "") + service("web", ports) + service("headless", "clusterIP: None, "+ports) +
		service("nobody", "clusterIP: None, selector: {app: none}") + service("alias", "type: ExternalName, externalName: one.example"))
	client, named, nameless := dnsClientIn(t, c, name), c.AwaitPod(name, harness.PodReady), c.AwaitPod("nameless", harness.PodReady)
	clusterIPs := func(namespace, name string) []string {
		return strings.Fields(c.Kubectl("get", "service", "-n", namespace, name, "-o", "jsonpath={.spec.clusterIPs[*]}"))
	}
	dashed := func(address corev1.PodIP) string { return strings.NewReplacer(".", "-", ":", "-").Replace(address.IP) }
	api, web, servers := clusterIPs("default", "kubernetes")[0], clusterIPs("default", "web"), clusterIPs("kube-system", "kube-dns")
	if len(web) != len(named.Status.PodIPs) || strings.HasSuffix(name, "dual") != (len(web) == 2) {
		t.Fatalf("the Service has %v, and the pod %v", web, named.Status.PodIPs)
	}

	answers := map[string][]string{
		addressType(api) + " kubernetes" + domain: {api},
		"SRV _http._tcp.web" + domain:             {"0 100 80 web" + domain},
		"SRV _http._tcp.headless" + domain:        {"0 100 8080 " + name + ".headless" + domain},
		"SRV _http._udp.web" + domain:             {"NXDOMAIN"},
		"A nobody" + domain:                       {"NXDOMAIN"},
		"CNAME alias" + domain:                    {"one.example."},
		"TXT dns-version.cluster.local":           {`"1.1.0"`},
		"A web" + domain:                          nil,
		"AAAA web" + domain:                       nil,
	}
	for i, own := range named.Status.PodIPs {
		other, kind := nameless.Status.PodIPs[i], addressType(own.IP)+" "
		answers[kind+"web"+domain], answers["PTR "+web[i]] = web[i:i+1], []string{"web" + domain}
		answers[kind+"headless"+domain] = []string{own.IP, other.IP}
		answers[kind+name+".headless"+domain], answers["PTR "+own.IP] = []string{own.IP}, []string{name + ".headless" + domain}
		answers[kind+dashed(other)+".headless"+domain], answers["PTR "+other.IP] = []string{other.IP}, []string{dashed(other) + ".headless" + domain}
		answers[kind+dashed(own)+".default.pod.cluster.local"] = []string{own.IP}
		answers["SRV _http._tcp.headless"+domain] = append(answers["SRV _http._tcp.headless"+domain], "0 100 8080 "+dashed(other)+".headless"+domain)
	}
	for _, server := range servers {
		for question, values := range answers {
			client.over("udp", net.JoinHostPort(server, "53")).await(question, values...)
			client.over("tcp", net.JoinHostPort(server, "53")).await(question, values...)
		}
	}

	// The C library's way: /etc/hosts, and names that the search list completes.
	output, err := c.Shell(name, `grep $(hostname) /etc/hosts; for name in kubernetes.default kubernetes.default.svc web web.default `+name+`.headless; do ping -c1 -W1 -w1 $name | head -1 & done; wait`)
	harness.Check(t, err)
	mustContain(t, output, named.Status.PodIP+"\t"+name+".headless.default.svc.cluster.local\t"+name+"\n", "PING kubernetes.default ("+api, "PING kubernetes.default.svc ("+api,
		"PING web (", "PING web.default (", "PING "+name+".headless (")

	c.Apply(service("alias", "type: ExternalName, externalName: web.default.svc.cluster.local"))
	client.await(addressType(web[0])+" alias"+domain, "web"+domain, web[0])
	c.Apply(service("alias", "type: ClusterIP, ports: [{port: 80}]"))
	client.await(addressType(api)+" alias"+domain, clusterIPs("default", "alias")[0])
	c.Kubectl("delete", "pod", "nameless")
	client.await(addressType(api)+" headless"+domain, named.Status.PodIP)
}
