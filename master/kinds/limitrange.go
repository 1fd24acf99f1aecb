package kinds

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// LimitRanges bound, and give defaults for, what one pod, container or claim may ask.
var LimitRanges = declare(Declaration[*corev1.LimitRange]{
	Traits:         Traits{Resource: corev1.SchemeGroupVersion.WithResource("limitranges"), Namespaced: true, ShortNames: []string{"limits"}, CreateOnUpdate: true},
	Default:        defaultLimitRange,
	Validate:       rules(validateLimitRange),
	ValidateUpdate: stillValid(validateLimitRange),
	Columns:        nameAndCreation[*corev1.LimitRange](),
})

func defaultLimitRange(r *corev1.LimitRange) {
	inherit := func(list *corev1.ResourceList, from corev1.ResourceList) {
		for name, amount := range from {
			fill.Key(list, name, amount.DeepCopy())
		}
	}
	for i := range r.Spec.Limits {
		item := &r.Spec.Limits[i]
		if item.Type == corev1.LimitTypeContainer {
			inherit(&item.Default, item.Max)
			inherit(&item.DefaultRequest, item.Default)
			inherit(&item.DefaultRequest, item.Min)
		}
		fill.Resources(item.Max, item.Min, item.Default, item.DefaultRequest, item.MaxLimitRequestRatio)
	}
}

func validateLimitRange(root check.At, r *corev1.LimitRange) {
	types := check.Seen[corev1.LimitType]{}
	for i, item := range r.Spec.Limits {
		at := root.Field("spec", "limits").Index(i)
		standard := item.Type == corev1.LimitTypePod || item.Type == corev1.LimitTypeContainer || item.Type == corev1.LimitTypePersistentVolumeClaim
		if at.Field("type").QualifiedName(string(item.Type)) && !standard && !strings.Contains(string(item.Type), "/") {
			at.Field("type").Invalid(item.Type, "must be a standard limit type or fully qualified")
		}
		types.Once(at.Field("type"), item.Type)
		validName := check.At.ResourceName
		switch item.Type {
		case corev1.LimitTypePod:
			const detail = "may not be specified when `type` is 'Pod'"
			at.Field("default").ForbidIf(len(item.Default) > 0, detail)
			at.Field("defaultRequest").ForbidIf(len(item.DefaultRequest) > 0, detail)
			item.Default, item.DefaultRequest = nil, nil
			validName = check.At.ContainerResourceName
		case corev1.LimitTypeContainer:
			validName = check.At.ContainerResourceName
		case corev1.LimitTypePersistentVolumeClaim:
			_, hasMin := item.Min[corev1.ResourceStorage]
			_, hasMax := item.Max[corev1.ResourceStorage]
			at.Field("limits").RequireIf(!hasMin && !hasMax, "either minimum or maximum storage value is required, but neither was provided")
		}
		names := check.Seen[corev1.ResourceName]{}
		for list, amounts := range limitLists(&item) {
			for name := range amounts {
				validName(at.Field(list).Key(string(name)), name)
				names.Add(name)
			}
		}
		for name := range names {
			validateLimitOrder(at, &item, name)
		}
	}
}

func limitLists(item *corev1.LimitRangeItem) map[string]corev1.ResourceList {
	return map[string]corev1.ResourceList{
		"min": item.Min, "max": item.Max, "default": item.Default, "defaultRequest": item.DefaultRequest, "maxLimitRequestRatio": item.MaxLimitRequestRatio,
	}
}

// validateLimitOrder requires min <= defaultRequest <= default <= max for one resource.
func validateLimitOrder(at check.At, item *corev1.LimitRangeItem, name corev1.ResourceName) {
	lists := limitLists(item)
	for _, pair := range []struct{ lower, higher, blamed string }{
		{"min", "max", "min"}, {"min", "defaultRequest", "defaultRequest"}, {"defaultRequest", "max", "defaultRequest"},
		{"defaultRequest", "default", "defaultRequest"}, {"min", "default", "default"}, {"default", "max", "default"},
	} {
		lower, hasLower := lists[pair.lower][name]
		if higher, hasHigher := lists[pair.higher][name]; hasLower && hasHigher && lower.Cmp(higher) > 0 {
			at.Field(pair.blamed).Key(string(name)).Invalidf(lists[pair.blamed][name], "%s value %s is greater than %s value %s", pair.lower, lower.String(), pair.higher, higher.String())
		}
	}
	request, hasRequest := item.DefaultRequest[name]
	if limit, hasLimit := item.Default[name]; hasLimit && hasRequest && !check.CanOvercommit(name) && limit.Cmp(request) != 0 {
		at.Field("defaultRequest").Key(string(name)).Invalidf(request, "must equal the default of %s, since %s cannot be overcommitted", limit.String(), name)
	}
	ratio, hasRatio := item.MaxLimitRequestRatio[name]
	least, hasMin := item.Min[name]
	most, hasMax := item.Max[name]
	switch at := at.Field("maxLimitRequestRatio").Key(string(name)); {
	case !hasRatio:
	case ratio.Cmp(*resource.NewQuantity(1, resource.DecimalSI)) < 0:
		at.Invalidf(ratio, "ratio %s is less than 1", ratio.String())
	case hasMin && hasMax && float64(ratio.MilliValue())/1000 > most.AsApproximateFloat64()/least.AsApproximateFloat64():
		at.Invalidf(ratio, "ratio %s is greater than max/min", ratio.String())
	}
}
