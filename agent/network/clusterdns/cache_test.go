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
	for key, rcode := range map[string]int{"good": dns.RcodeSuccess, "failed": dns.RcodeServerFailure} {
		kept.put(key, &dns.Msg{MsgHdr: dns.MsgHdr{Rcode: rcode}, Answer: []dns.RR{addressRecord("a.example.", netip.MustParseAddr("192.0.2.9"))}}, start)
	}
	if reply := kept.get("good", start.Add(2*time.Second)); reply == nil || reply.Answer[0].Header().Ttl != ttl-2 {
		t.Errorf("after 2 s the reply is %s", reply)
	}
	if kept.get("good", start.Add(ttl*time.Second)) != nil || kept.get("failed", start) != nil {
		t.Error("an expired answer or a failure was kept")
	}
}
