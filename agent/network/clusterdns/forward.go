package clusterdns

import (
	"net/netip"
	"time"

	"github.com/miekg/dns"
)

const (
	forwardTimeout = 2 * time.Second
	// mostForwards bounds the sockets that slow resolvers, or a loop, can tie up.
	mostForwards = 1000
)

// ResolversIn returns the name servers that a resolv.conf lists.
func ResolversIn(path string) []netip.AddrPort {
	config, err := dns.ClientConfigFromFile(path)
	if err != nil {
		return nil
	}
	var resolvers []netip.AddrPort
	for _, server := range config.Servers {
		if address, err := netip.ParseAddr(server); err == nil {
			resolvers = append(resolvers, netip.AddrPortFrom(address, 53))
		}
	}
	return resolvers
}

// forward asks the resolvers in turn, until one gives a real answer.
func (s *Server) forward(query *dns.Msg, network string) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	defer s.forwarding.Add(-1)
	if s.forwarding.Add(1) > mostForwards {
		return reply
	}
	client := dns.Client{Net: network, Timeout: forwardTimeout}
	// A fresh ID, so that a pod cannot forge the answer from knowing its own.
	outgoing := query.Copy()
	outgoing.Id = dns.Id()
	for _, resolver := range s.Resolvers() {
		received, _, err := client.Exchange(outgoing, resolver.String())
		if err != nil {
			continue
		}
		reply, received.Id = received, query.Id
		if reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			break
		}
	}
	return reply
}
