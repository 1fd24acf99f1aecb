package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"skiff/agent/network/servicerules"
	"skiff/internal/datadir"
	"skiff/internal/ranges"
)

const leaseSuffix = ".json"

// lease is a pod's place on the node's network. Its JSON is kept until a reboot.
type lease struct {
	Addresses ranges.Addresses `json:"address"`
	// Link is the node's end of the pod's veth, and empty if a CNI plugin has connected the pod.
	Link string `json:"link"`
	// Namespace is the path of the pod's network namespace, if it is known.
	Namespace string                  `json:"namespace,omitempty"`
	HostPorts []servicerules.HostPort `json:"hostPorts,omitempty"`
}

// pool is where new pods' addresses come from.
type pool struct {
	ranges ranges.Prefixes
	// mtu is that of the narrowest path to another node's pods.
	mtu int
}

// leases is safe for concurrent use.
type leases struct {
	dir string

	mu    sync.Mutex
	pool  pool
	byPod map[string]lease
	// last is the newest address of each family. The next follows it, so that a freed one rests
	// while other nodes may still send its former pod's traffic there.
	last map[ranges.Family]netip.Addr
}

func openLeases(dir string) (*leases, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), datadir.RemoveDrafts(dir, "*"+leaseSuffix)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	l := &leases{dir: dir, byPod: map[string]lease{}, last: map[ranges.Family]netip.Addr{}}
	for _, entry := range entries {
		name := entry.Name()
		if filepath.Ext(name) != leaseSuffix {
			continue
		}
		var found lease
		data, err := os.ReadFile(filepath.Join(dir, name))
		if err == nil {
			err = json.Unmarshal(data, &found)
		}
		if err != nil {
			return nil, fmt.Errorf("read pod address %s: %w", filepath.Join(dir, name), err)
		}
		l.byPod[name[:len(name)-len(leaseSuffix)]] = found
		for _, address := range found.Addresses.All() {
			if family := ranges.FamilyOf(address); l.last[family].Less(address) {
				l.last[family] = address
			}
		}
	}
	return l, err
}

func (l *leases) setPool(pool pool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pool = pool
}

// take records a pod's lease. It has an address from each of the pool's ranges, the same each time.
func (l *leases) take(podUID string, describe func(*lease)) (lease, pool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.pool.ranges.IsValid() {
		return lease{}, pool{}, errNoPodRange
	}
	held, before := l.byPod[podUID], l.byPod[podUID].Addresses
	held.Addresses = ranges.Addresses{}
	for _, podRange := range l.pool.ranges.All() {
		family := ranges.FamilyOf(podRange.Addr())
		address := before.Of(family)
		if !podRange.Contains(address) {
			var err error
			if address, err = l.nextFree(podRange, l.last[family]); err != nil {
				return lease{}, pool{}, err
			}
			l.last[family] = address
		}
		held.Addresses = held.Addresses.With(address)
	}
	describe(&held)
	return held, l.pool, l.write(podUID, held)
}

// adopt records addresses that a CNI plugin has given.
func (l *leases) adopt(podUID string, held lease) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.write(podUID, held)
}

func (l *leases) write(podUID string, held lease) error {
	data, err := json.Marshal(held)
	if err == nil {
		err = datadir.WriteFile(filepath.Join(l.dir, podUID+leaseSuffix), data)
	}
	if err != nil {
		return fmt.Errorf("record the pod's address: %w", err)
	}
	l.byPod[podUID] = held
	return nil
}

func (l *leases) nextFree(addresses netip.Prefix, last netip.Addr) (netip.Addr, error) {
	used := map[netip.Addr]bool{addresses.Addr(): true, gatewayOf(addresses): true}
	for _, held := range l.byPod {
		used[held.Addresses.Of(ranges.FamilyOf(addresses.Addr()))] = true
	}
	for _, start := range []netip.Addr{last.Next(), addresses.Addr()} {
		// The last address is left out: programs take it for a broadcast.
		for address := start; addresses.Contains(address) && addresses.Contains(address.Next()); address = address.Next() {
			if !used[address] {
				return address, nil
			}
		}
	}
	return netip.Addr{}, fmt.Errorf("every address in the node's pod range %s is in use", addresses)
}

// release returns the lease that it ended, which is zero if there was none.
func (l *leases) release(podUID string) (lease, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held, found := l.byPod[podUID]
	if !found {
		return lease{}, nil
	}
	if err := os.Remove(filepath.Join(l.dir, podUID+leaseSuffix)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return lease{}, err
	}
	delete(l.byPod, podUID)
	return held, nil
}

func (l *leases) of(podUID string) lease {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.byPod[podUID]
}

// all are by pod UID.
func (l *leases) all() map[string]lease {
	l.mu.Lock()
	defer l.mu.Unlock()
	return maps.Clone(l.byPod)
}

func (l *leases) holds(address netip.Addr) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, held := range l.byPod {
		if held.Addresses.Has(address) {
			return true
		}
	}
	return false
}
