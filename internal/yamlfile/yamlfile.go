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
	document, err := onlyDocument(text)
	if document == nil {
		return err
	}
	return set(document.Content[0], setters)
}

// onlyDocument returns the one that is not empty, or nil.
func onlyDocument(text []byte) (found *yaml.Node, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil && bytes.Contains(text, []byte("\n\t")) {
			return nil, fmt.Errorf("%w; indent with spaces, not tabs", err)
		} else if err != nil {
			return nil, err
		}
		switch root := document.Content[0]; {
		case root.ShortTag() == "!!null":
		case root.Kind != yaml.MappingNode:
			return nil, fmt.Errorf("line %d: expected lines of the form key: value", root.Line)
		case found != nil:
			return nil, fmt.Errorf("line %d: a second document; the file may have only one", root.Line)
		default:
			found = &document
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
		line := lineOf(mapping, key, value.Line)
		setter, known := setters[key]
		if !known {
			return fmt.Errorf("line %d: unknown key %q; the keys are %s", line, key, strings.Join(slices.Sorted(maps.Keys(setters)), ", "))
		}
		if err := setter(&value); err != nil {
			return located(line, key+": ", err)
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

// Parsed makes a setter from a parser.
func Parsed[T any](into *T, parse func(string) (T, error)) func(*yaml.Node) error {
	return Text(func(text string) (err error) {
		*into, err = parse(text)
		return err
	})
}

// List makes a setter for a key that takes a list, or its one item.
func List(add func(item *yaml.Node) error) func(*yaml.Node) error {
	return func(value *yaml.Node) error {
		var items []yaml.Node
		if value.Decode(&items) != nil {
			items = []yaml.Node{*value}
		}
		for _, item := range items {
			if err := add(&item); err != nil {
				return located(item.Line, "", err)
			}
		}
		return nil
	}
}

// Appended is List for single values.
func Appended[T any](into *[]T, parse func(string) (T, error)) func(*yaml.Node) error {
	return List(Text(func(text string) error {
		item, err := parse(text)
		*into = append(*into, item)
		return err
	}))
}

// Pairs makes a setter for a key whose own keys are the writer's choice.
func Pairs[T any](into *map[string]T, read func(key string, value *yaml.Node) (T, error)) func(*yaml.Node) error {
	return func(mapping *yaml.Node) error {
		var values map[string]yaml.Node
		if mapping.Decode(&values) != nil {
			return errors.New("expected lines of the form key: value, with each key once")
		}
		for _, key := range slices.Sorted(maps.Keys(values)) {
			value := values[key]
			item, err := read(key, &value)
			if err != nil {
				return located(value.Line, key+": ", err)
			}
			if *into == nil {
				*into = map[string]T{}
			}
			(*into)[key] = item
		}
		return nil
	}
}

// located adds a place to an error, unless it comes from within and names its own line.
func located(line int, prefix string, err error) error {
	if strings.HasPrefix(err.Error(), "line ") {
		return err
	}
	return fmt.Errorf("line %d: %s%w", line, prefix, err)
}

// lineOf finds a key, whose value may begin on a later line.
func lineOf(mapping *yaml.Node, key string, otherwise int) int {
	for i := 0; i < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i].Line
		}
	}
	return otherwise
}
