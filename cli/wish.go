//go:build linux

package cli

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/urfave/cli/v2"

	"skiff/agent"
	"skiff/internal/joining"
	"skiff/internal/ranges"
	"skiff/internal/yamlfile"
	"skiff/master"
	"skiff/provision/install"
	"skiff/provision/provider"
	"skiff/units"
)

// installable are the daemons' settings that skiff install and skiff join take.
func installable(withMaster bool) []setting {
	settings := append(agentSettings(&agent.Config{}), new(daemon).settings()...)
	if withMaster {
		// A name that both daemons have is one flag, for both.
		own := masterSettings(&master.Config{})
		settings = append(own, slices.DeleteFunc(settings, func(s setting) bool {
			return slices.ContainsFunc(own, func(other setting) bool { return other.name == s.name })
		})...)
	}
	return slices.DeleteFunc(settings, func(s setting) bool { return slices.Contains([]string{"data-dir", "kubeconfig", "ready-file"}, s.name) })
}

func readWish(c *cli.Context, withMaster bool) (wish install.Wish, err error) {
	if c.Bool("order") {
		if err := json.NewDecoder(os.Stdin).Decode(&wish.Order); err != nil {
			return wish, fmt.Errorf("read the order of skiff up: %w", err)
		}
	}
	if wish.JoinToken, err = readToken(c, wish.Token); err != nil {
		return wish, err
	}
	if wish, err = readSettings(c, withMaster, wish); err != nil || !withMaster {
		return wish, err
	}
	return wish, wish.Master.CheckAddresses()
}

func readToken(c *cli.Context, ordered string) (*joining.Token, error) {
	text, path := cmp.Or(ordered, c.String("token")), c.String("token-file")
	if path != "" {
		file := os.Stdin
		if path != "-" {
			var err error
			if file, err = os.Open(path); err != nil {
				return nil, err
			}
			defer func() { _ = file.Close() }()
		}
		content, err := io.ReadAll(io.LimitReader(file, 1024))
		if err != nil {
			return nil, err
		}
		text = string(content)
	} else if text == "" && !c.IsSet("token") {
		return nil, nil
	}
	token, err := joining.ParseToken(text)
	return &token, err
}

// readSettings lays the command line over the saved settings.
func readSettings(c *cli.Context, withMaster bool, wish install.Wish) (_ install.Wish, err error) {
	given := map[string]string{}
	for _, s := range installable(withMaster) {
		if _, text := s.given(c); text != "" || c.IsSet(s.name) {
			// A unit has no working directory to count from.
			if given[s.name] = text; text != "" && (strings.Contains(s.usage, "`FILE`") || strings.Contains(s.usage, "`DIR`")) {
				given[s.name], _ = filepath.Abs(text)
			}
		}
	}
	maps.Copy(given, wish.MasterSettings)
	maps.Copy(given, wish.AgentSettings)
	replace := c.Bool("replace-settings")
	if withMaster {
		wish.Master = &master.Config{RuntimeConfig: map[string]bool{}}
		if wish.MasterFile, err = revised(units.MasterSettings, masterSettings(wish.Master), given, replace); err != nil {
			return wish, err
		}
		wish.Master.PodRange, wish.Master.ServiceRange = ranges.Complete(wish.Master.PodRange, wish.Master.ServiceRange)
	}
	var saved agent.Config
	if _, err := revised(units.AgentSettings, agentSettings(&saved), given, replace); err != nil {
		return wish, err
	}
	// The name is saved, since it has to outlast a change of the host name.
	if hostName, _ := os.Hostname(); saved.NodeName == "" {
		given["node-name"] = cmp.Or(install.NodeName(), strings.ToLower(hostName))
	}
	if withMaster && !saved.NodeAddress.IsValid() && wish.Master.AdvertiseAddress.IsValid() {
		given["node-address"] = wish.Master.AdvertiseAddress.String()
	}
	if len(wish.Mirrors) > 0 {
		given["registries"] = provider.MirrorsFile
	} else if wish.Owner != "" && saved.Registries == provider.MirrorsFile {
		given["registries"] = ""
	}
	wish.AgentFile, err = revised(units.AgentSettings, agentSettings(&wish.Agent), given, replace)
	return wish, err
}

// revised returns a daemon's file with those of the values that are its own, and applies it.
func revised(path string, settings []setting, values map[string]string, replace bool) ([]byte, error) {
	settings = append(settings, new(daemon).settings()...)
	text, err := os.ReadFile(path)
	if replace || errors.Is(err, fs.ErrNotExist) {
		text, err = nil, nil
	}
	if err != nil {
		return nil, err
	}
	own := map[string]string{}
	for _, s := range settings {
		if value, found := values[s.name]; found {
			own[s.name] = value
		}
	}
	if text, err = yamlfile.Revise(text, own); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return text, applyFrom(settings, func(s setting) (string, string) { return "--" + s.name, own[s.name] }, func(setters yamlfile.Setters) error {
		if err := yamlfile.Parse(text, setters); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		return nil
	})
}
