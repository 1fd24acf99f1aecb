package clusterdns

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/agent/network/catalog"
	"skiff/internal/ranges"
)

func serve(t *testing.T, handler dns.Handler) netip.AddrPort {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	go func() { _ = dns.ActivateAndServe(nil, conn, handler) }()
	return netip.MustParseAddrPort(conn.LocalAddr().String())
}

func ask(t *testing.T, server netip.AddrPort, question string) *dns.Msg {
	t.Helper()
	kind, name, _ := strings.Cut(question, " ")
	reply, err := dns.Exchange(new(dns.Msg).SetQuestion(name, dns.StringToType[kind]), server.String())
	if err != nil {
		t.Fatal(err)
	}
	return reply
}

func testCatalog() *catalog.Catalog {
	services := catalog.New()
	add := func(name string, spec corev1.ServiceSpec, endpoints ...discoveryv1.Endpoint) {
		spec.Ports = []corev1.ServicePort{{Name: "http", Protocol: corev1.ProtocolTCP, Port: 80}}
		meta := metav1.ObjectMeta{Namespace: "shop", Name: name, Labels: map[string]string{discoveryv1.LabelServiceName: name}}
		services.UpdateService(nil, &corev1.Service{ObjectMeta: meta, Spec: spec})
		for i, endpoint := range endpoints {
			meta.Name = fmt.Sprint(name, i)
			services.UpdateSlice(nil, &discoveryv1.EndpointSlice{
				ObjectMeta: meta, AddressType: discoveryv1.AddressType(ranges.FamilyOf(netip.MustParseAddr(endpoint.Addresses[0]))),
				Endpoints: []discoveryv1.Endpoint{endpoint}, Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
			})
		}
	}
	add("web", corev1.ServiceSpec{ClusterIP: "10.96.0.5"})
	add("db", corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
		discoveryv1.Endpoint{Addresses: []string{"10.244.0.2"}, Hostname: new("db-0")},
		discoveryv1.Endpoint{Addresses: []string{"10.244.0.3"}},
		discoveryv1.Endpoint{Addresses: []string{"10.244.0.4"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}})
	add("dns", corev1.ServiceSpec{ClusterIP: "10.96.0.10"})
	add("dual", corev1.ServiceSpec{ClusterIP: "fd00::6", ClusterIPs: []string{"fd00::6", "10.96.0.6"}})
	add("both", corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
		discoveryv1.Endpoint{Addresses: []string{"10.244.1.2"}, Hostname: new("both-0")},
		discoveryv1.Endpoint{Addresses: []string{"fd01::2"}, Hostname: new("both-0")},
		discoveryv1.Endpoint{Addresses: []string{"fd01:1::"}})
	add("unready", corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone})
	add("circle", corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "circle.shop.svc.cluster.local"})
	add("far", corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "example.com"})
	var crowd []discoveryv1.Endpoint
	for i := range 100 {
		crowd = append(crowd, discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.244.9.", i)}})
	}
	add("crowd", corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}, crowd...)
	return services
}

// newListener answers loopback clients, and has these for the host's resolvers.
func newListener(resolvers ...netip.AddrPort) *listener {
	server := New(Config{Catalog: testCatalog(), Service: catalog.Key{Namespace: "shop", Name: "dns"}})
	server.hostResolvers = func() []netip.AddrPort { return resolvers }
	close(server.settings.loaded)
	return &listener{Server: server, serves: netip.Addr.IsLoopback}
}

// resolver gives every name one address, and counts the questions.
func resolver(t *testing.T, address string) (netip.AddrPort, *atomic.Int32) {
	asked := new(atomic.Int32)
	return serve(t, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		asked.Add(1)
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{addressRecord(query.Question[0].Name, netip.MustParseAddr(address))}
		_ = w.WriteMsg(reply)
	})), asked
}

func summary(reply *dns.Msg) string {
	var values []string
	for _, record := range reply.Answer {
		values = append(values, strings.TrimPrefix(record.String(), record.Header().String()))
	}
	slices.Sort(values)
	return fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", values)
}

func reverse(address string) string {
	name, _ := dns.ReverseAddr(address)
	return "PTR " + name
}

func TestAnswers(t *testing.T) {
	outside, _ := resolver(t, "192.0.2.9")
	server := serve(t, newListener(outside))
	for question, wanted := range map[string]string{
		"A WEB.shop.svc.cluster.local.":               "NOERROR [10.96.0.5]",
		"AAAA web.shop.svc.cluster.local.":            "NOERROR []",
		"A nobody.shop.svc.cluster.local.":            "NXDOMAIN []",
		"A shop.svc.cluster.local.":                   "NOERROR []",
		"SRV _http._tcp.web.shop.svc.cluster.local.":  "NOERROR [0 100 80 web.shop.svc.cluster.local.]",
		"PTR 5.0.96.10.in-addr.arpa.":                 "NOERROR [web.shop.svc.cluster.local.]",
		"A db.shop.svc.cluster.local.":                "NOERROR [10.244.0.2 10.244.0.3]",
		"A db-0.db.shop.svc.cluster.local.":           "NOERROR [10.244.0.2]",
		"SRV _http._tcp.db.shop.svc.cluster.local.":   "NOERROR [0 100 8080 10-244-0-3.db.shop.svc.cluster.local. 0 100 8080 db-0.db.shop.svc.cluster.local.]",
		"PTR 2.0.244.10.in-addr.arpa.":                "NOERROR [db-0.db.shop.svc.cluster.local.]",
		"A 10-244-0-7.shop.pod.cluster.local.":        "NOERROR [10.244.0.7]",
		"A far.shop.svc.cluster.local.":               "NOERROR [192.0.2.9 example.com.]",
		"A dual.shop.svc.cluster.local.":              "NOERROR [10.96.0.6]",
		"AAAA dual.shop.svc.cluster.local.":           "NOERROR [fd00::6]",
		"SRV _http._tcp.dual.shop.svc.cluster.local.": "NOERROR [0 100 80 dual.shop.svc.cluster.local.]",
		"SRV _http._udp.dual.shop.svc.cluster.local.": "NXDOMAIN []",
		reverse("fd00::6"):                            "NOERROR [dual.shop.svc.cluster.local.]",
		reverse("fd01::2"):                            "NOERROR [both-0.both.shop.svc.cluster.local.]",
		reverse("fd01:1::"):                           "NOERROR [fd01-1--0.both.shop.svc.cluster.local.]",
		"PTR 5.0.96.10.ip6.arpa.":                     "NOERROR [192.0.2.9]",
		"PTR arpa.":                                   "NOERROR [192.0.2.9]",
		"AAAA both.shop.svc.cluster.local.":           "NOERROR [fd01:1:: fd01::2]",
		"AAAA both-0.both.shop.svc.cluster.local.":    "NOERROR [fd01::2]",
		"AAAA fd01-1--0.both.shop.svc.cluster.local.": "NOERROR [fd01:1::]",
		"SRV _http._tcp.both.shop.svc.cluster.local.": "NOERROR [0 100 8080 both-0.both.shop.svc.cluster.local. 0 100 8080 fd01-1--0.both.shop.svc.cluster.local.]",
		"AAAA fd01--7.shop.pod.cluster.local.":        "NOERROR [fd01::7]",
		"A fd01--7.shop.pod.cluster.local.":           "NOERROR []",
		"A 10-244-0.shop.pod.cluster.local.":          "NXDOMAIN []",
		"A unready.shop.svc.cluster.local.":           "NXDOMAIN []",
		"CNAME far.shop.svc.cluster.local.":           "NOERROR [example.com.]",
		"TXT dns-version.cluster.local.":              `NOERROR ["1.1.0"]`,
		"NS cluster.local.":                           "NOERROR [ns.dns.cluster.local.]",
		"A ns.dns.cluster.local.":                     "NOERROR [10.96.0.10]",
		"AXFR cluster.local.":                         "NOTIMP []",
		"A example.org.":                              "NOERROR [192.0.2.9]",
	} {
		if got := summary(ask(t, server, question)); got != wanted {
			t.Errorf("%s: got %s, want %s", question, got, wanted)
		}
	}
	if !ask(t, server, "A crowd.shop.svc.cluster.local.").Truncated {
		t.Error("100 addresses over UDP are not marked as truncated")
	}
	if reply := ask(t, server, "A circle.shop.svc.cluster.local."); reply.Rcode != dns.RcodeServerFailure {
		t.Errorf("an alias of itself gives %s", reply)
	}
}

func TestStrangersAreRefused(t *testing.T) {
	handler := newListener()
	handler.serves = netip.Addr.IsPrivate
	if got := summary(ask(t, serve(t, handler), "A web.shop.svc.cluster.local.")); got != "REFUSED []" {
		t.Errorf("got %s", got)
	}
}

func TestAServerThatFailsIsAskedLastAndAnAnswerOnce(t *testing.T) {
	var astray atomic.Int32
	wrong := serve(t, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		astray.Add(1)
		query.Question[0].Name = "another.example."
		_ = w.WriteMsg(new(dns.Msg).SetReply(query))
	}))
	right, asked := resolver(t, "192.0.2.9")
	server := serve(t, newListener(wrong, right))
	for _, name := range []string{"a.example.", "b.example.", "A.example."} {
		if reply := ask(t, server, "A "+name); summary(reply) != "NOERROR [192.0.2.9]" || reply.Question[0].Name != name {
			t.Errorf("%s: got %s", name, reply)
		}
	}
	if astray.Load() != 1 || asked.Load() != 2 {
		t.Errorf("the servers were asked %d and %d times, not once and twice", astray.Load(), asked.Load())
	}
}

func TestAQuestionThatComesBackIsNotSentAgain(t *testing.T) {
	var rounds atomic.Int32
	var server atomic.Pointer[netip.AddrPort]
	patient := dns.Client{Timeout: time.Minute}
	back := serve(t, dns.HandlerFunc(func(_ dns.ResponseWriter, query *dns.Msg) {
		if rounds.Add(1) < 10 {
			_, _, _ = patient.Exchange(query, server.Load().String())
		}
	}))
	server.Store(new(serve(t, newListener(back))))
	reply, _, err := patient.Exchange(new(dns.Msg).SetQuestion("a.example.", dns.TypeA), server.Load().String())
	if err != nil || reply.Rcode != dns.RcodeServerFailure || rounds.Load() != 1 {
		t.Errorf("after %d rounds: %v, %s", rounds.Load(), err, reply)
	}
}

func TestClusterDNSAmongTheHostsResolversIsPassedOver(t *testing.T) {
	other := netip.MustParseAddrPort("192.0.2.53:53")
	if got := newListener(netip.MustParseAddrPort("10.96.0.10:53"), other).host().servers; !slices.Equal(got, []netip.AddrPort{other}) {
		t.Errorf("got %v", got)
	}
}
