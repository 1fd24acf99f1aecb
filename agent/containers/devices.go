package containers

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

func addDevices(spec *specs.Spec, wanted []*runtimeapi.Device) error {
	for _, one := range wanted {
		info, err := os.Stat(one.HostPath)
		if err != nil {
			return err
		}
		if info.Mode()&fs.ModeDevice == 0 {
			return fmt.Errorf("%s is not a device", one.HostPath)
		}
		device := describeDevice(one.ContainerPath, info)
		spec.Linux.Devices = append(slices.DeleteFunc(spec.Linux.Devices, func(d specs.LinuxDevice) bool { return d.Path == device.Path }), device)
		spec.Linux.Resources.Devices = append(spec.Linux.Resources.Devices,
			specs.LinuxDeviceCgroup{Allow: true, Type: device.Type, Major: &device.Major, Minor: &device.Minor, Access: cmp.Or(one.Permissions, "rwm")})
	}
	return nil
}

func describeDevice(path string, info fs.FileInfo) specs.LinuxDevice {
	stat, kind := info.Sys().(*syscall.Stat_t), "b"
	if info.Mode()&fs.ModeCharDevice != 0 {
		kind = "c"
	}
	return specs.LinuxDevice{
		Path: path, Type: kind, Major: int64(unix.Major(stat.Rdev)), Minor: int64(unix.Minor(stat.Rdev)),
		FileMode: new(info.Mode().Perm()), UID: &stat.Uid, GID: &stat.Gid,
	}
}

func hostDevices() (devices []specs.LinuxDevice, err error) {
	err = filepath.WalkDir("/dev", func(path string, entry fs.DirEntry, err error) error {
		var info fs.FileInfo
		if err == nil {
			info, err = entry.Info()
		}
		switch {
		case errors.Is(err, fs.ErrNotExist):
			return nil
		case err != nil:
			return err
		case entry.IsDir() && slices.Contains([]string{"/dev/pts", "/dev/shm", "/dev/mqueue"}, path):
			return fs.SkipDir
		case info.Mode()&fs.ModeDevice == 0 || path == "/dev/console" || path == "/dev/ptmx":
			return nil
		}
		devices = append(devices, describeDevice(path, info))
		return nil
	})
	return devices, err
}
