package claims

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/storage/ephemeral"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// provideEphemeral makes the claims of pods' ephemeral volumes. The garbage collector deletes them with their pods.
func provideEphemeral(ctx context.Context, h *control.Host) {
	const name = "ephemeral-volume-controller"
	claims, pods, events := registry.WriterOf(h.Actor(name), kinds.PersistentVolumeClaims), store.ViewOf(h.Store, kinds.Pods), h.Recorder("ephemeral_volume", kinds.Pods.Kind)
	provide := func(ctx context.Context, pod *corev1.Pod, v *corev1.Volume) error {
		name := ephemeral.VolumeClaimName(pod, v)
		if existing := claims.Get(pod.Namespace, name); existing != nil {
			// That of an earlier pod of this name is about to be collected, and its going wakes this one.
			if err := ephemeral.VolumeIsForPod(pod, existing); err != nil {
				events.Once(ctx, pod, corev1.EventTypeWarning, "FailedBinding", "ephemeral volume %s: %v", v.Name, err)
			}
			return nil
		}
		template := v.Ephemeral.VolumeClaimTemplate.DeepCopy()
		_, err := claims.Create(ctx, &claim{Spec: template.Spec, ObjectMeta: metav1.ObjectMeta{
			Namespace: pod.Namespace, Name: name, Labels: template.Labels, Annotations: template.Annotations,
			OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(pod, kinds.Pods.GVK)},
		}})
		if err != nil && !control.Overtaken(err) {
			events.Warning(pod, "FailedBinding", "ephemeral volume %s: %v", v.Name, err)
		}
		return err
	}
	loop := control.NewLoop(ctx, h, name, workers, func(ctx context.Context, key control.Key) (_ time.Duration, err error) {
		pod := pods.Get(key.Namespace, key.Name)
		if pod == nil || pod.DeletionTimestamp != nil {
			return 0, nil
		}
		for i := range pod.Spec.Volumes {
			if v := &pod.Spec.Volumes[i]; v.Ephemeral != nil {
				err = errors.Join(err, provide(ctx, pod, v))
			}
		}
		return 0, err
	})
	pods.OnChange(ctx, func(old, pod *corev1.Pod) {
		if old == nil && slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil }) {
			loop.Add(control.KeyOf(old, pod))
		}
	})
	claims.OnChange(ctx, func(old, c *claim) {
		if c == nil {
			wake(loop, pods.Indexed(kinds.ClaimIndex, kinds.ClaimKey(old.Namespace, old.Name)))
		}
	})
}
