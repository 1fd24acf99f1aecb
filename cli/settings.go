//go:build linux

package cli

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"
	"gopkg.in/yaml.v3"

	"skiff/internal/yamlfile"
)

// setting is one name in three places: --some-name, SKIFF_SOME_NAME, and the key
// some-name in the file that --config names. The first that is given counts.
type setting struct {
	name, usage string
	// fallback is used when no place gives a value, and shown only describes one.
	fallback, shown string
	// many allows several values: repeated, separated by commas, or a YAML list or mapping.
	many bool
	set  func(string) error
}

func variableFor(name string) string {
	return "SKIFF_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_"))
}

func settingFlags(settings []setting) []cli.Flag {
	return append([]cli.Flag{&cli.StringFlag{Name: "config", Usage: "read settings from the YAML `FILE`", EnvVars: []string{variableFor("config")}}}, flagsFor(settings)...)
}

func flagsFor(settings []setting) (flags []cli.Flag) {
	for _, s := range settings {
		usage, shown := fmt.Sprintf("%s [$%s]", s.usage, variableFor(s.name)), s.fallback+s.shown
		if s.many {
			flags = append(flags, &cli.StringSliceFlag{Name: s.name, Usage: usage})
		} else {
			flags = append(flags, &cli.StringFlag{Name: s.name, Usage: usage, DefaultText: shown})
		}
	}
	return flags
}

// given is the setting's flag, or else its variable.
func (s setting) given(c *cli.Context) (source, text string) {
	switch {
	case c.IsSet(s.name) && s.many:
		return "--" + s.name, strings.Join(c.StringSlice(s.name), ",")
	case c.IsSet(s.name):
		return "--" + s.name, c.String(s.name)
	}
	return variableFor(s.name), os.Getenv(variableFor(s.name))
}

func applySettings(c *cli.Context, settings []setting) error {
	return applyFrom(settings, func(s setting) (string, string) { return s.given(c) }, func(setters yamlfile.Setters) error {
		if path := c.String("config"); path != "" {
			return yamlfile.Read(path, setters)
		}
		return nil
	})
}

func applyFrom(settings []setting, given func(setting) (source, text string), readFile func(yamlfile.Setters) error) error {
	done, setters := map[string]bool{}, yamlfile.Setters{}
	for _, s := range settings {
		source, text := given(s)
		done[s.name] = text != ""
		if err := s.take(text); err != nil {
			return fmt.Errorf("%s: %w", source, err)
		}
		setters[s.name] = func(value *yaml.Node) error {
			text, err := s.textOf(value)
			if err != nil || done[s.name] {
				return err
			}
			done[s.name] = text != ""
			return s.take(text)
		}
	}
	if err := readFile(setters); err != nil {
		return err
	}
	var err error
	for _, s := range settings {
		if !done[s.name] {
			err = errors.Join(err, s.take(s.fallback))
		}
	}
	return err
}

func (s setting) take(text string) error {
	if text == "" {
		return nil
	}
	if !s.many {
		return s.set(text)
	}
	for item := range strings.SplitSeq(text, ",") {
		if item = strings.TrimSpace(item); item != "" {
			if err := s.set(item); err != nil {
				return err
			}
		}
	}
	return nil
}

// textOf spells a YAML value as it would be in a variable.
func (s setting) textOf(value *yaml.Node) (text string, err error) {
	var items []string
	var pairs map[string]string
	switch {
	case s.many && value.Decode(&items) == nil:
	case s.many && value.Decode(&pairs) == nil:
		items = nil
		for _, key := range slices.Sorted(maps.Keys(pairs)) {
			items = append(items, key+"="+pairs[key])
		}
	default:
		err = yamlfile.Text(func(single string) error { items = []string{single}; return nil })(value)
	}
	return strings.Join(items, ","), err
}

// parsed makes a setting's set from a parser.
func parsed[T any](into *T, parse func(string) (T, error)) func(string) error {
	return func(text string) (err error) {
		*into, err = parse(text)
		return err
	}
}

func verbatim(into *string) func(string) error {
	return func(text string) error { *into = text; return nil }
}
