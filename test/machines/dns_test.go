//go:build e2e

package machines

import (
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/miekg/dns"

	"skiff/test/harness"
)

// resolveOn has a server on the machine give one address for every name.
func resolveOn(t *testing.T, m *harness.Machine, listen, answer string) {
	t.Helper()
	var packets net.PacketConn
	harness.Check(t, m.InNetwork(func() (err error) {
		packets, err = net.ListenPacket("udp", listen+":53")
		return err
	}))
	t.Cleanup(func() { _ = packets.Close() })
	go func() {
		_ = dns.ActivateAndServe(nil, packets, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
			reply, question := new(dns.Msg).SetReply(query), query.Question[0]
			if reply.RecursionAvailable = true; question.Qtype == dns.TypeA {
				reply.Answer = []dns.RR{&dns.A{Hdr: dns.RR_Header{Name: question.Name, Rrtype: dns.TypeA, Class: dns.ClassINET, Ttl: 300}, A: net.ParseIP(answer)}}
			}
			_ = w.WriteMsg(reply)
		}))
	}()
}

// serveImage returns the port of a registry without TLS that has the image hello:v1.
func serveImage(t *testing.T, address string) string {
	t.Helper()
	server := httptest.NewUnstartedServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	listener, err := net.Listen("tcp", address+":0")
	harness.Check(t, errors.Join(err, server.Listener.Close()))
	server.Listener = listener
	server.Start()
	t.Cleanup(server.Close)
	tag, tagErr := name.NewTag(listener.Addr().String()+"/hello:v1", name.Insecure)
	image, err := harness.NewImage("v1")
	harness.Check(t, errors.Join(tagErr, err))
	harness.Check(t, remote.Write(tag, image))
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	return port
}

// The host resolves on its own loopback, as with systemd-resolved, and then changes its mind.
func TestPodsResolveAsTheHostDoes(t *testing.T) {
	t.Parallel()
	for way, start := range map[string]string{
		"installed": "skiff install master", "local": "skiff up", "local-ipv6": `echo "pod-range: fd00:10:244::/56" >/root/cluster.yaml; skiff up -f /root/cluster.yaml`,
	} {
		t.Run(way, func(t *testing.T) {
			t.Parallel()
			m := withSkiff(t, "only")[0]
			outside := m.HostAddress().String()
			resolveOn(t, m, "127.0.0.53", outside)
			resolveOn(t, m, "127.0.0.1", "192.0.2.2")
			m.WriteFile("/run/resolver/stub.conf", "nameserver 127.0.0.53\nsearch home.example\n")
			m.WriteFile("/etc/skiff/registries.yaml", fmt.Sprintf("mirrors: {example.com: {endpoint: ['http://registry.example:%s']}}\n", serveImage(t, outside)))
			m.Run("ln -sf /run/resolver/stub.conf /etc/resolv.conf; " + start)

			pods := map[string]string{"cluster": "ClusterFirst", "default": "Default", "host": "ClusterFirst, hostNetwork: true", "both": "ClusterFirstWithHostNet, hostNetwork: true"}
			for pod, policy := range pods {
				m.Run(fmt.Sprintf("skiff apply -f - <<END\n{apiVersion: v1, kind: Pod, metadata: {name: %s}, spec: {dnsPolicy: %s, terminationGracePeriodSeconds: 0, "+
					"containers: [{name: main, image: %s, command: [sleep, '1000']}]}}\nEND", pod, policy, harness.Image))
			}
			resolves := func(name, wanted string) {
				t.Helper()
				for pod := range pods {
					harness.Eventually(t, func() error {
						output, err := m.Try("skiff exec " + pod + " -- nslookup -type=a -timeout=2 " + name + " || { skiff describe pod " + pod + "; false; }")
						if err == nil && !strings.Contains(output, "Address: "+wanted+"\n") {
							err = fmt.Errorf("pod %s got:\n%s", pod, output)
						}
						return err
					})
				}
			}
			resolves("site.example", outside)
			if open := m.Run("skiff exec host -- ls /proc/1/fd"); open != "0\n1\n2" {
				t.Errorf("a container has the descriptors %q", open)
			}
			contains(t, m.Run("skiff exec default -- cat /etc/resolv.conf"), "search home.example")
			contains(t, m.Run("skiff exec default -- nslookup -type=a kubernetes.default.svc.cluster.local"), "Address: "+outside)

			// Cluster DNS among the host's servers must not be asked in a circle.
			own := m.Run("skiff get service -n kube-system kube-dns -o jsonpath={.spec.clusterIP}")
			m.Run("printf 'nameserver " + own + "\\nnameserver 127.0.0.1\\n' >/etc/resolv.new; mv /etc/resolv.new /etc/resolv.conf")
			resolves("site.example", "192.0.2.2")
		})
	}
}
