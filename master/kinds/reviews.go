package kinds

import (
	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	metavalidation "k8s.io/apimachinery/pkg/apis/meta/v1/validation"

	"skiff/master/kinds/check"
)

// TokenReviews ask whom a token stands for.
var TokenReviews = declare(Declaration[*authenticationv1.TokenReview]{
	Traits: Traits{Resource: authenticationv1.SchemeGroupVersion.WithResource("tokenreviews"), Transient: true},
})

// SelfSubjectReviews ask who the caller is.
var SelfSubjectReviews = declare(Declaration[*authenticationv1.SelfSubjectReview]{
	Traits: Traits{Resource: authenticationv1.SchemeGroupVersion.WithResource("selfsubjectreviews"), Transient: true},
})

// SelfSubjectRulesReviews ask for all that the caller may do in a namespace.
var SelfSubjectRulesReviews = declare(Declaration[*authorizationv1.SelfSubjectRulesReview]{
	Traits: Traits{Resource: authorizationv1.SchemeGroupVersion.WithResource("selfsubjectrulesreviews"), Transient: true},
})

// SubjectAccessReviews ask whether someone may do something.
var SubjectAccessReviews = declare(Declaration[*authorizationv1.SubjectAccessReview]{
	Traits: Traits{Resource: authorizationv1.SchemeGroupVersion.WithResource("subjectaccessreviews"), Transient: true},
	Validate: rules(func(root check.At, review *authorizationv1.SubjectAccessReview) {
		validateAccessQuestion(root, review.ObjectMeta, &review.Spec)
	}),
})

// SelfSubjectAccessReviews ask whether the caller may do something.
var SelfSubjectAccessReviews = declare(Declaration[*authorizationv1.SelfSubjectAccessReview]{
	Traits: Traits{Resource: authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews"), Transient: true},
	Validate: rules(func(root check.At, review *authorizationv1.SelfSubjectAccessReview) {
		validateAction(root, review.ObjectMeta, review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes)
	}),
})

// LocalSubjectAccessReviews ask whether someone may do something in one namespace.
var LocalSubjectAccessReviews = declare(Declaration[*authorizationv1.LocalSubjectAccessReview]{
	Traits: Traits{Resource: authorizationv1.SchemeGroupVersion.WithResource("localsubjectaccessreviews"), Namespaced: true, Transient: true},
	Validate: rules(func(root check.At, review *authorizationv1.LocalSubjectAccessReview) {
		meta := review.ObjectMeta
		meta.Namespace = ""
		validateAccessQuestion(root, meta, &review.Spec)
		if action := review.Spec.ResourceAttributes; action != nil && action.Namespace != review.Namespace {
			root.Field("spec", "resourceAttributes", "namespace").Invalid(action.Namespace, "must match metadata.namespace")
		}
		if action := review.Spec.NonResourceAttributes; action != nil {
			root.Field("spec", "nonResourceAttributes").Invalid(action, "disallowed on this kind of request")
		}
	}),
})

func validateAccessQuestion(root check.At, meta metav1.ObjectMeta, spec *authorizationv1.SubjectAccessReviewSpec) {
	validateAction(root, meta, spec.ResourceAttributes, spec.NonResourceAttributes)
	if spec.User == "" && len(spec.Groups) == 0 {
		root.Field("spec", "user").Invalid(spec.User, "at least one of user or group must be specified")
	}
}

func validateAction(root check.At, meta metav1.ObjectMeta, resource *authorizationv1.ResourceAttributes, other *authorizationv1.NonResourceAttributes) {
	if meta.ManagedFields = nil; !check.Same(&meta, &metav1.ObjectMeta{}) {
		root.Field("metadata").Invalid(meta, "must be empty")
	}
	at := root.Field("spec", "resourceAttributes")
	if resource == nil {
		if other == nil {
			at.Invalid(resource, "exactly one of nonResourceAttributes or resourceAttributes must be specified")
		}
		return
	}
	if other != nil {
		root.Field("spec", "nonResourceAttributes").Invalid(other, "cannot be specified in combination with resourceAttributes")
	}
	if selector := resource.FieldSelector; selector != nil {
		list := rawOrParsed(at.Field("fieldSelector"), selector.RawSelector, len(selector.Requirements))
		for i, requirement := range selector.Requirements {
			options := metavalidation.FieldSelectorValidationOptions{AllowUnknownOperatorInRequirement: true}
			list.Add(metavalidation.ValidateFieldSelectorRequirement(requirement, options, list.Index(i).Path()))
		}
	}
	if selector := resource.LabelSelector; selector != nil {
		list := rawOrParsed(at.Field("labelSelector"), selector.RawSelector, len(selector.Requirements))
		for i, requirement := range selector.Requirements {
			options := metavalidation.LabelSelectorValidationOptions{AllowUnknownOperatorInRequirement: true}
			list.Add(metavalidation.ValidateLabelSelectorRequirement(requirement, options, list.Index(i).Path()))
		}
	}
}

// rawOrParsed requires a selector in one form, and returns the place of its requirements.
func rawOrParsed(at check.At, raw string, requirements int) check.At {
	if raw != "" && requirements > 0 {
		at.Field("rawSelector").Invalid(raw, "may not be specified at the same time as requirements")
	}
	at.Field("requirements").RequireIf(raw == "" && requirements == 0, "needed when there is no rawSelector")
	return at.Field("requirements")
}
