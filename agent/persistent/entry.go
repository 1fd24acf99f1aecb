package persistent

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

const entryFormat = 1

type kind string

const (
	hostPath  kind = "hostPath"
	directory kind = "directory"
	device    kind = "device"
	nfs       kind = "nfs"
	glusterFS kind = "glusterfs"
	driven    kind = "csi"
)

type useID struct {
	PodUID string `json:"podUID"`
	// Name is "claim/NAME" or "volume/NAME". Two of a pod's volumes may name one claim.
	Name string `json:"name"`
}

// entry is all that it takes to undo one use. Each is a file on the tmpfs, which goes when
// the mounts do. A driver must be told even after a reboot, so its entries are on disk too.
type entry struct {
	Format int `json:"format"`
	useID
	Kind kind `json:"kind"`
	// Volume is the same for all uses of one volume, and Label is its name in events.
	Volume string `json:"volume"`
	Label  string `json:"label"`
	Mounted
	OnePod bool `json:"onePod,omitempty"`
	// Ready says that containers can have it, and MountPoint that Path was one then.
	Ready      bool `json:"ready,omitempty"`
	MountPoint bool `json:"mountPoint,omitempty"`
	// Size is the capacity in bytes that this node last knew the volume to have.
	Size int64 `json:"size,omitempty"`

	Driver   string `json:"driver,omitempty"`
	Endpoint string `json:"endpoint,omitempty"`
	Handle   string `json:"handle,omitempty"`
	Staging  string `json:"staging,omitempty"`
	Inline   bool   `json:"inline,omitempty"`
	// Attached says that the volume must be attached to the node.
	Attached  bool `json:"attached,omitempty"`
	Republish bool `json:"republish,omitempty"`
	// Staged and Published say that the driver may have done so.
	Staged    bool `json:"staged,omitempty"`
	Published bool `json:"published,omitempty"`
}

// Mounted is a volume as containers get it.
type Mounted struct {
	Path     string `json:"path"`
	Block    bool   `json:"block,omitempty"`
	ReadOnly bool   `json:"readOnly,omitempty"`
	// Group is one that the volume's annotation has the pod's processes join.
	Group *int64 `json:"group,omitempty"`
}

func entriesIn(dir string) string { return filepath.Join(dir, "mounts/entries") }

func (id useID) file(dir string) string {
	return filepath.Join(entriesIn(dir), fmt.Sprintf("%s.%.8x", id.PodUID, sha256.Sum256([]byte(id.Name))))
}

func load(lifetime context.Context, options Options) (*Manager, error) {
	m := &Manager{Options: options, lifetime: lifetime, uses: map[useID]*use{}, busy: map[string]chan struct{}{}, nodeChanged: make(chan struct{})}
	for _, dir := range []string{m.Dirs.Data, m.Dirs.Memory} {
		names, err := mounts.Names(entriesIn(dir))
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			path := filepath.Join(entriesIn(dir), name)
			if strings.HasPrefix(name, ".") {
				err = os.Remove(path) // a draft
			} else {
				err = m.loadEntry(path)
			}
			// Without it, a volume that is still mounted could be attached to a second node.
			if err != nil {
				return nil, fmt.Errorf("read what is mounted from %s: %w", path, err)
			}
		}
	}
	return m, nil
}

func (m *Manager) loadEntry(path string) error {
	var e entry
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &e)
	}
	if err == nil && e.Format > entryFormat {
		err = fmt.Errorf("it has format %d and this skiff reads up to %d; use the newer release that wrote it", e.Format, entryFormat)
	}
	m.uses[e.useID] = &use{entry: e}
	return err
}

// save writes down a use that has been admitted. The caller holds the volume's lock.
func (m *Manager) save(e entry) error {
	write := func(dir string, e entry) error {
		e.Format = entryFormat
		text, _ := json.Marshal(e) // it always encodes
		if err := os.MkdirAll(entriesIn(dir), 0o700); err != nil {
			return err
		}
		return datadir.WriteFile(e.file(dir), text)
	}
	if old, _ := m.find(e.useID); e.Kind == driven && (e.Staged != old.Staged || e.Published != old.Published) {
		afterReboot := e
		afterReboot.Ready = false
		if err := write(m.Dirs.Data, afterReboot); err != nil {
			return err
		}
	}
	if err := write(m.Dirs.Memory, e); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.uses[e.useID].entry = e
	return nil
}

// forget drops a use that has been undone. The caller holds the volume's lock.
func (m *Manager) forget(e entry) error {
	// A copy on disk that came back after a power cut would only be undone again.
	for _, dir := range []string{m.Dirs.Data, m.Dirs.Memory} {
		if err := os.Remove(e.file(dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if delete(m.uses, e.useID); e.Attached {
		m.reportInUse()
	}
	return nil
}
