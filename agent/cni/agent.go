package cni

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"

	"skiff/agent/mounts"
	"skiff/internal/ranges"
)

// configName sorts first, since a runtime uses the first file that it finds.
const configName = "00-skiff.conflist"

// Dirs are where a runtime looks for plugins and for their configuration.
type Dirs struct{ Programs, Config string }

// UsualDirs hold unless a runtime or a setting says otherwise.
var UsualDirs = Dirs{Programs: "/opt/cni/bin", Config: "/etc/cni/net.d"}

// Install has the runtime call the agent that serves on socket. It is safe to repeat.
func Install(dirs Dirs, socket string) error {
	self, err := os.Executable()
	if err != nil {
		return err
	}
	config, err := json.MarshalIndent(struct {
		Version      string     `json:"cniVersion"`
		Name         string     `json:"name"`
		DisableCheck bool       `json:"disableCheck"`
		Plugins      []settings `json:"plugins"`
	}{cniVersion, "skiff", true, []settings{{pluginName, socket}}}, "", "  ")
	if err == nil {
		err = replace(dirs.Programs, pluginName, func(path string) error { return os.Symlink(self, path) })
	}
	if err == nil {
		err = replace(dirs.Config, configName, func(path string) error { return os.WriteFile(path, config, 0o644) })
	}
	if err != nil {
		return fmt.Errorf("install the CNI plugin: %w", err)
	}
	return nil
}

// replace never shows the runtime, which watches these folders, half a file.
func replace(dir, name string, create func(path string) error) error {
	draft := filepath.Join(dir, "."+name+".new")
	if err := errors.Join(os.MkdirAll(dir, 0o755), mounts.Remove(draft)); err != nil {
		return err
	}
	if err := create(draft); err != nil {
		return err
	}
	return os.Rename(draft, filepath.Join(dir, name))
}

// Uninstall undoes Install.
func Uninstall(dirs Dirs) error {
	return errors.Join(mounts.Remove(filepath.Join(dirs.Config, configName)), mounts.Remove(filepath.Join(dirs.Programs, pluginName)))
}

// Serve answers the plugin until the listener fails. attach connects the network
// namespace at a path, and returns the pod's addresses.
func Serve(listener net.Listener, attach func(podUID, namespace string) (ranges.Addresses, error)) error {
	for {
		plugin, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer func() { _ = plugin.Close() }()
			var asked request
			var reply answer
			err := json.NewDecoder(plugin).Decode(&asked)
			if err == nil {
				reply.Addresses, err = attach(asked.PodUID, asked.Namespace)
			}
			if err != nil {
				reply.Error = err.Error()
			}
			_ = json.NewEncoder(plugin).Encode(reply) // a plugin that is gone has failed the sandbox
		}()
	}
}
