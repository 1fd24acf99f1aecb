package apiserver

import (
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/validation"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
	"skiff/master/registry"
)

func (s *Server) serveResource(x *exchange) error {
	call, err := s.route(x)
	if err != nil {
		return err
	}
	x.AddWarning("", call.Resource.Deprecation)
	if call.Stream {
		return s.serveStream(x, call)
	}
	verb := x.info.Verb
	metadata := asMetadata
	if verb == "list" || verb == "deletecollection" {
		metadata = asMetadataList
	}
	offered := []string{metadata, asTable}
	if call.Act != nil {
		offered = offered[:1] // what is not stored has no columns
	}
	if err := x.negotiate(offered...); err != nil {
		return err
	}
	switch verb {
	case "get":
		return s.get(x, call)
	case "list":
		return s.list(x, call)
	case "watch":
		return s.watch(x, call)
	case "create":
		return s.create(x, call)
	case "update":
		return s.update(x, call)
	case "patch":
		return s.patch(x, call)
	case "delete":
		return s.delete(x, call)
	default:
		return s.deleteCollection(x, call)
	}
}

// route finds the form that the path names, and checks that it takes the verb there.
func (s *Server) route(x *exchange) (*registry.Call, error) {
	info := x.info
	resource := s.Registry.Catalog().Find(schema.GroupVersionResource{Group: info.APIGroup, Version: info.APIVersion, Resource: info.Resource})
	if resource == nil {
		return nil, errNoSuchPath
	}
	call := &registry.Call{Form: resource.Form(info.Subresource), Namespace: info.Namespace, User: x.user}
	if len(info.Parts) > 1 {
		call.Object = info.Parts[1]
	}
	// For authorization a namespace is inside itself, and never inside another.
	if resource.Kind == kinds.Namespaces.Kind && call.Namespace == call.Object {
		call.Namespace = ""
	}
	misplaced := resource.Namespaced && call.Namespace == "" && call.Object != "" || !resource.Namespaced && call.Namespace != ""
	if call.Form == nil || misplaced || len(info.Parts) > 3 && info.Subresource != "proxy" {
		return nil, errNoSuchPath
	}
	x.form = call.Form
	allowed := slices.Contains(call.Verbs, info.Verb)
	switch info.Verb {
	case "get", "list", "watch":
		allowed = allowed && (x.r.Method == http.MethodGet || call.Name == "proxy")
	case "create":
		allowed = allowed && (call.Object == "") == (call.Name == "") && resource.Namespaced == (call.Namespace != "")
	case "update", "patch":
		allowed = allowed && call.Object != ""
	case "deletecollection":
		allowed = allowed && resource.Namespaced == (call.Namespace != "")
	case "":
		allowed = call.Name == "proxy" && x.r.Method == http.MethodOptions
	}
	if !allowed {
		return nil, apierrors.NewGenericServerResponse(http.StatusMethodNotAllowed, "", schema.GroupResource{}, "", "", 0, false)
	}
	if faults := content.IsPathSegmentName(call.Object); len(faults) > 0 {
		return nil, apierrors.NewBadRequest(fmt.Sprintf("Name parameter invalid: %q: %s", call.Object, faults[0]))
	}
	call.MayCreate = func() error { return s.authorize(x, "create") }
	return call, nil
}

func (s *Server) get(x *exchange, call *registry.Call) error {
	obj, err := s.Registry.Get(x.ctx, call, x.query().Get("resourceVersion"))
	if err != nil {
		return err
	}
	return x.answer(http.StatusOK, obj)
}

func (s *Server) list(x *exchange, call *registry.Call) error {
	options, err := x.listOptions(call)
	if err != nil {
		return err
	}
	page, err := s.Registry.List(x.ctx, call, options)
	if err != nil {
		return err
	}
	return x.answerList(page)
}

func (x *exchange) object(call *registry.Call) (kinds.Object, error) {
	format, err := mediaType(x, formats(call.Form)...)
	if err != nil {
		return nil, err
	}
	data, err := x.body()
	if err != nil {
		return nil, err
	}
	defer x.reached(decoded)
	return call.Decode(x.ctx, format, data, call.Validation)
}

func (s *Server) create(x *exchange, call *registry.Call) error {
	options := &metav1.CreateOptions{}
	options.DryRun, options.FieldManager, options.FieldValidation = x.writeOptions(call, options, "CreateOptions")
	if err := invalidOptions(options, validation.ValidateCreateOptions(options)); err != nil {
		return err
	}
	obj, err := x.object(call)
	if err != nil {
		return err
	}
	created, err := s.Registry.Create(x.ctx, call, obj)
	if err != nil {
		return err
	}
	return x.answer(http.StatusCreated, created)
}

func (s *Server) update(x *exchange, call *registry.Call) error {
	options := &metav1.UpdateOptions{}
	options.DryRun, options.FieldManager, options.FieldValidation = x.writeOptions(call, options, "UpdateOptions")
	if err := invalidOptions(options, validation.ValidateUpdateOptions(options)); err != nil {
		return err
	}
	obj, err := x.object(call)
	if err != nil {
		return err
	}
	return x.answerChange(s.Registry.Update(x.ctx, call, obj))
}

func (s *Server) patch(x *exchange, call *registry.Call) error {
	patchType, err := mediaType(x, call.PatchTypes()...)
	if err != nil {
		return err
	}
	options := &metav1.PatchOptions{Force: x.flag("force")}
	options.DryRun, options.FieldManager, options.FieldValidation = x.writeOptions(call, options, "PatchOptions")
	if err := invalidOptions(options, validation.ValidatePatchOptions(options, patchType)); err != nil {
		return err
	}
	data, err := x.body()
	if err != nil {
		return err
	}
	x.reached(decoded)
	return x.answerChange(s.Registry.Patch(x.ctx, call, registry.Patch{Type: patchType, Data: data, Force: ptr.Deref(options.Force, false)}))
}

func (x *exchange) answerChange(result registry.Result, err error) error {
	switch {
	case err != nil:
		return err
	case result.Created:
		return x.answer(http.StatusCreated, result.Object)
	}
	return x.answer(http.StatusOK, result.Object)
}

// deleteOptions asks a further right for deleting an unreadable object, which skips admission and finalizers.
func (s *Server) deleteOptions(x *exchange, call *registry.Call) (*metav1.DeleteOptions, error) {
	options, err := x.deleteOptions(call)
	if err == nil && ptr.Deref(options.IgnoreStoreReadErrorWithClusterBreakingPotential, false) {
		err = s.authorize(x, "unsafe-delete-ignore-read-errors")
	}
	return options, err
}

func (s *Server) delete(x *exchange, call *registry.Call) error {
	options, err := s.deleteOptions(x, call)
	if err != nil {
		return err
	}
	deletion, err := s.Registry.Delete(x.ctx, call, options)
	switch {
	case err != nil:
		return err
	case !deletion.Gone && !ptr.Deref(options.OrphanDependents, true): //nolint:staticcheck // old clients still send it
		return x.answer(http.StatusAccepted, deletion.Object)
	case deletion.Object != nil && (!deletion.Gone || call.Resource.ReturnDeleted):
		return x.answer(http.StatusOK, deletion.Object)
	}
	resource := call.Resource.GroupResource()
	details := &metav1.StatusDetails{Name: call.Object, Group: resource.Group, Kind: resource.Resource}
	if deletion.Object != nil {
		details.UID = deletion.Object.GetUID()
	}
	return x.answer(http.StatusOK, &metav1.Status{Status: metav1.StatusSuccess, Details: details})
}

func (s *Server) deleteCollection(x *exchange, call *registry.Call) error {
	which, err := x.listOptions(call)
	if err != nil {
		return err
	}
	options, err := s.deleteOptions(x, call)
	if err != nil {
		return err
	}
	page, err := s.Registry.DeleteCollection(x.ctx, call, which, options)
	if err != nil {
		return err
	}
	return x.answerList(page)
}
