package mounts

import (
	"context"
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// GiveToGroup lets a group read and write the tree at dir, as fsGroup asks. It follows no
// link and enters no mount, although pods may be rearranging the tree. The root comes last,
// so with trustRoot a root that is right stands for the whole tree.
func GiveToGroup(ctx context.Context, dir string, group uint32, trustRoot bool) (err error) {
	root, err := os.OpenFile(dir, unix.O_PATH, 0)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, root.Close()) }()
	var give func(parent *os.File, name string) error
	give = func(parent *os.File, name string) error {
		fd, err := unix.Openat2(int(parent.Fd()), name, &unix.OpenHow{
			Flags:   unix.O_PATH | unix.O_NOFOLLOW | unix.O_CLOEXEC,
			Resolve: unix.RESOLVE_NO_XDEV | unix.RESOLVE_NO_SYMLINKS,
		})
		if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EXDEV) {
			return nil
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		file := os.NewFile(uintptr(fd), name)
		defer func() { _ = file.Close() }() // nothing was written through it
		var stat unix.Stat_t
		if err := errors.Join(ctx.Err(), unix.Fstat(fd, &stat)); err != nil {
			return err
		}
		kind, mode := stat.Mode&unix.S_IFMT, stat.Mode|0o660
		if kind == unix.S_IFDIR {
			mode |= unix.S_ISGID | 0o110
		}
		right := stat.Gid == group && stat.Mode == mode
		if kind == unix.S_IFDIR && (!right || !trustRoot || parent != root || name != ".") {
			if err := eachEntry(file, ".", give); err != nil && !errors.Is(err, unix.ENOENT) {
				return err
			}
		}
		if right {
			return nil
		}
		if err = unix.Fchownat(fd, "", -1, int(group), unix.AT_EMPTY_PATH); err == nil && kind != unix.S_IFLNK {
			err = unix.Chmod(FilePath(file), mode&^unix.S_IFMT)
		}
		// Some file systems are read-only, or have no owners. Kubernetes runs the pod all the same.
		if err == nil || errors.Is(err, unix.EPERM) || errors.Is(err, unix.EROFS) || errors.Is(err, errors.ErrUnsupported) {
			return nil
		}
		return fmt.Errorf("%s: %w", name, err)
	}
	return give(root, ".")
}
