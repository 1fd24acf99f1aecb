package admission

import (
	"context"
	"strings"

	admissionv1 "k8s.io/api/admission/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/warning"
	podsecurity "k8s.io/pod-security-admission/admission"
	settings "k8s.io/pod-security-admission/admission/api"
	standards "k8s.io/pod-security-admission/api"
	"k8s.io/pod-security-admission/metrics"
	"k8s.io/pod-security-admission/policy"

	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// podSecurityLabels starts each label by which a namespace asks for a Pod Security Standard.
const podSecurityLabels = "pod-security.kubernetes.io/"

// podSecurityView gives the library the view's objects. It counts nothing.
type podSecurityView struct{ store *store.Store }

func (v podSecurityView) GetNamespace(_ context.Context, name string) (*corev1.Namespace, error) {
	if namespace := store.ViewOf(v.store, kinds.Namespaces).Get("", name); namespace != nil {
		return namespace, nil
	}
	return nil, apierrors.NewNotFound(kinds.Namespaces.Resource.GroupResource(), name)
}

func (v podSecurityView) ListPods(_ context.Context, namespace string) ([]*corev1.Pod, error) {
	return store.ViewOf(v.store, kinds.Pods).List(namespace), nil
}

func (podSecurityView) RecordEvaluation(metrics.Decision, standards.LevelVersion, metrics.Mode, standards.Attributes) {
}
func (podSecurityView) RecordExemption(standards.Attributes)   {}
func (podSecurityView) RecordError(bool, standards.Attributes) {}

func (c *Chain) newPodSecurity() (*podsecurity.Admission, error) {
	const level, version = string(standards.LevelPrivileged), standards.VersionLatest
	evaluator, err := policy.NewEvaluator(policy.DefaultChecks(), nil)
	if err != nil {
		return nil, err
	}
	view := podSecurityView{c.store}
	judge := &podsecurity.Admission{Evaluator: evaluator, Metrics: view, NamespaceGetter: view, PodLister: view, Configuration: &settings.PodSecurityConfiguration{
		Defaults: settings.PodSecurityDefaults{Enforce: level, EnforceVersion: version, Audit: level, AuditVersion: version, Warn: level, WarnVersion: version},
	}}
	return judge, judge.CompleteConfiguration()
}

// asksForPodSecurity reports whether a namespace has any of the labels. Without them every pod is allowed.
func asksForPodSecurity(namespace *corev1.Namespace) bool {
	for key := range namespace.Labels {
		if strings.HasPrefix(key, podSecurityLabels) {
			return true
		}
	}
	return false
}

// checkPodSecurity refuses pods, warns of workloads' templates, and checks a namespace's labels.
func (c *Chain) checkPodSecurity(ctx context.Context, request *registry.Request) error {
	resource := request.Resource.GroupResource()
	namespace, _ := request.New.(*corev1.Namespace)
	if namespace == nil && (podsecurity.DefaultPodSpecExtractor{}).HasPodSpec(resource) {
		namespace = store.ViewOf(c.store, kinds.Namespaces).Get("", request.Namespace)
	}
	object, isObject := request.New.(kinds.Object)
	if namespace == nil || !isObject || !asksForPodSecurity(namespace) {
		return nil
	}
	judge, err := c.podSecurity()
	if err != nil {
		return err
	}
	verdict := judge.Validate(ctx, &standards.AttributesRecord{
		Name: object.GetName(), Namespace: namespace.Name, Kind: request.GVK, Resource: request.Resource.Resource, Subresource: request.Name,
		Operation: admissionv1.Operation(request.Operation), Object: request.New, OldObject: request.Old, Username: request.User.GetName(),
	})
	for _, text := range verdict.Warnings {
		warning.AddWarning(ctx, "", text)
	}
	if !verdict.Allowed {
		return &apierrors.StatusError{ErrStatus: *verdict.Result}
	}
	return nil
}
