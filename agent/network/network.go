// Package network connects a node's pods to each other, to other nodes, to
// Services and to the outside.
//
// Start at [New] and [Network.Run]. Each pod has a routed veth. Links, routes and
// rules stay when the agent exits, and a later Run takes them over.
package network

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"skiff/agent/mirror"
	"skiff/agent/network/catalog"
	"skiff/agent/network/clusterdns"
	"skiff/agent/network/ingress"
	"skiff/agent/network/servicerules"
)

// ClusterDomain is the DNS domain of the cluster's Services.
const ClusterDomain = clusterdns.Domain

const retryPause = time.Second

// Config is what a Network needs.
type Config struct {
	Client      kubernetes.Interface
	Events      record.EventRecorder
	NodeName    string
	NodeAddress netip.Addr
	// DataDir lasts, and RunDir lasts until a reboot. Each gets a folder "network".
	DataDir, RunDir string
	// OnNodeChange, if set, is called after each change to this node's Node,
	// with nil when it has been deleted. It must not block.
	OnNodeChange func(*corev1.Node)
}

// Network is safe for concurrent use.
type Network struct {
	config   Config
	nodes    *mirror.Mirror[*corev1.Node]
	services *mirror.Mirror[*corev1.Service]
	slices   *mirror.Mirror[*discoveryv1.EndpointSlice]
	catalog  *catalog.Catalog
	leases   *leases
	policies *policies
	ingress  *ingress.Server

	receivers receivers
	alone     sync.Once

	changed, ready chan struct{}

	// syncing guards the kernel's routes and rules, and what is known of them.
	syncing sync.Mutex
	kernel  kernelState
}

// New returns a Network that knows the pods attached by earlier runs.
func New(config Config) (*Network, error) {
	leases, err := openLeases(filepath.Join(config.RunDir, "network"))
	if err != nil {
		return nil, err
	}
	n := &Network{config: config, catalog: catalog.New(), leases: leases, changed: make(chan struct{}, 1), ready: make(chan struct{})}
	dir, core := filepath.Join(config.DataDir, "network"), config.Client.CoreV1().RESTClient()
	n.nodes = mirror.New(mirror.Options[*corev1.Node]{Client: core, Resource: "nodes", Dir: dir, OnChange: n.nodeChanged})
	n.services = mirror.New(mirror.Options[*corev1.Service]{
		Client: core, Resource: "services", Dir: dir,
		OnChange: func(old, current *corev1.Service) { n.catalog.UpdateService(old, current); n.wake() },
	})
	n.slices = mirror.New(mirror.Options[*discoveryv1.EndpointSlice]{
		Client: config.Client.DiscoveryV1().RESTClient(), Resource: "endpointslices", Dir: dir,
		OnChange: func(old, current *discoveryv1.EndpointSlice) { n.catalog.UpdateSlice(old, current); n.wake() },
	})
	n.policies = newPolicies(config.Client, dir, n.wake)
	n.ingress = ingress.New(ingress.Config{Client: config.Client, Events: config.Events, Catalog: n.catalog, Dir: dir, Node: n.Node})
	return n, nil
}

// Run keeps routes, rules and DNS current until ctx ends. It returns an error
// only if the node's network cannot be set up at all.
func (n *Network) Run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var parts sync.WaitGroup
	defer parts.Wait()
	defer cancel()
	for _, run := range []func(context.Context){n.nodes.Run, n.services.Run, n.slices.Run, n.policies.policies.Run} {
		parts.Go(func() { run(ctx) })
	}
	parts.Go(func() { n.policies.followPeers(ctx, n.wake) })
	if err := n.prepare(); err != nil {
		return err
	}
	defer n.closeListeners()
	// Rules made from half a copy would cut connections that the last run serves.
	if !await(ctx, n.nodes.Loaded(), n.services.Loaded(), n.slices.Loaded(), n.policies.policies.Loaded()) {
		return nil
	}
	for ready := false; ; {
		var retry <-chan time.Time
		switch err := n.sync(); {
		case errors.Is(err, errNoPodRange), errors.Is(err, errPeersUnknown):
		case err != nil && !ready && !errors.Is(err, errUnreachablePeer):
			return err
		default:
			if !ready {
				close(n.ready)
				parts.Go(func() { n.guardRules(ctx) })
				parts.Go(func() { n.ingress.Run(ctx) })
				ready = true
			}
			if err != nil {
				slog.Error("cannot update the node's network; trying again", "error", err)
				retry = time.After(retryPause)
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-n.changed:
		case <-retry:
		}
	}
}

// Ready is closed once pods can attach.
func (n *Network) Ready() <-chan struct{} { return n.ready }

// Node returns this node's Node, or nil if there is none. It is shared.
func (n *Network) Node() *corev1.Node {
	node, _ := n.nodes.Get("", n.config.NodeName)
	return node
}

// Services returns a namespace's Services, by name. They are shared.
func (n *Network) Services(namespace string) []*corev1.Service { return n.catalog.Services(namespace) }

// ClusterDNS is the name server for pods. It is invalid while the cluster has
// no kube-dns Service.
func (n *Network) ClusterDNS() netip.Addr {
	return append(n.catalog.Get(servicerules.DNSService).ClusterIPs(), netip.Addr{})[0]
}

func (n *Network) nodeChanged(old, current *corev1.Node) {
	if peerOf(old) != peerOf(current) {
		n.wake()
	}
	own := func(node *corev1.Node) bool { return node != nil && node.Name == n.config.NodeName }
	if (own(old) || own(current)) && (old == nil || current == nil || !maps.Equal(old.Labels, current.Labels)) {
		n.ingress.Wake()
	}
	if n.config.OnNodeChange != nil && (own(old) || own(current)) {
		n.config.OnNodeChange(current)
	}
}

func (n *Network) wake() {
	select {
	case n.changed <- struct{}{}:
	default:
	}
}
