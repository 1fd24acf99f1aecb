package network

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"skiff/agent/network/netpolicy"
	"skiff/agent/network/servicerules"
	"skiff/internal/datadir"
)

const leaseSuffix = ".json"

// lease is a pod's place on the node's network. Its JSON is kept until a reboot.
type lease struct {
	Address netip.Addr `json:"address"`
	// Link is the node's end of the pod's veth.
	Link      string                  `json:"link"`
	HostPorts []servicerules.HostPort `json:"hostPorts,omitempty"`
}

// pool is where new pods' addresses come from.
type pool struct {
	addresses netip.Prefix
	mtu       int
}

// leases is safe for concurrent use.
type leases struct {
	dir string

	mu    sync.Mutex
	pool  pool
	byPod map[string]lease
	// last is the newest address. The next follows it, so that a freed one rests
	// while other nodes may still send its former pod's traffic there.
	last netip.Addr
}

func openLeases(dir string) (*leases, error) {
	if err := errors.Join(os.MkdirAll(dir, 0o700), datadir.RemoveDrafts(dir, "*"+leaseSuffix)); err != nil {
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	l := &leases{dir: dir, byPod: map[string]lease{}}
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
		if l.last.Less(found.Address) {
			l.last = found.Address
		}
	}
	return l, err
}

func (l *leases) setPool(pool pool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.pool = pool
}

// take records a pod's lease. It has an address from the pool, the same each time.
func (l *leases) take(podUID string, describe func(*lease)) (lease, pool, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	held := l.byPod[podUID]
	if !l.pool.addresses.Contains(held.Address) {
		address, err := l.nextFree()
		if err != nil {
			return lease{}, pool{}, err
		}
		held.Address, l.last = address, address
	}
	describe(&held)
	data, err := json.Marshal(held)
	if err == nil {
		err = datadir.WriteFile(filepath.Join(l.dir, podUID+leaseSuffix), data)
	}
	if err != nil {
		return lease{}, pool{}, fmt.Errorf("record the pod's address: %w", err)
	}
	l.byPod[podUID] = held
	return held, l.pool, nil
}

func (l *leases) nextFree() (netip.Addr, error) {
	addresses := l.pool.addresses
	if !addresses.IsValid() {
		return netip.Addr{}, errNoPodRange
	}
	used := map[netip.Addr]bool{addresses.Addr(): true, gatewayOf(addresses): true}
	for _, held := range l.byPod {
		used[held.Address] = true
	}
	for _, start := range []netip.Addr{l.last.Next(), addresses.Addr()} {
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

// attachments are by pod UID.
func (l *leases) attachments() map[string]netpolicy.Local {
	l.mu.Lock()
	defer l.mu.Unlock()
	attached := map[string]netpolicy.Local{}
	for uid, held := range l.byPod {
		attached[uid] = netpolicy.Local{Address: held.Address, Link: held.Link}
	}
	return attached
}

func (l *leases) hostPorts() []servicerules.HostPort {
	l.mu.Lock()
	defer l.mu.Unlock()
	var ports []servicerules.HostPort
	for _, held := range l.byPod {
		ports = append(ports, held.HostPorts...)
	}
	return ports
}
