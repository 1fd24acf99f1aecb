//go:build linux

package doctor

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
)

// packageOf names the package that has a program, which is the same everywhere.
var packageOf = map[string]string{"crun": "crun", "runc": "runc", "conmon": "conmon", "iptables-restore": "iptables"}

type packageManager struct{ refresh, install []string }

var packageManagers = []packageManager{
	// A new machine is often busy with its first upgrades.
	{[]string{"apt-get", "update"}, []string{"apt-get", "install", "--yes", "--no-install-recommends", "-o", "DPkg::Lock::Timeout=300"}},
	{nil, []string{"dnf", "install", "--assumeyes"}},
	{nil, []string{"zypper", "--non-interactive", "install"}},
	{nil, []string{"pacman", "--sync", "--needed", "--noconfirm"}},
}

func missing(program string) bool {
	_, err := exec.LookPath(program)
	return err != nil
}

func findPackageManager() (found packageManager, exists bool) {
	if i := slices.IndexFunc(packageManagers, func(m packageManager) bool { return !missing(m.install[0]) }); i >= 0 {
		return packageManagers[i], true
	}
	return found, false
}

// MissingPackages are those that would supply missing programs.
func (p Purpose) MissingPackages() (packages []string) {
	for _, program := range p.Programs {
		if name := packageOf[program]; name != "" && missing(program) {
			packages = append(packages, name)
		}
	}
	return packages
}

func (p Purpose) checkPrograms(context.Context) Finding {
	lacking := slices.DeleteFunc(slices.Clone(p.Programs), func(program string) bool { return !missing(program) })
	packages, text := p.MissingPackages(), "missing: "+strings.Join(lacking, ", ")
	manager, managed := findPackageManager()
	switch {
	case len(lacking) == 0:
		return fine("%s", strings.Join(p.Programs, ", "))
	case !managed || len(packages) < len(lacking):
		return Finding{Severity: Problem, Text: text, Remedy: "install them in a folder on systemd's PATH, such as /usr/local/bin"}
	case p.WillInstall:
		return fine("%s", text)
	}
	return Finding{Severity: Problem, Text: text, Remedy: fmt.Sprintf("skiff install and skiff join have %s install %s", manager.install[0], strings.Join(packages, " "))}
}

// InstallPackages uses the machine's package manager. It is never interrupted,
// which would leave that manager in need of repair.
func InstallPackages(packages []string) error {
	manager, _ := findPackageManager()
	if manager.refresh != nil {
		_ = runQuietly(manager.refresh) // one dead source must not matter
	}
	return runQuietly(slices.Concat(manager.install, packages))
}

func runQuietly(words []string) error {
	command := exec.Command(words[0], words[1:]...)
	command.Env = append(os.Environ(), "DEBIAN_FRONTEND=noninteractive")
	if output, err := command.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", strings.Join(words, " "), err, strings.TrimSpace(string(output[max(0, len(output)-1500):])))
	}
	return nil
}
