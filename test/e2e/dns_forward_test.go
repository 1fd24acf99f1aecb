//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/miekg/dns"

	"skiff/test/harness"
)

// startResolver answers for every name outside the cluster with one address, and counts the questions.
func startResolver(t *testing.T, listen, answer string) *atomic.Int32 {
	t.Helper()
	asked := new(atomic.Int32)
	handler := dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply, question := new(dns.Msg).SetReply(query), query.Question[0]
		if reply.RecursionAvailable = true; question.Qtype == dns.TypeA {
			asked.Add(1)
			reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 300}, A: net.ParseIP(answer)}}
		}
		_ = w.WriteMsg(reply)
	})
	packets, packetsErr := net.ListenPacket("udp", listen)
	streams, err := net.Listen("tcp", listen)
	harness.Check(t, errors.Join(packetsErr, err))
	t.Cleanup(func() { _, _ = packets.Close(), streams.Close() })
	go func() { _ = dns.ActivateAndServe(nil, packets, handler) }()
	go func() { _ = dns.ActivateAndServe(streams, nil, handler) }()
	return asked
}

func dnsSettings(name, data string) string {
	return fmt.Sprintf("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: %s, namespace: kube-system}\ndata: {%s}\n", name, data)
}

func TestDNSForwardsAsTheClusterSays(t *testing.T) {
	t.Parallel()
	c := harness.Up(t, 1)
	stub, upstream := c.HostAddress()+":5301", c.HostAddress()+":53"
	asked := startResolver(t, stub, "192.0.2.1")
	startResolver(t, upstream, "192.0.2.2")
	c.Apply(dnsPod("forwarded", "") + dnsPod("own-servers", "dnsPolicy: None, dnsConfig: {nameservers: ["+c.HostAddress()+"], searches: [own.example]}") +
		service("far", "type: ExternalName, externalName: far.corp.example"))
	client := dnsClientIn(t, c, "forwarded")
	apply := func(name, data string) (string, error) {
		command := c.KubectlCommand("apply", "-f", "-")
		command.Stdin = strings.NewReader(dnsSettings(name, data))
		output, err := command.CombinedOutput()
		return string(output), err
	}

	c.Apply(dnsSettings("kube-dns", fmt.Sprintf(`stubDomains: '{"corp.example": [%q]}', upstreamNameservers: '[%q]'`, stub, c.HostAddress())))
	client.await("A a.corp.example", "192.0.2.1")
	client.over("tcp", client.server).await("A b.corp.example", "192.0.2.1")
	client.await("A example.org", "192.0.2.2")
	client.await("A far.default.svc.cluster.local", "far.corp.example.", "192.0.2.1")

	t.Run("answers are kept, and all is counted", func(t *testing.T) {
		before := asked.Load()
		for range 5 {
			client.await("A kept.corp.example", "192.0.2.1")
		}
		if times := asked.Load() - before; times != 1 {
			t.Errorf("the server was asked %d times", times)
		}
		mustContain(t, c.Kubectl("get", "--raw", "/api/v1/nodes/skiff-1/proxy/metrics"), "kubelet_running_pods", `skiff_dns_requests_total{proto="tcp",type="A"} `,
			`skiff_dns_responses_total{rcode="NOERROR",zone="cluster.local."} `, `skiff_dns_cache_requests_total{result="hit"} `,
			`skiff_dns_forward_requests_total{rcode="NOERROR",to="`+stub+`"} `, "skiff_dns_request_duration_seconds_bucket")
	})
	t.Run("a pod may have servers of its own", func(t *testing.T) {
		c.AwaitPod("own-servers", harness.PodReady)
		awaitOutput(t, c, "own-servers", "nslookup -type=a short", "short.own.example\nAddress: 192.0.2.2")
	})
	t.Run("mistakes are refused, and the settings stay", func(t *testing.T) {
		for data, complaint := range map[string]string{
			`stubDomains: 'corp.example: 192.0.2.1'`: "data[stubDomains]: Invalid value: must be JSON such as",
			`upstreamNameservers: '["127.0.0.1"]'`:   "the node's own loopback",
		} {
			if output, err := apply("kube-dns", data); err == nil || !strings.Contains(output, complaint) {
				t.Errorf("%s: got %v: %s", data, err, output)
			}
		}
		client.await("A c.corp.example", "192.0.2.1")
	})
	t.Run("only the cluster is answered", func(t *testing.T) {
		pod := c.AwaitPod("forwarded", harness.PodReady).Status.PodIP
		node := pod[:strings.LastIndex(pod, ".")] + ".1"
		// Other tests' clusters have the same pod range, so the way there is from a second address of the node's own.
		c.OnNode("skiff-1", "ip", "address", "add", "198.51.100.9/32", "dev", "lo")
		for _, port := range []string{":10053", ":10054"} {
			harness.Check(t, harness.InNetworkOf(c.Daemon("skiff-1", "agent"), func() error {
				stranger := dns.Client{Timeout: harness.Patience, Dialer: &net.Dialer{LocalAddr: &net.UDPAddr{IP: net.ParseIP("198.51.100.9")}}}
				reply, _, err := stranger.Exchange(new(dns.Msg).SetQuestion("a.corp.example.", dns.TypeA), node+port)
				if err == nil && (reply.Rcode != dns.RcodeRefused || len(reply.Answer) > 0) {
					err = fmt.Errorf("a stranger got %s", reply)
				}
				return err
			}))
		}
	})
	t.Run("a restart refuses no lookup and denies no name", func(t *testing.T) {
		// The next agent waits for a master that is silent, and then goes by its own copy.
		master := c.Daemon("skiff-1", "master")
		harness.Eventually(t, func() error {
			saved := c.OnNode("skiff-1", "sh", "-c", "cat /var/lib/skiff/agent/network/configmaps-* 2>/dev/null | tr -cd '[:print:]'")
			return contains(saved, "corp.example", nil)
		})
		harness.Check(t, syscall.Kill(master, syscall.SIGSTOP))
		defer func() { harness.Check(t, syscall.Kill(master, syscall.SIGCONT)) }()
		agent := c.Daemon("skiff-1", "agent")
		harness.Check(t, syscall.Kill(agent, syscall.SIGKILL))
		harness.Eventually(t, func() error {
			if _, lingers := harness.Processes()[agent]; lingers {
				return errors.New("the agent has not died")
			}
			return nil
		})
		answers := make(chan error)
		for _, network := range []string{"udp", "tcp"} {
			go func() {
				got, err := "", os.ErrDeadlineExceeded
				for tries := 0; os.IsTimeout(err) && tries < 300; tries++ {
					got, err = client.over(network, client.server).ask("A "+network+".corp.example", 300*time.Millisecond)
				}
				answers <- contains(got, "192.0.2.1", err)
			}()
		}
		harness.Check(t, errors.Join(<-answers, <-answers))
	})
	t.Run("a Corefile's forward lines hold", func(t *testing.T) {
		output, err := apply("coredns-custom", `lab.server: "lab.example:53 {\n rewrite name a b\n forward . `+stub+`\n}"`)
		harness.Check(t, contains(output, `Warning: data[lab.server]: Skiff's DNS does not apply "rewrite"`, err))
		client.await("A a.lab.example", "192.0.2.1")
		c.Apply(dnsSettings("coredns", `Corefile: ".:53 {\n errors\n forward . `+upstream+`\n}"`))
		c.Kubectl("delete", "configmap", "-n", "kube-system", "kube-dns")
		client.await("A a.corp.example", "192.0.2.2")
	})
}
