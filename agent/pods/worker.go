package pods

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"skiff/agent/cri"
	"skiff/agent/persistent"
	"skiff/agent/references"
	"skiff/agent/volumes"
)

const firstRetry, longestRetry = 500 * time.Millisecond, 2 * time.Minute

// worker runs one pod.
type worker struct {
	*Manager
	uid, namespace, name string
	objects              references.Pod
	volumes              *volumes.Set
	woken                chan struct{}
	// alive ends when the pod has been erased, and active when it begins to end.
	alive, active       context.Context
	stopAll, stopActive context.CancelFunc

	// These belong to the worker's own goroutine.
	remembered []cri.Container
	watches    map[string]context.CancelFunc // by container ID
	backingOff map[string]bool               // by container name
	failures   int
	guarded    bool
	podIPs     []corev1.PodIP

	mu sync.Mutex
	// wanted is the pod as the API has it. It is shared.
	wanted *corev1.Pod
	// granted is wanted with the resources it may use, or nil before admission.
	granted *corev1.Pod
	// known holds the parts of a state that the worker itself keeps.
	known       state
	cancelStart context.CancelFunc
	refresher   refresher
	publisher   publisher
	probed      map[ProbeResult]int
}

func newWorker(m *Manager, pod *corev1.Pod) *worker {
	uid := string(pod.UID)
	w := &worker{
		Manager: m, uid: uid, namespace: pod.Namespace, name: pod.Name, wanted: pod, woken: make(chan struct{}, 1),
		objects:    references.Pod{UID: uid, Namespace: pod.Namespace, ConfigMaps: m.configMaps, Secrets: m.secrets},
		watches:    map[string]context.CancelFunc{},
		backingOff: map[string]bool{},
		probed:     map[ProbeResult]int{},
		known:      state{stops: map[string]stop{}, health: map[string]health{}, obstacles: map[string]obstacle{}, messages: map[string]string{}},
	}
	w.volumes = &volumes.Set{
		DiskDir: m.Dirs.disk(uid), MemoryDir: m.Dirs.memory(uid),
		Objects: w.objects, Accounts: m.Client.CoreV1().ServiceAccounts(pod.Namespace), Allocatable: m.Allocatable,
		Persistent: persistent.Pod{Manager: m.Persistent, UID: uid, Name: pod.Name, Event: func(kind, reason, message string) { w.event(kind, "", reason, message) }},
	}
	w.alive, w.stopAll = context.WithCancel(m.lifetime)
	w.active, w.stopActive = context.WithCancel(w.alive)
	w.publisher.holdUntil = time.Now().Add(firstStatusHold)
	if w.orphan() {
		w.known.goneAt = time.Now()
	}
	if !m.confirmed() {
		_, err := os.Lstat(w.endingNote())
		w.known.doubtful = err == nil || !w.marked()
	}
	w.resume(m.runtime.Pod(uid))
	return w
}

// orphan reports whether only the UID is known, of a pod that was deleted while no agent was watching.
func (w *worker) orphan() bool { return w.name == "" }

func (w *worker) wake() {
	select {
	case w.woken <- struct{}{}:
	default:
	}
}

// change alters what the worker knows, and has it look again.
func (w *worker) change(alter func(known *state)) {
	w.mu.Lock()
	alter(&w.known)
	w.mu.Unlock()
	w.wake()
}

func (w *worker) podChanged(pod *corev1.Pod) {
	w.change(func(known *state) {
		old := w.wanted
		w.wanted = pod
		if !maps.Equal(old.Labels, pod.Labels) || !maps.Equal(old.Annotations, pod.Annotations) {
			w.sourcesChanged(known)
		}
		// A pull of the wrong image must not hold up the right one.
		sameImage := func(a, b member) bool { return a.Image == b.Image || a.role == ephemeral }
		if before, after := members(old), members(pod); known.starting && known.launching == "" && !slices.EqualFunc(before, after[:min(len(before), len(after))], sameImage) {
			w.cancelStart()
		}
	})
}

func (w *worker) podGone() {
	w.change(func(known *state) {
		if known.goneAt.IsZero() {
			known.goneAt = time.Now()
		}
	})
}

// sourcesChanged notes that files and variables may come out differently now.
func (w *worker) sourcesChanged(known *state) {
	w.refresher.due = true
	w.refresher.changes++
	retryNow(known, func(o obstacle) bool { return o.image == "" })
}

func (w *worker) retryImages() {
	w.change(func(known *state) {
		retryNow(known, func(o obstacle) bool {
			_, arrived := w.Images.Lookup(o.image)
			return o.image != "" && arrived
		})
	})
}

func retryNow(known *state, chosen func(obstacle) bool) (found bool) {
	for key, o := range known.obstacles {
		if chosen(o) {
			o.retryAt = time.Time{}
			known.obstacles[key], found = o, true
		}
	}
	return found
}

func (w *worker) run() {
	timer := time.NewTimer(time.Hour)
	for w.alive.Err() == nil {
		recheckAt := w.step()
		if timer.Stop(); !recheckAt.IsZero() {
			timer.Reset(time.Until(recheckAt))
		}
		select {
		case <-w.woken:
		case <-timer.C:
		case <-w.alive.Done():
		}
	}
	timer.Stop()
}

// step looks at the pod once, and returns when to look again.
func (w *worker) step() time.Time {
	w.negotiate()
	s := w.observe()
	p := decide(s)
	if p.ending && s.endingSince.IsZero() {
		w.beginEnding(s)
	}
	w.watchRuns(s)
	acted, err := w.apply(s, p)
	if err != nil {
		w.failures++
		p.recheck(s.now.Add(doubling(firstRetry, longestRetry, w.failures)))
		slog.Warn("cannot update pod; trying again", "namespace", w.namespace, "pod", w.name, "uid", w.uid, "error", err)
		w.warn("", "FailedKillPod", "error killing pod: %v", err)
	} else if w.failures = 0; acted {
		w.wake()
		return time.Time{}
	}
	s.starting = s.starting || len(p.start) > 0
	p.recheck(w.refresh(s))
	p.recheck(w.publish(s))
	return p.recheckAt
}

func (w *worker) observe() *state {
	w.mu.Lock()
	s := w.known
	s.stops, s.health, s.obstacles = maps.Clone(s.stops), maps.Clone(s.health), maps.Clone(s.obstacles)
	s.pod, s.runtime = w.effective(), w.runtime.Info()
	// Taken under the lock, this agrees with starting and launching.
	held := w.runtime.Pod(w.uid)
	s.mounted = w.volumes.Persistent.Holds()
	w.mu.Unlock()

	s.now, s.unconfirmed, s.sandbox, s.runs = time.Now(), !w.confirmed(), held.Sandbox, map[string][]cri.Container{}
	for _, run := range slices.Concat(w.remembered, held.Containers) {
		s.runs[run.Name] = append(s.runs[run.Name], run)
	}
	for _, runs := range s.runs {
		slices.SortStableFunc(runs, func(a, b cri.Container) int { return int(a.Attempt - b.Attempt) })
	}
	w.readMessages(&s)
	s.devices = w.Devices.Health(w.uid)
	return &s
}

func (w *worker) beginEnding(s *state) {
	s.endingSince = s.now
	w.mu.Lock()
	w.known.endingSince = s.now
	w.mu.Unlock()
	w.stopActive()
	if w.marked() {
		_ = os.WriteFile(w.endingNote(), nil, 0o600) // a full disk must not keep the pod from ending
	}
	if failure := s.failure(); failure != nil && !terminal(s.pod.Status.Phase) {
		w.warn("", failure.reason, "%s", failure.message)
	}
}

// apply carries out a plan. It reports whether the state is out of date now.
func (w *worker) apply(s *state, p plan) (acted bool, err error) {
	for _, next := range p.stop {
		w.beginStop(s, next)
	}
	if len(p.start) > 0 {
		w.beginStart(s, p.start)
	}
	if p.unmount {
		w.beginUnmount()
	}
	if p.resizePod {
		w.resize(s, p.resize)
	}
	for _, run := range p.prune {
		if err := w.removeRun(run); err != nil {
			return false, err
		}
	}
	switch {
	case p.stopSandbox:
		err = w.runtime.StopSandbox(w.alive, w.uid)
	case p.release:
		err = w.release()
	case p.erase:
		err = w.erase()
	}
	return p.stopSandbox || p.release || p.erase || p.resizePod, err
}

// block notes a failure, and when to try again.
func (w *worker) block(key string, o obstacle, first, longest time.Duration) {
	w.change(func(known *state) {
		if last := known.obstacles[key]; last.image == o.image {
			o.failures = last.failures
		}
		o.failures++
		o.at = time.Now()
		o.retryAt = o.at.Add(doubling(first, longest, o.failures))
		known.obstacles[key] = o
	})
}

func (w *worker) unblock(key string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.known.obstacles, key)
}

func (w *worker) note(fieldPath, reason, format string, args ...any) {
	w.event(corev1.EventTypeNormal, fieldPath, reason, fmt.Sprintf(format, args...))
}

func (w *worker) warn(fieldPath, reason, format string, args ...any) {
	w.event(corev1.EventTypeWarning, fieldPath, reason, fmt.Sprintf(format, args...))
}

func (w *worker) event(kind, fieldPath, reason, message string) {
	if w.orphan() {
		return
	}
	about := &corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: w.namespace, Name: w.name, UID: types.UID(w.uid), FieldPath: fieldPath}
	w.Events.Event(about, kind, reason, message)
}
