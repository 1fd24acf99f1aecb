package containers

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cgroups"
	"skiff/agent/cri"
	"skiff/agent/images"
	"skiff/agent/mounts"
)

// record is what the disk keeps of a container. Once the container is in the
// runtime's map, only Exit, Annotations and Interrupted change, under the runtime's lock.
type record struct {
	cri.Container
	Program    string      `json:"program"`
	PID        int         `json:"pid"`
	MonitorPID int         `json:"monitorPID"`
	StopSignal unix.Signal `json:"stopSignal"`
	TTY        bool        `json:"tty,omitempty"`
	Stdin      bool        `json:"stdin,omitempty"`
	StdinOnce  bool        `json:"stdinOnce,omitempty"`
	// Interrupted says that it was stopped for the node's sake, so that even a
	// clean exit does not mean its work is done.
	Interrupted bool `json:"interrupted,omitempty"`
}

type container struct {
	record
	process *os.Process
	exited  chan struct{}
	// files orders changes to the container's directories.
	files    sync.Mutex
	released bool
}

// RunContainer implements [cri.Runtime].
func (r *Runtime) RunContainer(ctx context.Context, podUID string, config *runtimeapi.ContainerConfig) (cri.Container, error) {
	return r.RunContainerAs(ctx, NewID(), podUID, config)
}

// RunContainerAs is RunContainer for a caller that has chosen the ID.
func (r *Runtime) RunContainerAs(ctx context.Context, id, podUID string, config *runtimeapi.ContainerConfig) (cri.Container, error) {
	box, err := r.sandbox(podUID)
	if err != nil {
		return cri.Container{}, err
	}
	image, found := r.Images.Find(config.Image.Image)
	if !found {
		return cri.Container{}, fmt.Errorf("image %s is not on this node", config.Image.Image)
	}
	return r.run(ctx, id, box, image, config)
}

func (r *Runtime) run(ctx context.Context, id string, box *sandbox, image images.Image, config *runtimeapi.ContainerConfig) (cri.Container, error) {
	select {
	case r.starting <- struct{}{}:
		defer func() { <-r.starting }()
	case <-ctx.Done():
		return cri.Container{}, ctx.Err()
	}
	c := &container{exited: make(chan struct{}), record: record{
		Container: cri.Container{
			ID:          id,
			PodUID:      box.PodUID,
			SandboxID:   box.ID,
			Name:        config.Metadata.Name,
			Attempt:     int32(config.Metadata.Attempt),
			Image:       config.Image.GetUserSpecifiedImage(),
			ImageRef:    image.Ref(),
			ImageIDs:    []string{image.ID},
			Annotations: config.Annotations,
			LogPath:     filepath.Join(box.LogDir, config.LogPath),
			Cgroup:      box.CgroupParent + "/" + id,
		},
		Program:   box.Program,
		TTY:       config.Tty,
		Stdin:     config.Stdin,
		StdinOnce: config.StdinOnce,
	}}
	if box.LogDir == "" || config.LogPath == "" { // conmon needs a log, even if nobody wants it
		c.LogPath = filepath.Join(r.bundleDir(id), "log")
	}
	spec, err := r.prepare(c, box, image, config)
	if err != nil {
		return cri.Container{}, errors.Join(err, r.erase(c))
	}
	monitor, err := r.launch(c, spec)
	if err != nil {
		c.Exit = &cri.Exit{At: time.Now(), Code: cri.StartErrorCode, Reason: cri.ReasonStartError, Message: err.Error()}
		close(c.exited)
		if err := errors.Join(r.save(c), r.release(c)); err != nil {
			return cri.Container{}, errors.Join(err, r.erase(c))
		}
	}
	started := c.Container
	r.mu.Lock()
	r.containers[id] = c
	r.mu.Unlock()
	if started.Exit == nil {
		go r.awaitExit(c, monitor)
	}
	return started, nil
}

// prepare makes the container's bundle.
func (r *Runtime) prepare(c *container, box *sandbox, image images.Image, config *runtimeapi.ContainerConfig) (spec *specs.Spec, err error) {
	bundle := r.bundleDir(c.ID)
	if c.StopSignal, err = stopSignal(config, image); err != nil {
		return nil, err
	}
	if err := errors.Join(os.Mkdir(bundle, 0o700), os.MkdirAll(filepath.Dir(c.LogPath), 0o755)); err != nil {
		return nil, err
	}
	// This lets Open clean up after an agent that dies before it writes the record.
	if err := os.Symlink(c.Cgroup, filepath.Join(bundle, "cgroup")); err != nil {
		return nil, err
	}
	rootfs := filepath.Join(bundle, "rootfs")
	layers, err := r.shift(c, box, "layer", r.Images.LowerDirs(image)...)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.Chown(bundle, box.RootID, box.RootID), mountRoot(rootfs, r.containerDir(c.ID), layers, box.RootID)); err != nil {
		return nil, err
	}
	if spec, err = r.buildSpec(c, box, rootfs, image.Config, config); err != nil {
		return nil, err
	}
	user := spec.Process.User
	c.User = &cri.User{UID: int64(user.UID), GID: int64(user.GID)}
	for _, group := range user.AdditionalGids {
		c.User.Groups = append(c.User.Groups, int64(group))
	}
	return spec, writeJSON(filepath.Join(bundle, "config.json"), spec)
}

// launch creates the container, records it, and only then starts its program.
func (r *Runtime) launch(c *container, spec *specs.Spec) (*monitor, error) {
	monitor, err := r.create(c)
	if err != nil {
		return nil, err
	}
	r.filters.remember(spec, r.stateDir(c.ID))
	c.StartedAt = time.Now()
	// The container has its own copy of this mount. Left here too, it would be
	// copied and dropped again by every later container.
	err = errors.Join(mounts.Detach(spec.Root.Path), r.save(c))
	if err == nil {
		err = r.start(c)
	}
	if err != nil {
		return nil, errors.Join(err, monitor.kill())
	}
	return monitor, nil
}

func (r *Runtime) start(c *container) error { return r.call(c, "start", c.ID) }

func (r *Runtime) call(c *container, args ...string) error {
	if output, err := r.oci(c, args...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s %s: %w: %s", c.Program, args[0], err, strings.TrimSpace(string(output)))
	}
	return nil
}

// StopContainer implements [cri.Runtime].
func (r *Runtime) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	c, err := r.running(id)
	if err != nil {
		return nil
	}
	overdue := time.AfterFunc(grace, func() { _ = c.process.Kill() })
	defer overdue.Stop()
	if grace > 0 {
		c.askToStop(ctx)
	}
	select {
	case <-c.exited:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Exited implements [cri.Runtime].
func (r *Runtime) Exited(id string) <-chan struct{} {
	if c := r.find(id); c != nil {
		return c.exited
	}
	gone := make(chan struct{})
	close(gone)
	return gone
}

// UpdateContainer implements [cri.Runtime].
func (r *Runtime) UpdateContainer(_ context.Context, id string, wanted *runtimeapi.LinuxContainerResources, annotations map[string]string) error {
	c, err := r.running(id)
	if err != nil {
		return err
	}
	host, err := r.host()
	if err != nil {
		return err
	}
	limits, path := resources(wanted, host.swapAccounted), filepath.Join(r.bundleDir(id), "resources.json")
	limits.Devices = nil
	if err := writeJSON(path, limits); err != nil {
		return err
	}
	if err := r.call(c, "update", "--resources", path, id); err != nil {
		return err
	}
	r.mu.Lock()
	merged := map[string]string{}
	maps.Copy(merged, c.Annotations)
	maps.Copy(merged, annotations)
	c.Annotations = merged
	r.mu.Unlock()
	return r.save(c)
}

// Interrupt implements [cri.Runtime].
func (r *Runtime) Interrupt(id string) error {
	c, err := r.running(id)
	if err != nil {
		return nil
	}
	r.mu.Lock()
	c.Interrupted = true
	r.mu.Unlock()
	return r.save(c)
}

// RemoveContainer implements [cri.Runtime].
func (r *Runtime) RemoveContainer(ctx context.Context, id string) error {
	c := r.find(id)
	if c == nil {
		return nil
	}
	if err := r.StopContainer(ctx, id, 0); err != nil {
		return err
	}
	if err := r.erase(c); err != nil {
		return err
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.containers, id)
	return nil
}

// WritableBytes implements [cri.Runtime].
func (r *Runtime) WritableBytes(id string) (int64, error) {
	return mounts.Usage(filepath.Join(r.containerDir(id), "upper"))
}

// release frees all that a container holds but its record.
func (r *Runtime) release(c *container) error {
	c.files.Lock()
	defer c.files.Unlock()
	if c.released {
		return nil
	}
	if c.Cgroup != "" {
		if err := cgroups.Remove(c.Cgroup); err != nil {
			return err
		}
	}
	dir := r.containerDir(c.ID)
	for _, path := range []string{r.stateDir(c.ID), r.bundleDir(c.ID), filepath.Join(dir, "upper"), filepath.Join(dir, "work")} {
		if err := mounts.Remove(path); err != nil {
			return err
		}
	}
	c.released = true
	return nil
}

func (r *Runtime) erase(c *container) error {
	if err := r.release(c); err != nil {
		return err
	}
	return mounts.Remove(r.containerDir(c.ID))
}

func (r *Runtime) save(c *container) error {
	c.files.Lock()
	defer c.files.Unlock()
	r.mu.Lock()
	saved := c.record
	r.mu.Unlock()
	return writeRecord(r.containerDir(c.ID), saved)
}

const recordName = "record.json"

// writeRecord is atomic but not synced. Should a power cut lose a record, the
// pod's status on the master still says what has run.
func writeRecord[T any](dir string, value T) error {
	path := filepath.Join(dir, recordName)
	if err := writeJSON(path+".new", value); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func writeJSON[T any](path string, value T) error {
	data, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o600)
}

func readJSON[T any](path string) (value T, err error) {
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &value)
	}
	return value, err
}
