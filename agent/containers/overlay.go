package containers

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/mounts"
)

// mountRoot mounts the layers at rootfs, under a writable one kept in dir.
func mountRoot(rootfs, dir string, layers []string, rootID int) error {
	upper, work := filepath.Join(dir, "upper"), filepath.Join(dir, "work")
	if err := errors.Join(os.Mkdir(rootfs, 0o700), os.Mkdir(dir, 0o700), os.Mkdir(upper, 0o700), os.Chmod(upper, 0o755),
		os.Chown(upper, rootID, rootID), os.Mkdir(work, 0o700)); err != nil {
		return err
	}
	if len(layers) == 0 {
		layers = []string{rootfs} // overlayfs needs one, and this is empty
	}
	err := mountOverlay(rootfs, 0, append([]string{upper, work}, layers...), func(names []string) string {
		return "volatile,index=off,upperdir=" + names[0] + ",workdir=" + names[1] + ",lowerdir=" + strings.Join(names[2:], ":")
	})
	if err != nil {
		return fmt.Errorf("mount the image with its writable layer in %s: %w", dir, err)
	}
	return nil
}

// mountImage mounts an image volume in the container's bundle, and returns the part that is wanted.
func (r *Runtime) mountImage(c *container, box *sandbox, wanted *runtimeapi.Mount) (string, error) {
	image, found := r.Images.Find(wanted.Image.Image)
	if !found {
		return "", fmt.Errorf("image %s is not on this node", wanted.Image.Image)
	}
	dir := filepath.Join(r.bundleDir(c.ID), "image"+strconv.Itoa(len(c.ImageIDs)))
	c.ImageIDs = append(c.ImageIDs, image.ID)
	if err := os.Mkdir(dir, 0o755); err != nil {
		return "", err
	}
	layers, err := r.shift(c, box, filepath.Base(dir), r.Images.LowerDirs(image)...)
	if err != nil {
		return "", err
	}
	// With no writable layer overlayfs needs two others, and dir is empty.
	err = mountOverlay(dir, unix.MS_RDONLY, append(layers, dir), func(names []string) string {
		return "lowerdir=" + strings.Join(names, ":")
	})
	if err != nil {
		return "", err
	}
	return securejoin.SecureJoin(dir, wanted.ImageSubPath)
}

// mountOverlay names the directories by descriptor. Those names are short, so
// over 200 layers fit in the options' one page, and they need no escaping.
func mountOverlay(target string, flags uintptr, dirs []string, describe func(names []string) string) (err error) {
	var names []string
	for _, path := range dirs {
		file, openErr := os.Open(path)
		if openErr != nil {
			return openErr
		}
		defer func() { err = errors.Join(err, file.Close()) }()
		names = append(names, mounts.FilePath(file))
	}
	options := describe(names)
	if len(options) >= os.Getpagesize() {
		return errors.New("the image has too many layers to mount")
	}
	return unix.Mount("overlay", target, "overlay", flags, options)
}
