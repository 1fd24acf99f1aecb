// Package delegate has CNI plugins connect the built-in runtime's pods.
//
// Start at [Plugins.Add]. Each attachment is on disk before a plugin hears of it and
// until one has undone it, so no crash or reboot leaks an address from its books.
package delegate

import (
	"context"
	"crypto/rand"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/internal/datadir"
	"skiff/internal/links"
	"skiff/internal/ranges"
)

const (
	podLink = "eth0"
	suffix  = ".json"

	addPatience, deletePatience = 2 * time.Minute, 15 * time.Second
	retryPause                  = 10 * time.Second
)

// Dirs hold the plugins and their configuration.
type Dirs struct {
	Programs []string
	Config   string
}

// attachment is kept as JSON, under its ID.
type attachment struct {
	PodUID string `json:"podUID"`
	// Network is the configuration that it was made with.
	Network json.RawMessage    `json:"network"`
	Call    libcni.RuntimeConf `json:"call"`
}

// Plugins is safe for concurrent use.
type Plugins struct {
	dirs Dirs
	dir  string
	cni  *libcni.CNIConfig

	mu    sync.Mutex
	byPod map[string]attachment
	// leftovers belong to no pod, and wait for their plugin to undo them.
	leftovers []attachment
	untidy    chan struct{}
}

// Open reads the attachments that earlier runs have left in dir.
func Open(dirs Dirs, dir string) (*Plugins, error) {
	p := &Plugins{dirs: dirs, dir: dir, cni: libcni.NewCNIConfigWithCacheDir(dirs.Programs, dir, nil), byPod: map[string]attachment{}, untidy: make(chan struct{}, 1)}
	entries, err := os.ReadDir(dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, entry := range entries {
		if filepath.Ext(entry.Name()) != suffix {
			continue
		}
		var found attachment
		data, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		if err == nil {
			err = json.Unmarshal(data, &found)
		}
		if err != nil {
			return nil, fmt.Errorf("read CNI attachment %s: %w", filepath.Join(dir, entry.Name()), err)
		}
		if found.PodUID == "" {
			p.leftovers = append(p.leftovers, found)
		} else {
			p.byPod[found.PodUID] = found
		}
	}
	return p, nil
}

// Add connects the network namespace at netnsPath, and returns the addresses that the pod was given.
func (p *Plugins) Add(sandbox *runtimeapi.PodSandboxConfig, netnsPath string) (given ranges.Addresses, err error) {
	network, err := p.network()
	if err != nil {
		return given, err
	}
	capabilities, err := capabilitiesOf(sandbox)
	if err != nil {
		return given, err
	}
	pod, random := sandbox.Metadata, make([]byte, 32)
	_, _ = rand.Read(random) // it cannot fail
	id := hex.EncodeToString(random)
	p.Delete(pod.Uid)
	made := attachment{pod.Uid, network.Bytes, libcni.RuntimeConf{ContainerID: id, NetNS: netnsPath, IfName: podLink, CapabilityArgs: capabilities, Args: [][2]string{
		{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", pod.Namespace}, {"K8S_POD_NAME", pod.Name}, {"K8S_POD_INFRA_CONTAINER_ID", id}, {"K8S_POD_UID", pod.Uid},
	}}}
	if err := p.write(made); err != nil {
		return given, err
	}
	p.mu.Lock()
	p.byPod[pod.Uid] = made
	p.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), addPatience)
	defer cancel()
	answer, err := p.cni.AddNetworkList(ctx, network, &made.Call)
	if err != nil {
		return given, err
	}
	result, err := current.GetResult(answer)
	if err != nil {
		return given, err
	}
	for _, address := range result.IPs {
		if i := address.Interface; i == nil || *i < 0 || *i >= len(result.Interfaces) || result.Interfaces[*i].Name == podLink {
			given = given.With(links.AddressOf(address.Address.IP))
		}
	}
	if !given.IsValid() {
		err = fmt.Errorf("the CNI network %q gave the pod no address", network.Name)
	}
	return given, err
}

func (p *Plugins) path(a attachment) string { return filepath.Join(p.dir, a.Call.ContainerID+suffix) }

func (p *Plugins) write(a attachment) error {
	data, err := json.Marshal(a)
	if err = errors.Join(err, os.MkdirAll(p.dir, 0o700)); err != nil {
		return err
	}
	return datadir.WriteFile(p.path(a), data)
}

// Delete undoes Add, now or else when the plugin can. Its daemon may be a pod that has stopped.
func (p *Plugins) Delete(podUID string) {
	p.mu.Lock()
	old, found := p.byPod[podUID]
	delete(p.byPod, podUID)
	p.mu.Unlock()
	if found {
		if err := p.undo(context.Background(), old); err != nil {
			slog.Warn("the CNI plugin cannot disconnect a pod; it will be asked again", "pod", podUID, "error", err)
			p.putAside(old)
		}
	}
}

// Retain has Tidy undo the attachments of other pods than those that are kept.
func (p *Plugins) Retain(kept func(podUID string) bool) {
	p.mu.Lock()
	all := slices.Collect(maps.Values(p.byPod))
	maps.DeleteFunc(p.byPod, func(podUID string, _ attachment) bool { return !kept(podUID) })
	all = slices.DeleteFunc(all, func(a attachment) bool { return p.byPod[a.PodUID].PodUID != "" })
	p.mu.Unlock()
	for _, old := range all {
		p.putAside(old)
	}
}

func (p *Plugins) putAside(old attachment) {
	// The path may come to stand for the pod's next namespace.
	old.PodUID, old.Call.NetNS = "", ""
	if err := p.write(old); err != nil {
		slog.Warn("cannot record a CNI attachment", "error", err)
	}
	p.mu.Lock()
	p.leftovers = append(p.leftovers, old)
	p.mu.Unlock()
	select {
	case p.untidy <- struct{}{}:
	default:
	}
}

func (p *Plugins) undo(ctx context.Context, old attachment) error {
	network, err := libcni.NetworkConfFromBytes(old.Network)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, deletePatience)
	defer cancel()
	if err := p.cni.DelNetworkList(ctx, network, &old.Call); err != nil {
		return err
	}
	return os.Remove(p.path(old))
}

// Tidy undoes leftover attachments until ctx ends.
func (p *Plugins) Tidy(ctx context.Context) {
	for {
		p.mu.Lock()
		left := p.leftovers
		p.leftovers = nil
		p.mu.Unlock()
		var retry <-chan time.Time
		if left = slices.DeleteFunc(left, func(old attachment) bool { return p.undo(ctx, old) == nil }); len(left) > 0 {
			p.mu.Lock()
			p.leftovers, retry = append(p.leftovers, left...), time.After(retryPause)
			p.mu.Unlock()
		}
		select {
		case <-ctx.Done():
			return
		case <-p.untidy:
		case <-retry:
		}
	}
}
