// Package cgroups keeps the pods' control groups, on cgroup v1 and v2.
//
//	/skiff-pods/monitors                   every container's conmon
//	/skiff-pods/pod<UID>/<container>       Guaranteed pods
//	/skiff-pods/burstable/pod<UID>/...
//	/skiff-pods/besteffort/pod<UID>/...
//
// [Tree] makes the groups down to a pod's. The OCI runtime makes a container's.
//
// They belong to no systemd unit, so whatever stops the agent leaves them alone.
// Only for a runtime that demands it ([UseSystemd]) are they slices.
package cgroups

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/opencontainers/cgroups"
	v1 "github.com/opencontainers/cgroups/fs"
	v2 "github.com/opencontainers/cgroups/fs2"
	"github.com/opencontainers/cgroups/fscommon"
	"github.com/opencontainers/cgroups/systemd"
	"golang.org/x/sys/unix"
)

// Unified reports whether the node runs cgroup v2.
func Unified() bool { return cgroups.IsCgroup2UnifiedMode() }

// hierarchies lists where cgroups are mounted.
var hierarchies = sync.OnceValues(func() ([]string, error) {
	if Unified() {
		return []string{v2.UnifiedMountpoint}, nil
	}
	mounted, err := cgroups.GetCgroupMounts(false)
	var dirs []string
	for _, mount := range mounted {
		dirs = append(dirs, mount.Mountpoint)
	}
	if cgroups.IsCgroup2HybridMode() {
		dirs = append(dirs, v2.UnifiedMountpoint+"/unified")
	}
	return dirs, err
})

func manager(group string) (cgroups.Manager, error) {
	config := &cgroups.Cgroup{Path: group, Resources: &cgroups.Resources{SkipDevices: true}}
	if Unified() {
		return v2.NewManager(config, "")
	}
	return v1.NewManager(config, nil)
}

// keeper is the manager that may change a group. systemd would undo what is written past it.
func keeper(group string) (cgroups.Manager, error) {
	if !strings.HasSuffix(group, ".slice") {
		return manager(group)
	}
	parent := path.Base(path.Dir(group))
	if parent == "/" {
		parent = "-.slice"
	}
	config := &cgroups.Cgroup{Name: path.Base(group), Parent: parent, Resources: &cgroups.Resources{SkipDevices: true}}
	if Unified() {
		return systemd.NewUnifiedManager(config, "")
	}
	return systemd.NewLegacyManager(config, nil)
}

func controllerDir(controller, group string) (string, error) {
	if Unified() {
		return filepath.Join(v2.UnifiedMountpoint, group), nil
	}
	mount, err := cgroups.FindCgroupMountpoint("", controller)
	return filepath.Join(mount, group), err
}

// AddMonitor moves a process out of the agent's groups, so that it survives
// when a service manager stops the agent.
func AddMonitor(pid int) error {
	dirs, err := hierarchies()
	for _, dir := range dirs {
		// A hierarchy that the library does not manage has no such group.
		if moveErr := cgroups.WriteCgroupProc(dir+monitors(), pid); !errors.Is(moveErr, fs.ErrNotExist) && !errors.Is(moveErr, unix.ESRCH) {
			err = errors.Join(err, moveErr)
		}
	}
	return err
}

// SwapAccounted reports whether a group's swap can be limited.
func SwapAccounted() bool {
	file := "memory.memsw.limit_in_bytes"
	if Unified() {
		file = "memory.swap.max"
	}
	dir, err := controllerDir("memory", Root())
	return err == nil && cgroups.PathExists(path.Join(dir, file))
}

// OOMKilled reports whether the kernel has killed a process of the group for
// want of memory.
func OOMKilled(group string) bool {
	file := "memory.oom_control"
	if Unified() {
		file = "memory.events"
	}
	dir, err := controllerDir("memory", group)
	if err != nil {
		return false
	}
	kills, err := fscommon.GetValueByKey(dir, file, "oom_kill")
	return err == nil && kills > 0
}

// Remove kills whatever is in the group and below it, and deletes them all.
func Remove(group string) error {
	dirs, err := hierarchies()
	if err == nil && strings.HasSuffix(group, ".slice") {
		err = stopSlice(group)
	}
	for _, dir := range dirs {
		if err == nil {
			err = removeDir(dir + group)
		}
	}
	if err != nil {
		return fmt.Errorf("remove cgroup %s: %w", group, err)
	}
	return nil
}

func stopSlice(group string) error {
	slice, err := keeper(group)
	if err != nil {
		return err
	}
	return slice.Destroy()
}

func removeDir(dir string) error {
	err := unix.Rmdir(dir)
	// A process can fork between the listing and its death, so go round again.
	for deadline := time.Now().Add(10 * time.Second); errors.Is(err, unix.EBUSY) && time.Now().Before(deadline); {
		pids, listErr := cgroups.GetAllPids(dir)
		if listErr != nil && !errors.Is(listErr, fs.ErrNotExist) && !errors.Is(listErr, unix.ENODEV) {
			return listErr
		}
		for _, pid := range pids {
			if pid > 0 { // cgroup v2 shows 0 for a process of another PID namespace
				_ = unix.Kill(pid, unix.SIGKILL) // it may be gone already
			}
		}
		err = cgroups.RemovePath(dir)
	}
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
