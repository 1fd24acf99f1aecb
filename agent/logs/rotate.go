// Package logs reads and rotates containers' logs, which are in the CRI's format.
//
// conmon replaces a full log with an empty file, which bounds it even while no
// agent runs. [Keep] holds a second link to the log, and so saves the full one.
//
//	<attempt>.log          what the container writes to
//	<attempt>.log.<time>   earlier parts
//	.<attempt>.log.held    the second link
package logs

import (
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"skiff/agent/inotify"
	"skiff/agent/mounts"
)

// keptParts is how many full files stay beside the current one.
const keptParts = 4

// rotating keeps a reader from seeing a part under two names, or none.
var rotating sync.Mutex

func heldPath(path string) string {
	return filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".held")
}

// Keep saves the full parts of the log at path, until stop.
func Keep(path string) (stop func(), err error) {
	save := func() {
		rotating.Lock()
		defer rotating.Unlock()
		if err := rotate(path); err != nil && !errors.Is(err, fs.ErrNotExist) {
			slog.Warn("rotate log", "path", path, "error", err)
		}
	}
	if stop, err = inotify.Watch(filepath.Dir(path), unix.IN_MOVED_TO, save); err == nil {
		save()
	}
	return stop, err
}

// PartBytes is the size at which a log gets a new file.
const PartBytes = 10 << 20

// Rotate begins a new file for a runtime that does not do so by itself. reopen
// must make the runtime create the log again, and let go of the full one.
func Rotate(path string, reopen func() error) error {
	rotating.Lock()
	defer rotating.Unlock()
	if err := rotate(path); err != nil {
		return err
	}
	full, err := os.Stat(path)
	if err == nil {
		err = os.Remove(path)
	}
	if err != nil {
		return err
	}
	err = reopen()
	if _, missing := os.Stat(path); missing != nil {
		return errors.Join(err, os.Link(heldPath(path), path))
	}
	// A change of attributes wakes those who follow the full file.
	return errors.Join(err, os.Chmod(heldPath(path), full.Mode()), rotate(path))
}

func rotate(path string) error {
	current, err := os.Stat(path)
	if err != nil {
		return err
	}
	held, err := os.Stat(heldPath(path))
	if err != nil {
		return os.Link(path, heldPath(path))
	}
	if os.SameFile(current, held) {
		return nil
	}
	if err := os.Rename(heldPath(path), path+time.Now().UTC().Format(".20060102-150405.000000")); err != nil {
		return err
	}
	err = os.Link(path, heldPath(path))
	parts, listErr := earlierParts(path)
	for _, part := range parts[:max(len(parts)-keptParts, 0)] {
		err = errors.Join(err, os.Remove(part))
	}
	return errors.Join(err, listErr)
}

// earlierParts lists the full files, oldest first.
func earlierParts(path string) (parts []string, err error) {
	names, err := mounts.Names(filepath.Dir(path))
	for _, name := range names {
		if strings.HasPrefix(name, filepath.Base(path)+".2") {
			parts = append(parts, filepath.Join(filepath.Dir(path), name))
		}
	}
	return parts, err
}

// Remove deletes the log at path with its earlier parts.
func Remove(path string) error {
	rotating.Lock()
	defer rotating.Unlock()
	parts, err := earlierParts(path)
	for _, part := range append(parts, path, heldPath(path)) {
		err = errors.Join(err, mounts.Remove(part))
	}
	return err
}
