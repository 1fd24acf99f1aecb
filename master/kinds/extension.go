package kinds

import (
	"context"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apihelpers"
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	crdvalidation "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/validation"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	schemavalidation "k8s.io/apiextensions-apiserver/pkg/apiserver/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/conversion"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/cel/environment"
	"k8s.io/kube-aggregator/pkg/apis/apiregistration"
	apiregistrationv1 "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1"
	aggregatorhelper "k8s.io/kube-aggregator/pkg/apis/apiregistration/v1/helper"
	aggregatorvalidation "k8s.io/kube-aggregator/pkg/apis/apiregistration/validation"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"skiff/master/codec"
	"skiff/master/kinds/check"
)

var inExtensions = []string{"api-extensions"}

type definition = apiextensionsv1.CustomResourceDefinition

// CustomResourceDefinitions add kinds to the API.
var CustomResourceDefinitions = declare(Declaration[*definition]{
	Traits: Traits{
		Resource:   apiextensionsv1.SchemeGroupVersion.WithResource("customresourcedefinitions"),
		ShortNames: []string{"crd", "crds"}, Categories: inExtensions, UpdateNeedsVersion: true, AnyFinalizer: true, ReturnDeleted: true,
	},
	Default:       apiextensionsv1.SetObjectDefaults_CustomResourceDefinition,
	PrepareCreate: recordStorageVersion,
	PrepareUpdate: func(crd, _ *definition) { recordStorageVersion(crd) },
	NewGeneration: func(crd, old *definition) bool { return !check.Same(&crd.Spec, &old.Spec) },
	Validate: func(crd *definition) field.ErrorList {
		return viaInternal(internalDefinition, withSafeSelectors(crd), nil, func(crd, _ *apiextensions.CustomResourceDefinition) field.ErrorList {
			return crdvalidation.ValidateCustomResourceDefinition(context.Background(), crd)
		})
	},
	ValidateUpdate: func(crd, old *definition) field.ErrorList {
		return viaInternal(internalDefinition, withSafeSelectors(crd), old, func(crd, old *apiextensions.CustomResourceDefinition) field.ErrorList {
			return crdvalidation.ValidateCustomResourceDefinitionUpdate(context.Background(), crd, old)
		})
	},
	Warnings: func(crd, old *definition) []string {
		known := unknownFormats(old)
		return slices.DeleteFunc(unknownFormats(crd), func(warning string) bool { return slices.Contains(known, warning) })
	},
	Status: &Status[*definition]{
		Validate: func(crd, old *definition) field.ErrorList {
			return viaInternal(internalDefinition, crd, old, func(crd, old *apiextensions.CustomResourceDefinition) field.ErrorList {
				return crdvalidation.ValidateUpdateCustomResourceDefinitionStatus(context.Background(), crd, old)
			})
		},
	},
	// The finalizer holds the definition until its objects have gone.
	MarkDeleting: func(crd *definition) {
		if !apihelpers.CRDHasFinalizer(crd, apiextensionsv1.CustomResourceCleanupFinalizer) {
			crd.Finalizers = append(crd.Finalizers, apiextensionsv1.CustomResourceCleanupFinalizer)
		}
		apihelpers.SetCRDCondition(crd, apiextensionsv1.CustomResourceDefinitionCondition{
			Type: apiextensionsv1.Terminating, Status: apiextensionsv1.ConditionTrue,
			Reason: "InstanceDeletionPending", Message: "CustomResourceDefinition marked for deletion; CustomResource deletion will begin soon",
		})
	},
	Columns: nameAndCreation[*definition](),
})

var internalDefinition = apiextensionsv1.Convert_v1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition

// viaInternal runs a library's validation, which works on its own copy of the type. Old may be nil.
func viaInternal[Served, Internal any](convert func(*Served, *Internal, conversion.Scope) error, obj, old *Served, validate func(obj, old *Internal) field.ErrorList) field.ErrorList {
	var converted [2]Internal
	for i, served := range []*Served{obj, old} {
		if served == nil {
			continue
		}
		if err := convert(served, &converted[i], nil); err != nil {
			return field.ErrorList{field.Invalid(field.NewPath("spec"), field.OmitValueType{}, err.Error())}
		}
	}
	return validate(&converted[0], &converted[1])
}

// keepMetadata stops a status write from changing labels and the like.
func keepMetadata[T Object](obj, old T) {
	metav1.ResetObjectMetaForStatus(obj, old)
}

func recordStorageVersion(crd *definition) {
	i := slices.IndexFunc(crd.Spec.Versions, func(v apiextensionsv1.CustomResourceDefinitionVersion) bool { return v.Storage })
	if stored := crd.Status.StoredVersions; i >= 0 && !slices.Contains(stored, crd.Spec.Versions[i].Name) {
		crd.Status.StoredVersions = append(slices.Clip(stored), crd.Spec.Versions[i].Name)
	}
}

// internalSchema is empty for a version whose schema is missing or malformed, which validation reports.
func internalSchema(version *apiextensionsv1.CustomResourceDefinitionVersion) *apiextensions.JSONSchemaProps {
	var schema apiextensions.JSONSchemaProps
	if version.Schema == nil || version.Schema.OpenAPIV3Schema == nil ||
		apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(version.Schema.OpenAPIV3Schema, &schema, nil) != nil {
		return &apiextensions.JSONSchemaProps{}
	}
	return &schema
}

// withSafeSelectors leaves out the selectable fields of a version whose schema is missing or
// not structural. The library would panic on them, where it should refuse the schema.
func withSafeSelectors(crd *definition) *definition {
	crd = codec.Shallow(crd)
	crd.Spec.Versions = slices.Clone(crd.Spec.Versions)
	for i := range crd.Spec.Versions {
		if version := &crd.Spec.Versions[i]; len(version.SelectableFields) > 0 {
			if _, err := structuralschema.NewStructural(internalSchema(version)); err != nil || version.Schema != nil && version.Schema.OpenAPIV3Schema == nil {
				version.SelectableFields = nil
			}
		}
	}
	return crd
}

// unknownFormats warns about each format in the schemas that is not checked.
func unknownFormats(crd *definition) []string {
	warnings := check.Seen[string]{}
	for i := 0; crd != nil && i < len(crd.Spec.Versions); i++ {
		crdvalidation.SchemaHas(internalSchema(&crd.Spec.Versions[i]), func(s *apiextensions.JSONSchemaProps) bool {
			if s.Format != "" {
				for _, format := range schemavalidation.GetUnrecognizedFormats(new(spec.Schema).Typed(s.Type, s.Format), environment.DefaultCompatibilityVersion()) {
					warnings.Add(`unrecognized format "` + format + `"`)
				}
			}
			return false
		})
	}
	return check.Sorted(warnings)
}

type apiService = apiregistrationv1.APIService

// APIServices say which server answers for a group and version.
var APIServices = declare(Declaration[*apiService]{
	Traits:    Traits{Resource: apiregistrationv1.SchemeGroupVersion.WithResource("apiservices"), Categories: inExtensions, UpdateNeedsVersion: true, AnyFinalizer: true},
	ValidName: anyPathSegment,
	Default:   apiregistrationv1.SetObjectDefaults_APIService,
	PrepareCreate: func(s *apiService) {
		if s.Spec.Service == nil {
			aggregatorhelper.SetAPIServiceCondition(s, aggregatorhelper.NewLocalAvailableAPIServiceCondition())
		}
	},
	Validate:       validateAPIService,
	ValidateUpdate: func(s, _ *apiService) field.ErrorList { return validateAPIService(s) },
	Status: &Status[*apiService]{
		Prepare: keepMetadata[*apiService],
		Validate: func(s, _ *apiService) field.ErrorList {
			return viaInternal(internalAPIService, s, nil, func(s, _ *apiregistration.APIService) field.ErrorList {
				return aggregatorvalidation.ValidateAPIServiceStatus(&s.Status, field.NewPath("status"))
			})
		},
	},
	Columns: table(
		column("Service", "The Service that answers, or Local.", func(s *apiService) string {
			return orElse(s.Spec.Service, func(ref apiregistrationv1.ServiceReference) string { return ref.Namespace + "/" + ref.Name }, "Local")
		}),
		column("Available", "Whether it answers.", func(s *apiService) string {
			return orElse(aggregatorhelper.GetAPIServiceConditionByType(s, apiregistrationv1.Available), func(c apiregistrationv1.APIServiceCondition) string {
				if c.Status != apiregistrationv1.ConditionTrue && c.Reason != "" {
					return string(c.Status) + " (" + c.Reason + ")"
				}
				return string(c.Status)
			}, "Unknown")
		}),
	),
})

var internalAPIService = apiregistrationv1.Convert_v1_APIService_To_apiregistration_APIService

func validateAPIService(s *apiService) field.ErrorList {
	return viaInternal(internalAPIService, s, nil, func(s, _ *apiregistration.APIService) field.ErrorList {
		return aggregatorvalidation.ValidateAPIService(context.Background(), s)
	})
}
