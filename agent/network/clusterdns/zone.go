package clusterdns

import (
	"cmp"
	"encoding/hex"
	"math/rand/v2"
	"net"
	"net/netip"
	"slices"
	"strings"

	"github.com/miekg/dns"
	corev1 "k8s.io/api/core/v1"

	"skiff/agent/network/catalog"
	"skiff/internal/ranges"
)

const (
	zone       = Domain + "."
	nameServer = "ns.dns." + zone
	// ttl is short because asking the node again costs next to nothing.
	ttl = 5
	// specification is the version of the Kubernetes DNS specification followed.
	specification = "1.1.0"
)

// node is all that one name has: records of every type, and the addresses of
// the hosts that they mention.
type node struct {
	name           string
	exists         bool
	records, extra []dns.RR
}

// answer replies to a query, or returns nil if the name is not the cluster's.
func answer(services *catalog.Catalog, own catalog.Key, query *dns.Msg) *dns.Msg {
	question := query.Question[0]
	found, name := node{name: question.Name}, strings.ToLower(question.Name)
	if dns.IsSubDomain(zone, name) {
		labels := dns.SplitDomainName(name)
		labels = labels[:len(labels)-dns.CountLabel(zone)]
		slices.Reverse(labels)
		found.lookUp(services, own, labels)
	} else if found.lookUpReverse(services, name); len(found.records) == 0 {
		return nil
	}

	reply := new(dns.Msg).SetReply(query)
	reply.Authoritative = true
	for _, record := range dns.Dedup(found.records, nil) {
		if kind := record.Header().Rrtype; kind == question.Qtype || kind == dns.TypeCNAME || question.Qtype == dns.TypeANY {
			reply.Answer = append(reply.Answer, record)
		}
	}
	rand.Shuffle(len(reply.Answer), func(i, j int) { reply.Answer[i], reply.Answer[j] = reply.Answer[j], reply.Answer[i] })
	if question.Qtype == dns.TypeSRV {
		reply.Extra = dns.Dedup(found.extra, nil)
	}
	if len(reply.Answer) == 0 {
		reply.Ns = []dns.RR{authority()}
	}
	if !found.exists && len(found.records) == 0 {
		reply.Rcode = dns.RcodeNameError
	}
	return reply
}

// lookUp takes the labels below the zone, outermost first.
func (n *node) lookUp(services *catalog.Catalog, own catalog.Key, labels []string) {
	switch {
	case len(labels) == 0:
		n.records = []dns.RR{authority(), &dns.NS{Hdr: header(n.name, dns.TypeNS), Ns: nameServer}}
	case labels[0] == "dns" && len(labels) == 1:
		n.exists = true
	case strings.EqualFold(n.name, nameServer):
		for _, address := range services.Get(own).ClusterIPs() {
			n.records = append(n.records, addressRecord(n.name, address))
		}
	case len(labels) == 1 && labels[0] == "dns-version":
		n.records = []dns.RR{&dns.TXT{Hdr: header(n.name, dns.TypeTXT), Txt: []string{specification}}}
	case labels[0] != "svc" && labels[0] != "pod":
	case len(labels) <= 2:
		n.exists = len(labels) == 1 || services.HasNamespace(labels[1])
	case labels[0] == "svc":
		if entry := services.Get(catalog.Key{Namespace: labels[1], Name: labels[2]}); entry.Service != nil {
			n.lookUpService(entry, labels[3:])
		}
	case len(labels) == 3:
		if address := undashed(labels[2]); address.IsValid() {
			n.records = []dns.RR{addressRecord(n.name, address)}
		}
	}
}

func (n *node) lookUpService(entry catalog.Entry, labels []string) {
	spec := &entry.Service.Spec
	switch {
	case spec.Type == corev1.ServiceTypeExternalName:
		if len(labels) == 0 {
			n.records = []dns.RR{&dns.CNAME{Hdr: header(n.name, dns.TypeCNAME), Target: dns.Fqdn(spec.ExternalName)}}
		}
	case len(labels) == 0:
		for _, address := range entry.ClusterIPs() {
			n.records = append(n.records, addressRecord(n.name, address))
		}
		if len(n.records) == 0 {
			n.addEndpoints(entry, func(catalog.Endpoint) bool { return true })
		}
		for _, port := range spec.Ports {
			n.addPort(entry, port)
		}
	case len(labels) == 1:
		address := undashed(labels[0])
		n.addEndpoints(entry, func(endpoint catalog.Endpoint) bool {
			return labels[0] == endpoint.Hostname || address == endpoint.Address
		})
		n.exists = slices.ContainsFunc(spec.Ports, func(port corev1.ServicePort) bool { return labels[0] == protocolLabel(port) })
	case len(labels) == 2:
		for _, port := range spec.Ports {
			if port.Name != "" && labels[0] == protocolLabel(port) && labels[1] == "_"+port.Name {
				n.addPort(entry, port)
			}
		}
	}
}

func (n *node) addEndpoints(entry catalog.Entry, chosen func(catalog.Endpoint) bool) {
	for endpoint := range entry.Endpoints() {
		if endpoint.Ready && chosen(endpoint) {
			n.records = append(n.records, addressRecord(n.name, endpoint.Address))
		}
	}
}

func (n *node) addPort(entry catalog.Entry, port corev1.ServicePort) {
	add := func(target string, address netip.Addr, number uint16) {
		n.records = append(n.records, &dns.SRV{Hdr: header(n.name, dns.TypeSRV), Weight: 100, Port: number, Target: target})
		n.extra = append(n.extra, addressRecord(target, address))
	}
	if addresses := entry.ClusterIPs(); len(addresses) > 0 {
		for _, address := range addresses {
			add(serviceName(entry), address, uint16(port.Port))
		}
		return
	}
	for endpoint := range entry.Endpoints() {
		if number, serves := endpoint.Port(port); serves && endpoint.Ready {
			add(endpointName(entry, endpoint), endpoint.Address, number)
		}
	}
}

func (n *node) lookUpReverse(services *catalog.Catalog, name string) {
	address := unreversed(name)
	if !address.IsValid() {
		return
	}
	add := func(target string) {
		n.records = append(n.records, &dns.PTR{Hdr: header(n.name, dns.TypePTR), Ptr: target})
	}
	for _, key := range services.Naming(address) {
		entry := services.Get(key)
		if entry.Service == nil {
			continue
		}
		if slices.Contains(entry.ClusterIPs(), address) {
			add(serviceName(entry))
		}
		for endpoint := range entry.Endpoints() {
			if endpoint.Ready && endpoint.Address == address {
				add(endpointName(entry, endpoint))
			}
		}
	}
}

func serviceName(entry catalog.Entry) string {
	return entry.Service.Name + "." + entry.Service.Namespace + ".svc." + zone
}

func endpointName(entry catalog.Entry, endpoint catalog.Endpoint) string {
	return cmp.Or(endpoint.Hostname, dashed(endpoint.Address)) + "." + serviceName(entry)
}

func protocolLabel(port corev1.ServicePort) string {
	return "_" + strings.ToLower(string(port.Protocol))
}

// dashed spells an address as a label, which may neither start nor end with a dash.
func dashed(address netip.Addr) string {
	label := strings.NewReplacer(".", "-", ":", "-").Replace(address.String())
	if strings.HasSuffix(label, "-") {
		label += "0"
	}
	if strings.HasPrefix(label, "-") {
		label = "0" + label
	}
	return label
}

// undashed takes every spelling of an address. It returns an invalid one for other labels.
func undashed(label string) netip.Addr {
	return ranges.AddressesIn(strings.ReplaceAll(label, "-", "."), strings.ReplaceAll(label, "-", ":"))[0]
}

// unreversed returns the address whose PTR record has this name, or an invalid one.
func unreversed(name string) netip.Addr {
	if !strings.HasSuffix(name, ".arpa.") {
		return netip.Addr{}
	}
	labels := dns.SplitDomainName(name)
	slices.Reverse(labels)
	digits := labels[min(2, len(labels)):]
	address, _ := netip.ParseAddr(strings.Join(digits, "."))
	if octets, err := hex.DecodeString(strings.Join(digits, "")); err == nil && len(octets) == net.IPv6len {
		address, _ = netip.AddrFromSlice(octets)
	}
	if canonical, _ := dns.ReverseAddr(address.String()); canonical != name {
		return netip.Addr{}
	}
	return address
}

func header(name string, kind uint16) dns.RR_Header {
	return dns.RR_Header{Name: name, Rrtype: kind, Class: dns.ClassINET, Ttl: ttl}
}

func addressRecord(name string, address netip.Addr) dns.RR {
	if address.Is6() {
		return &dns.AAAA{Hdr: header(name, dns.TypeAAAA), AAAA: address.AsSlice()}
	}
	return &dns.A{Hdr: header(name, dns.TypeA), A: address.AsSlice()}
}

func authority() dns.RR {
	return &dns.SOA{
		Hdr: header(zone, dns.TypeSOA), Ns: nameServer, Mbox: "hostmaster." + zone,
		Serial: 1, Refresh: 7200, Retry: 1800, Expire: 86400, Minttl: ttl,
	}
}
