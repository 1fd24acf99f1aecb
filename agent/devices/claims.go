package devices

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	pluginapi "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"skiff/internal/datadir"
)

const pluginTimeout = 30 * time.Second

// ledger is kept on disk. It is never changed, only replaced.
type ledger struct {
	// Resources have had a plugin, so a container that asks for one waits for it.
	Resources []corev1.ResourceName `json:"resources"`
	Claims    []claim               `json:"claims"`
}

type claim struct {
	Holder
	Resource corev1.ResourceName `json:"resource"`
	IDs      []string            `json:"ids"`
}

// Holder is a container.
type Holder struct {
	PodUID    string `json:"podUID"`
	Container string `json:"container"`
	// Brief is set for one that ends before the next starts, which can then have its devices.
	Brief bool `json:"brief,omitempty"`
}

func (m *Manager) load() error {
	if err := datadir.RemoveDrafts(filepath.Dir(m.ledgerPath), filepath.Base(m.ledgerPath)); err != nil {
		return err
	}
	text, err := os.ReadFile(m.ledgerPath)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return json.Unmarshal(text, &m.ledger)
}

// save replaces the ledger. The caller holds claiming.
func (m *Manager) save(next ledger) error {
	text, err := json.Marshal(next)
	if err == nil {
		err = datadir.WriteFile(m.ledgerPath, text)
	}
	if err == nil {
		m.mu.Lock()
		m.ledger = next
		m.mu.Unlock()
	}
	return err
}

func (m *Manager) add(name corev1.ResourceName, p *plugin) error {
	m.claiming.Lock()
	defer m.claiming.Unlock()
	if !slices.Contains(m.ledger.Resources, name) {
		if err := m.save(ledger{append(slices.Clone(m.ledger.Resources), name), m.ledger.Claims}); err != nil {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if old := m.plugins[name]; old != nil {
		old.stop()
	}
	m.plugins[name] = p
	return nil
}

// Claim gives a container the devices in its limits, and adds to its
// configuration what their plugins ask for. Its own variables and mounts win.
func (m *Manager) Claim(ctx context.Context, holder Holder, limits corev1.ResourceList, config *runtimeapi.ContainerConfig) error {
	m.mu.Lock()
	managed := m.ledger.Resources
	m.mu.Unlock()
	for _, name := range managed {
		if count := limits[name]; count.Sign() > 0 {
			needs, err := m.claim(ctx, holder, name, int(count.Value()))
			if err != nil {
				return fmt.Errorf("allocate %s: %w", name, err)
			}
			equip(config, needs)
		}
	}
	return nil
}

func (m *Manager) claim(ctx context.Context, holder Holder, name corev1.ResourceName, count int) (*pluginapi.ContainerAllocateResponse, error) {
	m.claiming.Lock()
	defer m.claiming.Unlock()
	ctx, cancel := context.WithTimeout(ctx, pluginTimeout)
	defer cancel()
	m.mu.Lock()
	p, healthy := m.plugins[name], m.healthy(name)
	m.mu.Unlock()
	ids, free, inherited := m.ledger.available(holder, name, healthy)
	if ids == nil {
		if len(free) < count {
			return nil, fmt.Errorf("%d requested, and %d are healthy and free", count, len(free))
		}
		var err error
		if ids, err = p.choose(ctx, free, min(inherited, count), count); err != nil {
			return nil, err
		}
		if err := m.save(ledger{m.ledger.Resources, append(slices.Clone(m.ledger.Claims), claim{holder, name, ids})}); err != nil {
			return nil, err
		}
	} else if slices.ContainsFunc(ids, func(id string) bool { return !slices.Contains(healthy, id) }) {
		return nil, fmt.Errorf("the container's devices %v are not all healthy", ids)
	}
	answer, err := p.Allocate(ctx, &pluginapi.AllocateRequest{ContainerRequests: []*pluginapi.ContainerAllocateRequest{{DevicesIds: ids}}})
	switch {
	case err != nil:
		return nil, err
	case len(answer.ContainerResponses) != 1:
		return nil, errors.New("the plugin did not answer for the container")
	case p.options.PreStartRequired:
		_, err = p.PreStartContainer(ctx, &pluginapi.PreStartContainerRequest{DevicesIds: ids})
	}
	return answer.ContainerResponses[0], err
}

// available returns the devices that the holder has already, and those that it
// could have. Of these, the first so many come from its pod's brief containers.
func (l ledger) available(holder Holder, name corev1.ResourceName, healthy []string) (own, free []string, inherited int) {
	taken, passedOn := map[string]bool{}, map[string]bool{}
	for _, c := range l.Claims {
		if c.Resource != name {
			continue
		}
		if c.Holder == holder {
			own = c.IDs
		}
		for _, id := range c.IDs {
			if c.PodUID == holder.PodUID && c.Brief {
				passedOn[id] = true
			} else {
				taken[id] = true
			}
		}
	}
	for _, id := range healthy {
		switch {
		case taken[id]:
		case passedOn[id]:
			free, inherited = slices.Insert(free, 0, id), inherited+1
		default:
			free = append(free, id)
		}
	}
	return own, free, inherited
}

// choose picks count of the free devices, which must include the first so many.
func (p *plugin) choose(ctx context.Context, free []string, required, count int) ([]string, error) {
	chosen := slices.Clone(free[:required])
	var preferred []string
	if p.options.GetPreferredAllocationAvailable {
		answer, err := p.GetPreferredAllocation(ctx, &pluginapi.PreferredAllocationRequest{ContainerRequests: []*pluginapi.ContainerPreferredAllocationRequest{
			{AvailableDeviceIDs: free, MustIncludeDeviceIDs: chosen, AllocationSize: int32(count)},
		}})
		if err != nil {
			return nil, err
		}
		for _, response := range answer.ContainerResponses {
			preferred = response.DeviceIDs
		}
	}
	for _, id := range slices.Concat(preferred, free) {
		if len(chosen) < count && slices.Contains(free, id) && !slices.Contains(chosen, id) {
			chosen = append(chosen, id)
		}
	}
	return chosen, nil
}

func equip(config *runtimeapi.ContainerConfig, needs *pluginapi.ContainerAllocateResponse) {
	for _, key := range slices.Sorted(maps.Keys(needs.Envs)) {
		config.Envs = slices.Insert(config.Envs, 0, &runtimeapi.KeyValue{Key: key, Value: []byte(needs.Envs[key])})
	}
	for _, mount := range needs.Mounts {
		config.Mounts = slices.Insert(config.Mounts, 0, &runtimeapi.Mount{HostPath: mount.HostPath, ContainerPath: mount.ContainerPath, Readonly: mount.ReadOnly})
	}
	for key, value := range needs.Annotations {
		config.Annotations[key] = cmp.Or(config.Annotations[key], value)
	}
	for _, device := range needs.CdiDevices {
		config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: device.Name})
	}
	for _, device := range needs.Devices {
		config.Devices = append(config.Devices, &runtimeapi.Device{HostPath: device.HostPath, ContainerPath: device.ContainerPath, Permissions: device.Permissions})
	}
}

// Release frees a pod's devices.
func (m *Manager) Release(podUID string) error {
	its := func(c claim) bool { return c.PodUID == podUID }
	m.mu.Lock()
	holds := slices.ContainsFunc(m.ledger.Claims, its)
	m.mu.Unlock()
	if !holds {
		return nil // and a slow plugin does not hold this pod up
	}
	m.claiming.Lock()
	defer m.claiming.Unlock()
	return m.save(ledger{m.ledger.Resources, slices.DeleteFunc(slices.Clone(m.ledger.Claims), its)})
}

// Manages reports whether a resource has, or has had, a plugin.
func (m *Manager) Manages(name corev1.ResourceName) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Contains(m.ledger.Resources, name)
}

// Health tells how a pod's devices are, by container name.
func (m *Manager) Health(podUID string) map[string][]corev1.ResourceStatus {
	m.mu.Lock()
	defer m.mu.Unlock()
	all := map[string][]corev1.ResourceStatus{}
	for _, c := range m.ledger.Claims {
		if c.PodUID != podUID {
			continue
		}
		status := corev1.ResourceStatus{Name: c.Resource}
		for _, id := range c.IDs {
			status.Resources = append(status.Resources, corev1.ResourceHealth{ResourceID: corev1.ResourceID(id), Health: m.plugins[c.Resource].healthOf(id)})
		}
		all[c.Container] = append(all[c.Container], status)
	}
	return all
}

func (p *plugin) healthOf(id string) corev1.ResourceHealthStatus {
	if p != nil {
		for _, device := range p.devices {
			if device.ID == id && device.Health == pluginapi.Healthy {
				return corev1.ResourceHealthStatusHealthy
			} else if device.ID == id {
				return corev1.ResourceHealthStatusUnhealthy
			}
		}
	}
	return corev1.ResourceHealthStatusUnknown
}
