package codec

import (
	"bytes"
	"encoding/json"
	"errors"

	"gopkg.in/yaml.v3"
)

const maxAliasGrowth = 3 << 20

// checkAliases bounds the bytes that aliases add to a document. The decoder
// counts only nodes, and so would let a long string be repeated without limit.
func checkAliases(text []byte) error {
	if !bytes.ContainsRune(text, '&') || !bytes.ContainsRune(text, '*') || json.Valid(text) {
		return nil
	}
	var document yaml.Node
	if err := yaml.Unmarshal(text, &document); err != nil {
		return err
	}
	sizes, growth := map[*yaml.Node]int{}, 0
	var measure func(node *yaml.Node) int
	measure = func(node *yaml.Node) int {
		if node.Kind == yaml.AliasNode {
			growth += sizes[node.Alias]
			return sizes[node.Alias]
		}
		size := 1 + len(node.Value)
		for _, child := range node.Content {
			size = min(size+measure(child), maxAliasGrowth+1)
		}
		if node.Anchor != "" {
			sizes[node] = size
		}
		return size
	}
	if measure(&document); growth > maxAliasGrowth {
		return errors.New("the document's aliases add more than 3 MiB to it")
	}
	return nil
}
