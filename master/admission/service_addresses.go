package admission

import (
	"fmt"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"skiff/internal/ranges"
	"skiff/master/kinds"
)

// nameOnly holds for a Service that is only a name for endpoints, which may be of any family.
func (a allocation) nameOnly() bool {
	return a.Spec.ClusterIP == corev1.ClusterIPNone && len(a.Spec.Selector) == 0
}

// choosePolicy also drops the second family of a Service that goes back to one.
func (a allocation) choosePolicy(old *corev1.Service) error {
	spec := &a.Spec
	switch {
	case spec.IPFamilyPolicy != nil:
	case old != nil && old.Spec.IPFamilyPolicy != nil:
		spec.IPFamilyPolicy = new(*old.Spec.IPFamilyPolicy)
	case a.nameOnly():
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	default:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	}
	refuse := func(why string) error {
		return a.invalid(field.Invalid(specPath.Child("ipFamilyPolicy"), *spec.IPFamilyPolicy, why))
	}
	single := *spec.IPFamilyPolicy == corev1.IPFamilyPolicySingleStack
	switch {
	case old == nil:
	case single:
		if len(spec.IPFamilies) == 2 && slices.Equal(spec.IPFamilies, old.Spec.IPFamilies) {
			spec.IPFamilies = spec.IPFamilies[:1]
		}
		if len(spec.ClusterIPs) == 2 && slices.Equal(spec.ClusterIPs, old.Spec.ClusterIPs) {
			spec.ClusterIPs = spec.ClusterIPs[:1]
		}
	case len(spec.ClusterIPs) == 1 && len(old.Spec.ClusterIPs) == 2:
		return refuse("must be 'SingleStack' to release the secondary cluster IP")
	case len(spec.IPFamilies) == 1 && len(old.Spec.IPFamilies) == 2:
		return refuse("must be 'SingleStack' to release the secondary IP family")
	}
	if single && (len(spec.IPFamilies) == 2 || len(spec.ClusterIPs) == 2) {
		return refuse("must be 'RequireDualStack' or 'PreferDualStack' when multiple IP families are specified")
	}
	return nil
}

func (a allocation) chooseFamilies(old *corev1.Service, configured []ranges.Family) error {
	if err := a.choosePolicy(old); err != nil {
		return err
	}
	spec, policy := &a.Spec, *a.Spec.IPFamilyPolicy
	for i, address := range ranges.AddressesIn(spec.ClusterIPs...).All() {
		if family := ranges.FamilyOf(address); i == len(spec.IPFamilies) && slices.Contains(configured, family) {
			spec.IPFamilies = append(slices.Clip(spec.IPFamilies), family)
		} else if i == len(spec.IPFamilies) {
			return a.invalid(field.Invalid(specPath.Child("clusterIPs").Index(i), spec.ClusterIPs, fmt.Sprintf("may not use %s on a cluster which is not configured for it", family)))
		}
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []ranges.Family{configured[0]}
	}
	if a.nameOnly() {
		configured = []ranges.Family{ranges.IPv4, ranges.IPv6}
	}
	var faults field.ErrorList
	if policy == corev1.IPFamilyPolicyRequireDualStack && len(configured) == 1 {
		faults = append(faults, field.Invalid(specPath.Child("ipFamilyPolicy"), policy, "this cluster is not configured for dual-stack services"))
	}
	for i, family := range spec.IPFamilies {
		if !slices.Contains(configured, family) {
			faults = append(faults, field.Invalid(specPath.Child("ipFamilies").Index(i), family, "not configured on this cluster"))
		}
	}
	if len(faults) > 0 {
		return a.invalid(faults...)
	}
	if policy != corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 1 && len(configured) == 2 {
		spec.IPFamilies = append(slices.Clip(spec.IPFamilies), ranges.Other(spec.IPFamilies[0]))
	}
	return nil
}

// chooseAddresses gives the Service one in each of its families.
func (a allocation) chooseAddresses(old *corev1.Service, pools ranges.Prefixes) error {
	spec := &a.Spec
	if spec.ClusterIP == corev1.ClusterIPNone {
		return nil
	}
	for i, family := range spec.IPFamilies {
		var err error
		switch pool := pools.Of(family); {
		case i == len(spec.ClusterIPs):
			err = a.addAddress(pool)
		case old == nil || i >= len(old.Spec.ClusterIPs): // validation refuses a change of address
			err = a.checkAddress(spec.ClusterIPs[i], pool)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (a allocation) addAddress(pool netip.Prefix) error {
	usable, at := ranges.Size(pool)-2, func(offset int) string { return ranges.Advance(pool.Addr(), 1+offset).String() }
	offset, found := pick(usable, min(chosenAddresses, usable/2), func(offset int) bool { return !a.taken(kinds.ServiceAddressClaim(at(offset))) })
	if !found {
		return apierrors.NewInternalError(fmt.Errorf("failed to allocate a serviceIP: the range %s is full", pool))
	}
	a.Spec.ClusterIPs = append(slices.Clip(a.Spec.ClusterIPs), at(offset))
	a.Spec.ClusterIP = a.Spec.ClusterIPs[0]
	return nil
}

func (a allocation) checkAddress(text string, pool netip.Prefix) error {
	var why string
	switch address := ranges.AddressesIn(text)[0]; {
	// Only IPv4 keeps the last address for broadcasts.
	case !pool.Contains(address), address == pool.Addr(), address.Is4() && !pool.Contains(address.Next()):
		why = fmt.Sprintf("the provided IP (%s) is not in the valid range. The range of valid IPs is %s", text, pool)
	case a.taken(kinds.ServiceAddressClaim(address.String())):
		why = "provided IP is already allocated"
	default:
		return nil
	}
	return a.invalid(field.Invalid(specPath.Child("clusterIPs"), a.Spec.ClusterIPs, fmt.Sprintf("failed to allocate IP %s: %s", text, why)))
}
