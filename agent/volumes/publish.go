package volumes

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/utils/ptr"

	"skiff/agent/mounts"
)

// Programs watch this link to learn of an update, so the layout is Kubernetes':
//
//	..<time>/key    one whole version of the files
//	..data          link to the current version, swapped in one step
//	key             link to ..data/key
const dataLink = "..data"

const setGID = unix.S_ISGID

func published(dir string) bool {
	_, err := os.Lstat(filepath.Join(dir, dataLink))
	return err == nil
}

// publish makes dir show exactly these files. A reader sees the old ones or the
// new ones, and nothing is written if they are the same.
func publish(dir string, all files, group *int64) error {
	for path := range all {
		if !filepath.IsLocal(path) || strings.HasPrefix(path, "..") {
			return fmt.Errorf("invalid path %q: must be relative and not start with '..'", path)
		}
	}
	version, err := os.Readlink(filepath.Join(dir, dataLink))
	if err != nil {
		// The links come first here, so that a volume with dataLink is whole.
		if err := errors.Join(os.MkdirAll(dir, 0o700), own(dir, directoryMode(0o777, group), nil, group), link(dir, all)); err != nil {
			return err
		}
	}
	if err != nil || !holds(filepath.Join(dir, version), all) {
		if version, err = writeVersion(dir, all, group); err != nil {
			return err
		}
	}
	return errors.Join(link(dir, all), sweep(dir, version))
}

func directoryMode(mode uint32, group *int64) uint32 {
	if group != nil {
		return mode | setGID
	}
	return mode
}

func own(path string, mode uint32, user, group *int64) error {
	if user != nil || group != nil {
		if err := os.Lchown(path, int(ptr.Deref(user, -1)), int(ptr.Deref(group, -1))); err != nil {
			return err
		}
	}
	return os.NewSyscallError("chmod "+path, unix.Chmod(path, mode))
}

func holds(dir string, all files) bool {
	same := 0
	err := filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		if wanted, found := all[strings.TrimPrefix(path, dir+"/")]; !found || !bytes.Equal(data, wanted.data) {
			return fs.ErrInvalid
		}
		same++
		return err
	})
	return err == nil && same == len(all)
}

func writeVersion(dir string, all files, group *int64) (string, error) {
	version, err := os.MkdirTemp(dir, time.Now().UTC().Format("..2006_01_02_15_04_05."))
	if err != nil {
		return "", err
	}
	err = own(version, directoryMode(0o755, group), nil, group)
	for name, f := range all {
		path := filepath.Join(version, name)
		err = errors.Join(err, os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, f.data, 0o600), own(path, uint32(*f.mode), f.user, group))
	}
	draft := filepath.Join(dir, dataLink+"_tmp")
	if err == nil {
		err = errors.Join(mounts.Remove(draft), os.Symlink(filepath.Base(version), draft))
	}
	if err == nil {
		err = os.Rename(draft, filepath.Join(dir, dataLink))
	}
	if err != nil {
		return "", errors.Join(err, mounts.Remove(version))
	}
	return filepath.Base(version), nil
}

func link(dir string, all files) error {
	for path := range all {
		top, _, _ := strings.Cut(path, "/")
		if err := os.Symlink(filepath.Join(dataLink, top), filepath.Join(dir, top)); err != nil && !errors.Is(err, fs.ErrExist) {
			return err
		}
	}
	return nil
}

// sweep removes old versions and links to nothing. Other entries are the mount
// points of volumes nested in this one.
func sweep(dir, version string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		name := entry.Name()
		if name == version || name == dataLink {
			continue
		}
		_, missing := os.Lstat(filepath.Join(dir, version, name))
		if strings.HasPrefix(name, "..") || entry.Type() == fs.ModeSymlink && missing != nil {
			err = errors.Join(err, mounts.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}
