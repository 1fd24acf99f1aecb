// Package persistent mounts the volumes whose data lies outside a pod: claims, NFS,
// GlusterFS and CSI.
//
// Start at [Pod.Mount]. Each use of a volume by a pod has an entry, written before the
// first step that would need undoing, so that a later agent can unmount without the pod's
// spec or a master. Whatever touches a volume runs on a goroutine that its caller can
// abandon, and holds only that volume's lock: a hung server stops no other.
//
//	KUBELET/pods/<UID>/volumes/<plugin>/<name>   what a pod's containers are given
//	KUBELET/plugins/kubernetes.io/csi            what drivers stage, and raw devices
package persistent

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"skiff/agent/csi"
	"skiff/agent/mounts"
	"skiff/agent/references"
)

const (
	requestTimeout = 10 * time.Second
	// slowAfter is when the user hears of a step that has not ended.
	slowAfter = 10 * time.Second
	// handoverPatience outlasts a pod that was deleted by force. A long grace period does not hold up the next pod.
	handoverPatience = 5 * time.Second
)

// Dirs says where files go.
type Dirs struct {
	// Data lasts, and Memory is a tmpfs.
	Data, Memory, Kubelet string
}

// Options is what a Manager works with.
type Options struct {
	Client   kubernetes.Interface
	Events   record.EventRecorder
	Drivers  *csi.Registry
	Helpers  mounts.Helpers
	Dirs     Dirs
	NodeName string
	// OnInUse is told of the attached volumes that must not be detached, whenever they change.
	OnInUse func([]corev1.UniqueVolumeName)
	// OnChange is told of a pod whose claim or volume has changed.
	OnChange func(podUID string)
	// AwaitStopped waits for the containers of a pod that has been deleted, and not for any other's.
	AwaitStopped func(ctx context.Context, podUID string)
}

// Manager holds a node's uses of volumes. It is safe for concurrent use.
type Manager struct {
	Options
	lifetime context.Context
	claims   *references.Cache[*corev1.PersistentVolumeClaim]
	volumes  *references.Cache[*corev1.PersistentVolume]

	mu   sync.Mutex
	uses map[useID]*use
	// busy has, for each volume that is being worked on, a channel that closes afterwards.
	busy map[string]chan struct{}
	node *corev1.Node
	// nodeChanged is closed and replaced with each new node.
	nodeChanged chan struct{}
}

// use is one pod's use of one volume.
type use struct {
	// entry changes only with both the volume's lock and the manager's.
	entry
	// publishedAt is zero for a volume that an earlier agent published.
	publishedAt time.Time
	gauge       gauge
}

// Open returns a manager that knows what earlier agents mounted. It touches none of those mounts.
func Open(lifetime context.Context, options Options) (*Manager, error) {
	m, err := load(lifetime, options)
	if err != nil {
		return nil, err
	}
	core := options.Client.CoreV1().RESTClient()
	m.claims = references.New[*corev1.PersistentVolumeClaim](lifetime, core, "persistentvolumeclaims", filepath.Join(m.Dirs.Data, "mounts/claims"), m.OnChange)
	m.volumes = references.New[*corev1.PersistentVolume](lifetime, core, "persistentvolumes", filepath.Join(m.Dirs.Data, "mounts/volumes"), m.OnChange)
	m.reportInUse()
	return m, nil
}

// Prune deletes the copies of claims and volumes that no pod uses now.
func (m *Manager) Prune() error { return errors.Join(m.claims.Prune(), m.volumes.Prune()) }

// PodUIDs lists the pods that use volumes, or have yet to unmount them.
func (m *Manager) PodUIDs() (uids []string) {
	for _, e := range m.filter(func(entry) bool { return true }) {
		uids = append(uids, e.PodUID)
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}

// NodeChanged tells of the Node as it now is in the API, or of nil when it is deleted.
func (m *Manager) NodeChanged(node *corev1.Node) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.node = node
	close(m.nodeChanged)
	m.nodeChanged = make(chan struct{})
}

// awaitNode returns the Node once it meets the condition.
func (m *Manager) awaitNode(ctx context.Context, condition func(*corev1.Node) bool) (*corev1.Node, error) {
	for {
		m.mu.Lock()
		node, changed := m.node, m.nodeChanged
		m.mu.Unlock()
		if node != nil && condition(node) {
			return node, nil
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// reportInUse needs the lock, so that reports stay in order.
func (m *Manager) reportInUse() {
	names := map[corev1.UniqueVolumeName]bool{}
	for _, u := range m.uses {
		if u.Attached {
			names[corev1.UniqueVolumeName(u.Volume)] = true
		}
	}
	m.OnInUse(slices.Sorted(maps.Keys(names)))
}

func (m *Manager) find(id useID) (entry, bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if u := m.uses[id]; u != nil {
		return u.entry, true
	}
	return entry{}, false
}

func (m *Manager) filter(chosen func(entry) bool) (found []entry) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, u := range m.uses {
		if chosen(u.entry) {
			found = append(found, u.entry)
		}
	}
	return found
}

// others are the other uses of the same volume.
func (m *Manager) others(e entry) []entry {
	return m.filter(func(other entry) bool { return other.Volume == e.Volume && other.useID != e.useID })
}

// exclusively does work while nothing else works on the volume. When ctx ends it returns,
// and work that has begun keeps the lock until it ends too.
func (m *Manager) exclusively(ctx context.Context, volume string, work func() error) error {
	done := make(chan struct{})
	for {
		m.mu.Lock()
		earlier := m.busy[volume]
		if earlier == nil {
			m.busy[volume] = done
		}
		m.mu.Unlock()
		if earlier == nil {
			break
		}
		select {
		case <-earlier:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return abandonable(ctx, func() error {
		defer func() {
			m.mu.Lock()
			delete(m.busy, volume)
			m.mu.Unlock()
			close(done)
		}()
		return work()
	})
}

// abandonable is for work that may hang in the kernel, where no context reaches it.
func abandonable(ctx context.Context, work func() error) error {
	result := make(chan error, 1)
	go func() { result <- work() }()
	select {
	case err := <-result:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

// admit lists a use in memory if it is new, unless another forbids it.
func (m *Manager) admit(e entry) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.uses[e.useID] != nil {
		return nil
	}
	for _, other := range m.uses {
		switch same := other.Volume == e.Volume; {
		case same && other.PodUID != e.PodUID && (e.OnePod || other.OnePod):
			return errors.New("volume uses the ReadWriteOncePod access mode and is already in use by another pod")
		case same && other.Block != e.Block:
			return errors.New("the volume is in use both as a raw device and as a file system")
		case other.Path == e.Path && e.Kind != hostPath && !e.Block:
			return fmt.Errorf("another of the pod's volumes is mounted at %s; rename this one", e.Path)
		}
	}
	m.uses[e.useID] = &use{entry: e}
	if e.Attached {
		m.reportInUse()
	}
	return nil
}
