// Package containers is the built-in container runtime.
//
// An OCI runtime (crun) creates each container, and a conmon holds its output
// and exit status, so containers outlive the agent. [Open] adopts them. A pod's
// shared namespaces are bind-mounted files and need no process.
//
// Whatever step the agent dies in, Open either finishes it or undoes it: a
// sandbox or container exists once its record does, and a container's record is
// written before its program starts.
//
//	DATA/<id>/              record, exit status and writable layer; outlasts a reboot
//	RUN/bundles/<id>/       OCI bundle, which may hold secrets
//	RUN/sandboxes/<uid>/    record, namespace files and /dev/shm
//	RUN/runtime/            the OCI runtime's own state
package containers

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"

	"skiff/agent/cri"
	"skiff/agent/images"
	"skiff/internal/version"
)

// Options is what a Runtime needs.
type Options struct {
	// Programs are the OCI runtimes by handler, with the default under "".
	Programs        map[string]string
	DataDir, RunDir string
	Images          *images.Store
	Network         cri.Network
	// CallerRotatesLogs lets a log grow until [Runtime.ReopenLog].
	CallerRotatesLogs bool
	// OnExit is called when a container of the pod has exited.
	OnExit func(podUID string)
}

// Runtime implements [cri.Runtime].
type Runtime struct {
	Options
	info    cri.Info
	conmon  string
	host    func() (hostLimits, error)
	filters seccompCache
	// starting bounds concurrent starts, so that the first of many pods are not
	// slowed by the last.
	starting chan struct{}

	mu         sync.Mutex
	sandboxes  map[string]*sandbox   // by pod UID
	containers map[string]*container // by ID
}

// Open returns the runtime, with the containers of an earlier agent adopted.
func Open(options Options) (*Runtime, error) {
	r := &Runtime{
		Options:    options,
		info:       cri.Info{Name: "skiff", Version: version.Release, Handlers: map[string]cri.Features{}, StrictGroups: true, MountOptions: true},
		host:       sync.OnceValues(readHostLimits),
		starting:   make(chan struct{}, 4*runtime.NumCPU()),
		filters:    seccompCache{profiles: map[string]*defaultProfile{}},
		sandboxes:  map[string]*sandbox{},
		containers: map[string]*container{},
	}
	for handler := range options.Programs {
		r.info.Handlers[handler] = cri.Features{RecursiveReadOnly: true, UserNamespaces: true}
	}
	var conmonErr error
	_, programErr := exec.LookPath(options.Programs[""])
	r.conmon, conmonErr = exec.LookPath("conmon")
	if err := errors.Join(programErr, conmonErr); err != nil {
		return nil, fmt.Errorf("%w; install the crun and conmon packages", err)
	}
	for _, dir := range []string{r.DataDir, r.bundleDir(""), r.sandboxDir(""), r.stateDir("")} {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, err
		}
	}
	if err := r.adopt(); err != nil {
		return nil, fmt.Errorf("adopt containers: %w", err)
	}
	return r, nil
}

func (r *Runtime) containerDir(id string) string { return filepath.Join(r.DataDir, id) }
func (r *Runtime) bundleDir(id string) string    { return filepath.Join(r.RunDir, "bundles", id) }
func (r *Runtime) stateDir(id string) string     { return filepath.Join(r.RunDir, "runtime", id) }
func (r *Runtime) sandboxDir(uid string) string  { return filepath.Join(r.RunDir, "sandboxes", uid) }

// Info implements [cri.Runtime].
func (r *Runtime) Info() cri.Info { return r.info }

// PodUIDs implements [cri.Runtime].
func (r *Runtime) PodUIDs() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	uids := slices.Collect(maps.Keys(r.sandboxes))
	for _, c := range r.containers {
		uids = append(uids, c.PodUID)
	}
	slices.Sort(uids)
	return slices.Compact(uids)
}

// Pod implements [cri.Runtime].
func (r *Runtime) Pod(uid string) cri.Pod {
	r.mu.Lock()
	defer r.mu.Unlock()
	var pod cri.Pod
	if box := r.sandboxes[uid]; box != nil {
		pod.Sandbox = box.Sandbox
		init := r.containers[box.InitID]
		pod.Sandbox.Ready = !box.stopping && (box.InitID == "" || init != nil && init.Exit == nil)
	}
	for _, c := range r.containers {
		if c.PodUID == uid && c.Name != InitName {
			pod.Containers = append(pod.Containers, c.Container)
		}
	}
	cri.SortContainers(pod.Containers)
	return pod
}

func (r *Runtime) find(id string) *container {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.containers[id]
}

func (r *Runtime) running(id string) (*container, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if c := r.containers[id]; c != nil && c.Exit == nil {
		return c, nil
	}
	return nil, fmt.Errorf("container %s is not running", id)
}

// oci prepares a call of the container's OCI runtime.
func (r *Runtime) oci(c *container, args ...string) *exec.Cmd {
	return command(c.Program, append([]string{"--root", r.stateDir("")}, args...)...)
}

// command keeps the agent's environment from its children: with NOTIFY_SOCKET,
// crun start would hang.
func command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(program, args...)
	cmd.Env = []string{"PATH=" + os.Getenv("PATH")}
	return cmd
}

// NewID returns an ID for a container or a sandbox.
func NewID() string {
	var id [32]byte
	_, _ = rand.Read(id[:]) // never fails
	return hex.EncodeToString(id[:])
}
