package custom

import (
	"fmt"
	"sync"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structuralschema "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/defaulting"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/objectmeta"
	"k8s.io/apiextensions-apiserver/pkg/apiserver/schema/pruning"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// version is one version of a definition. Its schema is compiled on first use.
type version struct {
	*apiextensionsv1.CustomResourceDefinitionVersion
	shape     func() (*shape, error)
	validator func() (*validator, error)
}

// shape is a schema in the two forms that the libraries take.
type shape struct {
	properties *apiextensions.JSONSchemaProps
	structural *structuralschema.Structural
}

func newVersion(crd *apiextensionsv1.CustomResourceDefinition, declared *apiextensionsv1.CustomResourceDefinitionVersion) *version {
	v := &version{CustomResourceDefinitionVersion: declared}
	v.shape = sync.OnceValues(func() (*shape, error) {
		compiled, err := newShape(declared.Schema)
		if err != nil {
			return nil, fmt.Errorf("the schema of %s %s cannot be used: %w", crd.Name, declared.Name, err)
		}
		return compiled, nil
	})
	v.validator = sync.OnceValues(v.newValidator)
	return v
}

func newShape(declared *apiextensionsv1.CustomResourceValidation) (_ *shape, err error) {
	s := &shape{properties: &apiextensions.JSONSchemaProps{}}
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(declared.OpenAPIV3Schema, s.properties, nil); err != nil {
		return nil, err
	}
	if s.structural, err = structuralschema.NewStructural(s.properties); err != nil {
		return nil, err
	}
	s.structural = s.structural.DeepCopy() // its defaults are shared with properties
	return s, defaulting.PruneDefaults(s.structural)
}

// prune removes unknown fields. Malformed metadata is an error unless it may be dropped.
func (v *version) prune(obj *unstructured.Unstructured, dropMalformed bool) (unknown []error, err error) {
	s, err := v.shape()
	if err != nil {
		return nil, err
	}
	metadata, hasMetadata, paths, err := objectmeta.GetObjectMetaWithOptions(obj.Object, objectmeta.ObjectMetaOptions{DropMalformedFields: dropMalformed, ReturnUnknownFieldPaths: true})
	if err != nil {
		return nil, err
	}
	paths = append(paths, pruning.PruneWithOptions(obj.Object, s.structural, true, structuralschema.UnknownFieldPathOptions{TrackUnknownFieldPaths: true})...)
	defaulting.PruneNonNullableNullsWithoutDefaults(obj.Object, s.structural)
	fault, embedded := objectmeta.CoerceWithOptions(nil, obj.Object, s.structural, false, objectmeta.CoerceOptions{DropInvalidFields: dropMalformed, ReturnUnknownFieldPaths: true})
	if fault != nil {
		return nil, fault
	}
	for _, path := range append(paths, embedded...) {
		unknown = append(unknown, fmt.Errorf("unknown field %q", path))
	}
	if hasMetadata {
		err = objectmeta.SetObjectMeta(obj.Object, metadata)
	}
	return unknown, err
}

// settle prunes and then defaults.
func (v *version) settle(obj *unstructured.Unstructured) error {
	if _, err := v.prune(obj, true); err != nil {
		return err
	}
	return v.applyDefaults(obj)
}

func (v *version) applyDefaults(obj *unstructured.Unstructured) error {
	s, err := v.shape()
	if err == nil {
		defaulting.Default(obj.Object, s.structural)
	}
	return err
}
