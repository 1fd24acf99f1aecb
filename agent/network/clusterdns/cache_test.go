package clusterdns

import (
	"net/netip"
	"testing"
	"time"

	"github.com/miekg/dns"
)

func TestCacheKeepsAnAnswerForItsTTLAndNoFailure(t *testing.T) {
	var kept cache
	start := time.Now()
	for i, step := range []struct {
		name          string
		second, rcode int
		fetched       bool
		ttl           uint32
	}{
		{"a.example.", 0, dns.RcodeServerFailure, true, ttl},
		{"a.example.", 0, dns.RcodeSuccess, true, ttl},
		{"A.example.", 2, dns.RcodeSuccess, false, ttl - 2},
		{"b.example.", 2, dns.RcodeSuccess, true, ttl},
		{"a.example.", ttl, dns.RcodeSuccess, true, ttl},
	} {
		query, fetched := new(dns.Msg).SetQuestion(step.name, dns.TypeA), false
		reply := kept.answer(query, start.Add(time.Duration(step.second)*time.Second), func() *dns.Msg {
			fresh := new(dns.Msg).SetRcode(query, step.rcode)
			fresh.Answer, fetched = []dns.RR{addressRecord(step.name, netip.MustParseAddr("192.0.2.9"))}, true
			return fresh
		})
		if fetched != step.fetched || reply.Answer[0].Header().Ttl != step.ttl || reply.Id != query.Id || reply.Question[0] != query.Question[0] {
			t.Errorf("step %d: fetched is %t, and the reply is\n%s", i, fetched, reply)
		}
	}
}
