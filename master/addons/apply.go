package addons

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"skiff/master/kinds"
	"skiff/master/registry"
)

// mark is the annotation on an object that an add-on made. Its value names the
// object itself, so that a copy, or a dependent that inherits it, is not taken for one.
const mark = "skiff.io/addon"

// isMade believes only a mark that an add-on wrote. Applying a saved copy, or undoing a rollout, brings back an old one.
func isMade(at target, obj kinds.Object) bool {
	value := obj.GetAnnotations()[mark]
	return value != "" && value == at.String() && slices.ContainsFunc(obj.GetManagedFields(), func(entry metav1.ManagedFieldsEntry) bool {
		return entry.Manager == manager && entry.FieldsV1 != nil && bytes.Contains(entry.FieldsV1.GetRawBytes(), []byte(`"f:`+mark+`"`))
	})
}

// job is a manifest whose kind is served.
type job struct {
	manifest
	resource *registry.Resource
	at       target
}

// application is the last successful apply to a target.
type application struct {
	from    *unstructured.Unstructured
	digest  [sha256.Size]byte
	version string
	made    types.UID
}

// resolve is not complete if a kind is unknown, which may be a slip of the pen for that of an existing object.
func (k *keeper) resolve(faults map[string]error) (work []job, complete bool) {
	catalog, wanted, firstIn := k.actor.Registry.Catalog(), map[target]bool{}, map[target]string{}
	complete = true
	for _, m := range k.contents.manifests {
		resource := catalog.FindKind(m.GroupVersionKind().GroupKind())
		if resource != nil {
			resource = catalog.Find(resource.GroupResource().WithVersion(m.GroupVersionKind().Version))
		}
		if resource == nil || resource.Table == nil {
			addFault(faults, m.file, fmt.Errorf("the master does not store the kind %s of %s", m.GetKind(), m.GetAPIVersion()))
			complete = false
			continue
		}
		at := target{table: resource.Table, name: m.GetName()}
		if resource.Namespaced {
			at.namespace = cmp.Or(m.GetNamespace(), metav1.NamespaceDefault)
		}
		if wanted[at] {
			addFault(faults, m.file, fmt.Errorf("%s is already in %s, whose version holds", at, firstIn[at]))
			continue
		}
		wanted[at], firstIn[at], work = true, m.file, append(work, job{m, resource, at})
	}
	rank := func(j job) int {
		return -slices.Index([]*kinds.Kind{kinds.CustomResourceDefinitions.Kind, kinds.Namespaces.Kind}, j.resource.Kind)
	}
	slices.SortStableFunc(work, func(a, b job) int { return cmp.Compare(rank(a), rank(b)) })
	if complete && len(k.contents.faults) == 0 {
		maps.DeleteFunc(k.applied, func(at target, _ application) bool { return !wanted[at] })
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.wanted = wanted
	return work, complete
}

// applyAll returns the targets that failed, without their namespaces.
func (k *keeper) applyAll(ctx context.Context, work []job, faults map[string]error) map[target]bool {
	failed := map[target]bool{}
	for _, j := range work {
		if err := k.apply(ctx, j); err != nil {
			addFault(faults, j.file, fmt.Errorf("%s: %w", j.at, err))
			failed[j.at.anywhere()] = true
		}
	}
	return failed
}

// intent is the manifest as it is to be applied. Made says whether the object is the add-on's to delete, unless the manifest says otherwise.
func (j job) intent(made bool) ([]byte, error) {
	intent := j.DeepCopy()
	intent.SetNamespace(j.at.namespace)
	if j.resource.Kind == kinds.ClusterRoles.Kind && intent.Object["aggregationRule"] != nil {
		delete(intent.Object, "rules") // manifests give an empty list, and the master's controller fills it
	}
	if intent.GetAnnotations()[mark] == j.at.String() { // saved from a cluster
		unstructured.RemoveNestedField(intent.Object, "metadata", "annotations", mark)
	}
	if _, own := intent.GetAnnotations()[mark]; made && !own {
		if given, _, _ := unstructured.NestedFieldNoCopy(intent.Object, "metadata", "annotations"); given == nil {
			unstructured.RemoveNestedField(intent.Object, "metadata", "annotations") // a key with no value
		}
		if err := unstructured.SetNestedField(intent.Object, j.at.String(), "metadata", "annotations", mark); err != nil {
			return nil, err
		}
	}
	return intent.MarshalJSON()
}

func (k *keeper) apply(ctx context.Context, j job) error {
	last, entry := k.applied[j.at], j.at.table.Get(j.at.namespace, j.at.name)
	if entry != nil && entry.Err != nil {
		return entry.Err
	}
	untouched := entry != nil && entry.Object.GetResourceVersion() == last.version
	if untouched && last.from == j.Unstructured || entry != nil && entry.Object.GetDeletionTimestamp() != nil {
		return nil
	}
	// What was there before the add-on is not the add-on's to delete.
	made := entry == nil || isMade(j.at, entry.Object) || entry.Object.GetUID() == last.made
	data, err := j.intent(made)
	if err != nil {
		return err
	}
	now := application{from: j.Unstructured, digest: sha256.Sum256(data), version: last.version, made: last.made}
	if !untouched || now.digest != last.digest {
		call := k.actor.Call(j.resource, "", j.at.namespace, j.at.name)
		call.Options, call.Validation, call.MayCreate = &metav1.PatchOptions{}, metav1.FieldValidationStrict, func() error { return nil }
		result, err := k.actor.Registry.Patch(ctx, call, registry.Patch{Type: types.ApplyYAMLPatchType, Data: data, Force: true})
		if err != nil {
			return err
		}
		if now.version = result.Object.GetResourceVersion(); made {
			now.made = result.Object.GetUID()
		}
		if entry == nil || now.digest != last.digest && now.version != entry.Object.GetResourceVersion() {
			k.events.Normal(about(j.file), "AddonApplied", "Applied %s from %s", j.at, j.file)
		}
	}
	k.applied[j.at] = now
	return nil
}
