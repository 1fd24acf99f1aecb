// Package clusterdns answers the Kubernetes DNS names from a node's catalog of
// Services, and forwards every other question: to the servers that the cluster's
// settings give its domain, or else to the host's resolvers.
//
// Start at [New] and [Server.Listen].
package clusterdns

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/netip"
	"slices"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"

	"skiff/agent/network/catalog"
	"skiff/internal/dnsconfig"
	"skiff/internal/enclosure"
)

const (
	// Domain is the cluster's DNS domain.
	Domain = dnsconfig.Domain
	// udpSize is the largest answer offered over UDP: it crosses usual links whole.
	udpSize = 1232
	// longestChain bounds how many ExternalName Services one answer follows.
	longestChain = 8
)

// Config is what a Server needs.
type Config struct {
	Catalog *catalog.Catalog
	// Service is the one whose addresses lead to this server.
	Service catalog.Key
	// Client serves the core group, and Dir keeps a copy of the settings.
	Client rest.Interface
	Dir    string
	// Host is the machine whose resolvers are asked.
	Host    enclosure.Host
	Metrics prometheus.Registerer
}

// Server is safe for concurrent use.
type Server struct {
	config    Config
	settings  *settings
	forwarder forwarder
	metrics   *metrics
	// hostResolvers is called for each question, so that a change needs no notice.
	hostResolvers func() []netip.AddrPort
}

// New returns a Server that forwards nothing until Run.
func New(config Config) *Server {
	counts := newMetrics(config.Metrics)
	return &Server{
		config: config, settings: newSettings(config.Client, config.Dir), metrics: counts,
		forwarder: forwarder{metrics: counts, silent: map[netip.AddrPort]time.Time{}},
		hostResolvers: func() []netip.AddrPort {
			text, _ := readResolvConf(config.Host)
			servers, _ := text.split()
			return servers
		},
	}
}

// Run follows the cluster's settings until ctx ends.
func (s *Server) Run(ctx context.Context) { s.settings.run(ctx) }

// Listen answers on UDP and TCP until stop is called. At relay it only asks the
// host's resolvers, for pods that are not to use cluster DNS. Clients that it does
// not serve are refused. Either address may be invalid.
func (s *Server) Listen(cluster, relay netip.AddrPort, serves func(client netip.Addr) bool) (stop func(), err error) {
	var sockets []io.Closer
	stop = func() {
		for _, socket := range sockets {
			_ = socket.Close()
		}
	}
	for _, address := range []netip.AddrPort{cluster, relay} {
		if !address.IsValid() {
			continue
		}
		packets, packetsErr := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
		streams, streamsErr := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
		if packetsErr == nil {
			sockets = append(sockets, packets)
		}
		if streamsErr == nil {
			sockets = append(sockets, streams)
		}
		if err := errors.Join(packetsErr, streamsErr); err != nil {
			stop()
			return nil, fmt.Errorf("start cluster DNS: %w", err)
		}
		handler := &listener{Server: s, serves: serves, relay: address == relay}
		go keepServing(&dns.Server{PacketConn: packets, Handler: handler, UDPSize: udpSize})
		go keepServing(&dns.Server{Listener: streams, Handler: handler})
	}
	return stop, nil
}

func keepServing(server *dns.Server) {
	if err := server.ActivateAndServe(); !errors.Is(err, net.ErrClosed) {
		slog.Error("cluster DNS stopped", "error", err)
	}
}

// listener is the dns.Handler at one address and port.
type listener struct {
	*Server
	serves func(netip.Addr) bool
	relay  bool
}

func (l *listener) ServeDNS(w dns.ResponseWriter, query *dns.Msg) {
	began, network := time.Now(), w.RemoteAddr().Network()
	client, _ := netip.ParseAddrPort(w.RemoteAddr().String())
	reply := new(dns.Msg)
	switch {
	case !l.serves(client.Addr()):
		reply.SetRcode(query, dns.RcodeRefused)
	case query.Opcode != dns.OpcodeQuery || len(query.Question) != 1 || query.Question[0].Qtype == dns.TypeAXFR || query.Question[0].Qtype == dns.TypeIXFR:
		reply.SetRcode(query, dns.RcodeNotImplemented)
	default:
		if reply = l.resolve(query, network, longestChain); reply == nil {
			return // the client asks again
		}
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
	l.metrics.answered(query, reply, network, time.Since(began))
	_ = w.WriteMsg(reply)
}

// resolve returns nil while it is not known where to ask.
func (l *listener) resolve(query *dns.Msg, network string, aliasesLeft int) *dns.Msg {
	if l.relay {
		return l.forwarder.answer(query, network, l.host())
	}
	reply := answer(l.config.Catalog, l.config.Service, query)
	if reply == nil {
		return l.forward(query, network)
	}
	kind := query.Question[0].Qtype
	if len(reply.Answer) == 0 || kind == dns.TypeCNAME {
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
	target := l.resolve(new(dns.Msg).SetQuestion(alias.Target, kind).SetEdns0(udpSize, false), network, aliasesLeft-1)
	if target == nil {
		return nil
	}
	reply.Answer, reply.Truncated = append(reply.Answer, target.Answer...), target.Truncated
	// An empty answer would be taken for final.
	if target.Rcode == dns.RcodeServerFailure {
		reply.Rcode = target.Rcode
	}
	return reply
}

func (l *listener) forward(query *dns.Msg, network string) *dns.Msg {
	// Just after a start, the host's resolvers would deny a stub domain's names.
	select {
	case <-l.settings.loaded:
	case <-time.After(forwardTimeout):
		return nil
	}
	if servers := l.withoutSelf(l.settings.routes.Load().For(query.Question[0].Name)); len(servers) > 0 {
		return l.forwarder.answer(query, network, upstream{servers: servers})
	}
	return l.forwarder.answer(query, network, l.host())
}

func (l *listener) host() upstream { return upstream{l.withoutSelf(l.hostResolvers()), l.config.Host} }

// withoutSelf matters on a host that lists cluster DNS among its resolvers.
func (l *listener) withoutSelf(servers []netip.AddrPort) []netip.AddrPort {
	own := l.config.Catalog.Get(l.config.Service).ClusterIPs()
	return slices.DeleteFunc(slices.Clone(servers), func(server netip.AddrPort) bool { return server.Port() == 53 && slices.Contains(own, server.Addr()) })
}
