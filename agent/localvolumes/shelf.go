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
	//	VOLUME/claim    its first claim, for a person who has lost the cluster's objects
	//	VOLUME/data/    what pods mount
	format             = 1
	uidFile, claimFile = "uid", "claim"
)

// errForeign says that a path is not this shelf's to delete.
var errForeign = errors.New("this node did not make it for this PersistentVolume")

// shelf is the directory that holds a node's volumes.
type shelf struct{ dir, note string }

// opening keeps the workers from taking each other's lock for another process's.
var opening sync.Mutex

// place returns the volume's own directory, unless its path leads anywhere else. It checks
// the format each time, since a disk may have been mounted on the shelf after the agent started.
func (s shelf) place(volume *corev1.PersistentVolume) (string, error) {
	if !strings.HasPrefix(volume.Name, "pvc-") || volume.Spec.Local == nil || volume.Spec.Local.Path != localvolume.Path(s.dir, volume.Name) {
		return "", fmt.Errorf("its path is not %s: %w", localvolume.Path(s.dir, volume.Name), errForeign)
	}
	return filepath.Join(s.dir, volume.Name), s.check()
}

// check refuses the bare mount point of a disk that has held volumes. New ones would be hidden
// when the disk is back, and the old ones would pass for deleted.
func (s shelf) check() error {
	opening.Lock()
	defer opening.Unlock()
	noted, err := os.ReadFile(s.note)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	known := string(noted) == s.dir
	if _, err := os.Stat(filepath.Join(s.dir, "format")); known && errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s no longer holds this node's volumes; is its disk mounted? If they are gone for good, delete %s", s.dir, s.note)
	}
	lock, err := datadir.Open(s.dir, format)
	if err != nil {
		return err
	}
	if !known {
		// The note must not outlast the shelf in a power cut.
		if err = datadir.SyncDir(filepath.Dir(s.dir)); err == nil {
			err = datadir.WriteFile(s.note, []byte(s.dir))
		}
	}
	return errors.Join(err, lock.Close())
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
	if claim := volume.Spec.ClaimRef; claim != nil && err == nil {
		err = os.WriteFile(filepath.Join(dir, claimFile), []byte(claim.Namespace+"/"+claim.Name+"\n"), 0o600)
	}
	if err != nil {
		return err
	}
	return errors.Join(datadir.SyncDir(data), datadir.WriteFile(filepath.Join(dir, uidFile), []byte(volume.UID+"\n")), datadir.SyncDir(s.dir))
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
		if os.Remove(volume.Spec.Local.Path) == nil {
			_ = os.Remove(filepath.Join(dir, claimFile))
		}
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
	return datadir.SyncDir(s.dir)
}
