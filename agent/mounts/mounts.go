// Package mounts makes mounts, and removes or measures directory trees without
// ever crossing one. A bind mount counts, even of the same file system.
package mounts

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"golang.org/x/sys/unix"
)

// FilePath names an open file, wherever it has been moved since.
func FilePath(file *os.File) string { return "/proc/self/fd/" + strconv.Itoa(int(file.Fd())) }

// ReadRegular reads the file behind a handle, which its owner may have made a
// pipe or a device, or very large.
func ReadRegular(handle *os.File, limit int64) ([]byte, error) {
	if info, err := handle.Stat(); err != nil || !info.Mode().IsRegular() || info.Size() > limit {
		return nil, errors.Join(err, fmt.Errorf("not a regular file of at most %d MiB", limit>>20))
	}
	file, err := os.Open(FilePath(handle))
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, limit))
	return data, errors.Join(err, file.Close())
}

// IsMountPoint reports whether something is mounted at path. It asks no server, which may be hung.
func IsMountPoint(path string) (bool, error) {
	var stat unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &stat); err != nil {
		return false, &fs.PathError{Op: "statx", Path: path, Err: err}
	}
	return stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0, nil
}

// Once mounts a new file system of the kind at dir, unless something is mounted there already.
func Once(kind, dir string, flags uintptr, options string) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	if mounted, err := IsMountPoint(dir); err != nil || mounted {
		return err
	}
	if err := unix.Mount(kind, dir, kind, flags, options); err != nil {
		return fmt.Errorf("mount %s at %s: %w", kind, dir, err)
	}
	return nil
}

// Bind creates target and mounts source on it, with the mounts below source.
func Bind(source, target string) error {
	if err := makeMountPoint(source, target); err != nil {
		return err
	}
	if err := unix.Mount(source, target, "", unix.MS_BIND|unix.MS_REC, ""); err != nil {
		return fmt.Errorf("bind mount at %s: %w", target, err)
	}
	return nil
}

// BindMapped is Bind, with the files' IDs taken as those of a user namespace.
func BindMapped(source, target, userNamespace string) (err error) {
	users, err := os.Open(userNamespace)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, users.Close()) }()
	tree, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return &fs.PathError{Op: "open_tree", Path: source, Err: err}
	}
	defer func() { err = errors.Join(err, unix.Close(tree)) }()
	mapping := &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_IDMAP, Userns_fd: uint64(users.Fd())}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH|unix.AT_RECURSIVE, mapping); err != nil {
		return &fs.PathError{Op: "map IDs of", Path: source, Err: err}
	}
	if err := makeMountPoint(source, target); err != nil {
		return err
	}
	return os.NewSyscallError("move_mount", unix.MoveMount(tree, "", unix.AT_FDCWD, target, unix.MOVE_MOUNT_F_EMPTY_PATH))
}

func makeMountPoint(source, target string) error {
	info, err := os.Stat(source)
	if err != nil {
		return err
	}
	if info.IsDir() {
		return os.Mkdir(target, 0o700)
	}
	return os.WriteFile(target, nil, 0o600)
}

// Detach unmounts path and what is mounted below it.
func Detach(path string) error {
	// Were the mount still shared, the mounts below its source would go too.
	err := unix.Mount("", path, "", unix.MS_REC|unix.MS_SLAVE, "")
	if err == nil {
		err = unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW)
	}
	if err != nil {
		return &fs.PathError{Op: "unmount", Path: path, Err: err}
	}
	return nil
}

// Remove deletes the tree at path. A mount in it is detached, never entered.
func Remove(path string) error {
	parent, err := os.Open(filepath.Dir(path))
	if err == nil {
		err = errors.Join(removeAt(parent, filepath.Base(path)), parent.Close())
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("remove %s: %w", path, err)
	}
	return nil
}

func removeAt(parent *os.File, name string) error {
	for {
		err := unix.Unlinkat(int(parent.Fd()), name, 0)
		if errors.Is(err, unix.EISDIR) {
			if err = eachEntry(parent, name, removeAt); err == nil {
				err = unix.Unlinkat(int(parent.Fd()), name, unix.AT_REMOVEDIR)
			}
		}
		if errors.Is(err, unix.ENOENT) {
			return nil
		}
		if !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.EXDEV) {
			return err
		}
		if err := Detach(FilePath(parent) + "/" + name); err != nil {
			return err
		}
	}
}

// Usage is the disk space that the tree at path takes, mounts in it aside.
func Usage(path string) (int64, error) {
	var total int64
	linked := map[uint64]bool{}
	var add func(parent *os.File, name string) error
	add = func(parent *os.File, name string) error {
		var stat unix.Statx_t
		err := unix.Statx(int(parent.Fd()), name, unix.AT_SYMLINK_NOFOLLOW|unix.AT_STATX_DONT_SYNC, unix.STATX_BASIC_STATS, &stat)
		switch {
		case err != nil, stat.Attributes&unix.STATX_ATTR_MOUNT_ROOT != 0:
		case stat.Mode&unix.S_IFMT == unix.S_IFDIR:
			total += int64(stat.Blocks) * 512
			err = eachEntry(parent, name, add)
		case stat.Nlink < 2:
			total += int64(stat.Blocks) * 512
		case !linked[stat.Ino]:
			linked[stat.Ino] = true
			total += int64(stat.Blocks) * 512
		}
		// The tree's owner may be changing it.
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EXDEV) || errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
			return nil
		}
		return err
	}
	parent, err := os.Open(filepath.Dir(path))
	if errors.Is(err, fs.ErrNotExist) {
		return 0, nil
	}
	if err != nil {
		return 0, err
	}
	err = errors.Join(add(parent, filepath.Base(path)), parent.Close())
	return total, err
}

// eachEntry visits a directory's entries. It fails with EXDEV for a mount point.
func eachEntry(parent *os.File, name string, visit func(dir *os.File, name string) error) error {
	fd, err := unix.Openat2(int(parent.Fd()), name, &unix.OpenHow{
		Flags:   unix.O_RDONLY | unix.O_DIRECTORY | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
	})
	if err != nil {
		return err
	}
	dir := os.NewFile(uintptr(fd), name)
	names, err := dir.Readdirnames(-1)
	for _, entry := range names {
		if err == nil {
			err = visit(dir, entry)
		}
	}
	return errors.Join(err, dir.Close())
}

// Names lists a directory, which may be missing.
func Names(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}
