package persistent

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"sync"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/ptr"

	"skiff/agent/mounts"
)

// Pod is one pod's side of a Manager.
type Pod struct {
	*Manager
	UID, Name string
	// Event tells the pod's user something.
	Event func(kind, reason, message string)
}

// failedStep gives an error Kubernetes' name for the step, where that is not SetUp.
type failedStep struct {
	name string
	error
}

func (f failedStep) Unwrap() error { return f.error }

func (m *Manager) podPath(e entry, plugin string) string {
	return filepath.Join(m.Dirs.Kubelet, "pods", e.PodUID, "volumes", "kubernetes.io~"+plugin, e.Label)
}

// Find returns a volume that Mount has made ready.
func (p Pod) Find(volume *corev1.Volume) Mounted {
	e, _ := p.find(idOf(&corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(p.UID), Name: p.Name}}, volume))
	e.ReadOnly = e.ReadOnly || volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ReadOnly
	return e.Mounted
}

// Groups are those that the pod's volumes have its processes join.
func (p Pod) Groups() (groups []int64) {
	for _, e := range p.entries() {
		if e.Group != nil {
			groups = append(groups, *e.Group)
		}
	}
	return groups
}

func (p Pod) entries() []entry { return p.filter(func(e entry) bool { return e.PodUID == p.UID }) }

// Holds reports whether the pod has anything to unmount.
func (p Pod) Holds() bool { return len(p.entries()) > 0 }

// Mount makes volumes ready, all at once. One that is ready already needs no master.
func (p Pod) Mount(ctx context.Context, pod *corev1.Pod, volumes []*corev1.Volume) error {
	return each(volumes, func(volume *corev1.Volume) error {
		defer p.warnIfSlow("FailedMount", fmt.Sprintf("Unable to attach or mount volume %q so far: its server, device or driver has not finished", volume.Name))()
		label, err := p.mount(ctx, pod, volume)
		if err == nil {
			return nil
		}
		step := failedStep{name: "SetUp"}
		errors.As(err, &step)
		return fmt.Errorf("MountVolume.%s failed for volume %q : %w", step.name, label, err)
	})
}

func (p Pod) warnIfSlow(reason, message string) (stop func() bool) {
	return time.AfterFunc(slowAfter, func() { p.Event(corev1.EventTypeWarning, reason, message) }).Stop
}

func each[T *corev1.Volume | entry](all []T, work func(T) error) error {
	failures := make([]error, len(all))
	var working sync.WaitGroup
	for i, one := range all {
		working.Go(func() { failures[i] = work(one) })
	}
	working.Wait()
	return errors.Join(failures...)
}

func (p Pod) mount(ctx context.Context, pod *corev1.Pod, volume *corev1.Volume) (label string, err error) {
	id := idOf(pod, volume)
	if e, _ := p.find(id); e.Ready && abandonable(ctx, e.intact) == nil {
		return e.Label, nil
	}
	s, err := p.resolve(ctx, pod, volume)
	if err != nil {
		return volume.Name, err
	}
	var planned entry
	if err := abandonable(ctx, func() (err error) { planned, err = p.plan(ctx, id, s); return err }); err != nil {
		return s.Name, err
	}
	// A device has another number, or a claim that was forced out has another volume.
	if old, found := p.find(id); found && (old.Volume != planned.Volume || old.Path != planned.Path) {
		if err := p.unmount(ctx, old); err != nil {
			return s.Name, err
		}
	}
	if !planned.ReadOnly && !s.manyWriters() {
		p.awaitHandover(ctx, planned)
	}
	// This is not left to the work below, which may begin after the pod has been found to hold nothing.
	if err := p.admit(planned); err != nil {
		return s.Name, err
	}
	return s.Name, p.exclusively(ctx, planned.Volume, func() error {
		e, found := p.find(id)
		if !found || ctx.Err() != nil {
			return context.Canceled
		}
		if e.Ready && e.intact() == nil {
			return nil
		}
		return p.setUp(ctx, e, s)
	})
}

// awaitHandover lets deleted pods finish with the volume. Their replacements start within
// milliseconds, and a database's lock file means nothing in another PID namespace.
func (p Pod) awaitHandover(ctx context.Context, e entry) {
	ctx, cancel := context.WithTimeout(ctx, handoverPatience)
	defer cancel()
	for _, other := range p.others(e) {
		p.AwaitStopped(ctx, other.PodUID)
	}
}

// intact fails if the mount has gone, and containers would write to the node's own disk, or has died.
func (e entry) intact() error {
	mounted, err := mounts.IsMountPoint(e.Path)
	if err == nil && e.MountPoint && !mounted {
		return errors.New("it is no longer mounted")
	}
	if dead := unix.Statfs(e.Path, &unix.Statfs_t{}); errors.Is(dead, unix.ENOTCONN) || errors.Is(dead, unix.ESTALE) {
		return dead
	}
	return err
}

func (p Pod) setUp(ctx context.Context, e entry, s source) (err error) {
	e.Ready = false
	if e.Kind == driven {
		e, err = p.setUpDriven(ctx, e, s)
	} else if err = p.save(e); err == nil {
		err = p.setUpBuiltIn(ctx, e, s)
	}
	if err != nil {
		return err
	}
	if e.MountPoint, err = mounts.IsMountPoint(e.Path); err != nil {
		return err
	}
	// A pod may need the room in order to start, but is better off started than not.
	if e, err = p.expand(ctx, e, s); err != nil {
		p.Event(corev1.EventTypeWarning, reasonResizeFailed, err.Error())
	}
	e.Ready = true
	return p.save(e)
}

func (p Pod) applyFSGroup(ctx context.Context, e entry, s source) error {
	if s.fsGroup() == nil || e.ReadOnly || e.Block {
		return nil
	}
	policy := ptr.Deref(s.pod.Spec.SecurityContext.FSGroupChangePolicy, corev1.FSGroupChangeAlways)
	if policy == corev1.FSGroupChangeAlways {
		defer p.warnIfSlow("VolumePermissionChangeInProgress", fmt.Sprintf("Setting volume ownership for %s is taking longer than expected, consider using OnRootMismatch", e.Label))()
	}
	if err := mounts.GiveToGroup(ctx, e.Path, uint32(*s.fsGroup()), policy == corev1.FSGroupChangeOnRootMismatch); err != nil {
		return fmt.Errorf("apply fsGroup: %w", err)
	}
	return nil
}

// Refresh expands and publishes again those of the pod's ready volumes that need it.
func (p Pod) Refresh(ctx context.Context, pod *corev1.Pod, volumes []*corev1.Volume) error {
	return each(volumes, func(volume *corev1.Volume) error {
		known, _ := p.find(idOf(pod, volume))
		if !known.Ready {
			return nil
		}
		s, err := p.resolve(ctx, pod, volume)
		if err != nil && !known.Republish {
			return nil // it stays mounted, and a change to its claim brings another look
		}
		if err == nil && (known.Republish || needsExpansion(known, s)) {
			err = p.exclusively(ctx, known.Volume, func() error { return p.refresh(ctx, known.useID, s) })
		}
		return err
	})
}

func (p Pod) refresh(ctx context.Context, id useID, s source) error {
	e, _ := p.find(id)
	if !e.Ready || ctx.Err() != nil {
		return nil
	}
	if e.Republish && !time.Now().Before(p.republishAt(id)) {
		if _, err := p.setUpDriven(ctx, e, s); err != nil {
			return fmt.Errorf("MountVolume.SetUp failed for volume %q : %w", e.Label, err)
		}
		e, _ = p.find(id)
	}
	grown, err := p.expand(ctx, e, s)
	if err != nil || grown == e {
		return err
	}
	return p.save(grown)
}

// NextRefresh is when a driver wants a volume published again, or zero.
func (p Pod) NextRefresh() (next time.Time) {
	for _, e := range p.entries() {
		if at := p.republishAt(e.useID); e.Ready && e.Republish && (next.IsZero() || at.Before(next)) {
			next = at
		}
	}
	return next
}

// Unmount undoes all the pod's uses. Its containers must have ended.
func (p Pod) Unmount(ctx context.Context) error {
	return each(p.entries(), func(e entry) error {
		defer p.warnIfSlow("FailedUnMount", fmt.Sprintf("Unable to unmount volume %q so far: its server, device or driver has not finished", e.Label))()
		if err := p.unmount(ctx, e); err != nil {
			return fmt.Errorf("UnmountVolume.TearDown failed for volume %q : %w", e.Label, err)
		}
		return nil
	})
}

func (m *Manager) unmount(ctx context.Context, known entry) error {
	return m.exclusively(ctx, known.Volume, func() (err error) {
		e, found := m.find(known.useID)
		if !found {
			return nil
		}
		e.Ready = false
		if err := m.save(e); err != nil {
			return err
		}
		if e.Kind == driven {
			err = m.tearDownDriven(e)
		} else {
			err = tearDownBuiltIn(e)
		}
		if err != nil {
			return err
		}
		return m.forget(e)
	})
}

// Release ends the following of the pod's claims.
func (p Pod) Release() {
	p.claims.Release(p.UID)
	p.volumes.Release(p.UID)
}
