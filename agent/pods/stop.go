package pods

import (
	"context"
	"errors"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"skiff/agent/cri"
	"skiff/agent/logs"
	"skiff/agent/mounts"
)

// longestDrain is how long a signal may wait for Services to stop sending the pod connections.
const longestDrain = 2 * time.Second

// beginStop runs a container's preStop hook and then stops it, beside the
// worker. For one that is stopping already, it only brings the end forward.
func (w *worker) beginStop(s *state, next stop) {
	_, again := s.stops[next.id]
	w.mu.Lock()
	w.known.stops[next.id] = next
	w.mu.Unlock()
	target := w.target(s.pod, next.member, *s.latest(next.member), w.podIP(s))
	w.running.Go(func() {
		patience, cancel := context.WithDeadline(w.alive, next.deadline)
		defer cancel()
		draining, stopDraining := context.WithTimeout(patience, longestDrain)
		defer stopDraining()
		if !again {
			w.note(next.fieldPath(), "Killing", "%s", next.message)
			go func() {
				<-w.runtime.Exited(next.id)
				cancel()
			}()
		}
		if !again && next.Lifecycle != nil && next.Lifecycle.PreStop != nil && patience.Err() == nil {
			if err := target.Hook(patience, next.Lifecycle.PreStop); err != nil && !errors.Is(err, context.Canceled) {
				w.warn(next.fieldPath(), "FailedPreStopHook", "PreStopHook failed: %v", err)
			}
		}
		if s.deleted() {
			w.Network.AwaitDrained(draining, s.pod.UID)
		}
		for _, id := range next.after {
			select {
			case <-w.runtime.Exited(id):
			case <-patience.Done():
			}
		}
		if w.alive.Err() != nil {
			return // the agent is leaving, and the next one takes over
		}
		grace := max(time.Until(next.deadline), shortestGrace)
		if next.abrupt {
			grace = 0
		}
		if err := w.runtime.StopContainer(w.alive, next.id, grace); err != nil && w.alive.Err() == nil {
			slog.Warn("stop container", "namespace", w.namespace, "pod", w.name, "container", next.Name, "error", err)
			w.change(func(known *state) { delete(known.stops, next.id) })
		}
	})
}

// removeRun deletes a run's files, and last the record that leads to them.
func (w *worker) removeRun(run cri.Container) error {
	err := errors.Join(logs.Remove(run.LogPath), mounts.Remove(w.logLink(run)), mounts.Remove(w.messagePath(run.Name, run.Attempt)))
	if err == nil {
		err = w.runtime.RemoveContainer(w.alive, run.ID)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.known.stops, run.ID)
	delete(w.known.health, run.ID)
	delete(w.known.messages, run.ID)
	return err
}

// release frees all that a pod needs only while it runs.
func (w *worker) release() error {
	if err := w.Cgroups.RemovePod(w.uid); err != nil {
		return err
	}
	if err := w.Devices.Release(w.uid); err != nil {
		return err
	}
	// Without the marker nothing here is this agent's, whatever the pod's UID.
	if w.marked() {
		if err := w.volumes.TearDown(); err != nil {
			return err
		}
	}
	w.objects.Release()
	w.volumes.Persistent.Release()
	w.change(func(known *state) { known.released = true })
	w.RoomFreed()
	return nil
}

func (w *worker) marked() bool {
	_, err := os.Lstat(w.Dirs.marker(w.uid))
	return err == nil
}

// erase removes the last of a pod, and ends its worker.
func (w *worker) erase() error {
	for _, run := range w.runtime.Pod(w.uid).Containers {
		if err := w.removeRun(run); err != nil {
			return err
		}
	}
	if err := w.Dirs.erase(w.uid, w.orphan()); err != nil {
		return err
	}
	w.stopAll()
	w.objects.Release()
	w.volumes.Persistent.Release()
	w.retire(w)
	return nil
}

// erase deletes a pod's files, if it has a marker.
func (d Dirs) erase(uid string, orphan bool) error {
	logDir, err := os.Readlink(d.marker(uid))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if orphan {
		err = d.unlinkLogsIn(logDir)
	}
	if err := errors.Join(err, mounts.Remove(logDir), mounts.Remove(d.disk(uid))); err != nil {
		return err
	}
	return os.Remove(d.marker(uid))
}

// EraseAll deletes the volumes and logs of this agent's pods, which have stopped.
func (d Dirs) EraseAll() error {
	uids, err := mounts.Names(d.marker(""))
	for _, uid := range uids {
		err = errors.Join(err, d.erase(uid, true))
	}
	return err
}

// unlinkLogsIn finds an orphan's links by where they lead, since its name is not known.
func (d Dirs) unlinkLogsIn(logDir string) error {
	dir := filepath.Join(d.Log, "containers")
	names, err := mounts.Names(dir)
	for _, name := range names {
		if target, _ := os.Readlink(filepath.Join(dir, name)); strings.HasPrefix(target, logDir+"/") { // what is no link is not ours
			err = errors.Join(err, os.Remove(filepath.Join(dir, name)))
		}
	}
	return err
}
