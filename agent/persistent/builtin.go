package persistent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/agent/blockdev"
	"skiff/agent/mounts"
	"skiff/internal/localvolume"
)

func (m *Manager) planLocal(e entry, s source) (entry, error) {
	path := filepath.Join("/", s.Spec.Local.Path)
	var stat unix.Stat_t
	if err := unix.Stat(path, &stat); errors.Is(err, unix.ENOENT) && localvolume.StateOf(s.PersistentVolume) != "" {
		return e, fmt.Errorf("the node no longer has %s; is its disk mounted? To start again empty, delete the claim and then the pod", path)
	} else if err != nil {
		return e, fmt.Errorf("path %q: %w", path, err)
	}
	e.Path = m.podPath(e, "local-volume")
	switch fileType := stat.Mode & unix.S_IFMT; {
	case fileType == unix.S_IFBLK:
		// Two volumes may name one device, by different links.
		e.Kind, e.Volume = device, fmt.Sprintf("device/%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev))
		if e.Block {
			e.Path = path
		}
	case e.Block:
		return e, fmt.Errorf("its volumeMode is Block, and %s is not a block device", path)
	case fileType == unix.S_IFDIR:
		e.Kind = directory
	default:
		return e, fmt.Errorf("%s is neither a directory nor a block device", path)
	}
	return e, nil
}

func (p Pod) setUpBuiltIn(ctx context.Context, e entry, s source) error {
	if e.Kind == hostPath {
		return mounts.CheckHostPath(e.Path, ptr.Deref(s.Spec.HostPath.Type, corev1.HostPathUnset))
	}
	if e.Block {
		return nil
	}
	// An earlier attempt may have got halfway.
	if err := tearDownBuiltIn(e); err != nil {
		return err
	}
	if err := os.MkdirAll(e.Path, 0o750); err != nil {
		return err
	}
	switch e.Kind {
	case nfs:
		return p.mountNFS(ctx, e, s)
	case glusterFS:
		return p.mountGlusterFS(ctx, e, s)
	}
	sharers := slices.DeleteFunc(p.others(e), func(other entry) bool { return !other.Ready || other.intact() != nil })
	var err error
	switch {
	case e.Kind == directory:
		err = p.bind(ctx, filepath.Join("/", s.Spec.Local.Path), e.Path, s.options())
	case len(sharers) > 0:
		err = p.bind(ctx, sharers[0].Path, e.Path, nil)
	default:
		err = p.mountDevice(ctx, e, s)
	}
	if err != nil {
		return err
	}
	if len(sharers) == 0 {
		return p.applyFSGroup(ctx, e, s)
	}
	// Another group would take the files from the pod that is using them.
	var root unix.Stat_t
	if group := s.fsGroup(); group != nil && unix.Stat(e.Path, &root) == nil && int64(root.Gid) != *group {
		p.Event(corev1.EventTypeWarning, "AlreadyMountedVolume",
			fmt.Sprintf("The requested fsGroup is %d, but the volume %s has GID %d. The volume may not be shareable.", *group, e.Label, root.Gid))
	}
	return nil
}

func (p Pod) bind(ctx context.Context, dir, target string, options []string) error {
	if err := unix.Mount(dir, target, "", unix.MS_BIND, ""); err != nil {
		return fmt.Errorf("bind mount %s: %w", dir, err)
	}
	return p.setFlags(ctx, target, options)
}

// setFlags applies options that belong to one mount, and not to its file system.
func (p Pod) setFlags(ctx context.Context, target string, options []string) error {
	if len(options) == 0 {
		return nil
	}
	_, _, err := p.Helpers.Run(ctx, "mount", "--internal-only", "--no-mtab", "--options", strings.Join(append([]string{"remount", "bind"}, options...), ","), "--target", target)
	return err
}

func (p Pod) deviceOf(s source) blockdev.Device {
	return blockdev.Device{
		Path: filepath.Join("/", s.Spec.Local.Path), Kind: cmp.Or(ptr.Deref(s.Spec.Local.FSType, ""), blockdev.DefaultKind), Helpers: p.Helpers,
		Note: func(reason, message string) { p.Event(corev1.EventTypeNormal, reason, message) },
	}
}

// mountDevice mounts for writing even for a pod that only reads, since the next may write.
func (p Pod) mountDevice(ctx context.Context, e entry, s source) error {
	disk, options := p.deviceOf(s), s.options()
	neverWritten := slices.Equal(s.Spec.AccessModes, []corev1.PersistentVolumeAccessMode{corev1.ReadOnlyMany}) || s.hasOption("ro")
	writable, err := disk.Prepare(ctx, !e.ReadOnly && !neverWritten)
	if err == nil {
		if neverWritten || !writable {
			options = append(options, "ro")
		}
		err = p.Helpers.Mount(ctx, disk.Kind, disk.Path, e.Path, options)
	}
	if err != nil {
		return failedStep{"MountDevice", err}
	}
	return nil
}

func tearDownBuiltIn(e entry) error {
	if e.Kind == hostPath || e.Block {
		return nil
	}
	// A directory's own file system stays mounted, so there is nothing to wait for.
	if e.Kind != directory {
		if err := mounts.Unmount(e.Path); err != nil {
			return err
		}
	}
	return mounts.Remove(e.Path)
}
