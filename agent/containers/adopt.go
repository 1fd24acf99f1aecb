package containers

import (
	"bytes"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"skiff/agent/mounts"
)

// adopt takes over what an earlier agent left, and undoes what it left half made.
func (r *Runtime) adopt() error {
	uids, sandboxErr := mounts.Names(r.sandboxDir(""))
	recorded, recordErr := mounts.Names(r.DataDir)
	bundles, bundleErr := mounts.Names(r.bundleDir(""))
	if err := errors.Join(sandboxErr, recordErr, bundleErr); err != nil {
		return err
	}
	for _, uid := range uids {
		box, err := readJSON[*sandbox](filepath.Join(r.sandboxDir(uid), recordName))
		if err != nil {
			// It shows as broken, and the pod's worker stops it.
			box = &sandbox{PodUID: uid, stopping: true}
			box.ID = NewID()
		}
		r.sandboxes[uid] = box
	}
	ids := slices.Concat(recorded, bundles)
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		// One container that cannot be cleaned up must not keep the node down.
		if err := r.adoptContainer(id); err != nil {
			slog.Warn("adopt container", "container", id, "error", err)
		}
	}
	return nil
}

func (r *Runtime) adoptContainer(id string) error {
	saved, err := readJSON[record](filepath.Join(r.containerDir(id), recordName))
	c := &container{record: saved, exited: make(chan struct{})}
	if err != nil {
		c.ID = id
		c.Cgroup, _ = os.Readlink(filepath.Join(r.bundleDir(id), "cgroup")) // without it, no cgroup was made
		killCreators(id)
		return r.erase(c)
	}
	r.mu.Lock()
	r.containers[id] = c
	r.mu.Unlock()
	if c.Exit != nil {
		close(c.exited)
		return r.release(c)
	}
	monitor, err := openMonitor(c.MonitorPID)
	if err == nil && !worksOn(c.MonitorPID, id) {
		err = errors.Join(errors.New("another process has conmon's number"), monitor.pidfd.Close())
	}
	if err != nil {
		return errors.Join(r.noteExit(c), r.release(c))
	}
	if c.process, err = os.FindProcess(c.PID); err != nil {
		return err
	}
	go r.awaitExit(c, monitor)
	// The OCI runtime removes this when it starts the container's program.
	if exists(filepath.Join(r.stateDir(id), "exec.fifo")) {
		return r.start(c)
	}
	return nil
}

// worksOn reports whether a process has the container's ID for an argument.
func worksOn(pid int, id string) bool {
	arguments, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/cmdline") // it may be gone
	return bytes.Contains(arguments, []byte("\x00"+id+"\x00"))
}

// killCreators ends the conmon and OCI runtime of a container that was never
// recorded. They may still be at work, and would otherwise wait for ever.
func killCreators(id string) {
	// A second pass finds what the first one's victims started meanwhile.
	for range 2 {
		names, _ := mounts.Names("/proc") // with none, there is nothing to end
		for _, name := range names {
			pid, err := strconv.Atoi(name)
			if err != nil || !worksOn(pid, id) {
				continue
			}
			if creator, err := openMonitor(pid); err == nil {
				_ = creator.kill() // it may be gone
			}
		}
	}
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}
