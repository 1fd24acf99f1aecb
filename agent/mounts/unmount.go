package mounts

import (
	"errors"
	"fmt"
	"io/fs"

	"golang.org/x/sys/unix"
)

// Unmount removes every mount at path, which may be missing. Unlike [Detach] it waits for
// the file system to write its data, and fails while something uses the mount.
func Unmount(path string) error {
	for {
		switch err := unix.Unmount(path, unix.UMOUNT_NOFOLLOW); {
		case err == nil:
		case errors.Is(err, unix.EINVAL), errors.Is(err, unix.ENOENT):
			return nil
		case errors.Is(err, unix.EBUSY):
			return fmt.Errorf("%s is busy: a process on the node has a file open there, or something is mounted in it", path)
		default:
			return &fs.PathError{Op: "unmount", Path: path, Err: err}
		}
	}
}
