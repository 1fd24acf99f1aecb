package control

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/kinds"
	"skiff/master/registry"
)

const workloadWorkers = 4

// Workload is the frame of a controller whose objects own pods.
type Workload[T Shape] struct {
	Kind   kinds.Typed[T]
	Actor  registry.Actor
	Owners registry.Writer[T]
	Pods   registry.Writer[*corev1.Pod]
	Events Recorder
	Loop   *Loop[Key]

	host *Host
	name string
	// shape returns an owner's selector, and about how many pods it has.
	shape func(T) (labels.Selector, int32)
}

// NewWorkload needs Run to follow.
func NewWorkload[T Shape](h *Host, name string, kind kinds.Typed[T], shape func(T) (labels.Selector, int32)) *Workload[T] {
	actor := h.Actor(name)
	return &Workload[T]{
		Kind: kind, Actor: actor, Owners: registry.WriterOf(actor, kind), Pods: registry.WriterOf(actor, kinds.Pods),
		Events: h.Recorder(name, kind.Kind), host: h, name: name, shape: shape,
	}
}

// Run calls sync for an owner when it or one of its pods changes.
func (w *Workload[T]) Run(ctx context.Context, sync Sync[Key]) {
	w.Loop = NewLoop(ctx, w.host, w.name, workloadWorkers, sync)
	w.Owners.OnChange(ctx, func(old, owner T) {
		if len(Present(old, owner)) == 1 || old.GetGeneration() != owner.GetGeneration() {
			w.Loop.Add(KeyOf(old, owner))
		} else {
			w.wake(KeyOf(old, owner))
		}
	})
	w.Pods.OnChange(ctx, w.podChanged)
}

func (w *Workload[T]) wake(key Key) {
	var none T
	var size int32
	if owner := w.Owners.Get(key.Namespace, key.Name); owner != none {
		_, size = w.shape(owner)
	}
	w.Loop.AddAfter(key, Gather(int(size)))
}

func (w *Workload[T]) podChanged(old, pod *corev1.Pod) {
	for _, version := range Present(old, pod) {
		if key, owned := ControllerOf(version, w.Kind.Kind); owned {
			w.wake(key)
		}
	}
	if pod == nil || metav1.GetControllerOfNoCopy(pod) != nil || old != nil && metav1.GetControllerOfNoCopy(old) == nil && maps.Equal(old.Labels, pod.Labels) {
		return
	}
	for _, owner := range w.Owners.List(pod.Namespace) {
		if selector, _ := w.shape(owner); selector.Matches(labels.Set(pod.Labels)) {
			w.Loop.Add(KeyOf(owner, owner))
		}
	}
}

// Claim returns the owner's pods, as [Claim] does.
func (w *Workload[T]) Claim(ctx context.Context, owner T) ([]*corev1.Pod, error) {
	return w.ClaimAmong(ctx, owner, func(*corev1.Pod) bool { return true })
}

// ClaimAmong is Claim, for an owner that asks more of a pod than its labels.
func (w *Workload[T]) ClaimAmong(ctx context.Context, owner T, eligible func(*corev1.Pod) bool) ([]*corev1.Pod, error) {
	selector, _ := w.shape(owner)
	return claimAmong(ctx, w.Pods, w.Kind.Kind, owner, selector, eligible)
}

// NewPod returns a pod with a generated name, which shares no memory with the template.
func (w *Workload[T]) NewPod(owner T, template *corev1.PodTemplateSpec) *corev1.Pod {
	template = template.DeepCopy()
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: owner.GetNamespace(), GenerateName: owner.GetName() + "-",
			Labels: template.Labels, Annotations: template.Annotations, Finalizers: template.Finalizers,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, w.Kind.GVK)},
		},
		Spec: template.Spec,
	}
}

// CreatePods takes the pods over, and reports each outcome as an event.
func (w *Workload[T]) CreatePods(ctx context.Context, owner T, pods []*corev1.Pod) error {
	return w.report(owner, "FailedCreate", "creating", Each(pods, func(pod *corev1.Pod) error {
		created, err := w.Pods.Create(ctx, pod)
		if err == nil {
			w.Events.Normal(owner, "SuccessfulCreate", "Created pod: %s", created.Name)
		}
		return err
	}))
}

// DeletePods reports each outcome as an event.
func (w *Workload[T]) DeletePods(ctx context.Context, owner T, pods []*corev1.Pod) error {
	return w.report(owner, "FailedDelete", "deleting", Each(pods, func(pod *corev1.Pod) error {
		err := w.Pods.Delete(ctx, pod)
		if err == nil {
			w.Events.Normal(owner, "SuccessfulDelete", "Deleted pod: %s", pod.Name)
		}
		return err
	}))
}

func (w *Workload[T]) report(owner T, reason, verb string, err error) error {
	if err != nil && !Overtaken(err) {
		w.Events.Warning(owner, reason, "Error %s: %v", verb, err)
	}
	return err
}
