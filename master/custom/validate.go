package custom

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"

	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/cel/model"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/listtype"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/validation/field"
	celconfig "k8s.io/apiserver/pkg/apis/cel"
	"k8s.io/apiserver/pkg/cel/common"

	"skiff/master/kinds"
)

// Rules assume a well-formed object, so they are not run after one of these.
var malformed = []field.ErrorType{field.ErrorTypeNotSupported, field.ErrorTypeRequired, field.ErrorTypeTooLong, field.ErrorTypeTooMany, field.ErrorTypeTypeInvalid}

type validator struct {
	structural *structuralschema.Structural
	schema     validation.SchemaValidator
	status     validation.SchemaValidator
	rules      *cel.Validator // nil if there are none
}

func (v *version) newValidator() (*validator, error) {
	s, err := v.shape()
	if err != nil {
		return nil, err
	}
	schema, _, err := validation.NewSchemaValidator(s.properties)
	status, _, statusErr := validation.NewSchemaValidator(new(s.properties.Properties["status"]))
	return &validator{s.structural, schema, status, cel.NewValidator(s.structural, true, celconfig.PerCallLimit)}, errors.Join(err, statusErr)
}

// validate takes a nil old for a creation. An update may keep what it does not
// change, even if that is no longer valid.
func (v *version) validate(obj, old kinds.Object) field.ErrorList { return v.check(obj, old, false) }

// validateStatus holds only the status to the schema, and the whole object to the rules.
func (v *version) validateStatus(obj, old kinds.Object) field.ErrorList {
	return v.check(obj, old, true)
}

func (v *version) check(obj, old kinds.Object, onlyStatus bool) field.ErrorList {
	check, err := v.validator()
	if err != nil {
		return field.ErrorList{field.InternalError(nil, err)}
	}
	// The cost budget bounds the rules' running time.
	ctx, content := context.Background(), contentOf(obj)
	var faults field.ErrorList
	var previous any // the rules take an untyped nil
	var options []cel.Option
	listsWereValid := true
	if old == nil {
		faults = validation.ValidateCustomResource(nil, content, check.schema)
	} else {
		previous = contentOf(old)
		unchanged := common.NewCorrelatedObject(content, previous, &model.Structural{Structural: check.structural})
		options = append(options, cel.WithRatcheting(unchanged))
		if status, has := content["status"]; !onlyStatus {
			faults = validation.ValidateCustomResourceUpdate(nil, content, previous, check.schema, validation.WithRatcheting(unchanged))
		} else if has {
			faults = validation.ValidateCustomResourceUpdate(field.NewPath("status"), status, contentOf(old)["status"], check.status, validation.WithRatcheting(unchanged.Key("status")))
		}
		listsWereValid = len(listtype.ValidateListSetsAndMaps(nil, check.structural, contentOf(old))) == 0
	}
	faults = slices.Concat(faults, v.validateScale(content), objectmeta.Validate(ctx, nil, content, check.structural, false))
	if listsWereValid {
		faults = append(faults, listtype.ValidateListSetsAndMaps(nil, check.structural, content)...)
	}
	if check.rules == nil {
		return faults
	}
	if obj.GetName() == "" || slices.ContainsFunc(faults, func(fault *field.Error) bool { return slices.Contains(malformed, fault.Type) }) {
		return append(faults, field.Invalid(nil, nil, "some validation rules were not checked because the object was invalid; correct the existing errors to complete validation"))
	}
	broken, _ := check.rules.Validate(ctx, nil, check.structural, content, previous, celconfig.RuntimeCELCostBudget, options...)
	return append(faults, broken...)
}

func (v *version) validateScale(content map[string]any) (faults field.ErrorList) {
	if v.Subresources == nil || v.Subresources.Scale == nil {
		return nil
	}
	for _, path := range []string{v.Subresources.Scale.SpecReplicasPath, v.Subresources.Scale.StatusReplicasPath} {
		replicas, _, err := unstructured.NestedInt64(content, steps(path)...)
		if err != nil {
			faults = append(faults, field.Invalid(field.NewPath(path), replicas, err.Error()))
		} else if replicas < 0 || replicas > math.MaxInt32 {
			faults = append(faults, field.Invalid(field.NewPath(path), replicas, "should be a non-negative integer of at most 32 bits"))
		}
	}
	return faults
}

func contentOf(obj kinds.Object) map[string]any { return obj.(*unstructured.Unstructured).Object }

// steps splits a path such as .spec.replicas.
func steps(path string) []string { return strings.Split(strings.TrimPrefix(path, "."), ".") }
