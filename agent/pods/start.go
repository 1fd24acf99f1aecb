package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/devices"
	"skiff/agent/mounts"
	"skiff/agent/network"
	"skiff/agent/probes"
	"skiff/agent/translate"
)

// refusal is a failure with the words that Kubernetes has for it.
type refusal struct {
	error
	// event is the reason in the event, and waiting that in the container's status.
	event, waiting string
	// image is set when it is about that image.
	image string
}

func (r refusal) Unwrap() error { return r.error }

func refuse(err error, event, waiting string) error {
	if err == nil {
		return nil
	}
	return refusal{error: err, event: event, waiting: waiting}
}

// beginStart starts containers one after another, beside the worker.
func (w *worker) beginStart(s *state, starts []start) {
	ctx, cancel := context.WithCancel(w.active)
	w.mu.Lock()
	w.known.starting, w.cancelStart = true, cancel
	changes := w.refresher.changes
	w.mu.Unlock()
	pod := s.pod.DeepCopy()
	w.running.Go(func() {
		defer cancel()
		if w.attempt(ctx, wholePod, "", w.preparePod(ctx, pod)) {
			w.change(func(known *state) { known.prepared = true })
			for _, next := range starts {
				if ctx.Err() == nil {
					w.attempt(ctx, next.Name, next.fieldPath(), w.startContainer(ctx, pod, next))
				}
			}
		}
		w.change(func(known *state) {
			known.starting = false
			if w.refresher.changes != changes { // what was missing may have come meanwhile
				w.sourcesChanged(known)
			}
		})
	})
}

// attempt records how a step went, and reports whether it went well.
func (w *worker) attempt(ctx context.Context, key, fieldPath string, err error) bool {
	if err == nil {
		w.unblock(key)
	} else if ctx.Err() == nil {
		why := refusal{event: "Failed", waiting: "CreateContainerError"}
		errors.As(err, &why)
		w.warn(fieldPath, why.event, "%v", err)
		first, longest := firstRetry, longestRetry
		if why.image != "" {
			first, longest = firstBackOff, longestBackOff
		}
		w.block(key, obstacle{reason: why.waiting, message: err.Error(), image: why.image}, first, longest)
	}
	return err == nil
}

// preparePod makes what the containers share, and puts the pod's addresses in its status.
func (w *worker) preparePod(ctx context.Context, pod *corev1.Pod) error {
	if why := w.unsupported(pod); why != nil && !w.runtime.Pod(w.uid).Sandbox.Ready {
		return refuse(errors.New(why.message), why.reason, why.reason)
	}
	select {
	case <-w.Network.Ready():
	case <-ctx.Done():
		return ctx.Err()
	}
	if err := os.Symlink(w.Dirs.logs(pod), w.Dirs.marker(w.uid)); err != nil && !errors.Is(err, fs.ErrExist) {
		return refuse(err, "Failed", "")
	}
	// Volumes wait for the master and the sandbox for the kernel, so they overlap.
	mounted := make(chan error, 1)
	go func() { mounted <- refuse(w.setUpVolumes(ctx, pod), "FailedMount", "") }()
	err := w.ensureSandbox(ctx, pod)
	if err != nil {
		err = refuse(fmt.Errorf("failed to create pod sandbox: %w", err), "FailedCreatePodSandBox", "")
	}
	return cmp.Or(<-mounted, err)
}

func (w *worker) ensureSandbox(ctx context.Context, pod *corev1.Pod) error {
	if err := w.limitPod(pod); err != nil {
		return err
	}
	if !w.runtime.Pod(w.uid).Sandbox.Ready {
		w.warnOfIdleSettings(pod)
		handler, err := w.runtimeHandler(ctx, pod)
		if err != nil {
			return err
		}
		config, err := translate.Sandbox(pod, network.ClusterDomain, w.Dirs.logs(pod))
		if err == nil {
			// Files that outlive a sandbox would name its address.
			err = mounts.Remove(w.etcDir())
		}
		if err == nil {
			err = w.runtime.RunSandbox(ctx, config, handler)
		}
		if err != nil {
			return err
		}
	}
	setAddresses(&pod.Status, pod, w.runtime.Pod(w.uid).Sandbox, w.Network.Addresses())
	return w.writeEtc(pod)
}

func (w *worker) runtimeHandler(ctx context.Context, pod *corev1.Pod) (string, error) {
	if pod.Spec.RuntimeClassName == nil || *pod.Spec.RuntimeClassName == "" {
		return "", nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	class, err := w.Client.NodeV1().RuntimeClasses().Get(ctx, *pod.Spec.RuntimeClassName, metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("spec.runtimeClassName: %w", err)
	}
	return class.Handler, nil
}

func (w *worker) startContainer(ctx context.Context, pod *corev1.Pod, next start) error {
	if next.role == ephemeral {
		if why := unsupportedFields(translate.UnsupportedIn(pod, next.Container)); why != nil {
			return refuse(errors.New(why.message), why.reason, why.reason)
		}
	}
	image, err := w.ensureImage(ctx, pod, next.fieldPath(), next.Image, next.ImagePullPolicy)
	if err != nil {
		return err
	}
	env, err := translate.Environment(ctx, pod, next.Container, translate.Sources{
		Objects:     w.objects,
		Services:    append(slices.Clone(w.Network.Services(metav1.NamespaceDefault)), w.Network.Services(pod.Namespace)...),
		Allocatable: w.Allocatable,
		ReadFile:    func(volume, path string) ([]byte, error) { return w.volumes.ReadFile(findVolume(pod, volume), path) },
	})
	if err != nil {
		return refuse(err, "Failed", reasonConfig)
	}
	config, err := translate.Container(pod, next.Container, next.attempt, image, env, w.Capacity)
	if err != nil {
		return refuse(err, "Failed", reasonConfig)
	}
	config.Annotations = resourceAnnotations(pod, next.member)
	config.Annotations[streakAnnotation], config.Annotations[roundAnnotation] = strconv.Itoa(next.streak), strconv.Itoa(next.round)
	config.Annotations[farewellAnnotation] = encode(farewellOf(pod, next.member))
	if err := w.addPersistent(pod, next.Container, config); err != nil {
		return refuse(err, "FailedMount", reasonConfig)
	}
	if config.Mounts, err = w.mounts(ctx, pod, next, env, config.Annotations); err != nil {
		return err
	}
	holder := devices.Holder{PodUID: w.uid, Container: next.Name, Brief: next.role == initializer}
	if err := w.Devices.Claim(ctx, holder, next.Resources.Limits, config); err != nil {
		return refuse(err, "Failed", reasonNoDevice)
	}
	if err := w.aim(config, next.target); err != nil {
		return refuse(err, "Failed", reasonConfig)
	}
	return w.launch(ctx, pod, next, config)
}

// aim has an ephemeral container see the processes of its target.
func (w *worker) aim(config *runtimeapi.ContainerConfig, target string) error {
	namespaces := config.Linux.SecurityContext.NamespaceOptions
	if target == "" || namespaces.Pid != runtimeapi.NamespaceMode_CONTAINER {
		return nil
	}
	for _, run := range w.runtime.Pod(w.uid).Containers {
		if run.Name == target && run.Exit == nil {
			namespaces.Pid, namespaces.TargetId = runtimeapi.NamespaceMode_TARGET, run.ID
			return nil
		}
	}
	return fmt.Errorf("the target container %s is not running", target)
}

// launch runs a container and its postStart hook. Until that returns, the
// container is shown as waiting and the next one does not start.
func (w *worker) launch(ctx context.Context, pod *corev1.Pod, next start, config *runtimeapi.ContainerConfig) error {
	if next.Lifecycle != nil && next.Lifecycle.PostStart != nil {
		w.change(func(known *state) { known.launching = next.Name })
		defer w.change(func(known *state) { known.launching = "" })
	}
	run, err := w.runtime.RunContainer(ctx, w.uid, config)
	if err != nil {
		return err
	}
	w.unblock(next.Name)
	w.linkLog(run)
	w.note(next.fieldPath(), "Created", "Created container: %s", next.Name)
	if run.Exit != nil {
		w.warn(next.fieldPath(), "Failed", "Error: %s", run.Exit.Message)
		return nil
	}
	w.note(next.fieldPath(), "Started", "Started container %s", next.Name)
	if next.Lifecycle == nil || next.Lifecycle.PostStart == nil {
		return nil
	}
	if err := w.target(pod, next.member, run, pod.Status.PodIP).Hook(ctx, next.Lifecycle.PostStart); err != nil && ctx.Err() == nil {
		w.warn(next.fieldPath(), "FailedPostStartHook", "PostStartHook failed: %v", err)
		w.change(func(known *state) {
			known.health[run.ID] = health{failure: "failed its postStart hook", unusable: true}
		})
	}
	return nil
}

func (w *worker) target(pod *corev1.Pod, m member, run cri.Container, podIP string) probes.Target {
	return probes.Target{Runtime: w.runtime, ID: run.ID, Container: m.Container, PodIP: podIP, HostNetwork: pod.Spec.HostNetwork}
}
