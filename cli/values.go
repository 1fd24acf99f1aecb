package cli

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/validation"
)

func parseAddress(text string) (netip.Addr, error) {
	address, err := netip.ParseAddr(text)
	if err != nil || !address.Is4() || address.IsUnspecified() {
		return netip.Addr{}, fmt.Errorf("%q is not an IPv4 address", text)
	}
	return address, nil
}

func parseListen(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err != nil {
		return "", fmt.Errorf("%q is not ADDRESS:PORT or :PORT", text)
	}
	return text, nil
}

func invalid(text string, reasons []string) error {
	if len(reasons) == 0 {
		return nil
	}
	return fmt.Errorf("%q: %s", text, reasons[0])
}

// pairs makes a setting's set for values of the form KEY=VALUE.
func pairs(set func(key, value string) error) func(string) error {
	return func(pair string) error {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return fmt.Errorf("%q is not KEY=VALUE", pair)
		}
		return set(key, value)
	}
}

func checkLabel(key, value string) error {
	return errors.Join(invalid(key, validation.IsQualifiedName(key)), invalid(value, validation.IsValidLabelValue(value)))
}

func parseTaint(text string) (corev1.Taint, error) {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
	if !slices.Contains([]corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, taint.Effect) {
		return taint, fmt.Errorf("%q does not end in :NoSchedule, :PreferNoSchedule or :NoExecute", text)
	}
	return taint, checkLabel(key, value)
}

func parseReserved(name corev1.ResourceName, amount string) (resource.Quantity, error) {
	if !slices.Contains([]corev1.ResourceName{corev1.ResourceCPU, corev1.ResourceMemory, corev1.ResourceEphemeralStorage}, name) {
		return resource.Quantity{}, fmt.Errorf("%q is not cpu, memory or ephemeral-storage", name)
	}
	quantity, err := resource.ParseQuantity(amount)
	if err != nil || quantity.Sign() < 0 {
		return quantity, fmt.Errorf("%q is not an amount such as 500m or 1Gi", amount)
	}
	return quantity, nil
}
