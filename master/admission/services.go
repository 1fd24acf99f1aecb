package admission

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/kinds/check"
	"skiff/master/store"
)

// The start of each range is used last, which leaves it to those who choose their own.
const (
	firstNodePort, nodePortCount, chosenNodePorts = 30000, 2768, 86
	chosenAddresses                               = 256
)

var specPath = field.NewPath("spec")

// allocation fills in one Service. Its claims are only taken when it is stored,
// so a clash with a concurrent write fails that transaction and starts again.
type allocation struct {
	*corev1.Service
	table *store.Table
	// held are the claims of the version that this one replaces.
	held []string
}

func (c *Chain) allocateService(service, old *corev1.Service) error {
	if service.Spec.Type == corev1.ServiceTypeExternalName {
		return nil
	}
	a := allocation{Service: service, table: c.store.Table(kinds.Services.Kind)}
	if faults := check.Run(func(root check.At) { kinds.ValidateServiceAddresses(root.Field("spec"), &service.Spec) }); len(faults) > 0 {
		return a.invalid(faults...)
	}
	if old != nil {
		a.held = kinds.Services.Claims(old)
	}
	if err := a.chooseFamilies(old); err != nil {
		return err
	}
	// Validation refuses a change of address.
	if old == nil || old.Spec.ClusterIP == "" {
		if err := a.chooseAddress(c.ServiceRange); err != nil {
			return err
		}
	}
	return a.choosePorts(old)
}

func (a allocation) taken(claim string) bool {
	return !slices.Contains(a.held, claim) && a.table.Claimed(claim)
}

func (a allocation) invalid(faults ...*field.Error) error {
	return apierrors.NewInvalid(kinds.Services.GVK.GroupKind(), a.Name, faults)
}

// chooseFamilies works for a cluster that has only IPv4.
func (a allocation) chooseFamilies(old *corev1.Service) error {
	spec := &a.Spec
	// Such a Service is only a name for endpoints, which may be of any family.
	nameOnly := spec.ClusterIP == corev1.ClusterIPNone && len(spec.Selector) == 0
	switch {
	case spec.IPFamilyPolicy != nil:
	case old != nil && old.Spec.IPFamilyPolicy != nil:
		spec.IPFamilyPolicy = new(*old.Spec.IPFamilyPolicy)
	case nameOnly:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicyRequireDualStack)
	default:
		spec.IPFamilyPolicy = new(corev1.IPFamilyPolicySingleStack)
	}
	policy := *spec.IPFamilyPolicy
	if old != nil && policy == corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 2 && slices.Equal(spec.IPFamilies, old.Spec.IPFamilies) {
		spec.IPFamilies = spec.IPFamilies[:1]
	}
	if policy == corev1.IPFamilyPolicySingleStack && (len(spec.IPFamilies) == 2 || len(spec.ClusterIPs) == 2) {
		return a.invalid(field.Invalid(specPath.Child("ipFamilyPolicy"), policy, "must be 'RequireDualStack' or 'PreferDualStack' when multiple IP families are specified"))
	}
	if len(spec.IPFamilies) == 0 {
		spec.IPFamilies = []corev1.IPFamily{corev1.IPv4Protocol}
	}
	if nameOnly {
		if policy != corev1.IPFamilyPolicySingleStack && len(spec.IPFamilies) == 1 {
			spec.IPFamilies = append(spec.IPFamilies, map[corev1.IPFamily]corev1.IPFamily{corev1.IPv4Protocol: corev1.IPv6Protocol, corev1.IPv6Protocol: corev1.IPv4Protocol}[spec.IPFamilies[0]])
		}
		return nil
	}
	var faults field.ErrorList
	if policy == corev1.IPFamilyPolicyRequireDualStack {
		faults = append(faults, field.Invalid(specPath.Child("ipFamilyPolicy"), policy, "this cluster is not configured for dual-stack services"))
	}
	if index := slices.Index(spec.IPFamilies, corev1.IPv6Protocol); index >= 0 {
		faults = append(faults, field.Invalid(specPath.Child("ipFamilies").Index(index), corev1.IPv6Protocol, "not configured on this cluster"))
	}
	if len(faults) > 0 {
		return a.invalid(faults...)
	}
	return nil
}

// AddressAt counts from the start of an IPv4 range.
func AddressAt(pool netip.Prefix, offset int) netip.Addr {
	base := pool.Masked().Addr().As4()
	binary.BigEndian.PutUint32(base[:], binary.BigEndian.Uint32(base[:])+uint32(offset))
	return netip.AddrFrom4(base)
}

// RangeSize counts the addresses of an IPv4 range.
func RangeSize(pool netip.Prefix) int { return 1 << (32 - pool.Bits()) }

func (a allocation) chooseAddress(pool netip.Prefix) error {
	spec, usable := &a.Spec, RangeSize(pool)-2
	if len(spec.ClusterIPs) == 0 && spec.ClusterIP == "" {
		offset, found := pick(usable, min(chosenAddresses, usable/2), func(offset int) bool {
			return !a.taken(kinds.ServiceAddressClaim(AddressAt(pool, 1+offset).String()))
		})
		if !found {
			return apierrors.NewInternalError(fmt.Errorf("failed to allocate a serviceIP: the range %s is full", pool))
		}
		spec.ClusterIP = AddressAt(pool, 1+offset).String()
		spec.ClusterIPs = []string{spec.ClusterIP}
		return nil
	}
	for _, text := range spec.ClusterIPs {
		address, err := netip.ParseAddr(text)
		claim := kinds.ServiceAddressClaim(address.String())
		switch {
		case err != nil: // None
			continue
		case !pool.Contains(address), address == AddressAt(pool, 0), address == AddressAt(pool, usable+1):
			err = fmt.Errorf("the provided IP (%s) is not in the valid range. The range of valid IPs is %s", text, pool)
		case a.taken(claim):
			err = errors.New("provided IP is already allocated")
		default:
			continue
		}
		return a.invalid(field.Invalid(specPath.Child("clusterIPs"), spec.ClusterIPs, fmt.Sprintf("failed to allocate IP %s: %v", text, err)))
	}
	return nil
}

func (a allocation) choosePorts(old *corev1.Service) error {
	spec := &a.Spec
	isBalancer := spec.Type == corev1.ServiceTypeLoadBalancer
	if !isBalancer && spec.Type != corev1.ServiceTypeNodePort {
		return nil
	}
	for i := range spec.Ports {
		port := &spec.Ports[i]
		if port.NodePort == 0 && isBalancer && !ptr.Deref(spec.AllocateLoadBalancerNodePorts, true) {
			continue
		}
		// A port offered over two protocols gets one node port.
		if twin := slices.IndexFunc(spec.Ports, func(other corev1.ServicePort) bool { return other.Port == port.Port && other.NodePort != 0 }); twin >= 0 && port.NodePort == 0 {
			port.NodePort = spec.Ports[twin].NodePort
		}
		path := specPath.Child("ports").Index(i).Child("nodePort")
		if a.held == nil && slices.ContainsFunc(spec.Ports[:i], func(other corev1.ServicePort) bool {
			return port.NodePort != 0 && other.NodePort == port.NodePort && other.Port != port.Port
		}) {
			return a.invalid(field.Invalid(path, port.NodePort, "provided port is already allocated"))
		}
		if err := a.choosePort(&port.NodePort, path); err != nil {
			return err
		}
	}
	if isBalancer && spec.ExternalTrafficPolicy == corev1.ServiceExternalTrafficPolicyLocal && (old == nil || old.Spec.HealthCheckNodePort == 0) {
		return a.choosePort(&spec.HealthCheckNodePort, specPath.Child("healthCheckNodePort"))
	}
	return nil
}

func (a allocation) choosePort(port *int32, path *field.Path) error {
	switch {
	case *port == 0:
	case *port < firstNodePort || *port >= firstNodePort+nodePortCount:
		return a.invalid(field.Invalid(path, *port, fmt.Sprintf("provided port is not in the valid range. The range of valid ports is %d-%d", firstNodePort, firstNodePort+nodePortCount-1)))
	case a.taken(kinds.NodePortClaim(*port)):
		return a.invalid(field.Invalid(path, *port, "provided port is already allocated"))
	default:
		return nil
	}
	own := kinds.Services.Claims(a.Service)
	if _, found := pick(nodePortCount, chosenNodePorts, func(offset int) bool {
		*port = firstNodePort + int32(offset)
		return !a.taken(kinds.NodePortClaim(*port)) && !slices.Contains(own, kinds.NodePortClaim(*port))
	}); !found {
		return apierrors.NewInternalError(errors.New("failed to allocate a nodePort: range is full"))
	}
	return nil
}

// pick finds a free offset below size, from a random start, and below spared only as a last resort.
func pick(size, spared int, free func(offset int) bool) (offset int, found bool) {
	span := size - spared
	start := rand.IntN(span) // only spreads concurrent writers
	for step := range size {
		if offset = spared + (start+step)%span; step >= span {
			offset = step - span
		}
		if free(offset) {
			return offset, true
		}
	}
	return 0, false
}
