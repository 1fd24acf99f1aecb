package check

import (
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
)

type integer interface{ ~int | ~int32 | ~int64 }

// AtLeast sets a lower bound.
func AtLeast[N integer](at At, value, least N) {
	if value < least {
		at.Invalidf(value, "must be greater than or equal to %d", least)
	}
}

// OptionalAtLeast is AtLeast for a field that may be unset.
func OptionalAtLeast[N integer](at At, value *N, least N) {
	if value != nil {
		AtLeast(at, *value, least)
	}
}

// Between sets inclusive bounds.
func Between[N integer](at At, value, least, most N) {
	if value < least || value > most {
		at.Invalid(value, validation.InclusiveRangeError(int(least), int(most)))
	}
}

// OptionalBetween is Between for a field that may be unset.
func OptionalBetween[N integer](at At, value *N, least, most N) {
	if value != nil {
		Between(at, *value, least, most)
	}
}

// NotAbove bounds one field by another, which the message names.
func NotAbove[N integer](at At, value, limit N, limitField string) {
	if value > limit {
		at.Invalid(value, "cannot be greater than "+limitField)
	}
}

// Port requires a TCP or UDP port number.
func (a At) Port(port int32) { Between(a, port, 1, 65535) }

// PortOrName requires a port number or the name of a container's port.
func (a At) PortOrName(port intstr.IntOrString) {
	if port.Type == intstr.Int {
		a.Port(port.IntVal)
	} else {
		a.PortName(port.StrVal)
	}
}

// NonNegativeQuantity refuses a quantity below zero.
func (a At) NonNegativeQuantity(quantity resource.Quantity) {
	if quantity.Sign() < 0 {
		a.Invalid(quantity.String(), "must be greater than or equal to 0")
	}
}

// PositiveQuantity requires a quantity above zero.
func (a At) PositiveQuantity(quantity resource.Quantity) {
	if quantity.Sign() <= 0 {
		a.Invalid(quantity.String(), "must be greater than zero")
	}
}

// CountOrPercent requires a number or a percentage that is not negative. It
// returns the figure, which is zero if the value is malformed.
func (a At) CountOrPercent(value intstr.IntOrString) int {
	if value.Type == intstr.Int {
		AtLeast(a, value.IntVal, 0)
		return int(value.IntVal)
	}
	if !a.Problems(value.StrVal, validation.IsValidPercent(value.StrVal)) {
		return 0
	}
	percent, _ := strconv.Atoi(strings.TrimSuffix(value.StrVal, "%")) // saturates on overflow
	return percent
}

// Portion is CountOrPercent for a part of a whole, which is at most 100%.
func (a At) Portion(value intstr.IntOrString) int {
	figure := a.CountOrPercent(value)
	if value.Type == intstr.String && figure > 100 {
		a.Invalid(value, "must not be greater than 100%")
	}
	return figure
}
