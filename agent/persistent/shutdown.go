package persistent

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"skiff/agent/mounts"
)

// shutdownPatience is how long a server or a driver can delay a shutdown.
const shutdownPatience = 10 * time.Second

// Stopping is a node's volumes while it shuts down, with no agent and no master.
type Stopping struct{ m *Manager }

// OpenStopping reads what the agent has left mounted.
func OpenStopping(dirs Dirs) (Stopping, error) {
	m, err := load(context.Background(), Options{Dirs: dirs, OnInUse: func([]corev1.UniqueVolumeName) {}})
	return Stopping{m}, err
}

// NeedsDriver reports whether a pod has a volume that a CSI driver serves.
func (s Stopping) NeedsDriver(podUID string) bool {
	return slices.ContainsFunc(Pod{Manager: s.m, UID: podUID}.entries(), func(e entry) bool { return e.Kind == driven })
}

// Unmount unmounts the volumes of a pod that has stopped. What does not come away in time is
// detached, and its driver is told once the node is back. So is the driver of an inline
// volume, which would delete the data.
func (s Stopping) Unmount(podUID string) error {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownPatience)
	defer cancel()
	return each(Pod{Manager: s.m, UID: podUID}.entries(), func(e entry) (err error) {
		if !e.Inline {
			if err = s.m.unmount(ctx, e); err == nil {
				return nil
			}
			slog.Warn("detaching a volume that did not unmount", "volume", e.Label, "pod", podUID, "error", err)
		}
		if e.Kind == hostPath || e.Kind == device && e.Block {
			return nil // the path is the node's own
		}
		return detach(e.Path)
	})
}

// Finish detaches what drivers have left staged.
func (s Stopping) Finish() (err error) {
	for _, e := range s.m.filter(func(e entry) bool { return e.Staged }) {
		err = errors.Join(err, detach(e.Staging))
	}
	return err
}

func detach(path string) error {
	for {
		mounted, err := mounts.IsMountPoint(path)
		if errors.Is(err, fs.ErrNotExist) || err == nil && !mounted {
			return nil
		}
		if err = mounts.Detach(path); err != nil {
			return err
		}
	}
}
