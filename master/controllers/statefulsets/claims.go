package statefulsets

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/pods"
)

func claimName(template *corev1.PersistentVolumeClaim, pod string) string {
	return template.Name + "-" + pod
}

// provideClaims makes the claims of a pod that is about to be made, and mounts them in it.
func (c controller) provideClaims(ctx context.Context, set *appsv1.StatefulSet, pod *corev1.Pod) error {
	var volumes []corev1.Volume
	for i := range set.Spec.VolumeClaimTemplates {
		template := &set.Spec.VolumeClaimTemplates[i]
		name := claimName(template, pod.Name)
		volumes = append(volumes, corev1.Volume{Name: template.Name, VolumeSource: corev1.VolumeSource{PersistentVolumeClaim: &corev1.PersistentVolumeClaimVolumeSource{ClaimName: name}}})
		pod.Spec.Volumes = slices.DeleteFunc(pod.Spec.Volumes, func(own corev1.Volume) bool { return own.Name == template.Name })
		if claim := c.claims.Get(set.Namespace, name); claim != nil {
			// One that belongs to the last pod of this name is about to be collected.
			if claim.DeletionTimestamp != nil || slices.ContainsFunc(claim.OwnerReferences, func(ref metav1.OwnerReference) bool { return ref.Kind == "Pod" && ref.Name == pod.Name }) {
				return fmt.Errorf("pod %s waits for its old claim %s to be deleted", pod.Name, name)
			}
			continue
		}
		if err := c.createClaim(ctx, set, template, pod.Name); err != nil {
			return err
		}
	}
	pod.Spec.Volumes = append(volumes, pod.Spec.Volumes...)
	return nil
}

func (c controller) createClaim(ctx context.Context, set *appsv1.StatefulSet, template *corev1.PersistentVolumeClaim, pod string) error {
	claim, name := template.DeepCopy(), claimName(template, pod)
	claim.Namespace, claim.Name, claim.Labels = set.Namespace, name, labels.Merge(claim.Labels, set.Spec.Selector.MatchLabels)
	claim.OwnerReferences = withOwner(claim.OwnerReferences, set, pod, nil)
	if _, err := c.claims.Create(ctx, claim); err != nil {
		return fmt.Errorf("create claim %s: %w", name, err)
	}
	return nil
}

// restoreClaims makes again the claims that were deleted while their pods waited for a node.
func (c controller) restoreClaims(ctx context.Context, s state) (err error) {
	for ordinal, pod := range s.pods {
		for i := range s.Spec.VolumeClaimTemplates {
			template := &s.Spec.VolumeClaimTemplates[i]
			if s.wanted(ordinal) && pods.Active(pod) && pod.Spec.NodeName == "" && c.claims.Absent(s.Namespace, claimName(template, pod.Name)) {
				err = errors.Join(err, c.createClaim(ctx, s.StatefulSet, template, pod.Name))
			}
		}
	}
	return err
}

// withOwner applies the retention policy: a claim is collected with whatever
// owns it. Leaving is the claim's pod if that is being scaled away.
func withOwner(refs []metav1.OwnerReference, set *appsv1.StatefulSet, pod string, leaving *corev1.Pod) []metav1.OwnerReference {
	const remove = appsv1.DeletePersistentVolumeClaimRetentionPolicyType
	refs = slices.DeleteFunc(slices.Clone(refs), func(ref metav1.OwnerReference) bool {
		return ref.UID == set.UID || ref.Kind == "Pod" && ref.Name == pod
	})
	switch policy := ptr.Deref(set.Spec.PersistentVolumeClaimRetentionPolicy, appsv1.StatefulSetPersistentVolumeClaimRetentionPolicy{}); {
	case slices.ContainsFunc(refs, func(ref metav1.OwnerReference) bool { return ptr.Deref(ref.Controller, false) }):
		return refs // someone else's
	case leaving != nil && policy.WhenScaled == remove:
		return append(refs, *metav1.NewControllerRef(leaving, kinds.Pods.GVK))
	case policy.WhenDeleted == remove:
		return append(refs, *metav1.NewControllerRef(set, kinds.StatefulSets.GVK))
	}
	return refs
}

// applyRetention has to run before any pod is deleted.
func (c controller) applyRetention(ctx context.Context, s state) error {
	if len(s.Spec.VolumeClaimTemplates) == 0 {
		return nil
	}
	for _, claim := range c.claims.List(s.Namespace) {
		for i := range s.Spec.VolumeClaimTemplates {
			name, fromTemplate := strings.CutPrefix(claim.Name, claimName(&s.Spec.VolumeClaimTemplates[i], ""))
			ordinal, isMember := ordinalOf(s.StatefulSet, name)
			pod := s.pods[ordinal]
			// Without its pod, a claim can be taken from the set, but not given to it: the name may be a coincidence.
			if !fromTemplate || !isMember || claim.DeletionTimestamp != nil || pod == nil && !metav1.IsControlledBy(claim, s) {
				continue
			}
			if s.wanted(ordinal) {
				pod = nil
			}
			if refs := withOwner(claim.OwnerReferences, s.StatefulSet, name, pod); !equality.Semantic.DeepEqual(refs, claim.OwnerReferences) {
				if _, err := c.claims.Edit(ctx, claim, func(claim *corev1.PersistentVolumeClaim) { claim.OwnerReferences = refs }); err != nil {
					return err
				}
			}
		}
	}
	return nil
}
