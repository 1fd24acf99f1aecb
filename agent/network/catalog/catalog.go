// Package catalog joins Services to their EndpointSlices, for the Service proxy
// and cluster DNS to share.
package catalog

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Key names a Service.
type Key = types.NamespacedName

// Entry is a Service and its slices of addresses. It never changes once handed out.
type Entry struct {
	// Service is nil when there is no such Service.
	Service *corev1.Service
	Slices  []*discoveryv1.EndpointSlice
}

// Catalog is safe for concurrent use.
type Catalog struct {
	mu         sync.RWMutex
	namespaces map[string]map[string]Entry
	// named lists, for each address that has a DNS name, the Services that give it one.
	named   map[netip.Addr][]Key
	changed map[Key]bool
}

// New returns an empty catalog.
func New() *Catalog {
	return &Catalog{namespaces: map[string]map[string]Entry{}, named: map[netip.Addr][]Key{}, changed: map[Key]bool{}}
}

// UpdateService records an addition (old is nil), a change or a deletion (current is nil).
func (c *Catalog) UpdateService(old, current *corev1.Service) {
	either := cmp.Or(current, old)
	c.edit(Key{Namespace: either.Namespace, Name: either.Name}, func(entry *Entry) { entry.Service = current })
}

// UpdateSlice is UpdateService for an EndpointSlice.
func (c *Catalog) UpdateSlice(old, current *discoveryv1.EndpointSlice) {
	oldKey, key := serviceOf(old), serviceOf(current)
	withoutOld := func(entry *Entry) {
		entry.Slices = slices.DeleteFunc(slices.Clone(entry.Slices), func(slice *discoveryv1.EndpointSlice) bool {
			return old != nil && slice.Name == old.Name
		})
	}
	if oldKey.Name != "" && oldKey != key {
		c.edit(oldKey, withoutOld)
	}
	if key.Name != "" {
		c.edit(key, func(entry *Entry) {
			withoutOld(entry)
			entry.Slices = append(entry.Slices, current)
		})
	}
}

func serviceOf(slice *discoveryv1.EndpointSlice) Key {
	if slice == nil || slice.AddressType == discoveryv1.AddressTypeFQDN {
		return Key{}
	}
	return Key{Namespace: slice.Namespace, Name: slice.Labels[discoveryv1.LabelServiceName]}
}

func (c *Catalog) edit(key Key, change func(*Entry)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	entries := c.namespaces[key.Namespace]
	if entries == nil {
		entries = map[string]Entry{}
		c.namespaces[key.Namespace] = entries
	}
	entry := entries[key.Name]
	for _, address := range entry.namedAddresses() {
		c.named[address] = slices.DeleteFunc(c.named[address], func(other Key) bool { return other == key })
		if len(c.named[address]) == 0 {
			delete(c.named, address)
		}
	}
	change(&entry)
	for _, address := range entry.namedAddresses() {
		if !slices.Contains(c.named[address], key) {
			c.named[address] = append(c.named[address], key)
		}
	}
	entries[key.Name] = entry
	if entry.Service == nil && len(entry.Slices) == 0 {
		delete(entries, key.Name)
	}
	if len(entries) == 0 {
		delete(c.namespaces, key.Namespace)
	}
	c.changed[key] = true
}

// Get returns the entry for a Service.
func (c *Catalog) Get(key Key) Entry {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.namespaces[key.Namespace][key.Name]
}

// Keys names every Service.
func (c *Catalog) Keys() (keys []Key) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	for namespace, entries := range c.namespaces {
		for name := range entries {
			keys = append(keys, Key{Namespace: namespace, Name: name})
		}
	}
	return keys
}

// HasNamespace reports whether anything is known in the namespace.
func (c *Catalog) HasNamespace(namespace string) bool {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.namespaces[namespace] != nil
}

// Services returns a namespace's Services, by name.
func (c *Catalog) Services(namespace string) []*corev1.Service {
	c.mu.RLock()
	defer c.mu.RUnlock()
	var services []*corev1.Service
	for _, name := range slices.Sorted(maps.Keys(c.namespaces[namespace])) {
		if service := c.namespaces[namespace][name].Service; service != nil {
			services = append(services, service)
		}
	}
	return services
}

// Naming returns the Services that may give the address a DNS name.
func (c *Catalog) Naming(address netip.Addr) []Key {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Clone(c.named[address])
}

// TakeChanged returns the Services that changed since it was last called.
func (c *Catalog) TakeChanged() []Key {
	c.mu.Lock()
	defer c.mu.Unlock()
	keys := slices.Collect(maps.Keys(c.changed))
	c.changed = map[Key]bool{}
	return keys
}
