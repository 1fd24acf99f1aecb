// Package firewall opens a host's own firewall as far as the cluster needs, and no further.
//
// Start at [Keeper] for a node, and at [Bridge] for the host of local nodes. Nothing
// is stored: what Skiff has added is known by its names, so it can always be mended
// and removed. It comes after the administrator's rules, which therefore hold. A host
// that turns no packet away gets no rule.
package firewall

import (
	"context"
	"errors"
	"log/slog"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"skiff/agent/network/servicerules"
	"skiff/internal/enclosure"
	"skiff/internal/iptables"
	"skiff/internal/ranges"
)

const retryPause = 2 * time.Second

// Port has its protocol in lower case.
type Port struct {
	Protocol string
	Number   uint16
}

// Needs is what a node must be able to receive. Node ports, host ports and cluster
// DNS are not among it: they are translated, and pass by the Service proxy's rules.
type Needs struct {
	Addresses ranges.Addresses
	PodRanges ranges.Prefixes
	// Peers are the other nodes' addresses.
	Peers []netip.Prefix
	// Routed says that the agent connects the pods itself.
	Routed bool
	// Public ports are for anyone, unless the administrator has a rule that opens
	// them. Internal ones are for the other nodes and this one's pods.
	Public, Internal []Port
}

func (n Needs) families() (families []ranges.Family) {
	for _, family := range []ranges.Family{ranges.IPv4, ranges.IPv6} {
		if n.Addresses.Of(family).IsValid() || n.PodRanges.Of(family).IsValid() {
			families = append(families, family)
		}
	}
	return families
}

// Keeper is safe for concurrent use.
type Keeper struct {
	mu    sync.Mutex
	needs Needs

	changed, tried chan struct{}
	chains         chains
}

// NewKeeper returns one that does nothing until Run.
func NewKeeper() *Keeper {
	return &Keeper{changed: make(chan struct{}, 1), tried: make(chan struct{}), chains: chains{}}
}

// Want does not block, and costs nothing unless the needs have changed or the
// firewall may have. The node's policy rules have to be in place already.
func (k *Keeper) Want(needs Needs, firewallChanged bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	if firewallChanged || !reflect.DeepEqual(needs, k.needs) {
		k.needs = needs
		notify(k.changed)
	}
}

// Tried is closed once the first needs have been met, or could not be.
func (k *Keeper) Tried() <-chan struct{} { return k.tried }

// Run meets the needs until ctx ends. What it has opened then stays open.
func (k *Keeper) Run(ctx context.Context) {
	tried := sync.OnceFunc(func() { close(k.tried) })
	repeat(ctx, k.changed, func(ctx context.Context) error {
		defer tried()
		k.mu.Lock()
		needs := k.needs
		k.mu.Unlock()
		return k.meet(ctx, needs)
	})
}

func (k *Keeper) meet(ctx context.Context, needs Needs) error {
	daemon, err := findFirewalld(ctx, enclosure.Host{})
	if daemon == nil {
		return errors.Join(err, k.chains.meet(needs, false))
	}
	defer daemon.close()
	// This comes first, since it returns only once a reload is over.
	z, err := daemon.zoning(needs.Addresses[0])
	if err != nil {
		return err
	}
	// That may have taken the policies along. Pods stay shut off until they are back.
	if forward, err := list(needs.PodRanges.Families()[0], "FORWARD"); err != nil || !forward.jumpsTo(servicerules.Prefix+forward.name) {
		return err
	}
	if err := k.chains.meet(needs, true); err != nil {
		return err
	}
	return daemon.change(nodeOwner, z.present, z.plan(needs))
}

// Remove takes away all that a node's Keeper has added. None may be running.
func Remove(ctx context.Context) error { return remove(ctx, nodeOwner, prefix) }

func remove(ctx context.Context, o owner, chainPrefix string) error {
	daemon, err := findFirewalld(ctx, enclosure.Host{})
	if daemon != nil {
		defer daemon.close()
		err = daemon.forget(o)
	}
	return errors.Join(err, iptables.RemoveAll(chainPrefix))
}

func notify(changed chan<- struct{}) {
	select {
	case changed <- struct{}{}:
	default:
	}
}

// repeat calls open after each notice, and until it succeeds. It logs each failure once.
func repeat(ctx context.Context, changed <-chan struct{}, open func(context.Context) error) {
	var retry <-chan time.Time
	for said := ""; ; {
		select {
		case <-ctx.Done():
			return
		case <-changed:
		case <-retry:
		}
		err := open(ctx)
		if err == nil || ctx.Err() != nil {
			said, retry = "", nil
			continue
		}
		if err.Error() != said {
			slog.Warn("cannot open the host's firewall for the cluster; still trying", "error", err)
		}
		said, retry = err.Error(), time.After(retryPause)
	}
}

func within(family ranges.Family, prefixes []netip.Prefix) []netip.Prefix {
	return slices.DeleteFunc(slices.Clone(prefixes), func(prefix netip.Prefix) bool { return ranges.FamilyOf(prefix.Addr()) != family })
}
