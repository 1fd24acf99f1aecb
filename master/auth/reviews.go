package auth

import (
	"context"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"skiff/master/kinds"
	"skiff/master/registry"
)

// Serve answers the review kinds, and adds the token subresource.
func Serve(r *registry.Registry, tokens *Tokens, a *Authorizer) {
	r.Of(kinds.ServiceAccounts.Kind).AddForm(&registry.Form{
		Name: "token", GVK: tokenRequestKind, Verbs: []string{"create"}, Act: tokens.issue,
		Empty: func() runtime.Object { return &authenticationv1.TokenRequest{} },
	})
	answer(r, kinds.TokenReviews, tokens.review)
	answer(r, kinds.SelfSubjectReviews, func(_ context.Context, caller user.Info, review *authenticationv1.SelfSubjectReview) error {
		review.ObjectMeta, review.Status.UserInfo = metav1.ObjectMeta{CreationTimestamp: metav1.Now()}, describe(caller)
		return nil
	})
	answer(r, kinds.SubjectAccessReviews, func(ctx context.Context, _ user.Info, review *authorizationv1.SubjectAccessReview) (err error) {
		review.Status, err = a.review(ctx, subjectOf(review.Spec), review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes)
		return err
	})
	answer(r, kinds.LocalSubjectAccessReviews, func(ctx context.Context, _ user.Info, review *authorizationv1.LocalSubjectAccessReview) (err error) {
		review.Status, err = a.review(ctx, subjectOf(review.Spec), review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes)
		return err
	})
	answer(r, kinds.SelfSubjectAccessReviews, func(ctx context.Context, caller user.Info, review *authorizationv1.SelfSubjectAccessReview) (err error) {
		review.Status, err = a.review(ctx, caller, review.Spec.ResourceAttributes, review.Spec.NonResourceAttributes)
		return err
	})
	answer(r, kinds.SelfSubjectRulesReviews, a.reviewRules)
}

func answer[T kinds.Object](r *registry.Registry, kind kinds.Typed[T], fill func(ctx context.Context, caller user.Info, review T) error) {
	r.Of(kind.Kind).Forms[0].Act = func(ctx context.Context, call *registry.Call, obj kinds.Object) (runtime.Object, error) {
		return obj, fill(ctx, call.User, obj.(T))
	}
}

func (t *Tokens) review(_ context.Context, _ user.Info, review *authenticationv1.TokenReview) error {
	if review.Spec.Token == "" {
		return apierrors.NewBadRequest("token is required for TokenReview in authentication")
	}
	if who, audiences, err := t.Verify(review.Spec.Token, review.Spec.Audiences); err != nil {
		review.Status = authenticationv1.TokenReviewStatus{Error: err.Error()}
	} else {
		review.Status = authenticationv1.TokenReviewStatus{Authenticated: true, User: describe(who), Audiences: audiences}
	}
	return nil
}

func describe(who user.Info) authenticationv1.UserInfo {
	info := authenticationv1.UserInfo{Username: who.GetName(), UID: who.GetUID(), Groups: who.GetGroups(), Extra: map[string]authenticationv1.ExtraValue{}}
	for key, values := range who.GetExtra() {
		info.Extra[key] = values
	}
	return info
}

func subjectOf(spec authorizationv1.SubjectAccessReviewSpec) user.Info {
	return &user.DefaultInfo{Name: spec.User, UID: spec.UID, Groups: spec.Groups}
}

func (a *Authorizer) review(ctx context.Context, who user.Info, resource *authorizationv1.ResourceAttributes, other *authorizationv1.NonResourceAttributes) (authorizationv1.SubjectAccessReviewStatus, error) {
	request := authorizer.AttributesRecord{User: who}
	if resource != nil {
		request = authorizer.AttributesRecord{
			User: who, ResourceRequest: true, Verb: resource.Verb, Namespace: resource.Namespace, Name: resource.Name,
			APIGroup: resource.Group, APIVersion: resource.Version, Resource: resource.Resource, Subresource: resource.Subresource,
		}
	} else if other != nil {
		request.Verb, request.Path = other.Verb, other.Path
	}
	decision, reason, err := a.Authorize(ctx, request)
	return authorizationv1.SubjectAccessReviewStatus{Allowed: decision == authorizer.DecisionAllow, Reason: reason}, err
}

func (a *Authorizer) reviewRules(_ context.Context, caller user.Info, review *authorizationv1.SelfSubjectRulesReview) error {
	if review.Spec.Namespace == "" {
		return apierrors.NewBadRequest("no namespace on request")
	}
	status := authorizationv1.SubjectRulesReviewStatus{ResourceRules: []authorizationv1.ResourceRule{}, NonResourceRules: []authorizationv1.NonResourceRule{}}
	for _, rule := range a.RulesFor(caller, review.Spec.Namespace) {
		if len(rule.Resources) > 0 {
			status.ResourceRules = append(status.ResourceRules, authorizationv1.ResourceRule{Verbs: rule.Verbs, APIGroups: rule.APIGroups, Resources: rule.Resources, ResourceNames: rule.ResourceNames})
		}
		if len(rule.NonResourceURLs) > 0 {
			status.NonResourceRules = append(status.NonResourceRules, authorizationv1.NonResourceRule{Verbs: rule.Verbs, NonResourceURLs: rule.NonResourceURLs})
		}
	}
	_, status.Incomplete = NodeName(caller)
	*review = authorizationv1.SelfSubjectRulesReview{Status: status}
	return nil
}
