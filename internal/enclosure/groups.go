package enclosure

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"github.com/opencontainers/cgroups"
	"golang.org/x/sys/unix"

	"skiff/internal/datadir"
)

const (
	cgroupRoot = "/sys/fs/cgroup"
	// On cgroup v2 a group with processes cannot give its children controllers,
	// so the processes move to a child with this name meanwhile.
	processesLeaf = "skiff-processes"
)

// Group is an enclosure's cgroup in one hierarchy.
type Group struct {
	// Mount is where the hierarchy is mounted, on the host and in the enclosure.
	Mount   string `json:"mount"`
	Dir     string `json:"dir"`
	Unified bool   `json:"unified,omitempty"`
}

// Groups has a Group for each hierarchy.
type Groups []Group

// PlanGroups places groups with this name below the caller's own. It makes nothing.
func PlanGroups(name string) (Groups, error) {
	own, err := cgroups.ParseCgroupFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(mountinfo.PrefixFilter(cgroupRoot))
	if err != nil {
		return nil, err
	}
	var groups Groups
	for _, mount := range mounts {
		controllers := []string{""}
		if mount.FSType == "cgroup" {
			controllers = strings.Split(mount.VFSOptions, ",")
		} else if mount.FSType != "cgroup2" {
			continue
		}
		found := slices.IndexFunc(controllers, func(controller string) bool { return own[controller] != "" })
		if found < 0 {
			continue
		}
		below, err := filepath.Rel(mount.Root, strings.TrimSuffix(own[controllers[found]], processesLeaf))
		if err != nil || !filepath.IsLocal(below) {
			return nil, fmt.Errorf("the cgroup mount %s does not show this process's own group", mount.Mountpoint)
		}
		groups = slices.DeleteFunc(groups, func(covered Group) bool { return covered.Mount == mount.Mountpoint })
		groups = append(groups, Group{mount.Mountpoint, filepath.Join(mount.Mountpoint, below, name), mount.FSType == "cgroup2"})
	}
	if len(groups) == 0 {
		return nil, errors.New("no cgroups are mounted at " + cgroupRoot)
	}
	return groups, nil
}

// Check reports whether Create may work.
func (g Groups) Check() error {
	for _, group := range g {
		if err := unix.Access(filepath.Dir(group.Dir), unix.W_OK); err != nil {
			return fmt.Errorf("cannot make cgroups in %s: %w; in a container, that takes --privileged", filepath.Dir(group.Dir), err)
		}
	}
	return nil
}

// Create makes the groups. It is safe to repeat.
func (g Groups) Create() error {
	for _, group := range g {
		parent := filepath.Dir(group.Dir)
		err := locked(parent, func() error {
			if err := os.MkdirAll(group.Dir, 0o755); err != nil || !g.onlyUnified() {
				return err
			}
			return delegate(parent)
		})
		// A new cpuset on cgroup v1 is empty, and takes no process.
		for _, name := range []string{"cpuset.cpus", "cpuset.mems"} {
			if value, missing := os.ReadFile(filepath.Join(parent, name)); err == nil && missing == nil && !group.Unified {
				err = os.WriteFile(filepath.Join(group.Dir, name), value, 0)
			}
		}
		if err != nil {
			return fmt.Errorf("create cgroup %s: %w", group.Dir, err)
		}
	}
	return nil
}

// Delegate lets the enclosure's running first process make groups of its own.
func (g Groups) Delegate() error {
	if !g.onlyUnified() {
		return nil
	}
	return delegate(g[0].Dir)
}

// Remove deletes the groups, once their processes have ended, and all below them.
func (g Groups) Remove() error {
	var failures error
	for _, group := range g {
		err := cgroups.RemovePath(group.Dir)
		if parent := filepath.Dir(group.Dir); err == nil && g.onlyUnified() {
			err = locked(parent, func() error { return reclaim(parent) })
		}
		// Once a unit's groups are empty, systemd is removing them too.
		if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, unix.ENODEV) {
			failures = errors.Join(failures, fmt.Errorf("remove cgroup %s: %w", group.Dir, err))
		}
	}
	return failures
}

func (g Groups) onlyUnified() bool { return len(g) == 1 && g[0].Mount == cgroupRoot }

// delegate gives the children of a cgroup v2 group its controllers.
func delegate(dir string) error {
	for tries := 1; ; tries++ {
		err := switchControllers(dir, "+", "cgroup.controllers")
		if !errors.Is(err, unix.EBUSY) || tries == 100 {
			return err
		}
		leaf := filepath.Join(dir, processesLeaf)
		if err := os.MkdirAll(leaf, 0o755); err != nil {
			return err
		}
		if err := moveProcesses(dir, leaf); err != nil {
			return err
		}
	}
}

// reclaim undoes delegate, if that moved processes and no other child is left.
func reclaim(dir string) error {
	entries, err := os.ReadDir(dir)
	children := slices.DeleteFunc(entries, func(entry fs.DirEntry) bool { return !entry.IsDir() })
	if err != nil || len(children) != 1 || children[0].Name() != processesLeaf {
		return err
	}
	if err := switchControllers(dir, "-", "cgroup.subtree_control"); err != nil {
		return err
	}
	for tries, leaf := 1, filepath.Join(dir, processesLeaf); ; tries++ {
		if err := moveProcesses(leaf, dir); err != nil {
			return err
		}
		if err := os.Remove(leaf); !errors.Is(err, unix.EBUSY) || tries == 100 {
			return err
		}
	}
}

func switchControllers(dir, sign, listedIn string) error {
	listed, err := os.ReadFile(filepath.Join(dir, listedIn))
	controllers := strings.Fields(string(listed))
	if err != nil || len(controllers) == 0 {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte(sign+strings.Join(controllers, " "+sign)), 0)
}

func moveProcesses(from, to string) error {
	pids, err := cgroups.GetPids(from)
	for _, pid := range pids {
		if moveErr := cgroups.WriteCgroupProc(to, pid); !errors.Is(moveErr, unix.ESRCH) {
			err = errors.Join(err, moveErr)
		}
	}
	return err
}

func locked(path string, work func() error) error {
	lock, err := datadir.Lock(path)
	if err != nil {
		return err
	}
	return errors.Join(work(), lock.Close())
}
