package deployments

import (
	"cmp"
	"maps"
	"slices"
	"strconv"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/utils/ptr"

	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/pods"
)

// Annotations that kubectl's rollout commands read.
const (
	annotationPrefix   = "deployment.kubernetes.io/"
	revisionAnnotation = annotationPrefix + "revision"
	historyAnnotation  = annotationPrefix + "revision-history"
	desiredAnnotation  = annotationPrefix + "desired-replicas"
	maxAnnotation      = annotationPrefix + "max-replicas"

	maxHistory = 100
	hashLabel  = appsv1.DefaultDeploymentUniqueLabelKey
)

func newRollout(deployment *appsv1.Deployment, sets []*appsv1.ReplicaSet) rollout {
	slices.SortFunc(sets, func(a, b *appsv1.ReplicaSet) int {
		return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), byRevision(a, b), cmp.Compare(a.Name, b.Name))
	})
	r := rollout{Deployment: deployment, sets: sets}
	if index := slices.IndexFunc(sets, func(set *appsv1.ReplicaSet) bool { return sameTemplate(set.Spec.Template, deployment.Spec.Template) }); index >= 0 {
		r.current = sets[index]
		r.sets = append(slices.Delete(sets, index, index+1), r.current)
	}
	return r
}

func sameTemplate(a, b corev1.PodTemplateSpec) bool {
	a.Labels, b.Labels = maps.Clone(a.Labels), maps.Clone(b.Labels)
	delete(a.Labels, hashLabel)
	delete(b.Labels, hashLabel)
	return equality.Semantic.DeepEqual(&a, &b)
}

func revisionOf(set *appsv1.ReplicaSet) int {
	revision, _ := strconv.Atoi(set.Annotations[revisionAnnotation]) // zero for an adopted set
	return revision
}

func byRevision(a, b *appsv1.ReplicaSet) int { return cmp.Compare(revisionOf(a), revisionOf(b)) }

// newSet returns an empty ReplicaSet for the Deployment's template.
func (r rollout) newSet() (*appsv1.ReplicaSet, error) {
	template, selector := r.Spec.Template.DeepCopy(), r.Spec.Selector.DeepCopy()
	encoded, err := template.Marshal()
	if err != nil {
		return nil, err
	}
	name, hash := pods.HashedName(r.Name, encoded, ptr.Deref(r.Status.CollisionCount, 0))
	hashed := labels.Set{hashLabel: hash}
	template.Labels, selector.MatchLabels = labels.Merge(template.Labels, hashed), labels.Merge(selector.MatchLabels, hashed)
	return &appsv1.ReplicaSet{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: r.Namespace, Name: name,
			Labels: maps.Clone(template.Labels), OwnerReferences: []metav1.OwnerReference{*metav1.NewControllerRef(r, kinds.Deployments.GVK)},
		},
		Spec: appsv1.ReplicaSetSpec{Replicas: new(int32(0)), Selector: selector, Template: *template},
	}, nil
}

// shaped returns a shallow copy of one of the sets as it should be, and whether that differs.
func (r rollout) shaped(set *appsv1.ReplicaSet, size int32) (*appsv1.ReplicaSet, bool) {
	shaped := codec.Shallow(set)
	shaped.Annotations, shaped.Spec.Replicas = labels.Merge(set.Annotations, nil), &size
	if size > 0 || size != *set.Spec.Replicas || set.UID == "" {
		surge, _ := r.slack()
		shaped.Annotations[desiredAnnotation], shaped.Annotations[maxAnnotation] = strconv.Itoa(int(r.wanted())), strconv.Itoa(int(r.wanted()+surge))
	}
	if set == r.current {
		shaped.Spec.MinReadySeconds = r.Spec.MinReadySeconds
		r.annotateCurrent(shaped.Annotations)
	}
	return shaped, size != *set.Spec.Replicas || shaped.Spec.MinReadySeconds != set.Spec.MinReadySeconds || !maps.Equal(shaped.Annotations, set.Annotations)
}

func (r rollout) annotateCurrent(annotations map[string]string) {
	for key, value := range r.Annotations {
		if !strings.HasPrefix(key, annotationPrefix) && key != corev1.LastAppliedConfigAnnotation {
			annotations[key] = value
		}
	}
	next := 1
	for _, set := range r.old() {
		next = max(next, revisionOf(set)+1)
	}
	if revisionOf(r.current) >= next {
		return
	}
	if earlier := annotations[revisionAnnotation]; earlier != "" { // rolled back to
		history := append(strings.FieldsFunc(annotations[historyAnnotation], func(r rune) bool { return r == ',' }), earlier)
		annotations[historyAnnotation] = strings.Join(history[max(0, len(history)-maxHistory):], ",")
	}
	annotations[revisionAnnotation] = strconv.Itoa(next)
}
