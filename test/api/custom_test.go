//go:build e2e

package api

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
)

const (
	widgetsDefinition = definitions + "/widgets.example.com"
	openSchema        = "schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}"
	strictSchema      = `schema: {openAPIV3Schema: {type: object, description: A thing of some size., properties: {
		status: {type: object, properties: {count: {type: integer}}},
		spec: {type: object, required: [size], properties: {
			size: {type: integer, minimum: 1, description: How big it is.}, count: {type: integer, default: 2}, colour: {type: string},
			inner: {type: object, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true},
			parts: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {type: object, required: [name], properties: {name: {type: string}}}}},
		x-kubernetes-validations: [{rule: "self.size >= oldSelf.size", message: may not shrink}]}}}}`
)

func widgets(version string) string {
	return "/apis/example.com/" + version + "/namespaces/default/widgets"
}

func widget(version, name, rest string) string {
	return "apiVersion: example.com/" + version + "\nkind: Widget\n" + named(name) + rest
}

func widgetVersion(name string, storage bool, rest string) string {
	return fmt.Sprintf("{name: %s, served: true, storage: %t, %s}", name, storage, strings.ReplaceAll(rest, "\t", " "))
}

func definitionOf(kind, group, versions, more string) string {
	plural := strings.ToLower(kind) + "s"
	return "apiVersion: apiextensions.k8s.io/v1\nkind: CustomResourceDefinition\n" + named(plural+"."+group) +
		fmt.Sprintf("spec: {group: %s, scope: Namespaced, names: {kind: %s, plural: %s}, versions: [%s], %s}", group, kind, plural, versions, more)
}

func widgetDefinition(versions string) string {
	return definitionOf("Widget", "example.com", versions, "")
}

// define creates or changes a definition, and returns once it is served.
func (s *server) define(definition string) {
	s.t.Helper()
	_, name, _ := strings.Cut(definition, "metadata: {name: ")
	name, _, _ = strings.Cut(name, "}")
	if made := s.patchAs(applyPatch, definitions+"/"+name+"?fieldManager=tester", definition); made.code != http.StatusOK {
		made.is(http.StatusCreated)
	}
	s.await(definitions+"/"+name, `status.conditions[?(@.type=="Established")].status`, "True")
}

func TestCustomResources(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, strictSchema+`, selectableFields: [{jsonPath: .spec.colour}],
		subresources: {status: {}, scale: {specReplicasPath: .spec.count, statusReplicasPath: .status.count}},
		additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size}]`)))
	path := widgets("v1")
	changes := s.watch(path + "?fieldSelector=spec.colour=red")
	made := s.create(path, widget("v1", "a", "spec: {size: 3, colour: red, extra: 1}\nstatus: {count: 9}")).has("spec.count", "2", "spec.extra", "", "status", "")
	contains(t, made.warnings(), "spec.extra")
	s.create(path, widget("v1", "b", "spec: {size: 3, colour: blue}"))
	for rest, fault := range map[string]string{"spec: {}": "spec.size: Required", "spec: {size: 0}": "greater than or equal to 1", "spec: {size: 1, parts: [{name: x}, {name: x}]}": "Duplicate"} {
		s.post(path, widget("v1", "c", rest)).is(http.StatusUnprocessableEntity, fault)
	}
	s.patchAs(mergePatch, path+"/a", `{"spec":{"size":2}}`).is(http.StatusUnprocessableEntity, "may not shrink")
	s.patchAs(strategicPatch, path+"/a", `{}`).is(http.StatusUnsupportedMediaType)
	s.put(path+"/a", widget("v1", "a", "spec: {size: 4}")).is(http.StatusUnprocessableEntity, "must be specified for an update")
	s.patch(path+"/a/status", `{"metadata":{"labels":{"a":"b"}},"spec":{"size":8},"status":{"count":1}}`).has("spec.size", "3", "metadata.labels", "", "metadata.generation", "1")
	s.patch(path+"/a/scale", `{"spec":{"replicas":6}}`).has("status.replicas", "1")
	s.get(path+"?fieldSelector=spec.colour=red").has("kind", "WidgetList", "items[*].spec.count", "6", "items[*].metadata.generation", "2")
	s.get(path+"/a", "Accept", "application/json;as=Table;g=meta.k8s.io;v=v1").has("rows[0].cells", `["a",3]`)
	for _, manager := range []string{"x", "z"} {
		s.patchAs(applyPatch, path+"/b?fieldManager="+manager, widget("v1", "b", "spec: {parts: [{name: "+manager+"}]}")).is(http.StatusOK)
	}
	s.get(path+"/b").has("spec.parts[*].name", "x z")
	s.remove(path + "?fieldSelector=spec.colour=red")
	changes.sees("ADDED a", "MODIFIED a", "MODIFIED a", "DELETED a")
	s.get(path).has("items[*].metadata.name", "b")
}

func TestStrictCustomResources(t *testing.T) {
	s := start(t)
	s.define(widgetDefinition(widgetVersion("v1", true, strictSchema) + "," + widgetVersion("v2", false, openSchema)))
	const strictly = "?dryRun=All&fieldManager=a&fieldValidation=Strict"
	apply := func(version, rest string) reply {
		return s.patchAs(applyPatch, widgets(version)+"/a"+strictly, widget(version, "a", rest))
	}
	apply("v1", "spec: {size: 1}").is(http.StatusCreated)
	apply("v2", "anything: {at: all}").is(http.StatusCreated)
	apply("v1", "spec: {size: 1, extra: 1}").is(http.StatusInternalServerError, ".spec.extra: field not declared in schema")
	apply("v2", "twice: 1\ntwice: 2").is(http.StatusBadRequest, "already set")
	s.post(widgets("v1")+strictly, "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a, outer: x}\nspec: {size: 1, inner: {apiVersion: v1, kind: Pod, metadata: {within: x}}}").
		is(http.StatusBadRequest, "metadata.outer", "spec.inner.metadata.within")
}

func TestDefaultsApplyToStoredObjects(t *testing.T) {
	s := start(t)
	defaults := func(a, b string) {
		s.define(widgetDefinition(widgetVersion("v1", true, "schema: {openAPIV3Schema: {type: object, properties: {a: {type: string, "+a+"}, b: {type: string, "+b+"}}}}")))
	}
	defaults("", "")
	s.create(widgets("v1"), widget("v1", "before", ""))
	defaults("default: A", "")
	s.get(widgets("v1")+"/before").has("a", "A")
	s.create(widgets("v1"), widget("v1", "during", ""))
	defaults("", "default: B")
	s.get(widgets("v1")+"/before").has("a", "", "b", "B")
	s.get(widgets("v1")+"/during").has("a", "A", "b", "B")
}

func TestDefinitionsLife(t *testing.T) {
	s := start(t)
	version := widgetVersion("v1", true, openSchema)
	s.define(widgetDefinition(version))
	s.patch(widgetsDefinition+"/status", `{"status":{"storedVersions":["v1"],"conditions":null}}`)
	s.await(widgetsDefinition+"/status", `status.conditions[*].status`, "True True")
	rival := strings.Replace(definitionOf("Gadget", "example.com", version, ""), "kind: Gadget", "kind: Widget, singular: gadget", 1)
	s.create(definitions, rival)
	s.await(definitions+"/gadgets.example.com", `status.conditions[?(@.type=="NamesAccepted")].status`, "False")
	s.await("/apis/apiregistration.k8s.io/v1/apiservices/v1.example.com", "status.conditions[0].reason", "Local")

	s.create(widgets("v1"), "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: held, finalizers: [example.com/hold]}")
	owner := s.create(widgets("v1"), widget("v1", "owner", ""))
	s.create(secrets, ownedBy("dependent", false, owner))
	s.patch(widgetsDefinition, `{"metadata":{"labels":{"doomed":"yes"}}}`)
	s.remove(definitions+"?labelSelector=doomed").has("items[*].metadata.name", "widgets.example.com")
	s.post(widgets("v1"), widget("v1", "late", "")).is(http.StatusForbidden, "terminating")
	s.awaitGone(secrets + "/dependent")
	s.patch(widgets("v1")+"/held", `{"metadata":{"finalizers":null}}`)
	s.awaitGone(widgetsDefinition)
	s.get(widgets("v1")).is(http.StatusNotFound)
	s.await("/apis/example.com/v1/gadgets", "kind", "WidgetList")
}

func TestDefinitionsArePublished(t *testing.T) {
	s := start(t)
	first := widgetVersion("v1", true, strictSchema)
	s.define(widgetDefinition(first + "," + widgetVersion("v2", false, openSchema)))
	s.define(definitionOf("Gadget", "example.com", widgetVersion("v1", true, openSchema), ""))
	s.define(definitionOf("Gadget", "example.org", first, ""))
	s.get("/openapi/v2").is(http.StatusOK, `"com.example.v1.Widget":`, `"com.example.v2.Widget":`, `"com.example.v1.Gadget":`, `"org.example.v1.Gadget":`)
	contains(t, s.kubectl("", "explain", "widgets", "--api-version=example.com/v1"), "A thing of some size.", "metadata")
	contains(t, s.kubectl("", "explain", "widgets.spec", "--api-version=example.com/v1"), "How big it is.", "-required-", "inner")
	contains(t, s.kubectl("", "explain", "gadgets.example.com"), "Gadget", "DESCRIPTION")
	s.kubectl(widget("v2", "open", "anything: goes"), "apply", "-f", "-")
	s.kubectl(widget("v1", "nested", "spec: {size: 1, inner: {apiVersion: v1, kind: Any, anything: goes}}"), "apply", "-f", "-")
	output, _ := s.kubectlCommand(widget("v1", "a", "spec: {size: 1, extra: 1}"), "apply", "-f", "-").CombinedOutput()
	contains(t, string(output), `unknown field "spec.extra"`)

	s.define(widgetDefinition(first + "," + widgetVersion("v3", false, openSchema)))
	equal(t, strings.Contains(s.get("/openapi/v2").is(http.StatusOK, "com.example.v3.Widget").body, "com.example.v2."), false)
	s.patchAs(jsonPatch, widgetsDefinition, `[{"op":"replace","path":"/spec/versions/1/served","value":false}]`).is(http.StatusOK)
	equal(t, strings.Contains(s.get("/openapi/v2").body, "com.example.v3."), false)
	s.get(widgets("v3")).is(http.StatusNotFound)
}

// convertWidgets moves a widget's value to the field that is named after its version.
func convertWidgets(w http.ResponseWriter, r *http.Request) {
	var review apiextensionsv1.ConversionReview
	_ = json.NewDecoder(r.Body).Decode(&review)
	review.Response = &apiextensionsv1.ConversionResponse{UID: review.Request.UID}
	review.Response.Result.Status = "Success"
	for _, raw := range review.Request.Objects {
		var obj unstructured.Unstructured
		_ = obj.UnmarshalJSON(raw.Raw)
		value := obj.Object[obj.GroupVersionKind().Version]
		obj.SetAPIVersion(review.Request.DesiredAPIVersion)
		obj.Object[obj.GroupVersionKind().Version] = value
		review.Response.ConvertedObjects = append(review.Response.ConvertedObjects, runtime.RawExtension{Object: &obj})
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(review)
}

func TestConversionWebhook(t *testing.T) {
	s := start(t)
	converter := s.backend("converter", http.HandlerFunc(convertWidgets))
	storeAs := func(stored string) {
		var versions []string
		for _, name := range []string{"v1", "v2"} {
			versions = append(versions, widgetVersion(name, name == stored, "selectableFields: [{jsonPath: ."+name+"}], schema: {openAPIV3Schema: {type: object, properties: {"+name+": {type: string}}}}"))
		}
		s.define(definitionOf("Widget", "example.com", strings.Join(versions, ","), "conversion: {strategy: Webhook, webhook: {conversionReviewVersions: [v1], "+converter.clientConfig()+"}}"))
	}
	storeAs("v1")
	s.create(widgets("v1"), widget("v1", "a", "v1: first"))
	storeAs("v2")
	changes := s.watch(widgets("v1") + "?fieldSelector=v1=second")
	s.create(widgets("v2"), widget("v2", "b", "v2: second"))
	changes.sees("ADDED b").has("object.v1", "second")
	s.get(widgets("v2")).has("items[*].v2", "first second", "items[*].v1", "")
	s.get(widgets("v2")+"?fieldSelector=v2=first").has("items[*].metadata.name", "a")
	s.patch(widgets("v1")+"/b", `{"v1":"third"}`).has("v1", "third")
	changes.sees("DELETED b")
	s.get(widgets("v2")+"/b").has("v2", "third")

	// Without its webhook a version cannot be read, and nothing else suffers.
	s.remove(services + "/converter")
	s.get(widgets("v1") + "/b").is(http.StatusInternalServerError)
	s.get(widgets("v2") + "/b").is(http.StatusOK)
}
