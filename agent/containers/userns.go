package containers

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strconv"
	"syscall"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/mounts"
)

// A pod with its own user namespace has a block of the node's IDs, far above
// those of accounts. Its files are shown through ID-mapped mounts, so on disk
// they keep the IDs that the pod sees, and a block is free once its sandbox is gone.
const (
	firstBlock = 1 << 30
	blockSize  = 1 << 16
)

func (box *sandbox) ids() int { return cmp.Or(box.IDCount, blockSize) }

// chooseIDs gives a sandbox with a user namespace the IDs that its caller names, or else a block.
func (r *Runtime) chooseIDs(box *sandbox, users *runtimeapi.UserNamespace) error {
	switch {
	case users == nil || users.Mode == runtimeapi.NamespaceMode_NODE:
	case users.Mode != runtimeapi.NamespaceMode_POD:
		return fmt.Errorf("a user namespace is the pod's or the node's, not %s", users.Mode)
	case box.HostNetwork:
		return errors.New("a pod with a user namespace cannot use the node's network")
	case len(users.Uids)+len(users.Gids) == 0:
		r.takeBlock(box)
	case len(users.Uids) != 1 || len(users.Gids) != 1 || !proto.Equal(users.Uids[0], users.Gids[0]) ||
		users.Uids[0].ContainerId != 0 || users.Uids[0].HostId == 0 || users.Uids[0].Length == 0:
		return errors.New("a user namespace takes one range of IDs, the same for users and groups, that maps its root to another ID")
	default:
		box.RootID, box.IDCount = int(users.Uids[0].HostId), int(users.Uids[0].Length)
	}
	return nil
}

// takeBlock gives a sandbox the lowest free block, and lists it as being built.
func (r *Runtime) takeBlock(box *sandbox) {
	r.mu.Lock()
	defer r.mu.Unlock()
	taken := map[int]bool{}
	for _, other := range r.sandboxes {
		taken[other.RootID] = true
	}
	for box.RootID = firstBlock; taken[box.RootID]; {
		box.RootID += blockSize
	}
	r.sandboxes[box.PodUID] = &sandbox{PodUID: box.PodUID, RootID: box.RootID, stopping: true}
}

// newUserNamespaces makes a user namespace, and a network and an IPC namespace
// that belong to it. A thread cannot, so a child does, and is stopped at its exec.
func (r *Runtime) newUserNamespaces(box *sandbox) error {
	// The kernel lets a user namespace mount proc only if the node has one with nothing mounted over it.
	proc := filepath.Join(r.RunDir, "whole", "proc")
	if err := mounts.Once("proc", proc, unix.MS_NOSUID|unix.MS_NODEV|unix.MS_NOEXEC, ""); err != nil {
		return err
	}
	for _, dir := range []string{filepath.Dir(r.RunDir), r.RunDir, r.bundleDir("")} {
		// The pod's root must be able to walk to its own bundle.
		if err := os.Chmod(dir, 0o711); err != nil {
			return err
		}
	}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ids := []syscall.SysProcIDMap{{HostID: box.RootID, Size: box.ids()}}
	child := command(r.conmon, "--version")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_NEWNET | unix.CLONE_NEWIPC, Ptrace: true,
		UidMappings: ids, GidMappings: ids, GidMappingsEnableSetgroups: true,
	}
	if err := child.Start(); err != nil {
		return fmt.Errorf("create user namespace: %w", err)
	}
	var err error
	for _, kind := range []string{"user", "net", "ipc"} {
		err = errors.Join(err, mounts.Bind(fmt.Sprintf("/proc/%d/ns/%s", child.Process.Pid, kind), filepath.Join(r.sandboxDir(box.PodUID), kind)))
	}
	err = errors.Join(err, child.Process.Kill())
	_ = child.Wait() // it reports the kill
	return err
}

// shift returns, for each path, one in the container's bundle where the pod sees
// the files' IDs as they are on disk. Without a user namespace there is nothing to do.
func (r *Runtime) shift(c *container, box *sandbox, name string, paths ...string) (shifted []string, err error) {
	if box.RootID == 0 {
		return paths, nil
	}
	for i, path := range paths {
		target := filepath.Join(r.bundleDir(c.ID), name+"."+strconv.Itoa(i))
		if err := mounts.BindMapped(path, target, filepath.Join(r.sandboxDir(box.PodUID), "user")); err != nil {
			return nil, fmt.Errorf("hostUsers: false needs ID-mapped mounts (Linux 6.3, and a file system that has them): %w", err)
		}
		shifted = append(shifted, target)
	}
	return shifted, nil
}

func idMappings(box *sandbox) []specs.LinuxIDMapping {
	return []specs.LinuxIDMapping{{HostID: uint32(box.RootID), Size: uint32(box.ids())}}
}
