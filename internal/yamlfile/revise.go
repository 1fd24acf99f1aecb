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
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return nil, err
	}
	if len(document.Content) == 0 || document.Content[0].ShortTag() == "!!null" {
		document = yaml.Node{Kind: yaml.DocumentNode, HeadComment: document.HeadComment, Content: []*yaml.Node{{Kind: yaml.MappingNode}}}
	}
	root, changed := document.Content[0], false
	if root.Kind != yaml.MappingNode {
		return nil, fmt.Errorf("line %d: expected lines of the form key: value", root.Line)
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		changed = revise(root, key, values[key]) || changed
	}
	if !changed {
		return text, nil
	}
	root.Style = 0 // an empty mapping was written as {}
	var revised bytes.Buffer
	encoder := yaml.NewEncoder(&revised)
	encoder.SetIndent(2)
	err := errors.Join(encoder.Encode(&document), encoder.Close())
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
