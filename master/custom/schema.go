package custom

import (
	"slices"

	openapiv2 "k8s.io/apiextensions-apiserver/pkg/controller/openapi/v2"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/managedfields"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"skiff/master/openapi/models"
)

const (
	embeddedExtension = "x-kubernetes-embedded-resource"
	preserveExtension = "x-kubernetes-preserve-unknown-fields"
)

// Schema says only "an object" where version 2 cannot say more, or the schema is unusable.
func (d *definition) Schema(version string, forV2 bool) *spec.Schema {
	s, err := d.versions[version].shape()
	if err != nil || forV2 && s.structural.XPreserveUnknownFields {
		return &spec.Schema{SchemaProps: spec.SchemaProps{Type: []string{"object"}}}
	}
	structural := s.structural.DeepCopy().Unfold()
	if forV2 {
		structural = openapiv2.ToStructuralOpenAPIV2(structural)
	}
	model := structural.ToKubeOpenAPI()
	describeEmbedded(model, forV2)
	addObjectFields(model)
	return model
}

func addObjectFields(model *spec.Schema) {
	text := metav1.TypeMeta{}.SwaggerDoc()
	model.SetProperty("apiVersion", *spec.StringProperty().WithDescription(text["apiVersion"]))
	model.SetProperty("kind", *spec.StringProperty().WithDescription(text["kind"]))
	model.SetProperty("metadata", *models.Ref(metav1.ObjectMeta{}.OpenAPIModelName()).WithDescription(metav1.PartialObjectMetadata{}.SwaggerDoc()["metadata"]))
}

// describeEmbedded gives the objects within an object their type and metadata fields.
func describeEmbedded(model *spec.Schema, forV2 bool) {
	for name, property := range model.Properties {
		describeEmbedded(&property, forV2)
		model.Properties[name] = property
	}
	if model.Items != nil && model.Items.Schema != nil {
		describeEmbedded(model.Items.Schema, forV2)
	}
	if model.AdditionalProperties != nil && model.AdditionalProperties.Schema != nil {
		describeEmbedded(model.AdditionalProperties.Schema, forV2)
	}
	embedded, _ := model.Extensions.GetBool(embeddedExtension)
	// In version 2, naming any property would forbid all the others.
	if open, _ := model.Extensions.GetBool(preserveExtension); embedded && (!forV2 || !open) {
		addObjectFields(model)
		for _, name := range []string{"kind", "apiVersion"} {
			if !slices.Contains(model.Required, name) {
				model.Required = append(model.Required, name)
			}
		}
	}
}

func (d *definition) newTypeConverter() (managedfields.TypeConverter, error) {
	schemas := map[string]*spec.Schema{}
	if err := models.Collect(schemas, metav1.ObjectMeta{}.OpenAPIModelName()); err != nil {
		return nil, err
	}
	for name := range d.versions {
		gvk := schema.GroupVersionKind{Group: d.crd.Spec.Group, Version: name, Kind: d.crd.Status.AcceptedNames.Kind}
		model := d.Schema(name, false)
		model.AddExtension(models.KindExtension, models.KindList(gvk))
		schemas[models.CustomName(gvk)] = model
	}
	return managedfields.NewTypeConverter(schemas, false)
}
