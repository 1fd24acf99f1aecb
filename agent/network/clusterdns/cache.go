package clusterdns

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/miekg/dns"
)

const (
	longestKept = 30 // seconds
	mostKept    = 2048
)

// cache keeps forwarded answers. Its zero value is empty.
type cache struct {
	mu      sync.Mutex
	replies map[cacheKey]cached
}

// cacheKey has all of a query that its answer depends on.
type cacheKey struct {
	question                    dns.Question
	extended, signed, unchecked bool
}

type cached struct {
	reply   *dns.Msg
	expires time.Time
}

// answer returns a kept reply to the query, or else calls fetch.
func (c *cache) answer(query *dns.Msg, now time.Time, fetch func() *dns.Msg) *dns.Msg {
	options := query.IsEdns0()
	key := cacheKey{query.Question[0], options != nil, options != nil && options.Do(), query.CheckingDisabled}
	key.question.Name = strings.ToLower(key.question.Name)
	c.mu.Lock()
	kept := c.replies[key]
	c.mu.Unlock()
	if left := kept.expires.Sub(now) / time.Second; left > 0 {
		reply := kept.reply.Copy()
		reply.Id, reply.Question = query.Id, query.Question
		for _, record := range records(reply) {
			record.Header().Ttl = uint32(left)
		}
		return reply
	}
	reply := fetch()
	// Options, such as a cookie or a client subnet, make an answer one client's own.
	if seconds := lifetime(reply); seconds > 0 && (options == nil || len(options.Option) == 0) {
		c.keep(key, cached{reply.Copy(), now.Add(time.Duration(seconds) * time.Second)})
	}
	return reply
}

func (c *cache) keep(key cacheKey, entry cached) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.replies == nil {
		c.replies = map[cacheKey]cached{}
	}
	for victim := range c.replies { // in random order
		if len(c.replies) < mostKept {
			break
		}
		delete(c.replies, victim)
	}
	c.replies[key] = entry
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
