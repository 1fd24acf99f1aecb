package kinds

import (
	"cmp"
	"strings"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/devices"
	"skiff/master/kinds/fill"
)

type (
	deviceClass   = resourcev1.DeviceClass
	deviceClaim   = resourcev1.ResourceClaim
	claimTemplate = resourcev1.ResourceClaimTemplate
	deviceSlice   = resourcev1.ResourceSlice
	taintRule     = resourcev1.DeviceTaintRule
)

func deviceTraits(resource string, namespaced bool) Traits {
	return Traits{
		Resource: resourcev1.SchemeGroupVersion.WithResource(resource), Namespaced: namespaced, ReturnDeleted: true,
		Inert: inert("does not allocate devices dynamically yet"),
	}
}

// DeviceClasses name sets of devices that claims can ask for.
var DeviceClasses = declare(Declaration[*deviceClass]{
	Traits:         deviceTraits("deviceclasses", false),
	NewGeneration:  func(c, old *deviceClass) bool { return !check.Same(&c.Spec, &old.Spec) },
	Validate:       rules(devices.ValidateClass),
	ValidateUpdate: stillValid(devices.ValidateClass),
	Columns:        table[*deviceClass](),
})

// ResourceClaims ask for devices.
var ResourceClaims = declare(Declaration[*deviceClaim]{
	Traits: deviceTraits("resourceclaims", true),
	Default: func(c *deviceClaim) {
		devices.DefaultClaim(&c.Spec)
		devices.DefaultAllocation(c.Status.Allocation)
	},
	Validate:       rules(validateDeviceClaim),
	ValidateUpdate: stillValid(validateDeviceClaim, func(root check.At, c, old *deviceClaim) { root.Field("spec").Immutable(c.Spec, old.Spec) }),
	Status:         &Status[*deviceClaim]{Prepare: keepMetadata[*deviceClaim], Validate: changeRules(devices.ValidateClaimStatus)},
	Columns: table(column("State", "How far the claim has come.", func(c *deviceClaim) string {
		var states []string
		if c.DeletionTimestamp != nil {
			states = append(states, "deleted")
		}
		if c.Status.Allocation != nil {
			states = append(states, "allocated")
		}
		if len(c.Status.ReservedFor) > 0 {
			states = append(states, "reserved")
		}
		return cmp.Or(strings.Join(states, ","), "pending")
	})),
})

// ResourceClaimTemplates describe a claim to make for each pod.
var ResourceClaimTemplates = declare(Declaration[*claimTemplate]{
	Traits:         deviceTraits("resourceclaimtemplates", true),
	Default:        func(t *claimTemplate) { devices.DefaultClaim(&t.Spec.Spec) },
	Validate:       rules(validateClaimTemplate),
	ValidateUpdate: stillValid(validateClaimTemplate, func(root check.At, t, old *claimTemplate) { root.Field("spec").Immutable(t.Spec, old.Spec) }),
	Columns:        table[*claimTemplate](),
})

func validateDeviceClaim(root check.At, c *deviceClaim) {
	devices.ValidateClaim(root.Field("spec"), &c.Spec)
}

func validateClaimTemplate(root check.At, t *claimTemplate) {
	root.Field("spec", "metadata").TemplateMeta(&t.Spec.ObjectMeta)
	devices.ValidateClaim(root.Field("spec", "spec"), &t.Spec.Spec)
}

// ResourceSlices list the devices that a driver has.
var ResourceSlices = declare(Declaration[*deviceSlice]{
	Traits: deviceTraits("resourceslices", false),
	Default: func(s *deviceSlice) {
		devices.DropAlpha(&s.Spec)
		for _, device := range s.Spec.Devices {
			for i := range device.Taints {
				fill.Nil(&device.Taints[i].TimeAdded, *now())
			}
		}
	},
	NewGeneration: func(s, old *deviceSlice) bool { return !check.Same(&s.Spec, &old.Spec) },
	Validate:      rules(devices.ValidateSlice),
	ValidateUpdate: stillValid(devices.ValidateSlice, func(root check.At, s, old *deviceSlice) {
		root.Field("spec", "pool", "name").Immutable(s.Spec.Pool.Name, old.Spec.Pool.Name)
		root.Field("spec", "driver").Immutable(s.Spec.Driver, old.Spec.Driver)
		root.Field("spec", "nodeName").Immutable(s.Spec.NodeName, old.Spec.NodeName)
	}),
	Columns: table(
		column("Node", "The node that has the devices.", sliceNode),
		column("Driver", "Their driver.", sliceDriver),
		column("Pool", "Their pool.", slicePool),
	),
	Fields: map[string]func(*deviceSlice) string{
		resourcev1.ResourceSliceSelectorNodeName: sliceNode,
		resourcev1.ResourceSliceSelectorDriver:   sliceDriver,
		resourcev1.ResourceSliceSelectorPoolName: slicePool,
	},
})

func sliceNode(s *deviceSlice) string   { return ptr.Deref(s.Spec.NodeName, "") }
func sliceDriver(s *deviceSlice) string { return s.Spec.Driver }
func slicePool(s *deviceSlice) string   { return s.Spec.Pool.Name }

// DeviceTaintRules taint the devices that they select.
var DeviceTaintRules = declare(Declaration[*taintRule]{
	Traits:  deviceTraits("devicetaintrules", false),
	Default: func(r *taintRule) { fill.Nil(&r.Spec.Taint.TimeAdded, *now()) },
	PrepareUpdate: func(r, old *taintRule) {
		if taint := &r.Spec.Taint; taint.Effect != old.Spec.Taint.Effect && taint.TimeAdded.Equal(old.Spec.Taint.TimeAdded) {
			taint.TimeAdded = now()
		}
	},
	NewGeneration:  func(r, old *taintRule) bool { return !check.Same(&r.Spec, &old.Spec) },
	Validate:       rules(devices.ValidateTaintRule),
	ValidateUpdate: stillValid(devices.ValidateTaintRule),
	Status: &Status[*taintRule]{Prepare: keepMetadata[*taintRule], Validate: stillValid(func(root check.At, r *taintRule) {
		root.Field("status", "conditions").MaxItems(len(r.Status.Conditions), resourcev1.DeviceTaintRuleStatusMaxConditions)
		root.Field("status", "conditions").Conditions(r.Status.Conditions)
	})},
	Columns: table(
		column("Key", "The taint's key.", func(r *taintRule) string { return r.Spec.Taint.Key }),
		column("Value", "The taint's value.", func(r *taintRule) string { return r.Spec.Taint.Value }),
		column("Effect", "The taint's effect.", func(r *taintRule) string { return string(r.Spec.Taint.Effect) }),
		column("TimeAdded", "The time since it was tainted.", func(r *taintRule) string { return since(r.Spec.Taint.TimeAdded.Time) }),
	),
})
