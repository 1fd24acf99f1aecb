package apiserver

import (
	"strings"
	"unicode"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metainternalversion "k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	listvalidation "k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"skiff/master/registry"
)

// flag reads a boolean as the API does: anything but false and 0 is true.
func (x *exchange) flag(name string) (value *bool) {
	if values, given := x.query()[name]; given {
		_ = runtime.Convert_Slice_string_To_Pointer_bool(&values, &value, nil) // it cannot fail
	}
	return value
}

// writeOptions reads the options that creates, updates and patches share, into the call too.
func (x *exchange) writeOptions(call *registry.Call, options runtime.Object, kind string) (dryRun []string, manager, fieldValidation string) {
	query := x.query()
	dryRun, manager, fieldValidation = query["dryRun"], query.Get("fieldManager"), query.Get("fieldValidation")
	options.GetObjectKind().SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind(kind))
	call.Options, call.DryRun, call.Manager, call.Validation = options, len(dryRun) > 0, manager, fieldValidation
	if manager == "" {
		call.Manager = programName(x.r.UserAgent())
	}
	return dryRun, manager, fieldValidation
}

func programName(userAgent string) string {
	program, _, _ := strings.Cut(userAgent, "/")
	program = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return -1
	}, program)
	if program == "" {
		return "unknown"
	}
	return strings.ToValidUTF8(program[:min(len(program), validation.FieldManagerMaxLength)], "")
}

func invalidOptions(options runtime.Object, faults field.ErrorList) error {
	if len(faults) == 0 {
		return nil
	}
	return apierrors.NewInvalid(options.GetObjectKind().GroupVersionKind().GroupKind(), "", faults)
}

func (x *exchange) decodeQuery(into runtime.Object) error {
	if err := metascheme.ParameterCodec.DecodeParameters(x.query(), metav1.SchemeGroupVersion, into); err != nil {
		return apierrors.NewBadRequest(err.Error())
	}
	return nil
}

func (x *exchange) listOptions(call *registry.Call) (*metainternalversion.ListOptions, error) {
	options := &metainternalversion.ListOptions{}
	if err := x.decodeQuery(options); err != nil {
		return nil, err
	}
	options.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("ListOptions"))
	options.Watch = x.info.Verb == "watch"
	if call.Object != "" { // the older path for watching one object
		options.FieldSelector = fields.OneTermEqualSelector("metadata.name", call.Object)
	}
	return options, invalidOptions(options, listvalidation.ValidateListOptions(options, true))
}

func (x *exchange) deleteOptions(call *registry.Call) (*metav1.DeleteOptions, error) {
	options := &metav1.DeleteOptions{}
	data, err := x.body()
	if err != nil {
		return nil, err
	}
	if len(data) == 0 {
		err = x.decodeQuery(options)
	} else if format, refused := mediaType(x, formats(nil)...); refused != nil {
		err = refused
	} else if _, malformed := format.Decode(data, options); malformed != nil {
		err = apierrors.NewBadRequest(malformed.Error())
	} else if options.Kind != "" && options.Kind != "DeleteOptions" {
		err = apierrors.NewBadRequest("the body of a deletion must be DeleteOptions, not " + options.Kind)
	}
	if err != nil {
		return nil, err
	}
	// Upstream ignores the query when there is a body, and so deletes in earnest.
	if len(options.DryRun) == 0 {
		options.DryRun = x.query()["dryRun"]
	}
	options.SetGroupVersionKind(metav1.SchemeGroupVersion.WithKind("DeleteOptions"))
	call.Options, call.DryRun = options, len(options.DryRun) > 0
	return options, invalidOptions(options, validation.ValidateDeleteOptions(options))
}
