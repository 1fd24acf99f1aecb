package clusterdns

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/agent/network/catalog"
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
		services.UpdateSlice(nil, &discoveryv1.EndpointSlice{
			ObjectMeta: meta, AddressType: discoveryv1.AddressTypeIPv4, Endpoints: endpoints,
			Ports: []discoveryv1.EndpointPort{{Name: new("http"), Port: new(int32(8080))}},
		})
	}
	add("web", corev1.ServiceSpec{ClusterIP: "10.96.0.5"})
	add("db", corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone},
		discoveryv1.Endpoint{Addresses: []string{"10.244.0.2"}, Hostname: new("db-0")},
		discoveryv1.Endpoint{Addresses: []string{"10.244.0.3"}},
		discoveryv1.Endpoint{Addresses: []string{"10.244.0.4"}, Conditions: discoveryv1.EndpointConditions{Ready: new(false)}})
	add("far", corev1.ServiceSpec{Type: corev1.ServiceTypeExternalName, ExternalName: "example.com"})
	var crowd []discoveryv1.Endpoint
	for i := range 100 {
		crowd = append(crowd, discoveryv1.Endpoint{Addresses: []string{fmt.Sprint("10.244.9.", i)}})
	}
	add("crowd", corev1.ServiceSpec{ClusterIP: corev1.ClusterIPNone}, crowd...)
	return services
}

func TestAnswers(t *testing.T) {
	resolver := serve(t, dns.HandlerFunc(func(w dns.ResponseWriter, query *dns.Msg) {
		reply := new(dns.Msg).SetReply(query)
		reply.Answer = []dns.RR{addressRecord(query.Question[0].Name, netip.MustParseAddr("192.0.2.9"))}
		_ = w.WriteMsg(reply)
	}))
	server := serve(t, &Server{
		Catalog: testCatalog(), Serves: netip.Addr.IsLoopback,
		Resolvers: func() []netip.AddrPort { return []netip.AddrPort{resolver} },
	})
	for question, wanted := range map[string]string{
		"A WEB.shop.svc.cluster.local.":              "NOERROR [10.96.0.5]",
		"AAAA web.shop.svc.cluster.local.":           "NOERROR []",
		"A nobody.shop.svc.cluster.local.":           "NXDOMAIN []",
		"A shop.svc.cluster.local.":                  "NOERROR []",
		"SRV _http._tcp.web.shop.svc.cluster.local.": "NOERROR [0 100 80 web.shop.svc.cluster.local.]",
		"PTR 5.0.96.10.in-addr.arpa.":                "NOERROR [web.shop.svc.cluster.local.]",
		"A db.shop.svc.cluster.local.":               "NOERROR [10.244.0.2 10.244.0.3]",
		"A db-0.db.shop.svc.cluster.local.":          "NOERROR [10.244.0.2]",
		"SRV _http._tcp.db.shop.svc.cluster.local.":  "NOERROR [0 100 8080 10-244-0-3.db.shop.svc.cluster.local. 0 100 8080 db-0.db.shop.svc.cluster.local.]",
		"PTR 2.0.244.10.in-addr.arpa.":               "NOERROR [db-0.db.shop.svc.cluster.local.]",
		"A 10-244-0-7.shop.pod.cluster.local.":       "NOERROR [10.244.0.7]",
		"A far.shop.svc.cluster.local.":              "NOERROR [192.0.2.9 example.com.]",
		"A example.org.":                             "NOERROR [192.0.2.9]",
	} {
		reply := ask(t, server, question)
		var values []string
		for _, record := range reply.Answer {
			values = append(values, strings.TrimPrefix(record.String(), record.Header().String()))
		}
		slices.Sort(values)
		if got := fmt.Sprint(dns.RcodeToString[reply.Rcode], " ", values); got != wanted {
			t.Errorf("%s: got %s, want %s", question, got, wanted)
		}
	}
	if !ask(t, server, "A crowd.shop.svc.cluster.local.").Truncated {
		t.Error("100 addresses over UDP are not marked as truncated")
	}
}

func TestStrangersAreRefused(t *testing.T) {
	server := serve(t, &Server{Catalog: testCatalog(), Serves: netip.Addr.IsPrivate})
	if reply := ask(t, server, "A web.shop.svc.cluster.local."); reply.Rcode != dns.RcodeRefused || len(reply.Answer) > 0 {
		t.Errorf("got %s", reply)
	}
}
