package podspec

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"

	"skiff/master/kinds/check"
)

// ValidateOverhead checks what a runtime costs beyond the pod's containers.
func ValidateOverhead(at check.At, overhead corev1.ResourceList) {
	new(subject).requirements(at, &corev1.ResourceRequirements{Limits: overhead}, check.At.ContainerResourceName)
}

func (s *subject) requirements(at check.At, r *corev1.ResourceRequirements, validName func(check.At, corev1.ResourceName)) {
	limits, requests := at.Field("limits"), at.Field("requests")
	var hasCPUOrMemory, hasHugePages bool
	amount := func(at check.At, name corev1.ResourceName, quantity resource.Quantity) {
		validName(at, name)
		at.ResourceAmount(name, quantity)
		hasCPUOrMemory = hasCPUOrMemory || name == corev1.ResourceCPU || name == corev1.ResourceMemory
		if check.IsHugePages(name) {
			hasHugePages = true
			page, err := resource.ParseQuantity(strings.TrimPrefix(string(name), corev1.ResourceHugePagesPrefix))
			if err != nil || page.Sign() <= 0 || page.MilliValue()%1000 != 0 || page.Value() == 0 || quantity.Value()%page.Value() != 0 {
				at.Invalidf(quantity.String(), "must be a whole number of %s", name)
			}
		}
	}
	for name, limit := range r.Limits {
		amount(limits.Key(string(name)), name, limit)
	}
	for name, request := range r.Requests {
		amount(requests.Key(string(name)), name, request)
		switch limit, limited := r.Limits[name]; {
		case !limited:
			limits.RequireIf(!check.CanOvercommit(name), "Limit must be set for non overcommitable resources")
		case !check.CanOvercommit(name) && request.Cmp(limit) != 0:
			requests.Invalidf(request.String(), "must be equal to %s limit of %s", name, limit.String())
		case request.Cmp(limit) > 0:
			requests.Invalidf(request.String(), "must be less than or equal to %s limit of %s", name, limit.String())
		}
	}
	at.ForbidIf(hasHugePages && !hasCPUOrMemory, "HugePages require cpu or memory")
	if len(r.Claims) > 0 {
		s.claimUses(at.Field("claims"), r.Claims)
	}
}

// claimUses checks a container's references to the pod's resource claims.
func (s *subject) claimUses(list check.At, uses []corev1.ResourceClaim) {
	used, partlyUsed := check.Seen[corev1.ResourceClaim]{}, check.Seen[string]{}
	for i, use := range uses {
		at := list.Index(i)
		if !at.NotEmpty(use.Name) {
			continue
		}
		at.Field("request").OptionalDNSLabel(use.Request)
		overlaps := used.Has(corev1.ResourceClaim{Name: use.Name}) || use.Request == "" && partlyUsed.Has(use.Name)
		if !used.Add(use) || overlaps {
			at.Duplicate(use.Name)
		}
		partlyUsed.Add(use.Name)
		if !s.claims.Has(use.Name) {
			at.NotFound(use.Name)
		}
	}
}

// podResources checks the resources that the pod has as a whole.
func (s *subject) podResources() {
	own := s.Resources
	if own == nil {
		return
	}
	at := s.at.Field("resources")
	if at.ForbidIf(s.OS != nil && s.OS.Name == corev1.Windows, "may not be set for a windows pod") {
		return
	}
	at.Field("claims").ForbidIf(own.Claims != nil, "may not be set for the pod as a whole")
	s.requirements(at, own, func(at check.At, name corev1.ResourceName) {
		before := at.Errors()
		if at.ResourceName(name); at.Errors() == before && !resourcehelper.IsSupportedPodLevelResource(name) {
			at.Unsupported(name, "cpu", "hugepages-", "memory")
		}
	})
	pod := &corev1.Pod{Spec: *s.PodSpec}
	for name, total := range resourcehelper.AggregateContainerRequests(pod, resourcehelper.PodResourcesOptions{}) {
		if request, found := own.Requests[name]; found && total.Cmp(request) > 0 {
			at.Field("requests").Key(string(name)).Invalidf(request.String(), "must be at least the containers' total of %s", total.String())
		}
	}
	for name, total := range resourcehelper.AggregateContainerLimits(pod, resourcehelper.PodResourcesOptions{}) {
		if limit, found := own.Limits[name]; found && check.IsHugePages(name) && total.Cmp(limit) > 0 {
			at.Field("limits").Key(string(name)).Invalidf(limit.String(), "must be at least the containers' total of %s", total.String())
		}
	}
	for i := range s.Containers {
		for name, limit := range s.Containers[i].Resources.Limits {
			if podLimit, found := own.Limits[name]; found && limit.Cmp(podLimit) > 0 {
				at.Field("containers").Index(i).Key(string(name)).Field("limits").Invalidf(limit.String(), "must be at most the pod's limit of %s", podLimit.String())
			}
		}
	}
}

// QOSClass ranks a pod by how firmly its CPU and memory are reserved.
func QOSClass(pod *corev1.Pod) corev1.PodQOSClass {
	bestEffort, guaranteed := true, true
	weigh := func(r *corev1.ResourceRequirements) {
		for _, name := range []corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory} {
			request, limit := r.Requests[name], r.Limits[name]
			bestEffort = bestEffort && request.Sign() <= 0 && limit.Sign() <= 0
			guaranteed = guaranteed && limit.Sign() > 0 && request.Cmp(limit) == 0
		}
	}
	if resourcehelper.IsPodLevelResourcesSet(pod) {
		weigh(pod.Spec.Resources)
	} else {
		for c := range allContainers(&pod.Spec) {
			if c.list != ephemeralContainers {
				weigh(&c.Resources)
			}
		}
	}
	switch {
	case bestEffort:
		return corev1.PodQOSBestEffort
	case guaranteed:
		return corev1.PodQOSGuaranteed
	}
	return corev1.PodQOSBurstable
}
