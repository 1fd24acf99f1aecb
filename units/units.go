// Package units is Skiff under systemd: the unit files, their control over D-Bus,
// and what a daemon does as a service.
//
// [Files] and [Manager] are the installer's side. [Service] is the daemon's.
package units

import (
	"bytes"
	"embed"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
)

// Unit is a systemd unit's name.
type Unit string

// The units. Stopping Agent leaves containers running, and stopping Pods ends them.
const (
	Master Unit = "skiff-master.service"
	Agent  Unit = "skiff-agent.service"
	Pods   Unit = "skiff-pods.service"
)

// What the unit files say.
const (
	MasterUser      = "skiff-master"
	MasterSettings  = "/etc/skiff/master.yaml"
	MasterDataDir   = "/var/lib/skiff/master"
	AdminKubeconfig = MasterDataDir + "/admin.kubeconfig"
	AgentSettings   = "/etc/skiff/agent.yaml"
	AgentKubeconfig = "/var/lib/skiff/node/agent.kubeconfig"

	packagedProgram = "/usr/bin/skiff"
)

// LogindPath is the file that lets the agent delay a shutdown for long enough.
const LogindPath = "/etc/systemd/logind.conf.d/50-skiff.conf"

var (
	//go:embed *.service
	services embed.FS
	//go:embed logind.conf
	logind []byte
)

// Path is where the unit is installed.
func (u Unit) Path() string { return "/etc/systemd/system/" + string(u) }

// Installed reports whether this machine has the unit.
func (u Unit) Installed() bool {
	_, err := os.Stat(u.Path())
	return err == nil
}

// CanName reports whether a path means just itself in a unit file.
func CanName(path string) bool { return regexp.MustCompile(`^/[\w./+-]+$`).MatchString(path) }

// CheckMasterSees refuses a path that the master's sandbox hides.
func CheckMasterSees(path string) error {
	target, _ := filepath.EvalSymlinks(path) // it need not exist yet
	for _, hidden := range []string{"/home", "/root", "/run/user", "/tmp", "/var/tmp"} {
		if strings.HasPrefix(path+"/", hidden+"/") || strings.HasPrefix(target+"/", hidden+"/") {
			return fmt.Errorf("the master's sandbox hides %s, and so %s; keep that elsewhere, as in /etc/skiff", hidden, path)
		}
	}
	return nil
}

// Files returns, by path, what a machine needs to run the units with this program.
func Files(program string, units ...Unit) (map[string][]byte, error) {
	if !CanName(program) {
		return nil, fmt.Errorf("a unit file cannot name the program %q", program)
	}
	files := map[string][]byte{LogindPath: logind}
	for _, unit := range units {
		text, err := services.ReadFile(string(unit))
		if err != nil {
			return nil, err
		}
		files[unit.Path()] = bytes.ReplaceAll(text, []byte(packagedProgram), []byte(program))
	}
	return files, nil
}
