package openapi

import (
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/kube-openapi/pkg/validation/spec"

	"skiff/master/openapi/models"
	"skiff/master/registry"
)

// Query parameters, as name:type.
const (
	writeParameters  = "dryRun:string fieldManager:string fieldValidation:string"
	deleteParameters = "dryRun:string gracePeriodSeconds:integer orphanDependents:boolean propagationPolicy:string"
	selectParameters = "continue:string fieldSelector:string labelSelector:string limit:integer resourceVersion:string resourceVersionMatch:string timeoutSeconds:integer"
	watchParameters  = "allowWatchBookmarks:boolean sendInitialEvents:boolean watch:boolean"
)

var streamParameters = map[string]string{
	"log":         "container:string follow:boolean limitBytes:integer previous:boolean sinceSeconds:integer tailLines:integer timestamps:boolean",
	"exec":        "command:string container:string stderr:boolean stdin:boolean stdout:boolean tty:boolean",
	"attach":      "container:string stderr:boolean stdin:boolean stdout:boolean tty:boolean",
	"portforward": "ports:integer",
}

// verbNames gives each verb's word in operation IDs, and its x-kubernetes-action.
var verbNames = map[string]struct{ word, action string }{
	"get": {"read", "get"}, "list": {"list", "list"}, "create": {"create", "post"}, "update": {"replace", "put"},
	"patch": {"patch", "patch"}, "delete": {"delete", "delete"}, "deletecollection": {"deleteCollection", "deletecollection"},
}

func (d *description) addPaths(resource *registry.Resource) {
	root, plural := rootOf(resource.Resource.GroupVersion()), "/"+resource.Resource.Resource
	collection := root + plural
	if resource.Namespaced {
		collection = root + "/namespaces/{namespace}" + plural
	}
	for _, form := range resource.Forms {
		for _, verb := range form.Verbs {
			switch {
			case verb == "watch": // a parameter of list
			case form.Name != "":
				d.addOperation(collection+"/{name}/"+form.Name, form, verb)
			case verb == "list":
				d.addOperation(root+plural, form, verb)
				d.addOperation(collection, form, verb)
			case verb == "create", verb == "deletecollection":
				d.addOperation(collection, form, verb)
			default:
				d.addOperation(collection+"/{name}", form, verb)
			}
		}
	}
}

func (d *description) addOperation(path string, form *registry.Form, verb string) {
	item := d.paths[path]
	item.Parameters = nil
	for _, name := range []string{"name", "namespace"} {
		if strings.Contains(path, "{"+name+"}") {
			item.Parameters = append(item.Parameters, parameter(name, "path", "string"))
		}
	}
	operation := d.operation(form, verb)
	operation.ID = operationID(form, verb, strings.Contains(path, "{namespace}"))
	switch verb {
	case "get", "list":
		item.Get = operation
	case "create":
		item.Post = operation
	case "update":
		item.Put = operation
	case "patch":
		item.Patch = operation
	default:
		item.Delete = operation
	}
	d.paths[path] = item
}

func (d *description) operation(form *registry.Form, verb string) *spec.Operation {
	mediaTypes := []string{runtime.ContentTypeJSON, runtime.ContentTypeYAML}
	if !form.IsCustom() {
		mediaTypes = append(mediaTypes, runtime.ContentTypeProtobuf)
	}
	operation := &spec.Operation{OperationProps: spec.OperationProps{Consumes: mediaTypes, Produces: mediaTypes, Schemes: []string{"https"}}}
	operation.AddExtension("x-kubernetes-action", verbNames[verb].action)
	operation.AddExtension(models.KindExtension, models.KindList(form.GVK)[0])
	var query string
	var body, result *spec.Schema
	code := http.StatusOK
	switch {
	case form.Stream:
		query, result, operation.Produces = streamParameters[form.Name], spec.StringProperty(), []string{"*/*"}
		if form.Name != "log" {
			operation.AddExtension("x-kubernetes-action", "connect")
		}
	case verb == "get":
		result = d.object(form)
	case verb == "list":
		query, result = selectParameters+" "+watchParameters, d.list(form.Resource)
	case verb == "create":
		query, body, result, code = writeParameters, d.object(form), d.object(form), http.StatusCreated
	case verb == "update":
		query, body, result = writeParameters, d.object(form), d.object(form)
	case verb == "patch":
		query, body, result, operation.Consumes = writeParameters+" force:boolean", d.builtin(metav1.Patch{}.OpenAPIModelName()), d.object(form), nil
		for _, patchType := range form.PatchTypes() {
			operation.Consumes = append(operation.Consumes, string(patchType))
		}
	default:
		query, body, result = deleteParameters, d.builtin(metav1.DeleteOptions{}.OpenAPIModelName()), d.builtin(metav1.Status{}.OpenAPIModelName())
		if verb == "deletecollection" {
			query += " " + selectParameters
		}
	}
	if body != nil {
		operation.Parameters = []spec.Parameter{{ParamProps: spec.ParamProps{Name: "body", In: "body", Required: !strings.HasPrefix(verb, "delete"), Schema: body}}}
	}
	for declared := range strings.FieldsSeq(query) {
		name, kind, _ := strings.Cut(declared, ":")
		operation.Parameters = append(operation.Parameters, parameter(name, "query", kind))
	}
	operation.Responses = &spec.Responses{ResponsesProps: spec.ResponsesProps{StatusCodeResponses: map[int]spec.Response{
		code: {ResponseProps: spec.ResponseProps{Description: http.StatusText(code), Schema: result}},
	}}}
	return operation
}

func parameter(name, in, kind string) spec.Parameter {
	return spec.Parameter{ParamProps: spec.ParamProps{Name: name, In: in, Required: in == "path"}, SimpleSchema: spec.SimpleSchema{Type: kind}}
}

// operationID gives names such as patchAppsV1NamespacedDeploymentScale.
func operationID(form *registry.Form, verb string, inNamespace bool) string {
	resource := form.Resource
	words := strings.FieldsFunc(strings.TrimSuffix(resource.GVK.Group, ".k8s.io"), func(r rune) bool { return r == '.' || r == '-' })
	if len(words) == 0 {
		words = []string{"core"}
	}
	words = append(words, resource.GVK.Version)
	if inNamespace {
		words = append(words, "namespaced")
	}
	words = append(words, resource.GVK.Kind, form.Name)
	if resource.Namespaced && !inNamespace {
		words = append(words, "forAllNamespaces")
	}
	var id strings.Builder
	id.WriteString(verbNames[verb].word)
	for _, word := range words {
		if word != "" {
			id.WriteString(strings.ToUpper(word[:1]) + word[1:])
		}
	}
	return id.String()
}
