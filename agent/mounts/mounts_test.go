package mounts

import (
	"bytes"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// The standard library's RemoveAll enters mounts. Only what is not built for Linux may call it.
func TestNothingDeletesThroughAMount(t *testing.T) {
	for _, root := range []string{"agent", "cli", "internal", "provision", "units"} {
		err := filepath.WalkDir(filepath.Join("../..", root), func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.HasSuffix(path, "_other.go") {
				return err
			}
			source, err := os.ReadFile(path)
			if bytes.Count(source, []byte(".RemoveAll(")) > bytes.Count(source, []byte("iptables.RemoveAll(")) {
				t.Errorf("%s calls RemoveAll; use mounts.Remove", path)
			}
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
	}
}

func TestHelperGetsItsArgumentsAsText(t *testing.T) {
	const text = `$(echo a) "b"; c *`
	output, code, err := Helpers{Shelter: func(int) error { return nil }}.Run(t.Context(), "printf", "%s", text)
	if output != text || code != 0 || err != nil {
		t.Errorf("got %q, %d, %v", output, code, err)
	}
}

func TestHelperRunsOnlyOnceSheltered(t *testing.T) {
	made, refusal := filepath.Join(t.TempDir(), "made"), errors.New("no shelter")
	_, _, err := Helpers{Shelter: func(int) error { return refusal }}.Run(t.Context(), "touch", made)
	if _, missing := os.Stat(made); !errors.Is(err, refusal) || missing == nil {
		t.Errorf("got %v, and the file: %v", err, missing)
	}
}

func TestHelperEndsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if _, code, err := (Helpers{Shelter: func(int) error { cancel(); return nil }}).Run(ctx, "sleep", "3600"); !errors.Is(err, context.Canceled) || code != -1 {
		t.Errorf("got %d, %v", code, err)
	}
}

func TestMissingHelperNamesItsPackage(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	if err := Need("mount.nfs", "nfs-common"); err == nil || !strings.Contains(err.Error(), "no program mount.nfs") || !strings.Contains(err.Error(), "nfs-common") {
		t.Errorf("got %v", err)
	}
}
