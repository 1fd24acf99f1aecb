// Package policies keeps current what admission and authorization go by: quota
// usage, disruption budgets and aggregated roles.
package policies

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/quota"
	"skiff/master/registry"
	"skiff/master/store"
)

// gatherChanges spares a busy namespace a recount for each of its writes.
const gatherChanges = 50 * time.Millisecond

// Start runs the controllers.
func Start(ctx context.Context, h *control.Host) {
	aggregateRoles(ctx, h)
	recountQuotas(ctx, h)
	countBudgets(ctx, h)
}

func aggregateRoles(ctx context.Context, h *control.Host) {
	const name = "clusterrole-aggregation-controller"
	roles := registry.WriterOf(h.Actor(name), kinds.ClusterRoles)
	loop := control.NewLoop(ctx, h, name, 1, func(ctx context.Context, _ struct{}) (time.Duration, error) {
		for _, role := range roles.List("") {
			if role.AggregationRule == nil {
				continue
			}
			if rules := aggregated(role, roles.View); !equality.Semantic.DeepEqual(rules, role.Rules) {
				if _, err := roles.Edit(ctx, role, func(role *rbacv1.ClusterRole) { role.Rules = rules }); err != nil {
					return 0, err
				}
			}
		}
		return 0, nil
	})
	roles.OnChange(ctx, func(_, _ *rbacv1.ClusterRole) { loop.Add(struct{}{}) })
}

func aggregated(role *rbacv1.ClusterRole, roles store.View[*rbacv1.ClusterRole]) (rules []rbacv1.PolicyRule) {
	for _, selector := range role.AggregationRule.ClusterRoleSelectors {
		for _, part := range roles.Select("", control.Selector(&selector)) {
			for _, rule := range part.Rules {
				if part.Name != role.Name && !slices.ContainsFunc(rules, func(other rbacv1.PolicyRule) bool { return equality.Semantic.DeepEqual(rule, other) }) {
					rules = append(rules, rule)
				}
			}
		}
	}
	return rules
}

// recountQuotas gives back what is no longer used. A charge made during the
// count changes the quota's version, so the count's write then fails.
func recountQuotas(ctx context.Context, h *control.Host) {
	const name = "resourcequota-controller"
	quotas := registry.WriterOf(h.Actor(name), kinds.ResourceQuotas)
	loop := control.NewLoop(ctx, h, name, 2, func(ctx context.Context, key control.Key) (time.Duration, error) {
		limit := quotas.Get(key.Namespace, key.Name)
		if limit == nil {
			return 0, nil
		}
		used := quota.Measure(h.Store, limit)
		if quotav1.Equals(used, limit.Status.Used) && quotav1.Equals(limit.Spec.Hard, limit.Status.Hard) {
			return 0, nil
		}
		_, err := quotas.EditStatus(ctx, limit, func(limit *corev1.ResourceQuota) {
			limit.Status = corev1.ResourceQuotaStatus{Hard: limit.Spec.Hard, Used: used}
		})
		return 0, err
	})
	h.Store.OnChange(ctx, func(table *store.Table, old, obj kinds.Object) {
		namespace := control.Latest(old, obj).GetNamespace()
		if namespace == "" || quotas.Table.Len() == 0 {
			return
		}
		for _, limit := range quotas.List(namespace) {
			if key := control.KeyOf(limit, limit); table == quotas.Table && (old == nil || obj == nil) {
				loop.Add(key)
			} else if quota.Concerns(limit, table.Resource) {
				loop.AddAfter(key, gatherChanges)
			}
		}
	})
}
