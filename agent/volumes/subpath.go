package volumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"skiff/agent/mounts"
)

const maxReadBytes = 1 << 20

// SubPath returns a path on the node that shows part of a volume, creating that
// part as a directory if it is missing. The pod's containers can rearrange the
// volume at any moment, so the part is opened without leaving the volume, and
// the open file is mounted at a place they cannot change. The slot names that place.
func (s *Set) SubPath(volume *corev1.Volume, subPath, slot string) (_ string, err error) {
	if !filepath.IsLocal(subPath) || strings.Contains("/"+subPath+"/", "/../") {
		return "", fmt.Errorf("subPath %q must be a relative path without '..'", subPath)
	}
	part, err := openBeneath(s.Path(volume), subPath)
	if err != nil {
		return "", fmt.Errorf("failed to prepare subPath %q of volume %q: %w", subPath, volume.Name, err)
	}
	defer func() { err = errors.Join(err, part.Close()) }()
	pinned := filepath.Join(s.MemoryDir, "subpaths", slot)
	if err := errors.Join(os.MkdirAll(filepath.Dir(pinned), 0o700), mounts.Remove(pinned)); err != nil {
		return "", err
	}
	return pinned, mounts.Bind(mounts.FilePath(part), pinned)
}

// Unpin undoes SubPath, which keeps a volume's file system in use.
func (s *Set) Unpin() error { return mounts.Remove(filepath.Join(s.MemoryDir, "subpaths")) }

// ReadFile reads a small regular file that a container has written to a volume.
func (s *Set) ReadFile(volume *corev1.Volume, path string) (_ []byte, err error) {
	root, err := os.OpenFile(s.Path(volume), unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	handle, err := open(root, path)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, handle.Close()) }()
	return mounts.ReadRegular(handle, maxReadBytes)
}

func openBeneath(dir, path string) (_ *os.File, err error) {
	if dir, err = filepath.EvalSymlinks(dir); err != nil {
		return nil, err
	}
	// The kernel refuses every absolute link below, even one that stays inside.
	if resolved, err := filepath.EvalSymlinks(filepath.Join(dir, path)); err == nil {
		if path, err = filepath.Rel(dir, resolved); err != nil {
			return nil, err
		}
	}
	root, err := os.OpenFile(dir, unix.O_PATH, 0)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	return openOrMake(root, filepath.Clean(path))
}

func openOrMake(root *os.File, path string) (*os.File, error) {
	part, err := open(root, path)
	if !errors.Is(err, fs.ErrNotExist) || path == "." {
		return part, err
	}
	parent, err := openOrMake(root, filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	made := unix.Mkdirat(int(parent.Fd()), filepath.Base(path), 0o700)
	if err := parent.Close(); err != nil || made != nil && !errors.Is(made, fs.ErrExist) {
		return nil, errors.Join(err, made)
	}
	if part, err = open(root, path); err != nil || made != nil {
		return part, err
	}
	// A new directory is as open as the volume.
	info, err := root.Stat()
	if err == nil {
		err = os.Chmod(mounts.FilePath(part), info.Mode())
	}
	if err != nil {
		return nil, errors.Join(err, part.Close())
	}
	return part, nil
}

func open(root *os.File, path string) (*os.File, error) {
	how := &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_MAGICLINKS}
	fd, err := unix.Openat2(int(root.Fd()), path, how)
	if errors.Is(err, unix.EXDEV) {
		return nil, errors.New("it leads out of the volume")
	}
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), path), nil
}
