package localvolumes

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
	"skiff/internal/localvolume"
)

const (
	// format is the version of this layout:
	//
	//	format          this number
	//	VOLUME/uid      the UID of the PersistentVolume that it was made for
	//	VOLUME/data/    what pods mount
	format  = 1
	uidFile = "uid"
)

// errForeign says that a path is not this shelf's to delete.
var errForeign = errors.New("this node did not make it for this PersistentVolume")

// shelf is the directory that holds a node's volumes.
type shelf string

// opening keeps the workers from taking each other's lock for another process's.
var opening sync.Mutex

// place returns the volume's own directory, unless its path leads anywhere else. It checks
// the format each time, since a disk may have been mounted on the shelf after the agent started.
func (s shelf) place(volume *corev1.PersistentVolume) (string, error) {
	if !strings.HasPrefix(volume.Name, "pvc-") || volume.Spec.Local == nil || volume.Spec.Local.Path != localvolume.Path(string(s), volume.Name) {
		return "", fmt.Errorf("its path is not %s: %w", localvolume.Path(string(s), volume.Name), errForeign)
	}
	opening.Lock()
	defer opening.Unlock()
	lock, err := datadir.Open(string(s), format)
	if err != nil {
		return "", err
	}
	return filepath.Join(string(s), volume.Name), lock.Close()
}

// make returns once the volume would survive a power cut. A directory that is there already is the same
// claim's, since the name holds that claim's UID, so it keeps its data.
func (s shelf) make(volume *corev1.PersistentVolume) error {
	dir, err := s.place(volume)
	if err != nil {
		return err
	}
	// Only root can pass through dir, so the machine's users gain nothing from the open mode of the data.
	data := volume.Spec.Local.Path
	if _, err = os.Stat(filepath.Join(dir, uidFile)); errors.Is(err, fs.ErrNotExist) {
		if err = os.MkdirAll(data, 0o700); err == nil {
			err = os.Chmod(data, 0o777)
		}
	}
	if err != nil {
		return err
	}
	return errors.Join(datadir.SyncDir(data), datadir.WriteFile(filepath.Join(dir, uidFile), []byte(volume.UID+"\n")),
		datadir.SyncDir(string(s)), datadir.SyncDir(filepath.Dir(string(s))))
}

// erase deletes the volume's directory if it was made for this very object. It can be repeated after a crash.
func (s shelf) erase(volume *corev1.PersistentVolume) error {
	dir, err := s.place(volume)
	if err != nil {
		return err
	}
	owner, err := os.ReadFile(filepath.Join(dir, uidFile))
	switch {
	case errors.Is(err, fs.ErrNotExist):
		// Either it has gone, or its making was cut short and it is empty.
		_ = os.Remove(volume.Spec.Local.Path)
		if err := errors.Join(datadir.RemoveDrafts(dir, uidFile), os.Remove(dir)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return errForeign
		}
	case err != nil:
		return err
	case strings.TrimSpace(string(owner)) != string(volume.UID):
		return errForeign
	}
	if err := mounts.Discard(dir); err != nil {
		return err
	}
	return datadir.SyncDir(string(s))
}
