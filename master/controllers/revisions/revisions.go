// Package revisions keeps a workload's past templates as ControllerRevisions,
// in the form that kubectl rollout history and undo read.
package revisions

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/registry"
)

// History is one workload's revisions.
type History struct {
	writer registry.Writer[*appsv1.ControllerRevision]
	// All are oldest first. The last has the workload's template.
	All []*appsv1.ControllerRevision
	// Collisions counts the names that were taken.
	Collisions int32
}

// patch is a revision's data: the strategic patch that restores its template.
type patch struct {
	Spec struct {
		Template struct {
			Directive string `json:"$patch"`
			corev1.PodTemplateSpec
		} `json:"template"`
	} `json:"spec"`
}

// Subject is a workload, as far as its history goes.
type Subject struct {
	Kind       *kinds.Kind
	Owner      kinds.Object
	Selector   labels.Selector
	Template   *corev1.PodTemplateSpec
	Collisions int32
}

// Record returns the history, in which the subject's template is now the newest revision.
func Record(ctx context.Context, actor registry.Actor, subject Subject) (h History, err error) {
	h = History{writer: registry.WriterOf(actor, kinds.ControllerRevisions), Collisions: subject.Collisions}
	if h.All, err = control.Claim(ctx, h.writer, subject.Kind, subject.Owner, subject.Selector); err != nil {
		return h, err
	}
	slices.SortFunc(h.All, func(a, b *appsv1.ControllerRevision) int {
		return cmp.Or(cmp.Compare(a.Revision, b.Revision), cmp.Compare(a.Name, b.Name))
	})
	next := int64(1)
	if len(h.All) > 0 {
		next += h.Newest().Revision
	}
	for i, revision := range slices.Backward(h.All) {
		if template, err := Template(revision); err != nil || !equality.Semantic.DeepEqual(template, subject.Template) {
			continue
		}
		if i < len(h.All)-1 { // rolled back to
			revision, err = h.writer.Edit(ctx, revision, func(revision *appsv1.ControllerRevision) { revision.Revision = next })
			h.All = append(slices.Delete(h.All, i, i+1), revision)
		}
		return h, err
	}
	revision, err := h.newRevision(subject)
	if err == nil {
		revision.Revision = next
		revision, err = h.writer.Create(ctx, revision)
	}
	h.All = append(h.All, revision)
	return h, err
}

func (h *History) newRevision(subject Subject) (*appsv1.ControllerRevision, error) {
	var content patch
	content.Spec.Template.Directive, content.Spec.Template.PodTemplateSpec = "replace", *subject.Template
	// Sorted keys, as kubectl writes when it compares.
	loose, err := runtime.DefaultUnstructuredConverter.ToUnstructured(&content)
	if err != nil {
		return nil, err
	}
	data, err := json.Marshal(loose)
	if err != nil {
		return nil, err
	}
	owner := subject.Owner
	for ; ; h.Collisions++ {
		if name, hash := pods.HashedName(owner.GetName(), data, h.Collisions); h.writer.Absent(owner.GetNamespace(), name) {
			return &appsv1.ControllerRevision{
				ObjectMeta: metav1.ObjectMeta{
					Namespace: owner.GetNamespace(), Name: name, Annotations: maps.Clone(owner.GetAnnotations()),
					Labels:          labels.Merge(subject.Template.Labels, labels.Set{appsv1.ControllerRevisionHashLabelKey: hash}),
					OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(owner, subject.Kind.GVK)},
				},
				Data: runtime.RawExtension{Raw: data},
			}, nil
		}
	}
}

// Newest has the workload's template.
func (h *History) Newest() *appsv1.ControllerRevision { return h.All[len(h.All)-1] }

// Template returns what a revision holds.
func Template(revision *appsv1.ControllerRevision) (*corev1.PodTemplateSpec, error) {
	var content patch
	if err := json.Unmarshal(revision.Data.Raw, &content); err != nil {
		return nil, fmt.Errorf("read revision %s: %w", revision.Name, err)
	}
	return &content.Spec.Template.PodTemplateSpec, nil
}

// Trim deletes the oldest revisions that are not in use, down to the limit.
func (h *History) Trim(ctx context.Context, limit int32, inUse func(*appsv1.ControllerRevision) bool) error {
	unused := slices.DeleteFunc(slices.Clone(h.All[:len(h.All)-1]), inUse)
	return control.Each(unused[:max(0, len(unused)-int(max(limit, 0)))], func(revision *appsv1.ControllerRevision) error { return h.writer.Delete(ctx, revision) })
}
