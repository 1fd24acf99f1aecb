package main

import (
	"bytes"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"

	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

// samples holds valid objects of every kind, from which the others are generated.
//
//go:embed samples
var samples embed.FS

const defaultNamespace = "differential"

type manifest struct {
	object
	// label tells the manifest from all others.
	label    string
	isSample bool
	resource *resource
	// fields are a sample's share of the fields of its kind.
	fields []site
}

func (m *manifest) kind() string      { return find[string](m.object, "kind") }
func (m *manifest) namespace() string { return find[string](m.object, "metadata", "namespace") }

func loadManifests(folder fs.FS, areSamples bool) (manifests []*manifest, err error) {
	err = fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(name)) {
			return err
		}
		text, err := fs.ReadFile(folder, name)
		if err != nil {
			return err
		}
		objects, err := decodeAll(bytes.TrimPrefix(text, []byte("\ufeff")))
		if err != nil {
			return fmt.Errorf("read %s: %w", name, err)
		}
		for i, obj := range objects {
			m := &manifest{object: obj, isSample: areSamples}
			m.label = fmt.Sprintf("%s#%d %s", name, i+1, m.kind())
			if areSamples {
				m.label = find[string](obj, "apiVersion") + " " + m.kind() + " " + find[string](obj, "metadata", "name")
			}
			manifests = append(manifests, m)
		}
		return nil
	})
	return manifests, err
}

// decodeAll unpacks lists, and leaves out the documents that are not API objects.
func decodeAll(text []byte) (objects []object, err error) {
	for decoder := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096); ; {
		var raw json.RawMessage
		var document any
		if err := decoder.Decode(&raw); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if len(raw) == 0 {
			continue
		}
		if err := kjson.Unmarshal(raw, &document); err != nil {
			return nil, err
		}
		items := []any{document}
		if strings.HasSuffix(find[string](document, "kind"), "List") && find[any](document, "items") != nil {
			items = find[[]any](document, "items")
		}
		for _, item := range items {
			if find[string](item, "kind") != "" && find[string](item, "apiVersion") != "" {
				objects = append(objects, item.(object))
			}
		}
	}
}
