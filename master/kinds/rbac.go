package kinds

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// Roles grant rights within a namespace.
var Roles = declare(Declaration[*rbacv1.Role]{
	Traits:         Traits{Resource: rbacv1.SchemeGroupVersion.WithResource("roles"), Namespaced: true, CreateOnUpdate: true},
	ValidName:      anyPathSegment,
	Validate:       rules(validateRole),
	ValidateUpdate: stillValid(validateRole),
	Columns:        nameAndCreation[*rbacv1.Role](),
})

// ClusterRoles grant rights anywhere.
var ClusterRoles = declare(Declaration[*rbacv1.ClusterRole]{
	Traits:         Traits{Resource: rbacv1.SchemeGroupVersion.WithResource("clusterroles"), CreateOnUpdate: true},
	ValidName:      anyPathSegment,
	Validate:       rules(validateClusterRole),
	ValidateUpdate: stillValid(validateClusterRole),
	Columns:        nameAndCreation[*rbacv1.ClusterRole](),
})

// RoleBindings give a role's rights to subjects, within a namespace.
var RoleBindings = declareBinding("rolebindings", true, func(b *rbacv1.RoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) {
	return &b.RoleRef, b.Subjects
})

// ClusterRoleBindings give a cluster role's rights to subjects, everywhere.
var ClusterRoleBindings = declareBinding("clusterrolebindings", false, func(b *rbacv1.ClusterRoleBinding) (*rbacv1.RoleRef, []rbacv1.Subject) {
	return &b.RoleRef, b.Subjects
})

func validateRole(root check.At, role *rbacv1.Role) { validatePolicyRules(root, role.Rules, true) }

func validateClusterRole(root check.At, role *rbacv1.ClusterRole) {
	validatePolicyRules(root, role.Rules, false)
	if role.AggregationRule == nil {
		return
	}
	list, selectors := root.Field("aggregationRule", "clusterRoleSelectors"), role.AggregationRule.ClusterRoleSelectors
	list.RequireIf(len(selectors) == 0, "at least one clusterRoleSelector required if aggregationRule is non-nil")
	for i := range selectors {
		list.Index(i).Selector(&selectors[i])
		if _, err := metav1.LabelSelectorAsSelector(&selectors[i]); err != nil {
			list.Index(i).Invalid(selectors[i], "invalid label selector")
		}
	}
}

func validatePolicyRules(root check.At, policy []rbacv1.PolicyRule, namespaced bool) {
	for i, rule := range policy {
		at := root.Field("rules").Index(i)
		at.Field("verbs").RequireIf(len(rule.Verbs) == 0, "verbs must contain at least one value")
		switch urls := at.Field("nonResourceURLs"); {
		case len(rule.NonResourceURLs) == 0:
			at.Field("apiGroups").RequireIf(len(rule.APIGroups) == 0, "resource rules must supply at least one api group")
			at.Field("resources").RequireIf(len(rule.Resources) == 0, "resource rules must supply at least one resource")
		case namespaced:
			urls.Invalid(rule.NonResourceURLs, "namespaced rules cannot apply to non-resource URLs")
		case len(rule.APIGroups)+len(rule.Resources)+len(rule.ResourceNames) > 0:
			urls.Invalid(rule.NonResourceURLs, "rules cannot apply to both regular resources and non-resource URLs")
		}
	}
}

func declareBinding[T Object](resource string, namespaced bool, parts func(T) (*rbacv1.RoleRef, []rbacv1.Subject)) Typed[T] {
	validate := func(root check.At, binding T) {
		role, subjects := parts(binding)
		validateRoleRef(root.Field("roleRef"), role, namespaced)
		for i, subject := range subjects {
			validateSubject(root.Field("subjects").Index(i), subject, namespaced)
		}
	}
	subjectsColumn := func(name, kind string) Column[T] {
		return column(name, "The subjects of kind "+kind+".", func(binding T) string {
			_, subjects := parts(binding)
			return subjectNames(subjects, kind)
		}).wide()
	}
	return declare(Declaration[T]{
		Traits:    Traits{Resource: rbacv1.SchemeGroupVersion.WithResource(resource), Namespaced: namespaced, CreateOnUpdate: true},
		ValidName: anyPathSegment,
		Default:   func(binding T) { defaultBinding(parts(binding)) },
		Validate:  rules(validate),
		ValidateUpdate: stillValid(validate, func(root check.At, binding, old T) {
			role, _ := parts(binding)
			if before, _ := parts(old); *role != *before {
				root.Field("roleRef").Invalid(*role, "cannot change roleRef")
			}
		}),
		Indexes: func(binding T) []IndexKey {
			_, subjects := parts(binding)
			return subjectKeys(binding.GetNamespace(), subjects)
		},
		Columns: table(
			column("Role", "The role that is granted.", func(binding T) string {
				role, _ := parts(binding)
				return role.Kind + "/" + role.Name
			}),
			subjectsColumn("Users", rbacv1.UserKind), subjectsColumn("Groups", rbacv1.GroupKind), subjectsColumn("ServiceAccounts", rbacv1.ServiceAccountKind),
		),
	})
}

func defaultBinding(role *rbacv1.RoleRef, subjects []rbacv1.Subject) {
	fill.Zero(&role.APIGroup, rbacv1.GroupName)
	for i := range subjects {
		if subject := &subjects[i]; subject.Kind == rbacv1.UserKind || subject.Kind == rbacv1.GroupKind {
			fill.Zero(&subject.APIGroup, rbacv1.GroupName)
		}
	}
}

func validateRoleRef(at check.At, role *rbacv1.RoleRef, namespaced bool) {
	check.OneOf(at.Field("apiGroup"), role.APIGroup, rbacv1.GroupName)
	if namespaced {
		check.OneOf(at.Field("kind"), role.Kind, "Role", "ClusterRole")
	} else {
		check.OneOf(at.Field("kind"), role.Kind, "ClusterRole")
	}
	at.Field("name").RequiredPathSegment(role.Name)
}

func validateSubject(at check.At, subject rbacv1.Subject, namespaced bool) {
	at.Field("name").NotEmpty(subject.Name)
	if subject.Kind == rbacv1.ServiceAccountKind {
		at.Field("name").OptionalDNSSubdomain(subject.Name)
		check.OneOf(at.Field("apiGroup"), subject.APIGroup, "")
		at.Field("namespace").RequireIf(!namespaced && subject.Namespace == "", "")
	} else if check.OneOf(at.Field("kind"), subject.Kind, rbacv1.ServiceAccountKind, rbacv1.UserKind, rbacv1.GroupKind) {
		check.OneOf(at.Field("apiGroup"), subject.APIGroup, rbacv1.GroupName)
	}
}

func subjectKeys(namespace string, subjects []rbacv1.Subject) []IndexKey {
	values := make([]string, len(subjects))
	for i, subject := range subjects {
		name := subject.Name
		if subject.Kind == rbacv1.ServiceAccountKind {
			fill.Zero(&subject.Namespace, namespace)
			name = "system:serviceaccount:" + subject.Namespace + ":" + name
		}
		values[i] = SubjectKey(namespace, subject.Kind == rbacv1.GroupKind, name)
	}
	slices.Sort(values)
	var keys []IndexKey
	for _, value := range slices.Compact(values) {
		keys = append(keys, IndexKey{SubjectIndex, value})
	}
	return keys
}

func subjectNames(subjects []rbacv1.Subject, kind string) string {
	var names []string
	for _, subject := range subjects {
		if subject.Kind == kind && kind == rbacv1.ServiceAccountKind {
			names = append(names, subject.Namespace+"/"+subject.Name)
		} else if subject.Kind == kind {
			names = append(names, subject.Name)
		}
	}
	return strings.Join(names, ", ")
}
