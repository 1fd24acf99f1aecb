package apiserver

import (
	"net/http"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"skiff/master/store"
)

// metrics carry upstream's names, so that dashboards keep working.
type metrics struct {
	handler   http.Handler
	requests  *prometheus.CounterVec
	durations *prometheus.HistogramVec
}

func newMetrics(s *store.Store) *metrics {
	labels := []string{"verb", "group", "version", "resource", "subresource"}
	m := &metrics{
		requests: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "apiserver_request_total", Help: "Requests answered.",
		}, append(labels, "code")),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name: "apiserver_request_duration_seconds", Help: "Time to answer, without watches and streams.",
			Buckets: []float64{0.001, 0.005, 0.025, 0.1, 0.2, 0.4, 1, 5, 30, 60},
		}, labels),
	}
	own := prometheus.NewRegistry()
	own.MustRegister(m.requests, m.durations, objectCounter{s})
	// The default registry holds etcd's metrics and the Go runtime's.
	m.handler = promhttp.HandlerFor(prometheus.Gatherers{own, prometheus.DefaultGatherer}, promhttp.HandlerOpts{})
	return m
}

// record counts only routed requests, since any other's labels are the client's to choose.
// A proxy answers by itself, with a code that is not known here.
func (m *metrics) record(x *exchange) {
	if x.form == nil || x.code == 0 {
		return
	}
	verb := x.r.Method
	switch x.info.Verb {
	case "list", "watch":
		verb = strings.ToUpper(x.info.Verb)
	case "":
		return
	}
	resource := x.form.Resource.Resource
	m.requests.WithLabelValues(verb, resource.Group, resource.Version, resource.Resource, x.form.Name, strconv.Itoa(x.code)).Inc()
	if !x.longRunning() {
		m.durations.WithLabelValues(verb, resource.Group, resource.Version, resource.Resource, x.form.Name).Observe(time.Since(x.started).Seconds())
	}
}

var objectCount = prometheus.NewDesc("apiserver_storage_objects", "Objects stored.", []string{"resource"}, nil)

type objectCounter struct{ store *store.Store }

func (objectCounter) Describe(descriptions chan<- *prometheus.Desc) { descriptions <- objectCount }

func (c objectCounter) Collect(values chan<- prometheus.Metric) {
	// A definition may have taken the name of a built-in kind.
	counts := map[string]int{}
	for _, table := range c.store.Tables() {
		counts[table.Resource.String()] += table.Len()
	}
	for resource, count := range counts {
		values <- prometheus.MustNewConstMetric(objectCount, prometheus.GaugeValue, float64(count), resource)
	}
}
