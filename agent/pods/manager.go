// Package pods runs the pods that are bound to a node.
//
// Start at [Manager.Run]. Each pod has one worker. When anything happens to the
// pod, its worker takes a snapshot (state.go), and two pure functions turn that
// into the next actions (plan.go) and the pod's status (status.go). Actions that
// may take long run beside the worker, and wake it when they end.
//
// A worker keeps nothing on disk that it cannot do without: after a crash it
// goes on from what the runtime holds and from the pod's status.
package pods

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/record"

	"skiff/agent/cgroups"
	"skiff/agent/cri"
	"skiff/agent/devices"
	"skiff/agent/images"
	"skiff/agent/mirror"
	"skiff/agent/mounts"
	"skiff/agent/network"
	"skiff/agent/persistent"
	"skiff/agent/references"
)

// Dirs says where pods' files go.
type Dirs struct {
	// Data lasts, and Memory is a tmpfs.
	Data, Memory string
	// Kubelet and Log are where add-ons expect pods' volumes and logs.
	Kubelet, Log string
}

// A pod's marker is a link to its logs. It shows that the pod's files are this
// agent's to delete, and not those of a kubelet that ran here before.
func (d Dirs) marker(uid string) string { return filepath.Join(d.Data, "pods", uid) }

func (d Dirs) disk(uid string) string   { return filepath.Join(d.Kubelet, "pods", uid) }
func (d Dirs) memory(uid string) string { return filepath.Join(d.Memory, "pods", uid) }

// Persistent is where the volumes go whose data lies outside their pods.
func (d Dirs) Persistent() persistent.Dirs {
	return persistent.Dirs{Data: d.Data, Memory: d.Memory, Kubelet: d.Kubelet}
}

func (d Dirs) logs(pod *corev1.Pod) string {
	const longestName = 255
	name, suffix := pod.Namespace+"_"+pod.Name, "_"+string(pod.UID)
	return filepath.Join(d.Log, "pods", name[:min(len(name), longestName-len(suffix))]+suffix)
}

// Options is what a Manager works with.
type Options struct {
	Client                kubernetes.Interface
	Events                record.EventRecorder
	Images                *images.Store
	Network               *network.Network
	Cgroups               *cgroups.Tree
	Devices               *devices.Manager
	Persistent            *persistent.Manager
	Dirs                  Dirs
	NodeName              string
	Capacity, Allocatable corev1.ResourceList
	// MirrorPodsChanged is sent to, if it has room, when a static pod has come to the API or left it.
	MirrorPodsChanged chan<- struct{}
	UnsafeSysctls     []string
}

// Manager holds the workers. It is safe for concurrent use.
type Manager struct {
	Options
	runtime    cri.Runtime
	lifetime   context.Context
	mirror     *mirror.Mirror[*corev1.Pod]
	configMaps *references.Cache[*corev1.ConfigMap]
	secrets    *references.Cache[*corev1.Secret]
	running    sync.WaitGroup

	// admitting makes the check for room and the taking of it one step.
	admitting sync.Mutex

	mu      sync.Mutex
	workers map[string]*worker // by pod UID
	// loaded is set once every pod that ran here before has its share back.
	loaded   bool
	pressure Pressure
}

// NewManager returns a manager whose workers last as long as the context.
func NewManager(lifetime context.Context, options Options) *Manager {
	m := &Manager{Options: options, lifetime: lifetime, workers: map[string]*worker{}}
	core := options.Client.CoreV1().RESTClient()
	m.configMaps = references.New[*corev1.ConfigMap](lifetime, core, "configmaps", filepath.Join(m.Dirs.Data, "configmaps"), m.configMapChanged)
	m.secrets = references.New[*corev1.Secret](lifetime, core, "secrets", "", m.secretChanged)
	m.mirror = mirror.New(mirror.Options[*corev1.Pod]{
		Client: core, Resource: "pods", Dir: filepath.Join(m.Dirs.Data, "mirror"), OnChange: m.podChanged,
		FieldSelector: fields.OneTermEqualSelector("spec.nodeName", m.NodeName).String(),
	})
	return m
}

// Open readies the manager to use a runtime. It comes before all but Wake.
func (m *Manager) Open(runtime cri.Runtime) error {
	m.runtime = runtime
	return errors.Join(os.MkdirAll(m.Dirs.marker(""), 0o700), os.MkdirAll(filepath.Join(m.Dirs.Log, "containers"), 0o755))
}

// Run runs the node's pods until the manager's context ends. It leaves them running.
func (m *Manager) Run() {
	defer m.awaitWorkers()
	m.running.Go(func() { m.mirror.Run(m.lifetime) })
	if !m.await(m.mirror.Loaded()) || !m.await(m.Network.Identified()) {
		return
	}
	m.mu.Lock()
	m.loaded = true
	for _, w := range m.workers {
		m.running.Go(w.run)
	}
	m.mu.Unlock()
	if !m.await(m.mirror.Synced()) {
		return
	}
	m.adoptOrphans()
	// By then each pod has asked for the ConfigMaps that it needs to go on.
	defer time.AfterFunc(time.Minute, m.pruneCopies).Stop()
	m.pruneIfEmpty()
	for {
		arrived := m.Images.Changed()
		for _, w := range m.allWorkers() {
			w.retryImages()
		}
		if !m.await(arrived) {
			return
		}
	}
}

// awaitWorkers gives up on one that is stuck in the kernel, as on a hung mount.
func (m *Manager) awaitWorkers() {
	const patience = 2 * time.Second
	ended := make(chan struct{})
	go func() {
		m.running.Wait()
		close(ended)
	}()
	select {
	case <-ended:
	case <-time.After(patience):
		slog.Warn("leaving work on a pod to the next agent; one of its volumes may be hung")
	}
}

func (m *Manager) pruneCopies() {
	if err := errors.Join(m.configMaps.Prune(), m.Persistent.Prune()); err != nil {
		slog.Warn("remove unused copies of ConfigMaps, claims and volumes", "error", err)
	}
}

func (m *Manager) pruneIfEmpty() {
	if m.confirmed() && len(m.allWorkers()) == 0 {
		m.pruneCopies()
	}
}

func (m *Manager) await(signal <-chan struct{}) bool {
	select {
	case <-signal:
		return true
	case <-m.lifetime.Done():
		return false
	}
}

// Synced is closed once the master has said which pods the node has.
func (m *Manager) Synced() <-chan struct{} { return m.mirror.Synced() }

func (m *Manager) confirmed() bool {
	select {
	case <-m.mirror.Synced():
		return true
	default:
		return false
	}
}

// Wake has a pod looked at again, as when one of its containers has exited.
func (m *Manager) Wake(podUID string) {
	if w := m.worker(podUID); w != nil {
		w.wake()
	}
}

func (m *Manager) worker(uid string) *worker {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.workers[uid]
}

func (m *Manager) allWorkers() []*worker {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.workers))
}

func (m *Manager) podChanged(old, current *corev1.Pod) {
	if current == nil {
		if w := m.worker(string(old.UID)); w != nil {
			w.podGone()
		}
	} else if w, added := m.add(current); !added {
		w.podChanged(current)
		return
	}
	if _, mirror := cmp.Or(current, old).Annotations[corev1.MirrorPodAnnotationKey]; mirror {
		select {
		case m.MirrorPodsChanged <- struct{}{}:
		default:
		}
	}
}

func (m *Manager) add(pod *corev1.Pod) (_ *worker, added bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if w := m.workers[string(pod.UID)]; w != nil {
		return w, false
	}
	w := newWorker(m, pod)
	m.workers[w.uid] = w
	if m.loaded {
		m.running.Go(w.run)
	}
	return w, true
}

// retire drops the worker of a pod that has been erased.
func (m *Manager) retire(w *worker) {
	m.mu.Lock()
	delete(m.workers, w.uid)
	m.mu.Unlock()
	// A master that is restored from a backup can bring the pod back.
	if pod, found := m.mirror.Get(w.namespace, w.name); found && string(pod.UID) == w.uid {
		m.add(pod)
	}
	m.pruneIfEmpty()
}

func (m *Manager) secretChanged(podUID string) {
	if w := m.worker(podUID); w != nil {
		w.change(func(known *state) {
			w.sourcesChanged(known)
			retryNow(known, func(o obstacle) bool { return o.reason == reasonPullFailed })
		})
	}
}

func (m *Manager) configMapChanged(podUID string) {
	if w := m.worker(podUID); w != nil {
		w.change(w.sourcesChanged)
	}
}

// adoptOrphans ends the pods that were deleted while no agent was watching.
func (m *Manager) adoptOrphans() {
	marked, err := mounts.Names(m.Dirs.marker(""))
	if err != nil {
		slog.Warn("list the pods that have files here", "error", err)
	}
	for _, uid := range slices.Concat(marked, m.runtime.PodUIDs(), m.Persistent.PodUIDs()) {
		orphan := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: types.UID(uid)}}
		for _, run := range m.runtime.Pod(uid).Containers {
			if run.Exit == nil {
				orphan.Spec.Containers = append(orphan.Spec.Containers, corev1.Container{Name: run.Name})
			}
		}
		m.add(orphan)
	}
}

// Running is a pod that holds a share of the node, with its live containers.
type Running struct {
	Pod        *corev1.Pod
	Containers []cri.Container
	worker     *worker
}

// Running lists the pods that have been admitted and have not finished.
func (m *Manager) Running() (all []Running) {
	for _, w := range m.allWorkers() {
		if pod := w.share(); pod != nil {
			all = append(all, Running{pod, live(m.runtime.Pod(w.uid).Containers), w})
		}
	}
	return all
}

// Find returns a pod of this node, with what the runtime holds for it.
func (m *Manager) Find(namespace, name string) (*corev1.Pod, cri.Pod, bool) {
	pod, found := m.mirror.Get(namespace, name)
	if !found {
		return nil, cri.Pod{}, false
	}
	return pod, m.runtime.Pod(string(pod.UID)), true
}

// List returns the node's pods, which are shared.
func (m *Manager) List() []*corev1.Pod { return m.mirror.List() }
