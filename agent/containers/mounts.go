package containers

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	securejoin "github.com/cyphar/filepath-securejoin"
	"github.com/moby/sys/mountinfo"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/images"
)

// addMounts gives the container the kernel's file systems, and then its volumes.
func (r *Runtime) addMounts(spec *specs.Spec, c *container, box *sandbox, image images.Config, config *runtimeapi.ContainerConfig) error {
	sysAccess, shm := "ro", filepath.Join(r.sandboxDir(box.PodUID), "shm")
	if config.Linux.SecurityContext.Privileged {
		sysAccess = "rw"
	}
	if box.HostIPC {
		shm = "/dev/shm"
	}
	kernel := func(kind, destination string, options ...string) specs.Mount {
		return specs.Mount{Type: kind, Source: kind, Destination: destination, Options: append(options, "nosuid")}
	}
	spec.Mounts = []specs.Mount{
		kernel("proc", "/proc", "noexec", "nodev"),
		kernel("tmpfs", "/dev", "strictatime", "mode=755", "size=65536k"),
		kernel("devpts", "/dev/pts", "noexec", "newinstance", "ptmxmode=0666", "mode=0620", "gid=5"),
		kernel("mqueue", "/dev/mqueue", "noexec", "nodev"),
		{Type: "bind", Source: shm, Destination: "/dev/shm", Options: []string{"rbind", "rprivate", "nosuid", "nodev", "noexec"}},
		kernel("sysfs", "/sys", "noexec", "nodev", sysAccess),
		kernel("cgroup", "/sys/fs/cgroup", "noexec", "nodev", "relatime", sysAccess),
	}
	var volumes []specs.Mount
	for i, wanted := range config.Mounts {
		volume, err := r.bindMount(spec, c, box, i, wanted)
		if err != nil {
			return fmt.Errorf("mount %s: %w", wanted.ContainerPath, err)
		}
		volumes = append(volumes, volume)
		spec.Mounts = slices.DeleteFunc(spec.Mounts, func(builtIn specs.Mount) bool {
			return builtIn.Destination == volume.Destination || volume.Destination == "/dev" && strings.HasPrefix(builtIn.Destination, "/dev/")
		})
	}
	for _, path := range image.Volumes {
		path = filepath.Join("/", path)
		covers := func(own specs.Mount) bool { return strings.HasPrefix(path+"/", own.Destination+"/") }
		if slices.ContainsFunc(volumes, covers) {
			continue
		}
		// Mounted on itself, a directory that the image declares stays writable under a read-only root.
		dir, err := securejoin.SecureJoin(spec.Root.Path, path)
		if err == nil && !exists(dir) {
			err = errors.Join(os.MkdirAll(dir, 0o755), os.Chown(dir, box.RootID, box.RootID))
		}
		if err != nil {
			return fmt.Errorf("make the image's volume %s: %w", path, err)
		}
		volumes = append(volumes, specs.Mount{Type: "bind", Source: dir, Destination: path, Options: []string{"bind", "rprivate", "rw"}})
	}
	// A mount must come after the one that it lies in.
	slices.SortStableFunc(volumes, func(a, b specs.Mount) int {
		return cmp.Compare(strings.Count(a.Destination, "/"), strings.Count(b.Destination, "/"))
	})
	spec.Mounts = append(spec.Mounts, volumes...)
	return nil
}

func (r *Runtime) bindMount(spec *specs.Spec, c *container, box *sandbox, index int, wanted *runtimeapi.Mount) (specs.Mount, error) {
	source, err := r.mountSource(c, box, index, wanted)
	if err != nil {
		return specs.Mount{}, err
	}
	kept, err := restrictionsOf(source)
	if err != nil {
		return specs.Mount{}, err
	}
	options := slices.Concat([]string{"rbind"}, kept, wanted.MountOptions)
	switch wanted.Propagation {
	case runtimeapi.MountPropagation_PROPAGATION_BIDIRECTIONAL:
		options, spec.Linux.RootfsPropagation = append(options, "rshared"), "rshared"
		err = requirePropagation(source, "shared:")
	case runtimeapi.MountPropagation_PROPAGATION_HOST_TO_CONTAINER:
		options, spec.Linux.RootfsPropagation = append(options, "rslave"), cmp.Or(spec.Linux.RootfsPropagation, "rslave")
		err = requirePropagation(source, "shared:", "master:")
	default:
		options = append(options, "rprivate")
	}
	if wanted.Readonly {
		options = append(options, "ro")
	}
	if wanted.RecursiveReadOnly {
		options = append(options, "rro")
	}
	return specs.Mount{Type: "bind", Source: source, Destination: filepath.Join("/", wanted.ContainerPath), Options: options}, err
}

// restrictionsOf lists those of the mount that holds path. crun lifts any that it is not told of.
func restrictionsOf(path string) (options []string, err error) {
	var stat unix.Statfs_t
	if err := unix.Statfs(path, &stat); err != nil {
		return nil, &fs.PathError{Op: "statfs", Path: path, Err: err}
	}
	for option, flag := range map[string]int64{"ro": unix.ST_RDONLY, "nosuid": unix.ST_NOSUID, "nodev": unix.ST_NODEV, "noexec": unix.ST_NOEXEC} {
		if stat.Flags&flag != 0 {
			options = append(options, option)
		}
	}
	return options, nil
}

func (r *Runtime) mountSource(c *container, box *sandbox, index int, wanted *runtimeapi.Mount) (string, error) {
	if wanted.Image != nil {
		return r.mountImage(c, box, wanted)
	}
	shifted, err := r.shift(c, box, "mount"+strconv.Itoa(index), wanted.HostPath)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(shifted[0])
}

// requirePropagation checks that the mount which holds path has one of the tags.
func requirePropagation(path string, tags ...string) error {
	above, err := mountinfo.GetMounts(func(mount *mountinfo.Info) (skip, stop bool) {
		return !strings.HasPrefix(path+"/", strings.TrimSuffix(mount.Mountpoint, "/")+"/"), false
	})
	if err != nil {
		return err
	}
	holder := &mountinfo.Info{}
	for _, mount := range above {
		if len(mount.Mountpoint) >= len(holder.Mountpoint) {
			holder = mount
		}
	}
	if slices.ContainsFunc(tags, func(tag string) bool { return strings.Contains(holder.Optional, tag) }) {
		return nil
	}
	return fmt.Errorf("mountPropagation needs a shared mount, and %s is on %s, which is not one", path, holder.Mountpoint)
}
