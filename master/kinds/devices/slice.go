package devices

import (
	"slices"
	"strings"

	"github.com/blang/semver/v4"
	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// DropAlpha drops the fields of a slice whose features are off by default.
func DropAlpha(spec *resourcev1.ResourceSliceSpec) {
	fill.Clear(&spec.PartitionTypeAttribute)
	fill.Empty(&spec.SkipNodeOperations)
	for i := range spec.Devices {
		device := &spec.Devices[i]
		if device.NodeAllocatableResources != nil {
			device.NodeAllocatableResources = nil
		}
		for j := range device.ConsumesCounters {
			fill.Empty(&device.ConsumesCounters[j].CompatibilityGroups)
		}
		for name, a := range device.Attributes {
			if len(a.IntValues)+len(a.BoolValues)+len(a.StringValues)+len(a.VersionValues) > 0 {
				device.Attributes[name] = resourcev1.DeviceAttribute{IntValue: a.IntValue, BoolValue: a.BoolValue, StringValue: a.StringValue, VersionValue: a.VersionValue}
			}
		}
	}
}

// ValidateSlice checks a ResourceSlice.
func ValidateSlice(root check.At, slice *resourcev1.ResourceSlice) {
	at, spec := root.Field("spec"), &slice.Spec
	at.Field("driver").DriverName(spec.Driver)
	poolName(at.Field("pool", "name"), spec.Pool.Name)
	check.AtLeast(at.Field("pool", "resourceSliceCount"), spec.Pool.ResourceSliceCount, 1)
	check.AtLeast(at.Field("pool", "generation"), spec.Pool.Generation, 0)
	exactlyOne(at, reach(at, spec.NodeName, spec.NodeSelector, spec.AllNodes)+flag(at.Field("perDeviceNodeSelection"), spec.PerDeviceNodeSelection),
		"`nodeName`, `nodeSelector`, `allNodes` and `perDeviceNodeSelection`")

	sets, names := check.Seen[string]{}, check.Seen[string]{}
	each(at.Field("sharedCounters"), spec.SharedCounters, resourcev1.ResourceSliceMaxCounterSets, func(at check.At, set *resourcev1.CounterSet) {
		at.Field("name").RequiredDNSLabel(set.Name)
		sets.Once(at.Field("name"), set.Name)
		counters(at.Field("counters"), set.Counters)
	})
	each(at.Field("devices"), spec.Devices, resourcev1.ResourceSliceMaxDevices, func(at check.At, d *resourcev1.Device) {
		names.Once(at.Field("name"), d.Name)
		device(at, d)
		if ptr.Deref(spec.PerDeviceNodeSelection, false) {
			exactlyOne(at, reach(at, d.NodeName, d.NodeSelector, d.AllNodes), "`nodeName`, `nodeSelector` and `allNodes`")
		} else if d.NodeName != nil || d.NodeSelector != nil || d.AllNodes != nil {
			at.Invalid(nil, "`nodeName`, `nodeSelector` and `allNodes` can only be set if `perDeviceNodeSelection` is true")
		}
	})
}

func exactlyOne(at check.At, count int, members string) {
	if !at.RequireIf(count == 0, "exactly one of "+members+" is required") && count > 1 {
		at.Invalid(nil, "only one of "+members+" may be set")
	}
}

// flag requires true or nothing, and counts true.
func flag(at check.At, value *bool) int {
	if !ptr.Deref(value, true) {
		at.Invalid(false, "must be either unset or set to true")
	}
	return check.Count(ptr.Deref(value, false))
}

// reach checks the ways of saying which nodes can use a device, and counts those used.
func reach(at check.At, node *string, selector *corev1.NodeSelector, all *bool) int {
	check.Optional(at.Field("nodeName"), node, check.At.DNSSubdomain)
	if selector != nil {
		at.Field("nodeSelector").NodeSelector(selector)
		if len(selector.NodeSelectorTerms) != 1 {
			at.Field("nodeSelector", "nodeSelectorTerms").Invalid(selector.NodeSelectorTerms, "must have exactly one node selector term")
		}
	}
	return check.Count(ptr.Deref(node, "") != "", selector != nil) + flag(at.Field("allNodes"), all)
}

func poolName(at check.At, name string) {
	if at.NotEmpty(name) {
		at.MaxLength(len(name), resourcev1.PoolNameMaxLength)
		for part := range strings.SplitSeq(name, "/") {
			at.DNSSubdomain(part)
		}
	}
}

func counters(at check.At, counters map[string]resourcev1.Counter) {
	at.RequireIf(len(counters) == 0, "")
	at.MaxItems(len(counters), resourcev1.ResourceSliceMaxCountersPerCounterSet)
	for name := range counters {
		at.Key(name).DNSLabel(name)
	}
}

func device(at check.At, d *resourcev1.Device) {
	at.Field("name").DNSLabel(d.Name)
	if count := len(d.Attributes) + len(d.Capacity); count > resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice {
		at.Invalidf(count, "the total number of attributes and capacities must not exceed %d", resourcev1.ResourceSliceMaxAttributesAndCapacitiesPerDevice)
	}
	for name, value := range d.Attributes {
		at := at.Field("attributes").Key(string(name))
		attributeName(at, string(name), false)
		attribute(at, value)
	}
	for name, capacity := range d.Capacity {
		at := at.Field("capacity").Key(string(name))
		attributeName(at, string(name), false)
		if policy := at.Field("requestPolicy"); capacity.RequestPolicy != nil &&
			!policy.ForbidIf(!ptr.Deref(d.AllowMultipleAllocations, false), "allowMultipleAllocations must be true") {
			requestPolicy(policy, capacity.RequestPolicy, capacity.Value)
		}
	}
	each(at.Field("taints"), d.Taints, resourcev1.DeviceTaintsMaxLength, taint)
	sets := check.Seen[string]{}
	each(at.Field("consumesCounters"), d.ConsumesCounters, resourcev1.ResourceSliceMaxDeviceCounterConsumptionsPerDevice, func(at check.At, c *resourcev1.DeviceCounterConsumption) {
		at.Field("counterSet").RequiredDNSLabel(c.CounterSet)
		sets.Once(at.Field("counterSet"), c.CounterSet)
		counters(at.Field("counters"), c.Counters)
	})
	bindingConditions(at, d.BindingConditions, d.BindingFailureConditions)
}

func attribute(at check.At, a resourcev1.DeviceAttribute) {
	exactlyOne(at, check.Count(a.IntValue != nil, a.BoolValue != nil, a.StringValue != nil, a.VersionValue != nil), "`int`, `bool`, `string` and `version`")
	at.Field("string").MaxLength(len(ptr.Deref(a.StringValue, "")), resourcev1.DeviceAttributeMaxValueLength)
	if version := a.VersionValue; version != nil {
		at.Field("version").MaxLength(len(*version), resourcev1.DeviceAttributeMaxValueLength)
		if _, err := semver.Parse(*version); err != nil {
			at.Field("version").Invalid(*version, "must be a string compatible with semver.org spec 2.0.0")
		}
	}
}

func requestPolicy(at check.At, policy *resourcev1.CapacityRequestPolicy, capacity resource.Quantity) {
	values, span := policy.ValidValues, policy.ValidRange
	if len(values) == 0 && span == nil || at.ForbidIf(len(values) > 0 && span != nil, "only one of validValues and validRange may be set") ||
		at.Field("default").RequireIf(policy.Default == nil, "needed with validValues or validRange") {
		return
	}
	if span != nil {
		requestRange(at.Field("validRange"), span, *policy.Default, capacity)
		return
	}
	list := at.Field("validValues")
	list.MaxLength(len(values), 10)
	for i, value := range values {
		if value.Cmp(capacity) > 0 || i > 0 && value.Cmp(values[i-1]) <= 0 {
			list.Index(i).Invalid(value.String(), "must be in ascending order, and within the capacity")
		}
	}
	if !slices.ContainsFunc(values, policy.Default.Equal) {
		list.Invalid(values, "must include the default")
	}
}

func requestRange(at check.At, span *resourcev1.CapacityRequestPolicyRange, byDefault, capacity resource.Quantity) {
	if at.Field("min").RequireIf(span.Min == nil, "") {
		return
	}
	least, most := *span.Min, ptr.Deref(span.Max, capacity)
	if least.Sign() < 0 || least.Cmp(most) > 0 || least.Cmp(byDefault) > 0 {
		at.Field("min").Invalid(least.String(), "must be between zero and the default, the maximum and the capacity")
	}
	if span.Max != nil && (most.Cmp(capacity) > 0 || most.Cmp(byDefault) < 0) {
		at.Field("max").Invalid(most.String(), "must be between the default and the capacity")
	}
	if span.Step == nil {
		return
	}
	step := span.Step.Value()
	if step <= 0 || least.Value()+step > capacity.Value() || (byDefault.Value()-least.Value())%step != 0 || span.Max != nil && (most.Value()-least.Value())%step != 0 {
		at.Field("step").Invalid(step, "must lead from the minimum to the default and the maximum, within the capacity")
	}
}

func bindingConditions(device check.At, conditions, failures []string) {
	seen := check.Seen[string]{}
	list := func(at check.At, types, others []string) {
		if len(types) == 0 && len(others) > 0 {
			at.Invalid(types, "bindingConditions and bindingFailureConditions must be used together")
		}
		each(at, types, resourcev1.BindingConditionsMaxSize, func(at check.At, name *string) {
			at.QualifiedName(*name)
			seen.Once(at, *name)
		})
	}
	list(device.Field("bindingConditions"), conditions, failures)
	list(device.Field("bindingFailureConditions"), failures, conditions)
}

func effect(parent check.At, effect resourcev1.DeviceTaintEffect) {
	check.RequiredOneOf(parent.Field("effect"), effect, resourcev1.DeviceTaintEffectNoExecute, resourcev1.DeviceTaintEffectNoSchedule, resourcev1.DeviceTaintEffectNone)
}

func taint(at check.At, t *resourcev1.DeviceTaint) {
	at.Field("key").QualifiedName(t.Key)
	at.Field("value").LabelValue(t.Value)
	effect(at, t.Effect)
}

// ValidateTaintRule checks a DeviceTaintRule.
func ValidateTaintRule(root check.At, rule *resourcev1.DeviceTaintRule) {
	taint(root.Field("spec", "taint"), &rule.Spec.Taint)
	at, selector := root.Field("spec", "deviceSelector"), ptr.Deref(rule.Spec.DeviceSelector, resourcev1.DeviceTaintSelector{})
	if selector.Driver != nil {
		at.Field("driver").DriverName(*selector.Driver)
	}
	if selector.Pool != nil {
		poolName(at.Field("pool"), *selector.Pool)
	}
	check.Optional(at.Field("device"), selector.Device, check.At.DNSLabel)
}
