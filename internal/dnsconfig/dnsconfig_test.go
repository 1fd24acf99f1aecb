package dnsconfig

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func read(name, key, text string) (Routes, []Problem) {
	return Read(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Namespace: Namespace, Name: name}, Data: map[string]string{key: text}})
}

const corefile = `.:53 {
    errors
    health { lameduck 5s }
    kubernetes cluster.local in-addr.arpa ip6.arpa {
       pods insecure
    }
    forward lab.example 192.0.2.1 # the lab's
    forward . /etc/resolv.conf {
       max_concurrent 1000
    }
}
dns://Corp.example:53, other.example {
    forward . 192.0.2.2 dns://192.0.2.3:5353
}
aside.example:5353 {
    forward . 192.0.2.4
}
`

// Only text is read here: nothing is dialled.
func TestRead(t *testing.T) {
	const fromCorefile = "map[.:[] corp.example.:[192.0.2.2:53 192.0.2.3:5353] lab.example.:[192.0.2.1:53] other.example.:[192.0.2.2:53 192.0.2.3:5353]]"
	for _, test := range []struct{ name, key, text, routes, problem string }{
		{"kube-dns", "stubDomains", `{"Corp.Example.": ["192.0.2.1", "[2001:db8::1]:5353"]}`, "map[corp.example.:[192.0.2.1:53 [2001:db8::1]:5353]]", ""},
		{"kube-dns", "upstreamNameservers", "\ufeff[\"2001:db8::1\"]\r\n", "map[.:[[2001:db8::1]:53]]", ""},
		{"kube-dns", "upstreamNameservers", "[]", "map[]", ""},
		{"kube-dns", "stubDomains", " \n", "map[]", ""},
		{"kube-dns", "stubDomains", "corp.example: 192.0.2.1", "map[]", "must be JSON such as"},
		{"kube-dns", "stubDomains", `{"a b": ["192.0.2.1"], "b": ["192.0.2.1"]}`, "map[b.:[192.0.2.1:53]]", "not a domain name"},
		{"kube-dns", "stubDomains", `{"": ["192.0.2.1"]}`, "map[]", "not a domain name"},
		{"kube-dns", "stubDomains", `{"svc.cluster.local": ["192.0.2.1"]}`, "map[]", "cluster's own"},
		{"kube-dns", "stubDomains", `{"a": []}`, "map[]", "from 1 to 15"},
		{"kube-dns", "stubDomains", `{"a": ["ns.example"]}`, "map[]", "not a server's address"},
		{"kube-dns", "upstreamNameservers", `["::ffff:127.0.0.1"]`, "map[]", "loopback"},
		{"kube-dns", "upstreamNameservers", `["169.254.1.1:53"]`, "map[]", "link-local"},
		{"coredns", "Corefile", corefile, fromCorefile, ""},
		{"coredns", "Corefile", strings.ReplaceAll(corefile, "\n", "\r\n"), fromCorefile, ""},
		{"coredns-custom", "a.server", "a.example {\nrewrite name a b\nforward . 192.0.2.1\n}", "map[a.example.:[192.0.2.1:53]]", `does not apply "rewrite"`},
		{"coredns-custom", "a.override", "forward a.example 192.0.2.1", "map[a.example.:[192.0.2.1:53]]", ""},
		{"coredns-custom", "a.override", "forward . tls://192.0.2.1", "map[]", "not a server's address"},
		{"coredns-custom", "a.server", "a.example {", "map[]", "has no }"},
		{"unrelated", "Corefile", corefile, "map[]", ""},
	} {
		routes, problems := read(test.name, test.key, test.text)
		if fmt.Sprint(routes) != test.routes || (len(problems) > 0) != (test.problem != "") || !strings.Contains(fmt.Sprint(problems), test.problem) {
			t.Errorf("%s: got %v and %v, want %s and %q", test.text, routes, problems, test.routes, test.problem)
		}
	}
}

func TestTheLongestDomainHolds(t *testing.T) {
	routes, _ := read("coredns", "Corefile", ". {\nforward . 192.0.2.1\nforward b.example 192.0.2.2\nforward a.b.example /etc/resolv.conf\n}")
	for name, wanted := range map[string]string{
		".": "[192.0.2.1:53]", "ab.example.": "[192.0.2.1:53]", "B.example.": "[192.0.2.2:53]", "x.y.b.example.": "[192.0.2.2:53]", "x.a.b.example.": "[]",
	} {
		if got := fmt.Sprint(routes.For(name)); got != wanted {
			t.Errorf("%s: got %s, want %s", name, got, wanted)
		}
	}
}
