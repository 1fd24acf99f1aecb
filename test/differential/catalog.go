package main

import (
	"context"
	"net/url"
	"slices"
	"strings"
)

// resource is a kind as a server's discovery and OpenAPI describe it.
type resource struct {
	prefix, plural string
	namespaced     bool
	verbs          []any
	// subresources are those that are written with the whole object, and scale.
	subresources []string
	schema       schema
}

func (r *resource) can(verb string) bool { return slices.Contains(r.verbs, any(verb)) }

func (r *resource) collection(namespace string) string {
	if r.namespaced {
		return r.prefix + "/namespaces/" + namespace + "/" + r.plural
	}
	return r.prefix + "/" + r.plural
}

func (r *resource) item(obj object) string {
	return r.collection(find[string](obj, "metadata", "namespace")) + "/" + url.PathEscape(find[string](obj, "metadata", "name"))
}

func prefixOf(groupVersion string) string {
	if strings.Contains(groupVersion, "/") {
		return "/apis/" + groupVersion
	}
	return "/api/" + groupVersion
}

// catalog holds what a server serves, by group version and then kind.
type catalog map[string]map[string]*resource

// lookup returns nil for a kind that the server does not have.
func (c catalog) lookup(ctx context.Context, s *server, groupVersion, kind string) (*resource, error) {
	if c[groupVersion][kind] != nil {
		return c[groupVersion][kind], nil
	}
	prefix := prefixOf(groupVersion)
	discovery, err := s.get(ctx, prefix)
	if err != nil || !discovery.ok() {
		return nil, err
	}
	document, err := s.get(ctx, "/openapi/v3"+prefix)
	if err != nil {
		return nil, err
	}
	definitions, kinds := find[object](document.body, "components", "schemas"), map[string]*resource{}
	entries := find[[]any](discovery.body, "resources")
	for _, entry := range entries {
		name, kind := find[string](entry, "name"), find[string](entry, "kind")
		if strings.Contains(name, "/") {
			continue
		}
		r := &resource{
			prefix: prefix, plural: name, namespaced: find[bool](entry, "namespaced"), verbs: find[[]any](entry, "verbs"),
			schema: schemaOf(definitions, groupVersion, kind),
		}
		for _, other := range entries {
			subresource, below := strings.CutPrefix(find[string](other, "name"), name+"/")
			if below && (find[string](other, "kind") == kind || subresource == "scale") && slices.Contains(find[[]any](other, "verbs"), "update") {
				r.subresources = append(r.subresources, subresource)
			}
		}
		slices.Sort(r.subresources)
		kinds[kind] = r
	}
	c[groupVersion] = kinds
	return kinds[kind], nil
}

// schema is one node of an OpenAPI document. The zero value describes nothing.
type schema struct {
	definitions object
	node        object
	// name is the definition's, if the node is one.
	name string
}

func schemaOf(definitions object, groupVersion, kind string) schema {
	for name, node := range definitions {
		for _, gvk := range find[[]any](node, "x-kubernetes-group-version-kind") {
			if find[string](gvk, "kind") == kind && strings.TrimPrefix(find[string](gvk, "group")+"/"+find[string](gvk, "version"), "/") == groupVersion {
				return schema{definitions, node.(object), name}
			}
		}
	}
	return schema{}
}

func (s schema) below(steps ...any) schema {
	node := find[object](s.node, steps...)
	if ref := find[string](node, "$ref") + find[string](node, "allOf", 0, "$ref"); ref != "" {
		name := strings.TrimPrefix(ref, "#/components/schemas/")
		return schema{s.definitions, find[object](s.definitions, name), name}
	}
	return schema{s.definitions, node, ""}
}

func (s schema) properties() object { return find[object](s.node, "properties") }

func (s schema) is(typeName string) bool { return strings.HasSuffix(s.name, "."+typeName) }

// prune removes the fields that the schema does not know.
func (s schema) prune(value any) {
	for _, item := range find[[]any](value) {
		s.below("items").prune(item)
	}
	known, fields := s.properties(), find[object](value)
	if known == nil || find[bool](s.node, "x-kubernetes-preserve-unknown-fields") {
		return
	}
	for name, field := range fields {
		if known[name] == nil {
			delete(fields, name)
		} else {
			s.below("properties", name).prune(field)
		}
	}
}
