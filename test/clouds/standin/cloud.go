// Package standin stands in for Google Compute Engine, IAM and Resource Manager, with one project.
//
// It follows Google's documentation, not what Skiff happens to send. A request that breaks the
// discovery documents of the client library fails the test; one that Google would merely refuse
// gets Google's error. Where Google may be slow or awkward, the stand-in always is: pages are
// short or empty, a wait returns early, and a new account or role is unknown at its first use.
//
// Start at [New] and [Cloud.ServeHTTP]. With [NewWithMachines], instances are systemd machines
// and each network is a router in a namespace of its own (fabric.go).
package standin

import (
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/vishvananda/netlink"
	"google.golang.org/api/compute/v1"

	"skiff/internal/links"
	"skiff/test/harness"
)

// Project is the only one.
const Project = "example-project"

// Cloud is one test's. It ends with the test.
type Cloud struct {
	// Endpoint is the root of all three services.
	Endpoint string
	// Home and Elsewhere are two addresses of the throwaway host, which is the Internet.
	// Its connections come from Home unless they choose. Both need machines.
	Home, Elsewhere netip.Addr

	t            testing.TB
	metadataHost string
	// closing is closed when the test ends, and background is what has to end then.
	closing    chan struct{}
	background sync.WaitGroup

	mu        sync.Mutex
	intercept func(Call) Fault
	quotas    map[string]int
	// serial numbers resources and operations.
	serial       uint64
	lastExternal netip.Addr
	operations   map[string]*operation
	access       access

	networks        *table[compute.Network]
	subnetworks     *table[compute.Subnetwork]
	firewalls       *table[compute.Firewall]
	routes          *table[compute.Route]
	addresses       *table[compute.Address]
	instances       *table[compute.Instance]
	disks           *table[compute.Disk]
	healthChecks    *table[compute.HttpHealthCheck]
	pools           *table[compute.TargetPool]
	forwardingRules *table[compute.ForwardingRule]
	collections     map[string]collection

	// guests are by instance, and fabrics by network.
	guests  map[string]*guest
	fabrics map[string]*fabric
}

// New returns a cloud whose instances have no machine behind them. [Setup] comes first.
func New(t testing.TB) *Cloud {
	c := newCloud(t, netip.MustParseAddr("198.19.0.0"))
	c.Endpoint = "https://" + c.serve("127.0.0.1", c, true)
	t.Cleanup(c.close)
	return c
}

var cloudsMade atomic.Int32

// NewWithMachines returns a cloud whose instances run. It needs the harness's throwaway host.
func NewWithMachines(t testing.TB) *Cloud {
	number := byte(cloudsMade.Add(1))
	c := newCloud(t, netip.AddrFrom4([4]byte{198, 19, number, 0}))
	c.Home, c.Elsewhere = netip.AddrFrom4([4]byte{198, 18, number, 1}), netip.AddrFrom4([4]byte{198, 18, number, 2})
	loopback, err := netlink.LinkByName("lo")
	harness.Check(t, err)
	for _, address := range []netip.Addr{c.Home, c.Elsewhere} {
		harness.Check(t, netlink.AddrAdd(loopback, &netlink.Addr{IPNet: links.Host(address)}))
	}
	c.Endpoint = "https://" + c.serve(c.Home.String(), c, true)
	c.metadataHost = c.serve(c.Home.String(), http.HandlerFunc(c.serveMetadata), false)
	t.Cleanup(c.close)
	c.background.Go(c.keepProbing)
	return c
}

func newCloud(t testing.TB, external netip.Addr) *Cloud {
	c := &Cloud{
		t: t, closing: make(chan struct{}), lastExternal: external, quotas: map[string]int{}, operations: map[string]*operation{},
		access: newAccess(), collections: map[string]collection{}, guests: map[string]*guest{}, fabrics: map[string]*fabric{},
	}
	c.declareNetworking()
	c.declareInstances()
	c.declareBalancing()
	return c
}

func (c *Cloud) serve(host string, handler http.Handler, secure bool) string {
	listener, err := net.Listen("tcp", host+":0")
	harness.Check(c.t, err)
	if secure {
		listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{authority.certificate}})
	}
	// Interrupted clients break off handshakes.
	server := &http.Server{Handler: handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(listener) }()
	c.t.Cleanup(func() { _ = server.Close() })
	return listener.Addr().String()
}

func (c *Cloud) close() {
	c.mu.Lock()
	close(c.closing)
	c.mu.Unlock()
	c.background.Wait()
	for _, g := range c.guests {
		g.discard()
	}
	for _, f := range c.fabrics {
		f.close()
	}
}

func (c *Cloud) closed() bool {
	select {
	case <-c.closing:
		return true
	default:
		return false
	}
}

// Intercept has decide called, one call at a time, before each valid request is carried out. Nil ends that.
func (c *Cloud) Intercept(decide func(Call) Fault) {
	c.mu.Lock()
	defer c.mu.Unlock()
	var turn sync.Mutex
	if c.intercept = nil; decide != nil {
		c.intercept = func(call Call) Fault {
			turn.Lock()
			defer turn.Unlock()
			return decide(call)
		}
	}
}

// Limit sets the quota of a collection, such as "instances".
func (c *Cloud) Limit(collection string, most int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.quotas[collection] = most
}

// Contents returns all that the project holds, as JSON by path, once no operation runs.
func (c *Cloud) Contents() map[string]string {
	c.settle()
	c.mu.Lock()
	defer c.mu.Unlock()
	all := c.access.contents()
	for _, each := range c.collections {
		for _, path := range each.paths() {
			all[path] = string(each.show(path))
		}
	}
	return all
}

// Instances are in the order of their paths, as are the other lists.
func (c *Cloud) Instances() []compute.Instance { return copies(c, c.instances) }

// Firewalls are all of the project's.
func (c *Cloud) Firewalls() []compute.Firewall { return copies(c, c.firewalls) }

// Routes include those that come with a network.
func (c *Cloud) Routes() []compute.Route { return copies(c, c.routes) }

func copies[T any](c *Cloud, of *table[T]) (all []T) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, path := range slices.Sorted(maps.Keys(of.items)) {
		all = append(all, *decode[T](of.show(path)))
	}
	return all
}

// encode and decode are for values whose shape has been checked.
func encode[T any](value T) json.RawMessage {
	text, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return text
}

func decode[T any](text []byte) *T {
	value := new(T)
	if err := json.Unmarshal(text, value); len(text) > 0 && err != nil {
		panic(fmt.Errorf("%w in %s", err, text))
	}
	return value
}
