package ssh

import (
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"sync"

	"skiff/internal/digest"
	"skiff/internal/version"
)

type architecture struct {
	name    string
	machine elf.Machine
}

// architectures are by what uname -m says.
var architectures = map[string]architecture{"x86_64": {"amd64", elf.EM_X86_64}, "aarch64": {"arm64", elf.EM_AARCH64}}

// CheckArchitecture refuses one that Skiff is not built for.
func CheckArchitecture(name string) error {
	for _, known := range architectures {
		if known.name == name {
			return nil
		}
	}
	return fmt.Errorf("%q is neither amd64 nor arm64", name)
}

// binary is a build of Skiff on this computer.
type binary struct{ path, digest string }

// finders look for each architecture's binary once, by what uname -m says.
func finders(given map[string]string) map[string]func() (binary, error) {
	all := map[string]func() (binary, error){}
	for uname, wanted := range architectures {
		all[uname] = sync.OnceValues(func() (binary, error) { return wanted.find(given[wanted.name]) })
	}
	return all
}

func (a architecture) find(path string) (found binary, err error) {
	if path == "" {
		if path, err = a.usualPath(); err != nil {
			return found, err
		}
	}
	file, err := elf.Open(path)
	if err != nil {
		return found, fmt.Errorf("%s is not a program for Linux: %w", path, err)
	}
	_ = file.Close()
	if file.Machine != a.machine {
		return found, fmt.Errorf("the machine is %s, but %s is built for %s", a.name, path, file.Machine)
	}
	found.path = path
	found.digest, err = digest.File(path)
	return found, err
}

// usualPath is this very binary, or one beside it.
func (a architecture) usualPath() (string, error) {
	self, err := os.Executable()
	if err != nil || runtime.GOOS == "linux" && runtime.GOARCH == a.name {
		return self, err
	}
	beside := filepath.Join(filepath.Dir(self), "skiff-linux-"+a.name)
	if _, err := os.Stat(beside); err != nil {
		return "", fmt.Errorf("the machine is linux/%s, and this skiff is for %s/%s; take skiff from skiff-%s-linux-%[1]s.tar.gz, "+
			"and save it as %[5]s, or name it in cluster.yaml as binaries: {%[1]s: PATH}", a.name, runtime.GOOS, runtime.GOARCH, version.Release, beside)
	}
	return beside, nil
}
