// Package clusterdns answers the Kubernetes DNS names from a node's catalog of
// Services, and forwards every other question to the host's resolvers.
package clusterdns

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"

	"skiff/agent/network/catalog"
)

const (
	// Domain is the cluster's DNS domain.
	Domain = "cluster.local"
	// udpSize is the largest answer offered over UDP: it crosses usual links whole.
	udpSize = 1232
	// longestChain bounds how many ExternalName Services one answer follows.
	longestChain = 8
)

// Server is a dns.Handler. Set its fields, then call Listen.
type Server struct {
	Catalog *catalog.Catalog
	// Serves says whether a client belongs to the cluster. Others are refused.
	Serves func(client netip.Addr) bool
	// Resolvers returns where to forward to, at the time of asking.
	Resolvers func() []netip.AddrPort

	forwarding atomic.Int32
	cache      cache
}

// Listen answers on UDP and TCP until stop is called.
func (s *Server) Listen(address netip.AddrPort) (stop func(), err error) {
	packets, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
	if err != nil {
		return nil, fmt.Errorf("start cluster DNS: %w", err)
	}
	streams, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return nil, errors.Join(fmt.Errorf("start cluster DNS: %w", err), packets.Close())
	}
	for _, server := range []*dns.Server{{PacketConn: packets, Handler: s, UDPSize: udpSize}, {Listener: streams, Handler: s}} {
		go func() {
			if err := server.ActivateAndServe(); !errors.Is(err, net.ErrClosed) {
				slog.Error("cluster DNS stopped", "error", err)
			}
		}()
	}
	return func() { _, _ = packets.Close(), streams.Close() }, nil
}

// ServeDNS answers one query.
func (s *Server) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	client, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	network := w.RemoteAddr().Network()
	reply := new(dns.Msg)
	switch {
	case !s.Serves(client.Addr()):
		reply.SetRcode(query, dns.RcodeRefused)
	case query.Opcode != dns.OpcodeQuery || len(query.Question) != 1:
		reply.SetRcode(query, dns.RcodeNotImplemented)
	default:
		reply = s.resolve(query, network, longestChain)
		reply.RecursionAvailable = true
	}
	limit := dns.MinMsgSize
	if options := query.IsEdns0(); options != nil {
		limit = min(int(options.UDPSize()), udpSize)
		if reply.IsEdns0() == nil {
			reply.SetEdns0(udpSize, false)
		}
	}
	if network == "tcp" {
		limit = dns.MaxMsgSize
	}
	reply.Truncate(limit)
	_ = w.WriteMsg(reply) // the client asks again
}

func (s *Server) resolve(query *dns.Msg, network string, aliasesLeft int) *dns.Msg {
	question := query.Question[0]
	reply := answer(s.Catalog, query)
	if reply == nil {
		return s.cache.answer(query, time.Now(), func() *dns.Msg { return s.forward(query, network) })
	}
	if len(reply.Answer) == 0 || question.Qtype == dns.TypeCNAME {
		return reply
	}
	// Stub resolvers do not follow an alias themselves.
	alias, isAlias := reply.Answer[0].(*dns.CNAME)
	if !isAlias {
		return reply
	}
	if aliasesLeft == 0 {
		return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	}
	next := new(dns.Msg).SetQuestion(alias.Target, question.Qtype).SetEdns0(udpSize, false)
	target := s.resolve(next, network, aliasesLeft-1)
	reply.Answer, reply.Truncated = append(reply.Answer, target.Answer...), target.Truncated
	return reply
}
