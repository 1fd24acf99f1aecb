// Package network connects a node's pods to each other, to other nodes, to
// Services and to the outside.
//
// Start at [New] and [Network.Run]. Each pod has a routed veth. Links, routes and
// rules stay when the agent exits, and a later Run takes them over.
package network

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"skiff/agent/mirror"
	"skiff/agent/network/catalog"
	"skiff/agent/network/clusterdns"
	"skiff/agent/network/delegate"
	"skiff/agent/network/firewall"
	"skiff/agent/network/healthcheck"
	"skiff/agent/network/ingress"
	"skiff/agent/network/servicerules"
	"skiff/internal/enclosure"
	"skiff/internal/ranges"
)

// ClusterDomain is the DNS domain of the cluster's Services.
const ClusterDomain = clusterdns.Domain

const retryPause = time.Second

// Config is what a Network needs.
type Config struct {
	Client   kubernetes.Interface
	Events   record.EventRecorder
	NodeName string
	// NodeAddresses are what Locate said at the start. When it says otherwise, Run returns [links.ErrMoved].
	NodeAddresses ranges.Addresses
	Locate        func() (ranges.Addresses, error)
	// Delegated leaves pods' links, routes, host ports and policies to a CNI plugin.
	Delegated bool
	// InCloud has the node answer a load balancer's health checks. It routes nothing directly,
	// since a cloud drops packets from addresses that it has not given the machine.
	InCloud bool
	// CloudRoutes says that the cloud knows the way to each node's pods.
	CloudRoutes bool
	// GuardMetadata keeps pods from the cloud's metadata server.
	GuardMetadata bool
	// Plugins are those that Attach then calls.
	Plugins delegate.Dirs
	// Server is the master's URL, and ToolsPort that of the node API, or zero.
	Server    string
	ToolsPort int
	// LeaveFirewall keeps the agent from opening the machine's.
	LeaveFirewall bool
	// Host is the real machine. HostBridge, if set, is the bridge there that this node keeps open.
	Host       enclosure.Host
	HostBridge string
	// Metrics may be nil.
	Metrics prometheus.Registerer
	// DataDir lasts, and RunDir lasts until a reboot. Each gets a folder "network".
	DataDir, RunDir string
	// OnNodeChange, if set, is called after each change to this node's Node,
	// with nil when it has been deleted. It must not block.
	OnNodeChange func(*corev1.Node)
	// OnNoRange is told why, while the network is not Ready for lack of a pod range.
	OnNoRange func(why string)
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
	dns      *clusterdns.Server
	firewall *firewall.Keeper

	plugins *delegate.Plugins

	addresses atomic.Pointer[ranges.Addresses]
	// relays are where pods reach the host's resolvers.
	relays       atomic.Pointer[ranges.Addresses]
	peersChanged atomic.Bool
	// slicesRevision is stored once the catalog reflects it.
	slicesRevision atomic.Uint64
	progress       progress
	alone          sync.Once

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
	n.addresses.Store(&config.NodeAddresses)
	n.progress.served = map[types.UID]bool{}
	if n.plugins, err = delegate.Open(config.Plugins, filepath.Join(config.DataDir, "cni")); err != nil {
		return nil, err
	}
	dir, core := filepath.Join(config.DataDir, "network"), config.Client.CoreV1().RESTClient()
	n.nodes = mirror.New(mirror.Options[*corev1.Node]{Client: core, Resource: "nodes", Dir: dir, OnChange: n.nodeChanged})
	n.services = mirror.New(mirror.Options[*corev1.Service]{
		Client: core, Resource: "services", Dir: dir,
		OnChange: func(old, current *corev1.Service) { n.catalog.UpdateService(old, current); n.wake() },
	})
	n.slices = mirror.New(mirror.Options[*discoveryv1.EndpointSlice]{
		Client: config.Client.DiscoveryV1().RESTClient(), Resource: "endpointslices", Dir: dir,
		OnChange:   func(old, current *discoveryv1.EndpointSlice) { n.catalog.UpdateSlice(old, current) },
		OnRevision: func(revision uint64) { n.slicesRevision.Store(revision); n.wake() },
	})
	n.policies = newPolicies(config.Client, dir, n.wake)
	n.ingress = ingress.New(ingress.Config{Client: config.Client, Events: config.Events, Catalog: n.catalog, Dir: dir, Node: n.Node, OnServing: n.wake})
	n.dns = clusterdns.New(clusterdns.Config{Catalog: n.catalog, Service: servicerules.DNSService, Client: core, Dir: dir, Host: config.Host, Metrics: config.Metrics})
	n.firewall = firewall.NewKeeper()
	return n, nil
}

// Run keeps routes, rules and DNS current until ctx ends. It returns an error only
// if the node's network cannot be set up at all, or its address has changed.
func (n *Network) Run(ctx context.Context) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	var parts sync.WaitGroup
	var moved error
	defer func() {
		cancel()
		parts.Wait()
		err = cmp.Or(moved, err)
	}()
	needed, runs := []<-chan struct{}{n.nodes.Loaded(), n.services.Loaded(), n.slices.Loaded()}, []func(context.Context){n.nodes.Run, n.services.Run, n.slices.Run, n.plugins.Tidy, n.dns.Run}
	if !n.config.Delegated {
		needed, runs = append(needed, n.policies.policies.Loaded()), append(runs, n.policies.policies.Run, func(ctx context.Context) { n.policies.followPeers(ctx, n.wake) })
	}
	for _, run := range runs {
		parts.Go(func() { run(ctx) })
	}
	parts.Go(func() { moved = n.guardLinks(ctx); cancel() })
	if err := n.prepare(); err != nil {
		return err
	}
	defer n.closeListeners()
	// Rules made from half a copy would cut connections that the last run serves.
	if !await(ctx, needed...) {
		return nil
	}
	for ready := false; ; {
		var retry <-chan time.Time
		switch err := n.sync(); {
		case errors.Is(err, errNoPodRange):
			if n.Node() != nil {
				n.config.OnNoRange(err.Error())
			}
		case errors.Is(err, errPeersUnknown):
		case err != nil && !ready && !errors.Is(err, errUnreachablePeer):
			return err
		default:
			if !ready {
				n.keepFirewall(ctx, parts.Go)
				close(n.ready)
				parts.Go(func() { n.guardRules(ctx) })
				parts.Go(func() { n.ingress.Run(ctx) })
				if n.config.InCloud {
					parts.Go(func() { healthcheck.ServeNode(ctx) })
				}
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

// FollowPlugin tells onFault why the CNI plugin cannot connect pods, and "" when it can, until ctx ends.
func (n *Network) FollowPlugin(ctx context.Context, onFault func(string)) {
	n.plugins.Follow(ctx, onFault)
}

func (n *Network) nodeChanged(old, current *corev1.Node) {
	own := cmp.Or(current, old).Name == n.config.NodeName
	if own && current != nil && peerOf(old).podRanges != peerOf(current).podRanges {
		n.addresses.Store(new(n.addressesFor(current)))
	}
	if peerOf(old) != peerOf(current) {
		n.peersChanged.Store(true)
		n.wake()
	}
	if own && (old == nil || current == nil || !maps.Equal(old.Labels, current.Labels)) {
		n.ingress.Wake()
		n.wake()
	}
	if own && n.config.OnNodeChange != nil {
		n.config.OnNodeChange(current)
	}
}

func (n *Network) wake() {
	select {
	case n.changed <- struct{}{}:
	default:
	}
}
