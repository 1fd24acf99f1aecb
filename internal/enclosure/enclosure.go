// Package enclosure starts a process as if on a machine of its own: new network,
// mount, PID, IPC, UTS and cgroup namespaces over the host's files.
//
// [PlanGroups] and [Groups.Create] give it cgroups below the caller's, and [Enter]
// builds the rest. When the first process ends, the kernel ends all the others and
// drops the namespaces with their mounts and links; [Groups.Remove] is then all
// that is left to do. Local nodes and the tests' harness are both enclosures.
package enclosure

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Inside is an enclosure that is being built. Its methods, and anything else
// meant for the enclosure, must be called on the goroutine that Enter gave it to.
type Inside struct {
	groups Groups
	// unified is the cgroup v2 group, if there is one.
	unified *os.File
	trees   []tree
}

type tree struct {
	fd     int
	target string
}

// Enter calls work on a thread in a new enclosure. There lo is up, /run is empty,
// and each key of binds shows the host's file or folder that is its value.
func Enter(groups Groups, hostname string, binds map[string]string, work func(*Inside) error) error {
	return OnSpareThread(func() error {
		inside := &Inside{groups: groups}
		defer inside.close()
		if err := inside.build(hostname, binds); err != nil {
			return err
		}
		return work(inside)
	})
}

func (i *Inside) build(hostname string, binds map[string]string) error {
	if err := unix.Unshare(unix.CLONE_NEWNET | unix.CLONE_NEWNS | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS); err != nil {
		return fmt.Errorf("create namespaces: %w; in a container, that takes --privileged", err)
	}
	// The host's later mounts show up here, and nothing goes the other way.
	if err := mount("", "/", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return err
	}
	for _, group := range i.groups {
		if err := errors.Join(i.join(group), i.hold(group.Dir, group.Mount)); err != nil {
			return err
		}
	}
	for target, source := range binds {
		if err := i.hold(source, target); err != nil {
			return err
		}
	}
	if err := i.mountAll(); err != nil {
		return err
	}
	if err := unix.Sethostname([]byte(hostname)); err != nil {
		return fmt.Errorf("set the host name: %w", err)
	}
	return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
}

// join makes the first process start in the group.
func (i *Inside) join(group Group) (err error) {
	if group.Unified {
		i.unified, err = os.Open(group.Dir)
		return err
	}
	// Moving this one thread takes 0.15 ms; moving a process takes 7.
	return os.WriteFile(filepath.Join(group.Dir, "tasks"), []byte("0"), 0)
}

// hold takes a copy of source's mount before anything can cover it.
func (i *Inside) hold(source, target string) error {
	fd, err := unix.OpenTree(unix.AT_FDCWD, source, unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_RECURSIVE)
	if err != nil {
		return fmt.Errorf("bind %s: %w", source, err)
	}
	i.trees = append(i.trees, tree{fd, target})
	return nil
}

func (i *Inside) mountAll() error {
	// Detached, not covered: runtimes take the first cgroup mount that mountinfo lists.
	if err := unix.Unmount("/sys", unix.MNT_DETACH); err != nil {
		return fmt.Errorf("unmount /sys: %w", err)
	}
	const plain = unix.MS_NOSUID | unix.MS_NODEV
	err := errors.Join(mount("sysfs", "/sys", plain|unix.MS_NOEXEC|unix.MS_RDONLY, ""), mount("tmpfs", "/run", plain, "mode=755"))
	if !i.groups.onlyUnified() {
		err = errors.Join(err, mount("tmpfs", cgroupRoot, plain, "mode=755"))
	}
	for _, group := range i.groups {
		if controllers := filepath.Base(group.Mount); strings.Contains(controllers, ",") {
			for controller := range strings.SplitSeq(controllers, ",") {
				err = errors.Join(err, os.Symlink(controllers, filepath.Join(cgroupRoot, controller)))
			}
		}
	}
	for _, tree := range i.trees {
		if err == nil {
			err = tree.attach()
		}
	}
	if err != nil {
		return err
	}
	// As systemd leaves a machine, and as mount propagation to pods needs.
	return mount("", "/", unix.MS_REC|unix.MS_SHARED, "")
}

func (t tree) attach() error {
	var stat unix.Stat_t
	err := unix.Fstat(t.fd, &stat)
	if _, missing := os.Stat(t.target); err == nil && missing != nil {
		if stat.Mode&unix.S_IFMT == unix.S_IFDIR {
			err = os.MkdirAll(t.target, 0o755)
		} else {
			err = WriteFile(t.target, nil, 0o644)
		}
	}
	if err == nil {
		err = unix.MoveMount(t.fd, "", unix.AT_FDCWD, t.target, unix.MOVE_MOUNT_F_EMPTY_PATH|unix.MOVE_MOUNT_T_SYMLINKS)
	}
	if err != nil {
		return fmt.Errorf("mount %s: %w", t.target, err)
	}
	return nil
}

func (i *Inside) close() {
	for _, tree := range i.trees {
		_ = unix.Close(tree.fd)
	}
	if i.unified != nil {
		_ = i.unified.Close()
	}
}

// SetResolvConf gives the enclosure its own /etc/resolv.conf.
func (i *Inside) SetResolvConf(content []byte) error {
	const path, own = "/etc/resolv.conf", "/run/resolv.conf"
	if _, err := os.Stat(path); err == nil {
		if err := WriteFile(own, content, 0o644); err != nil {
			return err
		}
		return os.NewSyscallError("mount "+path, unix.Mount(own, path, "", unix.MS_BIND, ""))
	}
	// It is often a link into /run, which is now empty.
	target, _ := os.Readlink(path)
	if target = filepath.Join("/", strings.TrimPrefix(target, "/var")); strings.HasPrefix(target, "/run/") {
		return WriteFile(target, content, 0o644)
	}
	return nil
}

// Cover shows a folder of the enclosure's own at target, which is below a top folder such
// as /etc. Where the host lacks target, it is made in a layer that the host does not see.
func (i *Inside) Cover(target, own string) error {
	if _, err := os.Stat(target); err != nil {
		top := "/" + strings.Split(target, "/")[1]
		upper, work := "/run/layers"+top+"/upper", "/run/layers"+top+"/work"
		if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
			return err
		}
		if err := mount("overlay", top, 0, "lowerdir="+top+",upperdir="+upper+",workdir="+work); err != nil {
			return err
		}
	}
	if err := errors.Join(os.MkdirAll(target, 0o755), os.MkdirAll(own, 0o755)); err != nil {
		return err
	}
	return os.NewSyscallError("mount "+target, unix.Mount(own, target, "", unix.MS_BIND, ""))
}

// Shell returns the enclosure's first process, which runs script with args once
// /proc is mounted. A shell is a hundredth the size of a Go program, and reaps
// orphans while it waits.
func (i *Inside) Shell(script string, args ...string) *exec.Cmd {
	script = "mount -t proc -o nosuid,nodev,noexec proc /proc || exit\n" + script
	command := exec.Command("/bin/sh", append([]string{"-c", script, "init"}, args...)...)
	command.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWCGROUP}
	if i.unified != nil {
		command.SysProcAttr.UseCgroupFD, command.SysProcAttr.CgroupFD = true, int(i.unified.Fd())
	}
	return command
}

// WriteFile is os.WriteFile that also makes the folders above path.
func WriteFile(path string, content []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, content, mode)
}

func mount(kind, target string, flags uintptr, options string) error {
	return os.NewSyscallError("mount "+target, unix.Mount(kind, target, kind, flags, options))
}
