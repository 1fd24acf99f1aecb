package openapi

import (
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	builderutil "k8s.io/kube-openapi/pkg/builder3/util"
	"k8s.io/kube-openapi/pkg/common"
	"k8s.io/kube-openapi/pkg/openapiconv"
	"k8s.io/kube-openapi/pkg/schemamutation"
	"k8s.io/kube-openapi/pkg/spec3"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"skiff/internal/version"
	"skiff/master/openapi/models"
	"skiff/master/registry"
)

// description gathers a document in version 2's terms.
type description struct {
	forV2   bool
	paths   map[string]spec.PathItem
	schemas map[string]*spec.Schema
	kinds   map[string][]schema.GroupVersionKind // by model
	failure error
}

func describe(resources []*registry.Resource, forV2 bool) (*description, error) {
	d := &description{forV2: forV2, paths: map[string]spec.PathItem{}, schemas: map[string]*spec.Schema{}, kinds: map[string][]schema.GroupVersionKind{}}
	for _, resource := range resources {
		d.addPaths(resource)
	}
	for name, gvks := range d.kinds {
		if model := d.schemas[name]; model != nil {
			model.Extensions = maps.Clone(model.Extensions) // shared with other documents
			model.AddExtension(models.KindExtension, models.KindList(gvks...))
		}
	}
	return d, d.failure
}

// builtin refers to a generated model, and includes it.
func (d *description) builtin(name string, gvks ...schema.GroupVersionKind) *spec.Schema {
	d.failure = errors.Join(d.failure, models.Collect(d.schemas, name))
	for _, gvk := range gvks {
		if !slices.Contains(d.kinds[name], gvk) {
			d.kinds[name] = append(d.kinds[name], gvk)
		}
	}
	return models.Ref(name)
}

func (d *description) object(form *registry.Form) *spec.Schema {
	if !form.IsCustom() {
		return d.builtin(models.Name(form.Empty()), form.GVK)
	}
	name := models.CustomName(form.GVK)
	if d.schemas[name] == nil {
		d.schemas[name] = form.Resource.Custom.Schema(form.GVK.Version, d.forV2)
		d.builtin(metav1.ObjectMeta{}.OpenAPIModelName())
	}
	return d.builtin(name, form.GVK)
}

func (d *description) list(resource *registry.Resource) *spec.Schema {
	gvk := resource.GVK.GroupVersion().WithKind(resource.ListKind)
	if resource.Custom == nil {
		return d.builtin(models.Name(resource.New())+"List", gvk)
	}
	name := models.CustomName(gvk)
	d.schemas[name] = &spec.Schema{SchemaProps: spec.SchemaProps{
		Description: resource.ListKind + " is a list of " + resource.GVK.Kind, Type: []string{"object"}, Required: []string{"items"},
		Properties: map[string]spec.Schema{
			"apiVersion": *spec.StringProperty(), "kind": *spec.StringProperty(),
			"metadata": *d.builtin(metav1.ListMeta{}.OpenAPIModelName()), "items": *spec.ArrayProperty(d.object(resource.Forms[0])),
		},
	}}
	return d.builtin(name, gvk)
}

func info() *spec.Info {
	return &spec.Info{InfoProps: spec.InfoProps{Title: "Kubernetes", Version: version.Kubernetes}}
}

func buildV2(resources []*registry.Resource) ([]byte, error) {
	d, err := describe(resources, true)
	if err != nil {
		return nil, err
	}
	withoutDefaults := schemamutation.Walker{RefCallback: schemamutation.RefCallbackNoop, SchemaCallback: func(model *spec.Schema) *spec.Schema {
		if model.Default == nil {
			return model
		}
		bare := *model
		bare.Default = nil
		return &bare
	}}
	definitions := spec.Definitions{}
	for name, model := range d.schemas {
		if simpler, ok := model.Extensions[common.ExtensionV2Schema].(spec.Schema); ok {
			model = &simpler
		}
		definitions[name] = *withoutDefaults.WalkSchema(model)
	}
	return (&spec.Swagger{SwaggerProps: spec.SwaggerProps{Swagger: "2.0", Info: info(), Paths: &spec.Paths{Paths: d.paths}, Definitions: definitions}}).MarshalJSON()
}

func buildV3(resources []*registry.Resource) ([]byte, error) {
	d, err := describe(resources, false)
	if err != nil {
		return nil, err
	}
	refer := models.Referrer("#/components/schemas/")
	relocate := schemamutation.Walker{SchemaCallback: schemamutation.SchemaCallBackNoop, RefCallback: func(ref *spec.Ref) *spec.Ref {
		if name, ok := strings.CutPrefix(ref.String(), models.RefPrefix); ok {
			return new(refer(name))
		}
		return ref
	}}
	for name, model := range d.schemas {
		model.Extensions = maps.Clone(model.Extensions)
		delete(model.Extensions, common.ExtensionV2Schema)
		d.schemas[name] = builderutil.WrapRefs(relocate.WalkSchema(model))
	}
	return json.Marshal(&spec3.OpenAPI{
		Version: "3.0.0", Info: info(), Paths: openapiconv.ConvertPaths(&spec.Paths{Paths: d.paths}), Components: &spec3.Components{Schemas: d.schemas},
	})
}
