package criclient

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	kubelet "k8s.io/kubelet/pkg/types"

	"skiff/agent/cri"
)

// listing is what the runtime says that it has.
type listing struct {
	sandboxes  []*runtimeapi.PodSandbox
	containers []*runtimeapi.Container
}

func (r *Runtime) list(ctx context.Context, labels map[string]string) (listing, error) {
	// Containers come first, so that each one's sandbox is listed too.
	containers, err := r.service.ListContainers(ctx, &runtimeapi.ListContainersRequest{Filter: &runtimeapi.ContainerFilter{LabelSelector: labels}})
	if err != nil {
		return listing{}, err
	}
	sandboxes, err := r.service.ListPodSandbox(ctx, &runtimeapi.ListPodSandboxRequest{Filter: &runtimeapi.PodSandboxFilter{LabelSelector: labels}})
	return listing{sandboxes.GetItems(), containers.Containers}, err
}

func (l listing) ready(id string) bool {
	return slices.ContainsFunc(l.sandboxes, func(box *runtimeapi.PodSandbox) bool {
		return box.Id == id && box.State == runtimeapi.PodSandboxState_SANDBOX_READY
	})
}

func (l listing) running(id string) bool {
	return slices.ContainsFunc(l.containers, func(c *runtimeapi.Container) bool {
		return c.Id == id && c.State == runtimeapi.ContainerState_CONTAINER_RUNNING
	})
}

func (p pod) sandbox(id string) *sandbox {
	if i := slices.IndexFunc(p.sandboxes, func(box *sandbox) bool { return box.ID == id }); i >= 0 {
		return p.sandboxes[i]
	}
	return nil
}

func (p pod) container(id string) *container {
	if i := slices.IndexFunc(p.containers, func(c *container) bool { return c.ID == id }); i >= 0 {
		return p.containers[i]
	}
	return nil
}

// lags reports whether a listing has anything that the pod's copy does not show.
func (p pod) lags(l listing) bool {
	return slices.ContainsFunc(l.sandboxes, func(box *runtimeapi.PodSandbox) bool { return p.sandbox(box.Id) == nil }) ||
		slices.ContainsFunc(l.containers, func(c *runtimeapi.Container) bool { return p.container(c.Id) == nil }) ||
		slices.ContainsFunc(p.sandboxes, func(box *sandbox) bool { return box.Ready && !l.ready(box.ID) }) ||
		slices.ContainsFunc(p.containers, func(c *container) bool { return c.Exit == nil && !l.running(c.ID) })
}

// relist reads anew each pod that has changed, and reports whether there was one.
// The listing may be older than a pod's copy, so it only says where to look.
func (r *Runtime) relist() (changed bool, err error) {
	ctx, cancel := r.ask()
	defer cancel()
	all, err := r.list(ctx, ownLabels())
	if err != nil {
		return false, err
	}
	byPod := map[string]listing{}
	for _, uid := range r.PodUIDs() {
		byPod[uid] = listing{}
	}
	for _, box := range all.sandboxes {
		uid := box.Labels[kubelet.KubernetesPodUIDLabel]
		byPod[uid] = listing{append(byPod[uid].sandboxes, box), nil}
	}
	for _, c := range all.containers {
		uid := c.Labels[kubelet.KubernetesPodUIDLabel]
		byPod[uid] = listing{byPod[uid].sandboxes, append(byPod[uid].containers, c)}
	}
	for uid, listed := range byPod {
		free, _ := r.tryOccupy(uid)
		if free == nil {
			continue // whoever has it busy asks for another look afterwards
		}
		if r.snapshot(uid).lags(listed) {
			changed, err = true, errors.Join(err, r.refresh(uid))
		}
		free()
	}
	return changed, err
}

// refresh brings a busy pod's copy up to date. Only the agent's own removals take
// anything out of it: a run that someone else removed must still count as one.
func (r *Runtime) refresh(uid string) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(r.lifetime), askTimeout)
	defer cancel()
	listed, err := r.list(ctx, merged(ownLabels(), map[string]string{kubelet.KubernetesPodUIDLabel: uid}))
	if err != nil {
		return err
	}
	held := r.snapshot(uid)
	var broken []*sandbox
	for _, box := range held.sandboxes {
		if !listed.ready(box.ID) {
			broken = append(broken, box)
		}
	}
	for _, box := range listed.sandboxes {
		if held.sandbox(box.Id) == nil {
			found, err := r.readSandbox(ctx, box)
			if ignoreGone(err) != nil {
				return err
			} else if err == nil {
				held.sandboxes = append(held.sandboxes, found)
			}
		}
	}
	slices.SortStableFunc(held.sandboxes, func(a, b *sandbox) int { return cmp.Compare(a.config.Metadata.Attempt, b.config.Metadata.Attempt) })
	exits, err := r.readContainers(ctx, &held, listed)
	if err != nil {
		return err
	}
	r.change(uid, func(p *pod) {
		*p = held
		for _, box := range broken {
			box.Ready = false
		}
		for _, box := range p.sandboxes {
			box.stopped = box.stopped || box != p.newest() // each was stopped before the next was made
		}
		for _, c := range p.containers {
			if r.containers[c.ID] = c; exits[c.ID] != nil {
				c.end(exits[c.ID])
			}
		}
	})
	r.OnChange(uid)
	return nil
}

// readContainers adds new containers to held, and returns the exits that it does not show yet.
func (r *Runtime) readContainers(ctx context.Context, held *pod, listed listing) (map[string]*cri.Exit, error) {
	exits := map[string]*cri.Exit{}
	for _, c := range held.containers {
		if c.Exit == nil && !slices.ContainsFunc(listed.containers, func(other *runtimeapi.Container) bool { return other.Id == c.ID }) {
			exits[c.ID] = cri.UnknownExit(time.Now())
		}
	}
	for _, one := range listed.containers {
		known, box := held.container(one.Id), held.sandbox(one.PodSandboxId)
		if box == nil || known != nil && (known.Exit != nil || listed.running(one.Id)) {
			continue
		}
		if one.State == runtimeapi.ContainerState_CONTAINER_CREATED {
			// Nobody is about to start it, and its name is needed for another try.
			if _, err := r.service.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: one.Id}); err != nil {
				slog.Warn("remove a container that was never started", "container", one.Id, "error", err)
			}
			continue
		}
		if one.State == runtimeapi.ContainerState_CONTAINER_UNKNOWN {
			// It must not run on beside its successor.
			if _, err := r.service.StopContainer(ctx, &runtimeapi.StopContainerRequest{ContainerId: one.Id}); err != nil {
				slog.Warn("stop a container that the runtime has lost", "container", one.Id, "error", err)
			}
		}
		answer, err := r.service.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: one.Id})
		if ignoreGone(err) != nil {
			return nil, err
		} else if err != nil {
			continue
		}
		if known == nil {
			if known, err = r.newContainer(answer.Status, box); err != nil {
				return nil, err
			}
			held.containers = append(held.containers, known)
		}
		if answer.Status.State == runtimeapi.ContainerState_CONTAINER_EXITED {
			exits[one.Id] = exitOf(answer.Status)
		}
	}
	return exits, nil
}
