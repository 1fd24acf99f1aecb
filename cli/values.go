//go:build linux

package cli

import (
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
)

func parseListen(text string) (string, error) {
	if _, _, err := net.SplitHostPort(text); err != nil {
		return "", fmt.Errorf("%q is not ADDRESS:PORT or :PORT", text)
	}
	return text, nil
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
