package admission

import (
	"context"
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/component-helpers/auth/rbac/validation"

	"skiff/master/auth"
	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/registry"
)

// maxPermissions bounds the memory of comparing rules, which goes through every combination in them.
const maxPermissions = 100_000

// everything is what a role may come to hold by aggregation.
var everything = []rbacv1.PolicyRule{auth.Rule("*", "*", "*"), {Verbs: []string{"*"}, NonResourceURLs: []string{"*"}}}

// preventEscalation lets users grant only what they hold, unless they may escalate or bind.
func (c *Chain) preventEscalation(ctx context.Context, request *registry.Request) error {
	if request.GVK.Group != rbacv1.GroupName || request.New == nil || request.Internal() || auth.IsAdministrator(request.User) || onlyCollects(request) {
		return nil
	}
	right := authorizer.AttributesRecord{
		User: request.User, ResourceRequest: true, APIGroup: rbacv1.GroupName, Namespace: request.Namespace,
		Verb: "escalate", Resource: request.Resource.Resource.Resource, Name: request.Object,
	}
	var granted []rbacv1.PolicyRule
	var bound *rbacv1.RoleRef
	switch obj := request.New.(type) {
	case *rbacv1.Role:
		granted = obj.Rules
	case *rbacv1.ClusterRole:
		old, _ := request.Old.(*rbacv1.ClusterRole)
		if granted = obj.Rules; obj.AggregationRule != nil || old != nil && old.AggregationRule != nil {
			granted = everything
		}
	case *rbacv1.RoleBinding:
		bound = &obj.RoleRef
	case *rbacv1.ClusterRoleBinding:
		bound = &obj.RoleRef
	}
	found := true
	if bound != nil {
		right.Verb, right.Resource, right.Name = "bind", strings.ToLower(bound.Kind)+"s", bound.Name
		granted, found = c.Authorizer.RulesOf(*bound, request.Namespace)
	}
	if c.Authorizer.Require(ctx, right) == nil {
		return nil
	}
	if !found {
		return apierrors.NewNotFound(rbacv1.Resource(right.Resource), right.Name)
	}
	if permissions(granted) > maxPermissions {
		return forbid(request, "rules that amount to over %d permissions can be granted only with the right to %s", maxPermissions, right.Verb)
	}
	covered, lacking := validation.Covers(c.Authorizer.RulesFor(request.User, request.Namespace), granted)
	if covered {
		return nil
	}
	var lines strings.Builder
	for _, rule := range lacking {
		fmt.Fprintf(&lines, "\n{APIGroups:%q, Resources:%q, Verbs:%q}", rule.APIGroups, append(rule.Resources, rule.NonResourceURLs...), rule.Verbs)
	}
	return forbid(request, "user %q (groups=%q) is attempting to grant RBAC permissions not currently held:%s", request.User.GetName(), request.User.GetGroups(), &lines)
}

// permissions counts what the rules come to when each is taken apart. A float cannot overflow.
func permissions(rules []rbacv1.PolicyRule) (count float64) {
	for _, rule := range rules {
		targets := float64(len(rule.APIGroups)) * float64(len(rule.Resources)) * float64(max(len(rule.ResourceNames), 1))
		count += float64(len(rule.Verbs)) * (targets + float64(len(rule.NonResourceURLs)))
	}
	return count
}

// onlyCollects holds for an update that changes no more than owners and finalizers.
func onlyCollects(request *registry.Request) bool {
	old, isUpdate := request.Old.(kinds.Object)
	if !isUpdate {
		return false
	}
	obj := codec.Shallow(request.New.(kinds.Object))
	obj.SetOwnerReferences(old.GetOwnerReferences())
	obj.SetFinalizers(old.GetFinalizers())
	obj.SetManagedFields(old.GetManagedFields())
	return equality.Semantic.DeepEqual(obj, old)
}
