package admission

import (
	"errors"
	"fmt"
	"math/rand/v2"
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
	if err := a.chooseFamilies(old, c.ServiceRange.Families()); err != nil {
		return err
	}
	if err := a.chooseAddresses(old, c.ServiceRange); err != nil {
		return err
	}
	return a.choosePorts(old)
}

func (a allocation) taken(claim string) bool {
	return !slices.Contains(a.held, claim) && a.table.Claimed(claim)
}

func (a allocation) invalid(faults ...*field.Error) error {
	return apierrors.NewInvalid(kinds.Services.GVK.GroupKind(), a.Name, faults)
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
