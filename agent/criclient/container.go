package criclient

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cgroups"
	"skiff/agent/cri"
)

const originAnnotation = "skiff.io/images"

// origin is a container's images as the agent knew them. Runtimes differ in what they report.
type origin struct {
	Image    string   `json:"image"`
	ImageRef string   `json:"imageRef"`
	ImageIDs []string `json:"imageIDs"`
}

// container has been started. Only Exit, Annotations and the note change.
type container struct {
	cri.Container
	note   note
	exited chan struct{}
}

// RunContainer implements [cri.Runtime].
func (r *Runtime) RunContainer(_ context.Context, podUID string, config *runtimeapi.ContainerConfig) (cri.Container, error) {
	defer r.occupy(podUID)()
	box, err := r.readySandbox(podUID)
	if err == nil {
		config, err = r.adaptContainer(config, box)
	}
	if err != nil {
		return cri.Container{}, err
	}
	// containerd goes by this copy, and a privileged ephemeral container is newer than its sandbox.
	around := proto.CloneOf(box.config)
	if config.Linux.SecurityContext.Privileged {
		around.Linux.SecurityContext.Privileged = true
	}
	ctx, cancel := r.call()
	defer cancel()
	created, err := r.service.CreateContainer(ctx, &runtimeapi.CreateContainerRequest{PodSandboxId: box.ID, Config: config, SandboxConfig: around})
	if err != nil {
		return cri.Container{}, err
	}
	startErr := r.checkStopSignal(ctx, created.ContainerId, config.StopSignal)
	if startErr == nil {
		_, startErr = r.service.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: created.ContainerId})
	}
	// This also removes the container if it never started.
	err = r.refresh(podUID)
	run, found := r.find(created.ContainerId)
	if !found {
		return cri.Container{}, errors.Join(startErr, err, errors.New("the container did not start"))
	}
	if startErr == nil {
		run.Exit = nil // if it has ended already, that is news for the next look
	}
	return run, nil
}

// checkStopSignal finds out whether the runtime knows the field, which it then repeats.
func (r *Runtime) checkStopSignal(ctx context.Context, id string, wanted runtimeapi.Signal) error {
	if wanted == runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT {
		return nil
	}
	answer, err := r.service.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
	if err == nil && answer.Status.GetStopSignal() == runtimeapi.Signal_SIGNAL_RUNTIME_DEFAULT {
		return r.lacks("lifecycle.stopSignal")
	}
	return err
}

// newContainer describes a container that the agent has not seen before, all but its exit.
func (r *Runtime) newContainer(status *runtimeapi.ContainerStatus, box *sandbox) (*container, error) {
	var about origin
	if err := json.Unmarshal([]byte(status.Annotations[originAnnotation]), &about); err != nil {
		return nil, fmt.Errorf("read the annotations of container %s: %w", status.Id, err)
	}
	c := &container{exited: make(chan struct{}), note: r.readNote(status.Id), Container: cri.Container{
		ID: status.Id, PodUID: box.config.Metadata.Uid, SandboxID: box.ID, Name: status.Metadata.GetName(), Attempt: int32(status.Metadata.GetAttempt()),
		Image: about.Image, ImageRef: about.ImageRef, ImageIDs: about.ImageIDs, LogPath: status.LogPath,
		Cgroup: cgroups.FindContainer(box.config.Linux.CgroupParent, status.Id),
	}}
	c.Annotations = merged(status.Annotations, c.note.Annotations)
	if status.StartedAt != 0 {
		c.StartedAt = time.Unix(0, status.StartedAt)
	}
	if user := status.GetUser().GetLinux(); user != nil {
		c.User = &cri.User{UID: user.Uid, GID: user.Gid, Groups: user.SupplementalGroups}
	}
	return c, nil
}

// end needs the runtime's lock.
func (c *container) end(exit *cri.Exit) {
	if c.note.Interrupted {
		exit = cri.UnknownExit(exit.At)
	}
	c.Exit = exit
	close(c.exited)
}

func exitOf(status *runtimeapi.ContainerStatus) *cri.Exit {
	return &cri.Exit{At: time.Unix(0, status.FinishedAt), Code: status.ExitCode, Reason: status.Reason, Message: status.Message}
}

func (r *Runtime) find(id string) (run cri.Container, found bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.containers[id]; c != nil {
		return c.Container, true
	}
	return run, false
}

// running returns nil for a container that is not.
func (r *Runtime) running(id string) *container {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.containers[id]; c != nil && c.Exit == nil {
		return c
	}
	return nil
}

// StopContainer implements [cri.Runtime].
func (r *Runtime) StopContainer(ctx context.Context, id string, grace time.Duration) error {
	c := r.running(id)
	if c == nil {
		return nil
	}
	patience, cancel := context.WithTimeout(ctx, max(grace, grace+callTimeout))
	defer cancel()
	if _, err := r.service.StopContainer(patience, &runtimeapi.StopContainerRequest{ContainerId: id, Timeout: wholeSeconds(grace)}); ignoreGone(err) != nil {
		return err
	}
	r.stir()
	select {
	case <-c.exited:
		return nil
	case <-patience.Done():
		return patience.Err()
	}
}

func wholeSeconds(span time.Duration) int64 { return int64(math.Ceil(span.Seconds())) }

// Exited implements [cri.Runtime].
func (r *Runtime) Exited(id string) <-chan struct{} {
	if c := r.running(id); c != nil {
		return c.exited
	}
	gone := make(chan struct{})
	close(gone)
	return gone
}

// Interrupt implements [cri.Runtime].
func (r *Runtime) Interrupt(id string) error {
	return r.amend(id, func(n *note) { n.Interrupted = true })
}

// UpdateContainer implements [cri.Runtime].
func (r *Runtime) UpdateContainer(ctx context.Context, id string, resources *runtimeapi.LinuxContainerResources, annotations map[string]string) error {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if _, err := r.service.UpdateContainerResources(ctx, &runtimeapi.UpdateContainerResourcesRequest{ContainerId: id, Linux: adaptResources(resources)}); err != nil {
		return err
	}
	return r.amend(id, func(n *note) { n.Annotations = merged(n.Annotations, annotations) })
}

// RemoveContainer implements [cri.Runtime].
func (r *Runtime) RemoveContainer(_ context.Context, id string) error {
	run, found := r.find(id)
	if !found {
		return nil
	}
	defer r.occupy(run.PodUID)()
	ctx, cancel := r.call()
	defer cancel()
	if _, err := r.service.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id}); ignoreGone(err) != nil {
		return err
	}
	// If the sandbox cannot be removed now, the container stays known, and the caller tries again.
	if err := errors.Join(r.removeNote(id), r.removeEmptySandboxes(ctx, run.PodUID, id, nil)); err != nil {
		return err
	}
	r.change(run.PodUID, func(p *pod) {
		if c := r.containers[id]; c != nil && c.Exit == nil {
			c.end(cri.UnknownExit(time.Now()))
		}
		p.containers = slices.DeleteFunc(p.containers, func(c *container) bool { return c.ID == id })
		delete(r.containers, id)
	})
	return nil
}

// WritableBytes implements [cri.Runtime].
func (r *Runtime) WritableBytes(id string) (int64, error) {
	ctx, cancel := r.ask()
	defer cancel()
	answer, err := r.service.ContainerStats(ctx, &runtimeapi.ContainerStatsRequest{ContainerId: id})
	return int64(answer.GetStats().GetWritableLayer().GetUsedBytes().GetValue()), err
}
