// Package yamlfile reads Skiff's own configuration files: one YAML mapping of
// known keys to values.
package yamlfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"
)

const largest = 1 << 20

// Setters has, for each key, the function that takes its value.
type Setters map[string]func(value *yaml.Node) error

// Read calls the setter of each key that the file has.
func Read(path string, setters Setters) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	text, err := io.ReadAll(io.LimitReader(file, largest+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return err
	}
	if len(text) > largest {
		return fmt.Errorf("%s is larger than 1 MiB, the limit for a configuration file", path)
	}
	if err := Parse(text, setters); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// Parse is Read for text that is at hand.
func Parse(text []byte, setters Setters) error {
	decoder, seen := yaml.NewDecoder(bytes.NewReader(text)), false
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		switch root := document.Content[0]; {
		case root.ShortTag() == "!!null":
		case root.Kind != yaml.MappingNode:
			return fmt.Errorf("line %d: expected lines of the form key: value", root.Line)
		case seen:
			return fmt.Errorf("line %d: a second document; the file may have only one", root.Line)
		default:
			if err := set(root, setters); err != nil {
				return err
			}
			seen = true
		}
	}
}

func set(mapping *yaml.Node, setters Setters) error {
	var values map[string]yaml.Node
	if err := mapping.Decode(&values); err != nil {
		return err
	}
	for _, key := range slices.Sorted(maps.Keys(values)) {
		value := values[key]
		setter, known := setters[key]
		if !known {
			return fmt.Errorf("line %d: unknown key %q; the keys are %s", value.Line, key, strings.Join(slices.Sorted(maps.Keys(setters)), ", "))
		}
		if err := setter(&value); err != nil && strings.HasPrefix(err.Error(), "line ") {
			return err // from a key within, which names its own line
		} else if err != nil {
			return fmt.Errorf("line %d: %s: %w", value.Line, key, err)
		}
	}
	return nil
}

// Text makes a setter for a key that takes one value, which it gets as
// written. A missing value is empty.
func Text(set func(string) error) func(*yaml.Node) error {
	return func(value *yaml.Node) error {
		var text string
		if value.Decode(&text) != nil {
			return errors.New("expected a single value")
		}
		return set(text)
	}
}

// Mapping makes a setter for a key that has keys of its own.
func Mapping(setters Setters) func(*yaml.Node) error {
	return func(value *yaml.Node) error {
		if value.Decode(&map[string]yaml.Node{}) != nil {
			return errors.New("expected lines of the form key: value, with each key once")
		}
		return set(value, setters)
	}
}
