package mounts

import (
	"errors"
	"fmt"
	"io/fs"
	"os"

	corev1 "k8s.io/api/core/v1"
)

// CheckHostPath makes sure that a hostPath is of its type, and creates it if the type says so.
func CheckHostPath(path string, kind corev1.HostPathType) error {
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		switch kind {
		case corev1.HostPathUnset, corev1.HostPathDirectoryOrCreate:
			return os.MkdirAll(path, 0o755)
		case corev1.HostPathFileOrCreate:
			file, err := os.OpenFile(path, os.O_CREATE, 0o644)
			if err != nil {
				return err
			}
			return file.Close()
		}
	} else if err != nil || kind == corev1.HostPathUnset {
		return err
	}
	wanted := map[corev1.HostPathType]struct {
		mode fs.FileMode
		noun string
	}{
		corev1.HostPathDirectory:         {fs.ModeDir, "directory"},
		corev1.HostPathDirectoryOrCreate: {fs.ModeDir, "directory"},
		corev1.HostPathFile:              {0, "file"},
		corev1.HostPathFileOrCreate:      {0, "file"},
		corev1.HostPathSocket:            {fs.ModeSocket, "socket file"},
		corev1.HostPathCharDev:           {fs.ModeDevice | fs.ModeCharDevice, "character device"},
		corev1.HostPathBlockDev:          {fs.ModeDevice, "block device"},
	}[kind]
	if err != nil || info.Mode().Type() != wanted.mode {
		return fmt.Errorf("hostPath type check failed: %s is not a %s", path, wanted.noun)
	}
	return nil
}
