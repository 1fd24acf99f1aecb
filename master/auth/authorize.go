package auth

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"skiff/master/kinds"
	"skiff/master/store"
)

// Authorizer allows administrators everything, nodes what their pods need, and
// everyone what RBAC grants them.
type Authorizer struct{ Store *store.Store }

// IsAdministrator reports whether no rule can limit the user.
func IsAdministrator(who user.Info) bool {
	return slices.Contains(who.GetGroups(), user.SystemPrivilegedGroup)
}

// Authorize implements the API libraries' interface. It never denies outright.
func (a *Authorizer) Authorize(_ context.Context, request authorizer.Attributes) (authorizer.Decision, string, error) {
	who := request.GetUser()
	if IsAdministrator(who) {
		return authorizer.DecisionAllow, "", nil
	}
	if node, isNode := NodeName(who); isNode && a.nodeMay(node, request) {
		return authorizer.DecisionAllow, "", nil
	}
	for grant, rules := range a.grants(who, request.GetNamespace()) {
		if anyAllows(rules, request) {
			return authorizer.DecisionAllow, fmt.Sprintf("RBAC: allowed by %s %q of %s %q", grant.kind, grant.name, grant.role.Kind, grant.role.Name), nil
		}
	}
	return authorizer.DecisionNoOpinion, "", nil
}

// Require returns the error to answer with if the request is not allowed.
func (a *Authorizer) Require(ctx context.Context, request authorizer.Attributes) error {
	decision, reason, err := a.Authorize(ctx, request)
	if err == nil && decision != authorizer.DecisionAllow {
		return responsewriters.ForbiddenStatusError(request, reason)
	}
	return err
}

// grant is a binding that names a user.
type grant struct {
	kind, name string
	role       rbacv1.RoleRef
}

func (a *Authorizer) grants(who user.Info, namespace string) iter.Seq2[grant, []rbacv1.PolicyRule] {
	return func(yield func(grant, []rbacv1.PolicyRule) bool) {
		for _, subject := range subjectKeys(who, "") {
			for _, binding := range store.ViewOf(a.Store, kinds.ClusterRoleBindings).Indexed(kinds.SubjectIndex, subject) {
				if rules, _ := a.RulesOf(binding.RoleRef, ""); !yield(grant{"ClusterRoleBinding", binding.Name, binding.RoleRef}, rules) {
					return
				}
			}
		}
		if namespace == "" {
			return
		}
		for _, subject := range subjectKeys(who, namespace) {
			for _, binding := range store.ViewOf(a.Store, kinds.RoleBindings).Indexed(kinds.SubjectIndex, subject) {
				if binding.Namespace != namespace {
					continue // a namespace from a request can be any text
				}
				if rules, _ := a.RulesOf(binding.RoleRef, namespace); !yield(grant{"RoleBinding", binding.Name + "/" + namespace, binding.RoleRef}, rules) {
					return
				}
			}
		}
	}
}

func subjectKeys(who user.Info, namespace string) []string {
	keys := []string{kinds.SubjectKey(namespace, false, who.GetName())}
	for _, group := range who.GetGroups() {
		keys = append(keys, kinds.SubjectKey(namespace, true, group))
	}
	return keys
}

// RulesOf returns the rules of the role that a binding in the namespace names.
func (a *Authorizer) RulesOf(ref rbacv1.RoleRef, namespace string) (rules []rbacv1.PolicyRule, found bool) {
	if ref.Kind == "ClusterRole" {
		if role := store.ViewOf(a.Store, kinds.ClusterRoles).Get("", ref.Name); role != nil {
			return role.Rules, true
		}
	} else if role := store.ViewOf(a.Store, kinds.Roles).Get(namespace, ref.Name); role != nil {
		return role.Rules, true
	}
	return nil, false
}

// RulesFor returns all that RBAC grants the user in a namespace, or outside any.
func (a *Authorizer) RulesFor(who user.Info, namespace string) (all []rbacv1.PolicyRule) {
	for _, rules := range a.grants(who, namespace) {
		all = append(all, rules...)
	}
	return all
}

func anyAllows(rules []rbacv1.PolicyRule, request authorizer.Attributes) bool {
	for i := range rules {
		if allows(&rules[i], request) {
			return true
		}
	}
	return false
}

func allows(rule *rbacv1.PolicyRule, request authorizer.Attributes) bool {
	if !listed(rule.Verbs, request.GetVerb()) {
		return false
	}
	if !request.IsResourceRequest() {
		return slices.ContainsFunc(rule.NonResourceURLs, func(url string) bool {
			return url == request.GetPath() || strings.HasSuffix(url, "*") && strings.HasPrefix(request.GetPath(), strings.TrimRight(url, "*"))
		})
	}
	if !listed(rule.APIGroups, request.GetAPIGroup()) || len(rule.ResourceNames) > 0 && !slices.Contains(rule.ResourceNames, request.GetName()) {
		return false
	}
	if subresource := request.GetSubresource(); subresource != "" {
		return listed(rule.Resources, request.GetResource()+"/"+subresource) || slices.Contains(rule.Resources, "*/"+subresource)
	}
	return listed(rule.Resources, request.GetResource())
}

func listed(allowed []string, value string) bool {
	return slices.Contains(allowed, value) || slices.Contains(allowed, "*")
}

// Rule builds a rule from lists separated by spaces. The core group is "core".
func Rule(verbs, groups, resources string, names ...string) rbacv1.PolicyRule {
	rule := rbacv1.PolicyRule{Verbs: strings.Fields(verbs), APIGroups: strings.Fields(groups), Resources: strings.Fields(resources), ResourceNames: names}
	if index := slices.Index(rule.APIGroups, "core"); index >= 0 {
		rule.APIGroups[index] = ""
	}
	return rule
}
