// Package openapi describes what is served, in OpenAPI 2 and 3.
//
// Start at [Documents.Serve]. A document is built when it is first asked for,
// and dropped soon after, since clients keep their own copies.
package openapi

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/kube-openapi/pkg/handler"
	"k8s.io/kube-openapi/pkg/handler3"

	"skiff/internal/version"
	"skiff/master/registry"
)

const (
	v3Root  = "/openapi/v3"
	keptFor = 2 * time.Minute

	jsonType       = "application/json"
	v2ProtobufType = "application/com.github.proto-openapi.spec.v2.v1.0+protobuf"
	v3ProtobufType = "application/com.github.proto-openapi.spec.v3.v1.0+protobuf"
)

// Documents serves everything below /openapi.
type Documents struct {
	Registry *registry.Registry
	// Elsewhere lists the group versions whose documents other servers have.
	Elsewhere func() []schema.GroupVersion

	built sync.Map // name to func() ([]byte, error)
}

// Serve answers the request, or returns why not.
func (d *Documents) Serve(w http.ResponseWriter, r *http.Request) error {
	all := d.Registry.Catalog().Resources
	if r.URL.Path == "/openapi/v2" {
		return d.send(w, r, all, buildV2, v2ProtobufType, handler.ToProtoBinary)
	}
	byPath := map[string][]*registry.Resource{}
	for _, resource := range all {
		path := v3Root + rootOf(resource.Resource.GroupVersion())
		byPath[path] = append(byPath[path], resource)
	}
	if strings.TrimSuffix(r.URL.Path, "/") == v3Root {
		return d.sendIndex(w, byPath)
	}
	if resources := byPath[r.URL.Path]; resources != nil {
		return d.send(w, r, resources, buildV3, v3ProtobufType, handler3.ToV3ProtoBinary)
	}
	return apierrors.NewGenericServerResponse(http.StatusNotFound, "", schema.GroupResource{}, "", "", 0, false)
}

func (d *Documents) sendIndex(w http.ResponseWriter, byPath map[string][]*registry.Resource) error {
	index := handler3.OpenAPIV3Discovery{Paths: map[string]handler3.OpenAPIV3DiscoveryGroupVersion{}}
	for path, resources := range byPath {
		index.Paths[strings.TrimPrefix(path, v3Root+"/")] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: path + "?hash=" + fingerprint(resources)}
	}
	for _, name := range d.Elsewhere() {
		index.Paths[rootOf(name)[1:]] = handler3.OpenAPIV3DiscoveryGroupVersion{ServerRelativeURL: v3Root + rootOf(name)}
	}
	w.Header().Set("Content-Type", jsonType)
	return json.NewEncoder(w).Encode(index)
}

// fingerprint stands for a document's content without building it.
func fingerprint(resources []*registry.Resource) string {
	parts := []string{version.Release, version.Commit()}
	for _, resource := range resources {
		if parts = append(parts, resource.Resource.String()); resource.Custom != nil {
			parts = append(parts, resource.Custom.Fingerprint())
		}
	}
	return fmt.Sprintf("%X", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}

func (d *Documents) send(w http.ResponseWriter, r *http.Request, resources []*registry.Resource,
	build func([]*registry.Resource) ([]byte, error), protobufType string, toProtobuf func([]byte) ([]byte, error),
) error {
	hash, contentType := fingerprint(resources), jsonType
	produce := func() ([]byte, error) { return build(resources) }
	if strings.HasPrefix(r.Header.Get("Accept"), "application/com.github.proto-openapi") {
		contentType = protobufType
		produce = func() ([]byte, error) {
			text, err := build(resources)
			if err != nil {
				return nil, err
			}
			return toProtobuf(text)
		}
	}
	name := hash + contentType
	once, known := d.built.LoadOrStore(name, sync.OnceValues(produce))
	if !known {
		time.AfterFunc(keptFor, func() { d.built.Delete(name) })
	}
	document, err := once.(func() ([]byte, error))()
	if err != nil {
		return err
	}
	header := w.Header()
	header.Set("Content-Type", contentType)
	header.Set("Vary", "Accept")
	header.Set("ETag", `"`+hash+`"`)
	if r.URL.Query().Get("hash") == hash {
		header.Set("Cache-Control", "public, immutable, max-age=31536000")
	}
	http.ServeContent(w, r, "", time.Time{}, bytes.NewReader(document))
	return nil
}

func rootOf(name schema.GroupVersion) string {
	if name.Group == "" {
		return "/api/" + name.Version
	}
	return "/apis/" + name.String()
}
