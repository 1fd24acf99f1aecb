package volumes

import (
	"errors"
	"os"
	"path/filepath"
	"strings"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// MakeMountPoints prepares a projected volume for the mounts that lie in it. It is
// mounted read-only, and runc, unlike crun, cannot make them afterwards.
func MakeMountPoints(volume *runtimeapi.Mount, all []*runtimeapi.Mount) (err error) {
	for _, inner := range all {
		below, nested := strings.CutPrefix(filepath.Join("/", inner.ContainerPath), filepath.Join("/", volume.ContainerPath)+"/")
		if nested && err == nil {
			source, missing := os.Stat(inner.HostPath) // an image has no path
			err = makeMountPoint(volume.HostPath, below, missing != nil || source.IsDir())
		}
	}
	return err
}

func makeMountPoint(dir, name string, isDir bool) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	switch _, missing := root.Lstat(name); {
	case missing == nil:
	case isDir:
		err = root.MkdirAll(name, 0o755)
	default:
		err = errors.Join(root.MkdirAll(filepath.Dir(name), 0o755), root.WriteFile(name, nil, 0o644))
	}
	return errors.Join(err, root.Close())
}
