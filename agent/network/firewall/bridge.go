package firewall

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"net/netip"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"

	"skiff/internal/datadir"
	"skiff/internal/enclosure"
	"skiff/internal/iptables"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

const (
	// BridgePrefix starts the name of every local cluster's bridge.
	BridgePrefix = "skb"
	// HostLock is shared by everything that shares the host's links, and leaves no file.
	HostLock = "/proc/thread-self/ns/net"
)

// Bridge lets the local nodes on one of the host's bridges reach each other and the
// outside. It is not safe for concurrent use.
type Bridge struct {
	Name string
	Host enclosure.Host

	rulesets map[ranges.Family]*iptables.Ruleset
}

func (b *Bridge) chainPrefix() string { return strings.ToUpper(b.Name) + "-" }

// owner has a priority of its own, so that each cluster knows its rules.
func (b *Bridge) owner() owner {
	return owner{priority: 16000 + 2*int(crc32.ChecksumIEEE([]byte(b.Name))%8000), links: []string{b.Name}}
}

// Open puts in place whatever is missing.
func (b *Bridge) Open(ctx context.Context) error {
	var senders []netip.Prefix
	err := b.Host.InNetwork(func() error {
		lock, err := datadir.Lock(HostLock)
		if err != nil {
			return err
		}
		if senders, err = b.ranges(); err == nil {
			err = b.writeChains(senders)
		}
		return errors.Join(err, lock.Close())
	})
	if err != nil {
		return err
	}
	daemon, err := findFirewalld(ctx, b.Host)
	if daemon == nil {
		return err
	}
	defer daemon.close()
	wanted := entries{{trusted, link, b.Name}}
	for _, nodes := range senders {
		wanted = append(wanted, b.owner().confine(nodes)...)
	}
	present, err := daemon.runtime()
	if err != nil {
		return err
	}
	return daemon.change(b.owner(), present, wanted)
}

func (b *Bridge) ranges() (found []netip.Prefix, err error) {
	bridge, err := netlink.LinkByName(b.Name)
	if err != nil {
		return nil, fmt.Errorf("find the bridge %s: %w", b.Name, err)
	}
	addresses, err := links.Addresses(bridge)
	for _, address := range addresses {
		if held := links.PrefixOf(address.IPNet); held.Addr().IsGlobalUnicast() {
			found = append(found, held.Masked())
		}
	}
	return found, err
}

func (b *Bridge) writeChains(senders []netip.Prefix) (err error) {
	if b.rulesets == nil {
		b.rulesets = map[ranges.Family]*iptables.Ruleset{}
	}
	for _, nodes := range senders {
		family := ranges.FamilyOf(nodes.Addr())
		if known := b.rulesets[family]; known == nil {
			b.rulesets[family] = &iptables.Ruleset{Prefix: b.chainPrefix(), Family: family}
		} else if _, err := known.Verify(); err != nil {
			return err
		}
		err = errors.Join(err, b.rulesets[family].Sync(iptables.Rules{
			{Table: "nat", Name: b.chainPrefix() + "POSTROUTING"}: {fmt.Sprintf("-s %s ! -o %s -j MASQUERADE", nodes, b.Name)},
			{Table: "filter", Name: b.chainPrefix() + "FORWARD"}: {
				"-i " + b.Name + " -j ACCEPT",
				"-o " + b.Name + " -m conntrack --ctstate ESTABLISHED,RELATED,DNAT -j ACCEPT",
				// The host's neighbours must not reach the nodes by routing through it.
				"-o " + b.Name + " ! -i " + BridgePrefix + "+ -j DROP",
			},
		}))
	}
	return err
}

// Keep opens it again after each change to the host's rules, until ctx ends.
func (b *Bridge) Keep(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	var opener sync.WaitGroup
	defer opener.Wait()
	defer cancel()
	// Not in the follower's own time, which rests the longer for each wait for firewalld.
	changed := make(chan struct{}, 1)
	opener.Go(func() { repeat(ctx, changed, b.Open) })
	return b.Host.InNetwork(func() error {
		return iptables.Changes.Follow(ctx, func() error { notify(changed); return nil })
	})
}

// Close undoes Open. Nothing may be keeping it open.
func (b *Bridge) Close(ctx context.Context) error {
	return remove(ctx, b.owner(), b.chainPrefix())
}
