package bootstrap

import (
	"context"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/component-helpers/auth/rbac/validation"

	"skiff/master/auth"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const trustConfigMap = "extension-apiserver-authentication"

func defaultMeta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Namespace: namespace, Name: name,
		Labels:      map[string]string{"kubernetes.io/bootstrapping": "rbac-defaults"},
		Annotations: map[string]string{rbacv1.AutoUpdateAnnotationKey: "true"},
	}
}

func updatesItself(obj kinds.Object) bool {
	return obj.GetAnnotations()[rbacv1.AutoUpdateAnnotationKey] != "false"
}

// ensureRoles adds to the default roles and bindings what this release has more,
// and takes nothing away.
func ensureRoles(ctx context.Context, group *errgroup.Group, actor registry.Actor) {
	for _, role := range clusterRoles() {
		provide(ctx, group, registry.WriterOf(actor, kinds.ClusterRoles), role, func(existing *rbacv1.ClusterRole) {
			if updatesItself(existing) {
				_, lacking := validation.Covers(existing.Rules, role.Rules)
				existing.Rules = append(existing.Rules, lacking...)
			}
		})
	}
	for role, subjects := range clusterBindings() {
		binding := &rbacv1.ClusterRoleBinding{ObjectMeta: defaultMeta("", role), RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: subjects}
		provide(ctx, group, registry.WriterOf(actor, kinds.ClusterRoleBindings), binding, func(existing *rbacv1.ClusterRoleBinding) {
			for _, subject := range subjects {
				if updatesItself(existing) && !slices.Contains(existing.Subjects, subject) {
					existing.Subjects = append(existing.Subjects, subject)
				}
			}
		})
	}
}

func provideNamespacedRoles(ctx context.Context, group *errgroup.Group, actor registry.Actor) {
	const reader = trustConfigMap + "-reader"
	provide(ctx, group, registry.WriterOf(actor, kinds.Roles), &rbacv1.Role{
		ObjectMeta: defaultMeta(metav1.NamespaceSystem, reader), Rules: []rbacv1.PolicyRule{auth.Rule(read, "core", "configmaps", trustConfigMap)},
	}, nil)
	provide(ctx, group, registry.WriterOf(actor, kinds.RoleBindings), &rbacv1.RoleBinding{
		ObjectMeta: defaultMeta(metav1.NamespaceSystem, "system::"+reader), RoleRef: rbacv1.RoleRef{Kind: "Role", Name: reader},
		Subjects: subjects(rbacv1.UserKind, "system:kube-scheduler"),
	}, nil)
}

func subjects(kind string, names ...string) (list []rbacv1.Subject) {
	for _, name := range names {
		list = append(list, rbacv1.Subject{APIGroup: rbacv1.GroupName, Kind: kind, Name: name})
	}
	return list
}

// clusterBindings are named after their roles.
func clusterBindings() map[string][]rbacv1.Subject {
	bindings := map[string][]rbacv1.Subject{
		"cluster-admin":                           subjects(rbacv1.GroupKind, "system:masters"),
		"system:basic-user":                       subjects(rbacv1.GroupKind, "system:authenticated"),
		"system:discovery":                        subjects(rbacv1.GroupKind, "system:authenticated"),
		"system:public-info-viewer":               subjects(rbacv1.GroupKind, "system:authenticated", "system:unauthenticated"),
		"system:monitoring":                       subjects(rbacv1.GroupKind, "system:monitoring"),
		"system:service-account-issuer-discovery": subjects(rbacv1.GroupKind, "system:serviceaccounts"),
		"system:kube-scheduler":                   subjects(rbacv1.UserKind, "system:kube-scheduler"),
		"system:volume-scheduler":                 subjects(rbacv1.UserKind, "system:kube-scheduler"),
		"system:node-proxier":                     subjects(rbacv1.UserKind, "system:kube-proxy"),
	}
	for _, account := range []string{"node-controller", "route-controller", "service-controller"} {
		bindings[controllerRole+account] = []rbacv1.Subject{{Kind: rbacv1.ServiceAccountKind, Namespace: metav1.NamespaceSystem, Name: account}}
	}
	return bindings
}

func clusterRoles() (roles []*rbacv1.ClusterRole) {
	aggregateTo := func(role string) map[string]string {
		return map[string]string{"rbac.authorization.k8s.io/aggregate-to-" + role: "true"}
	}
	for name, rules := range systemRules() {
		roles = append(roles, &rbacv1.ClusterRole{ObjectMeta: defaultMeta("", name), Rules: rules})
	}
	includedIn := map[string]string{"view": "edit", "edit": "admin"}
	// The aggregated roles start with what their controller would give them.
	added := userRules()
	sums := map[string][]rbacv1.PolicyRule{
		"view": added["view"], "edit": slices.Concat(added["edit"], added["view"]), "admin": slices.Concat(added["edit"], added["view"], added["admin"]),
	}
	for name, rules := range added {
		part := &rbacv1.ClusterRole{ObjectMeta: defaultMeta("", "system:aggregate-to-"+name), Rules: rules}
		maps.Copy(part.Labels, aggregateTo(name))
		whole := &rbacv1.ClusterRole{
			ObjectMeta:      defaultMeta("", name),
			Rules:           sums[name],
			AggregationRule: &rbacv1.AggregationRule{ClusterRoleSelectors: []metav1.LabelSelector{{MatchLabels: aggregateTo(name)}}},
		}
		if wider := includedIn[name]; wider != "" {
			maps.Copy(whole.Labels, aggregateTo(wider))
		}
		roles = append(roles, part, whole)
	}
	return roles
}
