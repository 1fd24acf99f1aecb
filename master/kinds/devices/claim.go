// Package devices holds the rules of dynamic resource allocation.
//
// Start at [ValidateClaim] and [ValidateSlice].
package devices

import (
	"strings"

	corev1 "k8s.io/api/core/v1"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/cel/environment"
	devicecel "k8s.io/dynamic-resource-allocation/cel"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
)

// each checks the items of a list of limited length. Upstream counts an overlong one as too long, not too many.
func each[T any](list check.At, items []T, limit int, rules func(check.At, *T)) {
	list.MaxLength(len(items), limit)
	for i := range items {
		rules(list.Index(i), &items[i])
	}
}

// DefaultClaim fills in a claim or a template for one, and drops the fields of alpha features.
func DefaultClaim(spec *resourcev1.ResourceClaimSpec) {
	request := func(mode *resourcev1.DeviceAllocationMode, count *int64, tolerations []resourcev1.DeviceToleration, derived *[]resourcev1.DeviceDerivedAttribute) {
		fill.Zero(mode, resourcev1.DeviceAllocationModeExactCount)
		if *mode == resourcev1.DeviceAllocationModeExactCount {
			fill.Zero(count, 1)
		}
		defaultTolerations(tolerations)
		fill.Empty(derived)
	}
	for _, r := range spec.Devices.Requests {
		if e := r.Exactly; e != nil {
			request(&e.AllocationMode, &e.Count, e.Tolerations, &e.DerivedAttributes)
		}
		for i := range r.FirstAvailable {
			s := &r.FirstAvailable[i]
			request(&s.AllocationMode, &s.Count, s.Tolerations, &s.DerivedAttributes)
		}
	}
}

// DefaultAllocation fills in the result of a claim, which may be nil.
func DefaultAllocation(allocation *resourcev1.AllocationResult) {
	for i := 0; allocation != nil && i < len(allocation.Devices.Results); i++ {
		defaultTolerations(allocation.Devices.Results[i].Tolerations)
		fill.Empty(&allocation.Devices.Results[i].SkipNodeOperations)
	}
}

func defaultTolerations(tolerations []resourcev1.DeviceToleration) {
	for i := range tolerations {
		fill.Zero(&tolerations[i].Operator, resourcev1.DeviceTolerationOpEqual)
	}
}

// requestNames holds each request's name, and each alternative's as REQUEST/ALTERNATIVE.
type requestNames check.Seen[string]

func namesIn(claim *resourcev1.DeviceClaim) requestNames {
	names := requestNames{}
	for _, r := range claim.Requests {
		names[r.Name] = struct{}{}
		for _, s := range r.FirstAvailable {
			names[r.Name+"/"+s.Name] = struct{}{}
		}
	}
	return names
}

func (n requestNames) one(at check.At, name string) {
	if _, found := n[name]; !found {
		at.Invalid(name, "must be the name of a request in the claim, or of a request and a subrequest separated by '/'")
	}
}

func (n requestNames) list(list check.At, names []string) {
	seen := check.Seen[string]{}
	each(list, names, resourcev1.DeviceRequestsMaxSize, func(at check.At, name *string) {
		n.one(at, *name)
		seen.Once(at, *name)
	})
}

// ValidateClaim checks a claim or a template for one.
func ValidateClaim(spec check.At, claim *resourcev1.ResourceClaimSpec) {
	at, names, seen := spec.Field("devices"), namesIn(&claim.Devices), check.Seen[string]{}
	each(at.Field("requests"), claim.Devices.Requests, resourcev1.DeviceRequestsMaxSize, func(at check.At, r *resourcev1.DeviceRequest) {
		seen.Once(at.Field("name"), r.Name)
		request(at, r)
	})
	each(at.Field("constraints"), claim.Devices.Constraints, resourcev1.DeviceConstraintsMaxSize, func(at check.At, c *resourcev1.DeviceConstraint) {
		names.list(at.Field("requests"), c.Requests)
		switch {
		case c.MatchAttribute != nil:
			attributeName(at.Field("matchAttribute"), string(*c.MatchAttribute), true)
		case c.DistinctAttribute != nil:
			attributeName(at.Field("distinctAttribute"), string(*c.DistinctAttribute), true)
		default:
			at.Required("exactly one of matchAttribute and distinctAttribute is required")
		}
	})
	each(at.Field("config"), claim.Devices.Config, resourcev1.DeviceConfigMaxSize, func(at check.At, c *resourcev1.DeviceClaimConfiguration) {
		names.list(at.Field("requests"), c.Requests)
		configuration(at, c.Opaque)
	})
}

func request(at check.At, r *resourcev1.DeviceRequest) {
	at.Field("name").DNSLabel(r.Name)
	exactlyOne(at, check.Count(r.Exactly != nil, len(r.FirstAvailable) > 0), "`exactly` and `firstAvailable`")
	if e := r.Exactly; e != nil {
		wish(at.Field("exactly"), &resourcev1.DeviceSubRequest{
			DeviceClassName: e.DeviceClassName, Selectors: e.Selectors, AllocationMode: e.AllocationMode, Count: e.Count, Tolerations: e.Tolerations, Capacity: e.Capacity,
		})
	}
	seen := check.Seen[string]{}
	each(at.Field("firstAvailable"), r.FirstAvailable, resourcev1.FirstAvailableDeviceRequestMaxSize, func(at check.At, s *resourcev1.DeviceSubRequest) {
		at.Field("name").DNSLabel(s.Name)
		seen.Once(at.Field("name"), s.Name)
		wish(at, s)
	})
}

// wish checks what an exact request and an alternative have in common.
func wish(at check.At, r *resourcev1.DeviceSubRequest) {
	at.Field("deviceClassName").RequiredDNSSubdomain(r.DeviceClassName)
	selectors(at, r.Selectors)
	check.OneOf(at.Field("allocationMode"), r.AllocationMode, resourcev1.DeviceAllocationModeAll, resourcev1.DeviceAllocationModeExactCount)
	if r.AllocationMode == resourcev1.DeviceAllocationModeExactCount {
		check.AtLeast(at.Field("count"), r.Count, 1)
	} else if r.AllocationMode == resourcev1.DeviceAllocationModeAll && r.Count != 0 {
		at.Field("count").Invalid(r.Count, "must not be specified when allocationMode is 'All'")
	}
	each(at.Field("tolerations"), r.Tolerations, resourcev1.DeviceTolerationsMaxLength, toleration)
}

func toleration(at check.At, t *resourcev1.DeviceToleration) {
	if t.Key != "" {
		at.Field("key").QualifiedName(t.Key)
	}
	check.RequiredOneOf(at.Field("operator"), t.Operator, resourcev1.DeviceTolerationOpEqual, resourcev1.DeviceTolerationOpExists)
	if t.Operator == resourcev1.DeviceTolerationOpEqual {
		at.Field("value").LabelValue(t.Value)
	} else if t.Operator == resourcev1.DeviceTolerationOpExists && t.Value != "" {
		at.Field("value").Invalid(t.Value, "must be empty for operator `Exists`")
	}
	if t.Effect != "" {
		effect(at, t.Effect)
	}
}

func selectors(parent check.At, list []resourcev1.DeviceSelector) {
	each(parent.Field("selectors"), list, resourcev1.DeviceSelectorsMaxSize, func(at check.At, s *resourcev1.DeviceSelector) {
		expression := at.Field("cel", "expression")
		if at.Field("cel").RequireIf(s.CEL == nil, "") || !expression.MaxLength(len(s.CEL.Expression), resourcev1.CELSelectorExpressionMaxLength) {
			return
		}
		result := devicecel.GetCompiler(devicecel.Features{EnableConsumableCapacity: true}).
			CompileCELExpression(s.CEL.Expression, devicecel.Options{EnvType: new(environment.NewExpressions)})
		expression.Compiled(s.CEL.Expression, result.Error)
		expression.ForbidIf(result.Error == nil && result.MaxCost > resourcev1.CELSelectorExpressionMaxCost, "too complex, exceeds cost limit")
	})
}

func configuration(parent check.At, opaque *resourcev1.OpaqueDeviceConfiguration) {
	at := parent.Field("opaque")
	if at.RequireIf(opaque == nil, "") {
		return
	}
	at.Field("driver").DriverName(opaque.Driver)
	if at.Field("parameters").MaxLength(len(opaque.Parameters.Raw), resourcev1.OpaqueParametersMaxLength) {
		at.Field("parameters").JSONObject(opaque.Parameters.Raw)
	}
}

// attributeName requires a C identifier, after a domain and a slash if there is one.
func attributeName(at check.At, name string, needsDomain bool) {
	domain, id, hasDomain := strings.Cut(name, "/")
	if !hasDomain {
		id = name
	} else {
		at.DriverName(domain)
	}
	if at.NotEmpty(id) {
		at.MaxLength(len(id), resourcev1.DeviceMaxIDLength)
		at.Problems(id, validation.IsCIdentifier(id))
	}
	if needsDomain && !hasDomain && name != "" {
		at.Invalid(name, "a fully qualified name must be a domain and a name separated by a slash")
	}
}

// ValidateClass checks a DeviceClass.
func ValidateClass(root check.At, class *resourcev1.DeviceClass) {
	at := root.Field("spec")
	selectors(at, class.Spec.Selectors)
	each(at.Field("config"), class.Spec.Config, resourcev1.DeviceConfigMaxSize, func(at check.At, c *resourcev1.DeviceClassConfiguration) {
		configuration(at, c.Opaque)
	})
	if name := class.Spec.ExtendedResourceName; name != nil && !check.IsExtended(corev1.ResourceName(*name)) {
		at.Field("extendedResourceName").Invalid(*name, "must be a valid extended resource name")
	}
}
