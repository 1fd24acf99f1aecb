package admission

import (
	"context"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	quotav1 "k8s.io/apiserver/pkg/quota/v1"
	resourcehelper "k8s.io/component-helpers/resource"

	"skiff/master/kinds"
	"skiff/master/pods"
	"skiff/master/quota"
	"skiff/master/registry"
	"skiff/master/store"
)

const quotaLockCount = 64

// chargeQuota adds the write's usage to each quota in the write's own
// transaction, which makes quotas exact.
func (c *Chain) chargeQuota(_ context.Context, request *registry.Request) error {
	table := c.store.Table(kinds.ResourceQuotas.Kind)
	if request.New == nil || request.Act != nil || request.Namespace == "" || request.Name != "" && request.Name != "resize" || table.Len() == 0 {
		return nil
	}
	ledgers, err := c.charges(request, table)
	if err != nil || len(ledgers) == 0 || request.DryRun {
		return err
	}
	// Taking turns is not needed for safety, but spares all but one a retry.
	turn := &c.quotaLocks[crc32.ChecksumIEEE([]byte(request.Namespace))%quotaLockCount]
	turn.Lock()
	request.Afterwards(turn.Unlock)
	request.Ledgers, err = c.charges(request, table)
	return err
}

func (c *Chain) charges(request *registry.Request, table *store.Table) (ledgers []store.Write, err error) {
	resource := request.Resource.Table.Resource
	for _, entry := range table.Select(store.Query{Namespace: request.Namespace}).Entries {
		limit, readable := entry.Object.(*corev1.ResourceQuota)
		if !readable {
			return nil, entry.Err
		}
		if !quota.Concerns(limit, resource) {
			continue
		}
		growth := quota.Usage(limit, resource, request.New.(kinds.Object))
		if old, isUpdate := request.Old.(kinds.Object); isUpdate {
			growth = quotav1.SubtractWithNonNegativeResult(growth, quota.Usage(limit, resource, old))
		} else if missing := unstated(limit, request); growth != nil && missing != "" {
			return nil, forbid(request, "failed quota: %s: must specify %s", limit.Name, missing)
		}
		if growth = quotav1.RemoveZeros(growth); len(growth) == 0 {
			continue
		}
		charged := limit.DeepCopy()
		used := charged.Status.Used
		if !quotav1.Equals(limit.Spec.Hard, limit.Status.Hard) {
			charged.Status.Hard, used = charged.Spec.Hard, quota.Measure(c.store, limit)
		}
		charged.Status.Used = quotav1.Add(used, growth)
		if fits, over := quotav1.LessThanOrEqual(quotav1.Mask(charged.Status.Used, quotav1.ResourceNames(growth)), limit.Spec.Hard); !fits {
			return nil, forbid(request, "exceeded quota: %s, requested: %s, used: %s, limited: %s", limit.Name, amounts(growth, over), amounts(used, over), amounts(limit.Spec.Hard, over))
		}
		ledgers = append(ledgers, store.Write{Table: table, Old: entry, New: charged})
	}
	return ledgers, nil
}

// unstated lists the limited CPU and memory figures that a pod's containers leave out.
func unstated(limit *corev1.ResourceQuota, request *registry.Request) string {
	pod, isPod := request.New.(*corev1.Pod)
	if !isPod || resourcehelper.IsPodLevelResourcesSet(pod) {
		return ""
	}
	var missing []string
	for _, limited := range []string{"cpu", "limits.cpu", "limits.memory", "memory", "requests.cpu", "requests.memory"} {
		if _, isLimited := limit.Spec.Hard[corev1.ResourceName(limited)]; !isLimited {
			continue
		}
		var containers []string
		for container := range pods.Containers(&pod.Spec) {
			stated := container.Resources.Requests
			if strings.HasPrefix(limited, "limits.") {
				stated = container.Resources.Limits
			}
			if _, has := stated[corev1.ResourceName(limited[strings.Index(limited, ".")+1:])]; !has {
				containers = append(containers, container.Name)
			}
		}
		if len(containers) > 0 {
			missing = append(missing, limited+" for: "+strings.Join(containers, ","))
		}
	}
	return strings.Join(missing, "; ")
}

func amounts(list corev1.ResourceList, names []corev1.ResourceName) string {
	var parts []string
	for _, name := range slices.Sorted(slices.Values(names)) {
		amount := list[name]
		parts = append(parts, fmt.Sprintf("%s=%s", name, &amount))
	}
	return strings.Join(parts, ",")
}
