package provider

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"skiff/internal/datadir"
)

// StaleAddOns names the files in a master's folder that WriteAddOns would write or delete.
func StaleAddOns(dir string, wanted map[string][]byte) (names []string) {
	for name, content := range wanted {
		if present, err := os.ReadFile(filepath.Join(dir, name)); err != nil || !bytes.Equal(present, content) {
			names = append(names, name)
		}
	}
	entries, _ := os.ReadDir(dir) // a new master has none
	for _, entry := range entries {
		if _, kept := wanted[entry.Name()]; !kept && strings.HasPrefix(entry.Name(), AddOnPrefix) {
			names = append(names, entry.Name())
		}
	}
	return names
}

// WriteAddOns leaves the operator's own files in that folder alone. Its parent keeps them private.
func WriteAddOns(dir string, wanted map[string][]byte) (err error) {
	// Additions come first, so that the objects of a renamed file are never unwanted.
	for _, name := range StaleAddOns(dir, wanted) {
		if content, kept := wanted[name]; err == nil && kept {
			err = errors.Join(os.MkdirAll(dir, 0o755), datadir.WriteFileMode(filepath.Join(dir, name), content, 0o644))
		} else if err == nil {
			err = os.Remove(filepath.Join(dir, name))
		}
	}
	return err
}
