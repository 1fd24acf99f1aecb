package containers

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// addMounts gives the container the kernel's file systems, and then its volumes.
func (r *Runtime) addMounts(spec *specs.Spec, c *container, box *sandbox, config *runtimeapi.ContainerConfig) error {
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
	for _, wanted := range config.Mounts {
		volume, err := r.bindMount(spec, c, wanted)
		if err != nil {
			return fmt.Errorf("mount %s: %w", wanted.ContainerPath, err)
		}
		volumes = append(volumes, volume)
		spec.Mounts = slices.DeleteFunc(spec.Mounts, func(builtIn specs.Mount) bool {
			return builtIn.Destination == volume.Destination || volume.Destination == "/dev" && strings.HasPrefix(builtIn.Destination, "/dev/")
		})
	}
	// A mount must come after the one that it lies in.
	slices.SortStableFunc(volumes, func(a, b specs.Mount) int {
		return cmp.Compare(strings.Count(a.Destination, "/"), strings.Count(b.Destination, "/"))
	})
	spec.Mounts = append(spec.Mounts, volumes...)
	return nil
}

func (r *Runtime) bindMount(spec *specs.Spec, c *container, wanted *runtimeapi.Mount) (_ specs.Mount, err error) {
	source := wanted.HostPath
	if wanted.Image != nil {
		source, err = r.mountImage(c, wanted)
	}
	if err == nil {
		source, err = filepath.EvalSymlinks(source)
	}
	if err != nil {
		return specs.Mount{}, err
	}
	options := append([]string{"rbind"}, wanted.MountOptions...)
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
