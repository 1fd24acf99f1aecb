// Package marks reads the labels and taints that people give to nodes.
package marks

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
)

// Uninitialized keeps pods off a node until its cloud's controller has described it.
var Uninitialized = corev1.Taint{Key: "node.cloudprovider.kubernetes.io/uninitialized", Value: "true", Effect: corev1.TaintEffectNoSchedule}

// Invalid turns the reasons that package validation gives into an error.
func Invalid(text string, reasons []string) error {
	if len(reasons) == 0 {
		return nil
	}
	return fmt.Errorf("%q: %s", text, reasons[0])
}

// CheckLabel goes by the API's rules.
func CheckLabel(key, value string) error {
	return errors.Join(Invalid(key, validation.IsQualifiedName(key)), Invalid(value, validation.IsValidLabelValue(value)))
}

// ParseTaint reads KEY[=VALUE]:EFFECT.
func ParseTaint(text string) (corev1.Taint, error) {
	pair, effect, _ := strings.Cut(text, ":")
	key, value, _ := strings.Cut(pair, "=")
	taint := corev1.Taint{Key: key, Value: value, Effect: corev1.TaintEffect(effect)}
	if !slices.Contains([]corev1.TaintEffect{corev1.TaintEffectNoSchedule, corev1.TaintEffectPreferNoSchedule, corev1.TaintEffectNoExecute}, taint.Effect) {
		return taint, fmt.Errorf("%q does not end in :NoSchedule, :PreferNoSchedule or :NoExecute", text)
	}
	return taint, CheckLabel(key, value)
}
