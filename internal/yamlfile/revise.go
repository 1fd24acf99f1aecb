package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"

	"gopkg.in/yaml.v3"
)

// Revise returns the text with these values in it, where an empty one removes its
// key. Comments stay, and so does each byte if nothing differs.
func Revise(text []byte, values map[string]string) ([]byte, error) {
	document, err := onlyDocument(text)
	if err != nil {
		return nil, err
	}
	var revised bytes.Buffer
	if document == nil {
		document = &yaml.Node{Kind: yaml.DocumentNode, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
		for line := range bytes.Lines(text) {
			if bytes.HasPrefix(line, []byte("#")) {
				fmt.Fprintf(&revised, "%s\n", bytes.TrimSpace(line))
			}
		}
	}
	root, changed := document.Content[0], false
	for _, key := range slices.Sorted(maps.Keys(values)) {
		changed = revise(root, key, values[key]) || changed
	}
	if !changed {
		return text, nil
	}
	root.Style = 0 // an empty mapping was written as {}
	encoder := yaml.NewEncoder(&revised)
	encoder.SetIndent(2)
	err = errors.Join(encoder.Encode(document), encoder.Close())
	return revised.Bytes(), err
}

func revise(mapping *yaml.Node, key, value string) (changed bool) {
	scalar := func(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: text} }
	for i := 0; i < len(mapping.Content); i += 2 {
		switch old := mapping.Content[i+1]; {
		case mapping.Content[i].Value != key:
			continue
		case value == "":
			mapping.Content = slices.Delete(mapping.Content, i, i+2)
		case old.Kind == yaml.ScalarNode && old.Value == value:
			return false
		default:
			mapping.Content[i+1] = scalar(value)
			mapping.Content[i+1].LineComment = old.LineComment
		}
		return true
	}
	if value != "" {
		mapping.Content = append(mapping.Content, scalar(key), scalar(value))
	}
	return value != ""
}
