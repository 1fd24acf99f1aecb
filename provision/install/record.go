//go:build linux

package install

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"skiff/internal/datadir"
	"skiff/internal/ranges"
	"skiff/provision/provider"
	"skiff/units"
)

const (
	format     = 1
	nodeDir    = provider.NodeDir
	recordPath = provider.RecordFile
	keyPath    = nodeDir + "/node.key"
)

// record says what was done to the machine. Each entry is saved before its deed.
type record struct {
	provider.Installation
	// Master is set once the machine holds a cluster's data.
	Master       bool            `json:"master,omitempty"`
	PodRange     ranges.Prefixes `json:"podRange,omitzero"`
	ServiceRange ranges.Prefixes `json:"serviceRange,omitzero"`
	// Tokens are the IDs that were made valid once, and so are never made valid again.
	Tokens []string `json:"tokens,omitempty"`

	// Folders did not exist before.
	Folders []string `json:"folders,omitempty"`
	// User is set if the master's did not exist before.
	User bool `json:"user,omitempty"`
	// Sysctls holds the values from before, below /proc/sys/net.
	Sysctls map[string]string `json:"sysctls,omitempty"`
	// Started digests what each daemon was last started with.
	Started map[units.Unit]string `json:"started,omitempty"`
}

func readRecord() (found record, err error) {
	text, err := os.ReadFile(recordPath)
	if errors.Is(err, fs.ErrNotExist) {
		return found, nil
	}
	if err == nil {
		err = json.Unmarshal(text, &found)
	}
	if err != nil {
		return found, fmt.Errorf("read %s: %w", recordPath, err)
	}
	return found, nil
}

func (r *record) save() error {
	text, err := json.MarshalIndent(r, "", "  ")
	if err != nil {
		return err
	}
	return datadir.WriteFile(recordPath, append(text, '\n'))
}

// lock keeps other commands from changing the machine.
func lock() (*os.File, error) {
	if err := os.MkdirAll(filepath.Dir(nodeDir), 0o755); err != nil {
		return nil, err
	}
	return datadir.Open(nodeDir, format)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

func removeIfPresent(path string) error {
	if err := os.Remove(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}
