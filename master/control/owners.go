package control

import (
	"context"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"skiff/master/kinds"
	"skiff/master/registry"
)

// Claim returns the objects that owner controls. It first adopts the ownerless
// ones that the selector matches, and releases those that it no longer does.
func Claim[T kinds.Object](ctx context.Context, writer registry.Writer[T], ownerKind *kinds.Kind, owner kinds.Object, selector labels.Selector) ([]T, error) {
	return claimAmong(ctx, writer, ownerKind, owner, selector, func(T) bool { return true })
}

func claimAmong[T kinds.Object](ctx context.Context, writer registry.Writer[T], ownerKind *kinds.Kind, owner kinds.Object, selector labels.Selector, eligible func(T) bool) ([]T, error) {
	var owned []T
	leaving := owner.GetDeletionTimestamp() != nil
	for _, obj := range writer.Owned(owner.GetUID()) {
		switch {
		case !metav1.IsControlledBy(obj, owner) || obj.GetNamespace() != owner.GetNamespace():
		case selector.Matches(labels.Set(obj.GetLabels())) && eligible(obj):
			owned = append(owned, obj)
		case !leaving:
			if _, err := writer.Edit(ctx, obj, func(obj T) { Disown(obj, owner) }); err != nil {
				return nil, err
			}
		}
	}
	if leaving || selector.Empty() {
		return owned, nil
	}
	for _, obj := range writer.Select(owner.GetNamespace(), selector) {
		if metav1.GetControllerOfNoCopy(obj) != nil || obj.GetDeletionTimestamp() != nil || !eligible(obj) {
			continue
		}
		// The collector may have freed obj just now, because its owner is being deleted.
		if err := writer.Actor().Unchanged(ownerKind, owner); err != nil {
			return nil, err
		}
		adopted, err := writer.Edit(ctx, obj, func(obj T) {
			Disown(obj, owner)
			obj.SetOwnerReferences(append(obj.GetOwnerReferences(), *metav1.NewControllerRef(owner, ownerKind.GVK)))
		})
		if err != nil {
			return nil, err
		}
		owned = append(owned, adopted)
	}
	return owned, nil
}

// Disown removes obj's references to owner.
func Disown(obj, owner kinds.Object) {
	obj.SetOwnerReferences(slices.DeleteFunc(obj.GetOwnerReferences(), func(ref metav1.OwnerReference) bool { return ref.UID == owner.GetUID() }))
}

// ControllerOf returns the key of obj's controller, if that is of the kind.
func ControllerOf(obj kinds.Object, kind *kinds.Kind) (key Key, found bool) {
	ref := metav1.GetControllerOfNoCopy(obj)
	if ref == nil || ref.Kind != kind.GVK.Kind {
		return key, false
	}
	return Key{Namespace: obj.GetNamespace(), Name: ref.Name}, true
}

// Gather is how long to let changes pile up before a sync that reads so many
// objects. Without it a large set would be read again for every one of its pods.
func Gather(objects int) time.Duration {
	return min(time.Duration(objects)*200*time.Microsecond, 250*time.Millisecond)
}

// Present returns the versions of an object that a change has.
func Present[T comparable](old, obj T) []T {
	var none T
	return slices.DeleteFunc([]T{old, obj}, func(version T) bool { return version == none })
}

// Selector reads a selector that validation has accepted. A nil one matches nothing.
func Selector(declared *metav1.LabelSelector) labels.Selector {
	selector, err := metav1.LabelSelectorAsSelector(declared)
	if err != nil {
		return labels.Nothing()
	}
	return selector
}
