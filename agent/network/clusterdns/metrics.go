package clusterdns

import (
	"net/netip"
	"time"

	"github.com/miekg/dns"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// countedTypes have a label of their own. A client must not be able to make labels at will.
var countedTypes = map[uint16]bool{
	dns.TypeA: true, dns.TypeAAAA: true, dns.TypeCNAME: true, dns.TypeHTTPS: true, dns.TypeMX: true,
	dns.TypeNS: true, dns.TypePTR: true, dns.TypeSOA: true, dns.TypeSRV: true, dns.TypeTXT: true,
}

type metrics struct {
	requests, responses, lookups, forwards *prometheus.CounterVec
	durations                              *prometheus.HistogramVec
}

func newMetrics(registry prometheus.Registerer) *metrics {
	factory := promauto.With(registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return factory.NewCounterVec(prometheus.CounterOpts{Name: "skiff_dns_" + name, Help: help}, labels)
	}
	return &metrics{
		requests:  counter("requests_total", "Queries received.", "proto", "type"),
		responses: counter("responses_total", "Answers sent.", "zone", "rcode"),
		lookups:   counter("cache_requests_total", "Lookups in the cache of forwarded answers.", "result"),
		forwards:  counter("forward_requests_total", "Queries sent to other servers.", "to", "rcode"),
		durations: factory.NewHistogramVec(prometheus.HistogramOpts{
			Name: "skiff_dns_request_duration_seconds", Help: "Time from a query to its answer.", Buckets: prometheus.ExponentialBuckets(0.00025, 4, 8),
		}, []string{"zone"}),
	}
}

func (m *metrics) answered(query, reply *dns.Msg, network string, took time.Duration) {
	kind, where := "other", "."
	for _, question := range query.Question {
		if countedTypes[question.Qtype] {
			kind = dns.TypeToString[question.Qtype]
		}
		if dns.IsSubDomain(zone, question.Name) {
			where = zone
		}
	}
	m.requests.WithLabelValues(network, kind).Inc()
	m.responses.WithLabelValues(where, codeOf(reply)).Inc()
	m.durations.WithLabelValues(where).Observe(took.Seconds())
}

func (m *metrics) lookedInCache(found bool) {
	m.lookups.WithLabelValues(map[bool]string{true: "hit", false: "miss"}[found]).Inc()
}

func (m *metrics) forwarded(server netip.AddrPort, code string) {
	m.forwards.WithLabelValues(server.String(), code).Inc()
}
