// Package dnsconfig reads where cluster DNS is to forward from the ConfigMaps that
// kube-dns and CoreDNS take it from. The master checks them, and agents follow them.
package dnsconfig

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"skiff/internal/dialguard"
)

const (
	// Domain is the cluster's DNS domain.
	Domain = "cluster.local"
	// Namespace has the ConfigMaps.
	Namespace = metav1.NamespaceSystem
	// Strict names the ConfigMap that only Skiff reads, so that a mistake in it is
	// refused. The others may be meant for a CoreDNS that the user runs.
	Strict = "kube-dns"

	root        = "."
	mostServers = 15
)

// Names are those of the ConfigMaps. Where two name a domain, the later holds.
var Names = []string{"coredns", "coredns-custom", Strict}

// Routes gives domains their servers. A domain is in lower case and ends in a dot.
// One without servers goes to the host's resolvers.
type Routes map[string][]netip.AddrPort

// For returns the servers of the longest domain that holds a fully qualified name.
func (r Routes) For(name string) []netip.AddrPort {
	for name = strings.ToLower(name); name != ""; _, name, _ = strings.Cut(name, ".") {
		if servers, found := r[name]; found {
			return servers
		}
	}
	return r[root]
}

// Problem is a part of a ConfigMap that was passed over.
type Problem struct{ Key, Text string }

func (p Problem) String() string { return fmt.Sprintf("data[%s]: %s", p.Key, p.Text) }

// Concerns reports whether the ConfigMap is one of those that are read.
func Concerns(namespace, name string) bool {
	return namespace == Namespace && slices.Contains(Names, name)
}

// Read returns nothing for any other ConfigMap.
func Read(m *corev1.ConfigMap) (Routes, []Problem) {
	if !Concerns(m.Namespace, m.Name) {
		return nil, nil
	}
	r := reader{routes: Routes{}}
	for _, r.key = range slices.Sorted(maps.Keys(m.Data)) {
		switch text := strings.TrimSpace(strings.TrimPrefix(m.Data[r.key], "\ufeff")); {
		case text == "":
		case m.Name == Strict:
			r.readKubeDNS(text)
		case r.key == "Corefile" || strings.HasSuffix(r.key, ".server"):
			r.readCorefile(text)
		case strings.HasSuffix(r.key, ".override"):
			r.readCorefile(". {\n" + text + "\n}")
		}
	}
	return r.routes, r.problems
}

type reader struct {
	key      string
	routes   Routes
	problems []Problem
}

func (r *reader) complain(format string, args ...any) {
	r.problems = append(r.problems, Problem{r.key, fmt.Sprintf(format, args...)})
}

func (r *reader) readKubeDNS(text string) {
	switch r.key {
	case "stubDomains":
		var stubs map[string][]string
		if err := json.Unmarshal([]byte(text), &stubs); err != nil {
			r.complain(`must be JSON such as {"corp.example": ["192.0.2.53"]}: %v`, err)
			return
		}
		for _, domain := range slices.Sorted(maps.Keys(stubs)) {
			r.add(domain, stubs[domain])
		}
	case "upstreamNameservers":
		var servers []string
		if err := json.Unmarshal([]byte(text), &servers); err != nil {
			r.complain(`must be JSON such as ["192.0.2.53"]: %v`, err)
		} else if len(servers) > 0 {
			r.add(root, servers)
		}
	}
}

func qualified(domain string) string { return strings.TrimSuffix(strings.ToLower(domain), ".") + "." }

func within(name, domain string) bool {
	return domain == root || strings.HasSuffix("."+name, "."+domain)
}

func (r *reader) add(domain string, texts []string) {
	name := qualified(domain)
	switch {
	case domain != root && len(validation.IsDNS1123SubdomainWithUnderscore(strings.TrimSuffix(name, "."))) > 0:
		r.complain("%q is not a domain name", domain)
		return
	case within(name, Domain+"."):
		r.complain("%s is the cluster's own domain, which cannot be forwarded", domain)
		return
	case len(texts) == 0 || len(texts) > mostServers:
		r.complain("%q must have from 1 to %d servers", domain, mostServers)
		return
	}
	var servers []netip.AddrPort
	for _, text := range texts {
		server, err := parseServer(text)
		if err != nil {
			r.complain("cannot forward %q: %v", domain, err)
			return
		}
		servers = append(servers, server)
	}
	r.routes[name] = servers
}

func parseServer(text string) (netip.AddrPort, error) {
	server, _ := netip.ParseAddrPort(text)
	if address, err := netip.ParseAddr(text); err == nil {
		server = netip.AddrPortFrom(address, 53)
	}
	if server.Port() == 0 || server.Addr().IsMulticast() {
		return server, fmt.Errorf("%q is not a server's address, such as 192.0.2.53, 192.0.2.53:5353 or [2001:db8::53]:53", text)
	}
	return netip.AddrPortFrom(server.Addr().Unmap(), server.Port()), dialguard.Check(server.Addr(), false)
}
