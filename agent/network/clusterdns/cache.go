package clusterdns

import (
	"slices"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	longestKept = 30 // seconds
	mostKept    = 2048
)

// cache keeps forwarded answers, by all that they depend on. Its zero value is empty.
type cache struct {
	mu      sync.Mutex
	replies map[string]cached
}

type cached struct {
	reply   *dns.Msg
	expires time.Time
}

// get returns a copy with what is left of its time, or nil.
func (c *cache) get(key string, now time.Time) *dns.Msg {
	c.mu.Lock()
	kept := c.replies[key]
	c.mu.Unlock()
	left := kept.expires.Sub(now) / time.Second
	if left <= 0 {
		return nil
	}
	reply := kept.reply.Copy()
	for _, record := range records(reply) {
		record.Header().Ttl = uint32(left)
	}
	return reply
}

// put takes a reply that nobody changes afterwards.
func (c *cache) put(key string, reply *dns.Msg, now time.Time) {
	seconds := lifetime(reply)
	if seconds == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replies == nil {
		c.replies = map[string]cached{}
	}
	for victim := range c.replies { // in random order
		if len(c.replies) < mostKept {
			break
		}
		delete(c.replies, victim)
	}
	c.replies[key] = cached{reply, now.Add(time.Duration(seconds) * time.Second)}
}

// lifetime is how many seconds a reply may be kept. Its size bounds the cache's.
func lifetime(reply *dns.Msg) uint32 {
	all := records(reply)
	if reply.Truncated || len(all) == 0 || reply.Len() > 4*udpSize || reply.Rcode != dns.RcodeSuccess && reply.Rcode != dns.RcodeNameError {
		return 0
	}
	seconds := uint32(longestKept)
	for _, record := range all {
		seconds = min(seconds, record.Header().Ttl)
		if zone, isZone := record.(*dns.SOA); isZone {
			seconds = min(seconds, zone.Minttl)
		}
	}
	return seconds
}

func records(reply *dns.Msg) []dns.RR {
	return slices.DeleteFunc(slices.Concat(reply.Answer, reply.Ns, reply.Extra), func(record dns.RR) bool {
		return record.Header().Rrtype == dns.TypeOPT
	})
}
