package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Discard is Remove that takes the tree's name away first, so that an interrupted
// deletion is never mistaken for data.
func Discard(dir string) error {
	discarded := filepath.Join(filepath.Dir(dir), ".discarded-"+filepath.Base(dir))
	if err := Remove(discarded); err != nil {
		return err
	}
	err := os.Rename(dir, discarded)
	if errors.Is(err, unix.EBUSY) {
		return fmt.Errorf("%s is a mount point, and Skiff deletes nothing through one; unmount it and try again", dir)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return Remove(discarded)
}
