package clusterdns

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/miekg/dns"
	"golang.org/x/sync/singleflight"

	"skiff/internal/enclosure"
)

const (
	forwardTimeout = 2 * time.Second
	// mostForwards bounds the queries that slow resolvers can tie up.
	mostForwards = 1000
	// disgrace is how long a server that did not answer is asked last.
	disgrace = 30 * time.Second
)

// upstream is where a question goes.
type upstream struct {
	servers []netip.AddrPort
	// from is the machine in whose network they are.
	from enclosure.Host
}

// forwarder asks other servers, and keeps their answers.
type forwarder struct {
	metrics *metrics
	cache   cache
	waiting atomic.Int32
	// flights makes equal questions share one answer. That also ends a loop: a
	// question that comes back waits for itself, and is not sent again.
	flights singleflight.Group

	mu     sync.Mutex
	silent map[netip.AddrPort]time.Time
}

func (f *forwarder) answer(query *dns.Msg, network string, to upstream) *dns.Msg {
	// A fresh ID, so that a pod cannot forge the answer from knowing its own, and no
	// options, such as a cookie, which would make the answer one client's own.
	question := query.Question[0]
	outgoing := new(dns.Msg).SetQuestion(strings.ToLower(question.Name), question.Qtype)
	outgoing.Question[0].Qclass, outgoing.CheckingDisabled, outgoing.AuthenticatedData = question.Qclass, query.CheckingDisabled, query.AuthenticatedData
	options := query.IsEdns0()
	if options != nil {
		outgoing.SetEdns0(udpSize, options.Do())
	}
	key := fmt.Sprint(outgoing.Question[0], options != nil, options != nil && options.Do(), query.CheckingDisabled, query.AuthenticatedData, to)

	reply := f.cache.get(key, time.Now())
	if f.metrics.lookedInCache(reply != nil); reply == nil {
		defer f.waiting.Add(-1)
		if f.waiting.Add(1) > mostForwards {
			return new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
		}
		shared, _, _ := f.flights.Do(network+key, func() (any, error) {
			fetched := f.fetch(outgoing, network, to)
			f.cache.put(key, fetched, time.Now())
			return fetched, nil
		})
		reply = shared.(*dns.Msg).Copy()
	}
	reply.Id, reply.Question, reply.RecursionDesired = query.Id, query.Question, query.RecursionDesired
	return reply
}

// fetch asks the servers in turn, until one gives a real answer.
func (f *forwarder) fetch(query *dns.Msg, network string, to upstream) *dns.Msg {
	reply := new(dns.Msg).SetRcode(query, dns.RcodeServerFailure)
	client := dns.Client{Net: network, Timeout: forwardTimeout}
	for _, server := range f.inOrder(to.servers) {
		var conn *dns.Conn
		var received *dns.Msg
		err := to.from.InNetwork(func() (err error) {
			conn, err = client.Dial(server.String())
			return err
		})
		if err == nil {
			received, _, err = client.ExchangeWithConn(query, conn)
			_ = conn.Close()
		}
		if err != nil || !received.Response || len(received.Question) > 0 && !sameQuestion(received.Question[0], query.Question[0]) {
			f.metrics.forwarded(server, "none")
			f.noteSilent(server)
			continue
		}
		f.metrics.forwarded(server, codeOf(received))
		if reply = received; reply.Rcode != dns.RcodeServerFailure && reply.Rcode != dns.RcodeRefused {
			break
		}
	}
	return reply
}

func sameQuestion(a, b dns.Question) bool {
	return a.Qtype == b.Qtype && strings.EqualFold(a.Name, b.Name)
}

func (f *forwarder) noteSilent(server netip.AddrPort) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.silent[server] = time.Now()
}

// inOrder keeps the order given, but for those that were silent lately.
func (f *forwarder) inOrder(servers []netip.AddrPort) []netip.AddrPort {
	f.mu.Lock()
	defer f.mu.Unlock()
	for server, since := range f.silent {
		if time.Since(since) > disgrace {
			delete(f.silent, server)
		}
	}
	return slices.SortedStableFunc(slices.Values(servers), func(a, b netip.AddrPort) int { return f.silent[a].Compare(f.silent[b]) })
}

func codeOf(reply *dns.Msg) string { return cmp.Or(dns.RcodeToString[reply.Rcode], "other") }
