package criclient

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/images"
	"skiff/internal/ranges"
)

// Options is what a Runtime needs.
type Options struct {
	// NotesDir lasts, and CNISocket is where the CNI plugin finds the agent.
	NotesDir, CNISocket string
	Images              *images.Store
	Network             cri.Network
	// OwnCNI says that the runtime is left to call the CNI plugins that it finds.
	OwnCNI bool
	// OnChange is called when what [Runtime.Pod] returns for the pod has changed.
	OnChange func(podUID string)
}

// Runtime implements [cri.Runtime] from a copy of the runtime's state.
type Runtime struct {
	Options
	*Connection
	lifetime context.Context
	// stirred asks for an early look at the runtime.
	stirred chan struct{}

	mu         sync.Mutex
	pods       map[string]*pod       // by UID
	containers map[string]*container // by ID
	// busy has the pods that are being changed or read anew. Each channel is closed after that.
	busy map[string]chan struct{}
	// attaching has the configuration of each pod whose sandbox is being made.
	attaching map[string]*runtimeapi.PodSandboxConfig
}

// pod is changed only while it is busy, and under the runtime's lock.
type pod struct {
	// sandboxes are oldest first. Removing one removes its containers, so it stays as long as they do.
	sandboxes  []*sandbox
	containers []*container
}

// Open returns the runtime, with the pods of an earlier agent adopted.
func (c *Connection) Open(lifetime context.Context, options Options) (*Runtime, error) {
	r := &Runtime{
		Options: options, Connection: c, lifetime: lifetime, stirred: make(chan struct{}, 1),
		pods: map[string]*pod{}, containers: map[string]*container{},
		busy: map[string]chan struct{}{}, attaching: map[string]*runtimeapi.PodSandboxConfig{},
	}
	if err := os.MkdirAll(options.NotesDir, 0o700); err != nil {
		return nil, err
	}
	if _, err := r.relist(); err != nil {
		return nil, fmt.Errorf("adopt the containers of %s: %w", c.info.Name, err)
	}
	return r, r.pruneNotes()
}

// Info implements [cri.Runtime].
func (r *Runtime) Info() cri.Info { return r.info }

// PodUIDs implements [cri.Runtime].
func (r *Runtime) PodUIDs() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Sorted(maps.Keys(r.pods))
}

// Pod implements [cri.Runtime].
func (r *Runtime) Pod(uid string) (held cri.Pod) {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.pods[uid]
	if p == nil {
		return held
	}
	if box := p.newest(); box != nil && !box.stopped {
		held.Sandbox = box.Sandbox
	}
	for _, c := range p.containers {
		held.Containers = append(held.Containers, c.Container)
	}
	cri.SortContainers(held.Containers)
	return held
}

// Traffic implements [cri.Runtime].
func (r *Runtime) Traffic(podUID string) (cri.Traffic, error) { return r.Network.Traffic(podUID) }

func (p *pod) newest() *sandbox {
	if len(p.sandboxes) == 0 {
		return nil
	}
	return p.sandboxes[len(p.sandboxes)-1]
}

// snapshot returns a copy of a pod's lists, which are empty if it is not known.
func (r *Runtime) snapshot(uid string) pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	if p := r.pods[uid]; p != nil {
		return pod{slices.Clone(p.sandboxes), slices.Clone(p.containers)}
	}
	return pod{}
}

// change alters a busy pod, and forgets one that is left with nothing.
func (r *Runtime) change(uid string, alter func(*pod)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.pods[uid] == nil {
		r.pods[uid] = &pod{}
	}
	p := r.pods[uid]
	if alter(p); len(p.sandboxes) == 0 && len(p.containers) == 0 {
		delete(r.pods, uid)
	}
}

// tryOccupy makes a pod busy until free is called. If it is busy already, it
// returns a channel to wait on instead.
func (r *Runtime) tryOccupy(uid string) (free func(), wait <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if other := r.busy[uid]; other != nil {
		return nil, other
	}
	done := make(chan struct{})
	r.busy[uid] = done
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.busy, uid)
		close(done)
	}, nil
}

func (r *Runtime) occupy(uid string) (free func()) {
	for {
		free, wait := r.tryOccupy(uid)
		if free != nil {
			return func() { free(); r.stir() }
		}
		<-wait
	}
}

// call bounds a change. Neither its caller nor the agent's end cuts it short,
// since the runtime would count a start that was given up as a failed run.
func (r *Runtime) call() (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(r.lifetime), callTimeout)
}

func (r *Runtime) ask() (context.Context, context.CancelFunc) {
	return context.WithTimeout(r.lifetime, askTimeout)
}

// attach is the CNI plugin's call.
func (r *Runtime) attach(podUID, namespace string) (ranges.Addresses, error) {
	r.mu.Lock()
	config, expected := r.attaching[podUID]
	r.mu.Unlock()
	if !expected {
		return ranges.Addresses{}, fmt.Errorf("the skiff agent is not starting a pod with the UID %q", podUID)
	}
	return r.Network.Attach(config, namespace)
}
