// Package healthcheck serves Services' health check node ports, where a load
// balancer asks whether a node has endpoints of its own.
package healthcheck

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"strconv"
	"time"

	"skiff/agent/network/catalog"
	"skiff/internal/ingressclass"
	"skiff/internal/ranges"
)

const retryPause = time.Second

// Ports is not safe for concurrent use.
type Ports struct {
	catalog *catalog.Catalog
	node    string
	open    map[catalog.Key]port
}

type port struct {
	number int32
	close  context.CancelFunc
}

// NewPorts returns the named node's ports, with none open yet.
func NewPorts(services *catalog.Catalog, node string) *Ports {
	return &Ports{catalog: services, node: node, open: map[catalog.Key]port{}}
}

// Update opens, moves or closes the port of a Service that has changed.
func (p *Ports) Update(key catalog.Key) {
	var wanted int32
	if service := p.catalog.Get(key).Service; service != nil {
		wanted = service.Spec.HealthCheckNodePort
	}
	if old, found := p.open[key]; old.number == wanted {
		return
	} else if found {
		old.close()
		delete(p.open, key)
	}
	if wanted != 0 {
		ctx, cancel := context.WithCancel(context.Background())
		p.open[key] = port{wanted, cancel}
		go serve(ctx, wanted, func(w http.ResponseWriter, _ *http.Request) { p.answer(w, key) })
	}
}

// Close closes them all.
func (p *Ports) Close() {
	for _, port := range p.open {
		port.close()
	}
}

// ServeNode says that the node serves Services, until ctx ends.
func ServeNode(ctx context.Context) {
	serve(ctx, ingressclass.NodeHealthPort, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
}

// serve keeps trying, since another program or a Service on its way out may hold the port.
func serve(ctx context.Context, number int32, answer http.HandlerFunc) {
	server := &http.Server{
		Addr:        ":" + strconv.Itoa(int(number)),
		Handler:     answer,
		ReadTimeout: 10 * time.Second,
	}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	for tries := 1; ; tries++ {
		err := server.ListenAndServe()
		if errors.Is(err, http.ErrServerClosed) {
			return
		}
		if tries == 2 {
			slog.Warn("cannot serve a health check node port; still trying", "port", number, "error", err)
		}
		time.Sleep(retryPause)
	}
}

func (p *Ports) answer(w http.ResponseWriter, key catalog.Key) {
	local, entry := map[netip.Addr]bool{}, p.catalog.Get(key)
	if addresses := entry.ClusterIPs(); len(addresses) > 1 { // or each pod would count twice
		entry = entry.In(ranges.FamilyOf(addresses[0]))
	}
	for endpoint := range entry.Endpoints() {
		if endpoint.Ready && endpoint.Node == p.node {
			local[endpoint.Address] = true
		}
	}
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Load-Balancing-Endpoint-Weight", strconv.Itoa(len(local)))
	if len(local) == 0 {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
	_ = json.NewEncoder(w).Encode(struct {
		Service        map[string]string `json:"service"`
		LocalEndpoints int               `json:"localEndpoints"`
		ProxyHealthy   bool              `json:"serviceProxyHealthy"`
	}{map[string]string{"namespace": key.Namespace, "name": key.Name}, len(local), true})
}
