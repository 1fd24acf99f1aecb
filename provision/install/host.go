//go:build linux

package install

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"time"

	"skiff/internal/datadir"
	"skiff/internal/digest"
	"skiff/internal/links"
	"skiff/internal/ranges"
	"skiff/master"
	"skiff/provision/doctor"
	"skiff/provision/provider"
	"skiff/units"
)

const (
	// OwnProgram is where a binary is kept that no package or make install has put in place.
	OwnProgram = provider.Program
	// programLink puts it on the PATH, unless something else has that name.
	programLink = "/usr/local/bin/skiff"

	longestStart = 3 * time.Minute
	// longestCloudStart allows for a new role, which Google may take seven minutes to honour.
	longestCloudStart = 10 * time.Minute
)

// folders may be made by Skiff or by its pods. Each comes before its parent.
var folders = []string{
	"/var/lib/kubelet", "/var/log/pods", "/var/log/containers", "/etc/skiff", filepath.Dir(units.LogindPath),
}

// sysctls are in the order to restore them, since a change of the first resets the second.
var sysctls = []string{"ipv4/ip_forward", "ipv4/conf/all/accept_redirects"}

func needRoot() error {
	if os.Geteuid() != 0 {
		return errors.New("this needs root; run it again with sudo")
	}
	return nil
}

// noteBefore records how the machine was, unless an earlier run has.
func (i *installation) noteBefore() {
	r := &i.record
	if r.Sysctls == nil {
		r.Sysctls = map[string]string{}
		names := sysctls
		if i.purpose.PodRange.Of(ranges.IPv6).IsValid() {
			listeners, _ := links.RouterListeners() // the agent fails without them, and says why
			names = slices.Concat(names, listeners, []string{links.IPv6Forwarding})
		}
		for _, name := range names {
			r.Sysctls[name] = links.Setting(name)
		}
	}
	for _, folder := range folders {
		if !exists(folder) && !slices.Contains(r.Folders, folder) {
			r.Folders = append(r.Folders, folder)
		}
	}
	if i.Owner != "" {
		r.Owner = i.Owner
	}
	r.Node = i.Agent.NodeName
	r.Master, r.PodRange, r.ServiceRange = i.Master != nil, i.purpose.PodRange, i.purpose.ServiceRange
}

func (i *installation) installPackages(ctx context.Context) error {
	if err := doctor.InstallPackages(i.purpose.MissingPackages()); err != nil {
		return err
	}
	// Only now can iptables be tried.
	i.purpose.WillInstall = false
	return doctor.Problems(doctor.Examine(ctx, i.purpose))
}

func (i *installation) planFiles() (err error) {
	if i.program, err = os.Executable(); err != nil {
		return err
	}
	// Anywhere else it may be rebuilt, hidden from the master's sandbox, or open to another user.
	if !slices.Contains([]string{"/usr/bin", "/usr/local/bin"}, filepath.Dir(i.program)) || !units.CanName(i.program) {
		i.program = OwnProgram
	}
	if i.files, err = units.Files(i.program, append(i.daemons(), units.Pods)...); err != nil {
		return err
	}
	if i.files[units.AgentSettings] = i.AgentFile; i.Master != nil {
		i.files[units.MasterSettings] = i.MasterFile
	}
	if len(i.Mirrors) > 0 {
		i.files[provider.MirrorsFile] = i.Mirrors
	}
	return nil
}

func (i *installation) daemons() []units.Unit {
	if i.Master != nil {
		return []units.Unit{units.Master, units.Agent}
	}
	return []units.Unit{units.Agent}
}

func (i *installation) programDiffers(context.Context) bool {
	if self, _ := os.Executable(); i.program != OwnProgram || self == OwnProgram {
		return false
	}
	own, _ := digest.File("/proc/self/exe")
	installed, err := digest.File(OwnProgram)
	return err != nil || own != installed
}

func (i *installation) copyProgram(context.Context) error {
	content, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	return writeFile(OwnProgram, content, 0o755)
}

func writeFile(path string, content []byte, mode os.FileMode) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return datadir.WriteFileMode(path, content, mode)
}

func userMissing(context.Context) bool {
	_, err := user.Lookup(units.MasterUser)
	return err != nil
}

func (i *installation) addUser(context.Context) error {
	i.record.User = true
	if err := i.record.save(); err != nil {
		return err
	}
	return run("useradd", "--system", "--user-group", "--no-create-home", "--home-dir", "/nonexistent", "--shell", "/usr/sbin/nologin", "--comment", "Skiff master", units.MasterUser)
}

func run(words ...string) error {
	if output, err := exec.Command(words[0], words[1:]...).CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w: %s", words[0], err, bytes.TrimSpace(output))
	}
	return nil
}

func (i *installation) staleFiles() []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(i.files)), func(path string) bool {
		present, err := os.ReadFile(path)
		return err == nil && bytes.Equal(present, i.files[path])
	})
}

func (i *installation) filesDiffer(ctx context.Context) bool {
	return len(i.staleFiles()) > 0 || slices.ContainsFunc(i.daemons(), func(unit units.Unit) bool {
		state, _ := i.systemd.State(ctx, unit)
		return !state.Enabled || state.Outdated
	})
}

func (i *installation) writeFiles(ctx context.Context) error {
	for _, path := range i.staleFiles() {
		if err := writeFile(path, i.files[path], 0o644); err != nil {
			return err
		}
	}
	if i.program == OwnProgram {
		_ = os.Symlink(OwnProgram, programLink) // a convenience
	}
	return i.systemd.Enable(ctx, i.daemons()...)
}

func (i *installation) addOnsDir() string {
	return cmp.Or(i.Master.Addons, filepath.Join(units.MasterDataDir, master.AddonsFolder))
}

func (i *installation) addOnsDiffer(context.Context) bool {
	return i.Owner != "" && len(provider.StaleAddOns(i.addOnsDir(), i.AddOns)) > 0
}

func (i *installation) writeAddOns(context.Context) error {
	return provider.WriteAddOns(i.addOnsDir(), i.AddOns)
}

// start restarts a daemon that runs another binary, or has not read its files as they are to be.
func (i *installation) start(title string, unit units.Unit, reads ...string) change {
	inputs := func() string {
		sum := sha256.New()
		for _, path := range append([]string{unit.Path()}, reads...) {
			content, planned := i.files[path]
			if !planned {
				content, _ = os.ReadFile(path)
			}
			fmt.Fprintf(sum, "%q", content)
		}
		return fmt.Sprintf("%x", sum.Sum(nil))
	}
	needed := func(ctx context.Context) bool {
		state, _ := i.systemd.State(ctx, unit)
		running, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", state.PID))
		wanted, _ := os.Stat(i.program)
		return !state.Active || !os.SameFile(running, wanted) || i.record.Started[unit] != inputs()
	}
	return change{title, needed, func(ctx context.Context) error {
		if err := i.systemd.Restart(ctx, unit); err != nil {
			return err
		}
		if i.record.Started == nil {
			i.record.Started = map[units.Unit]string{}
		}
		i.record.Started[unit] = inputs()
		return i.record.save()
	}}
}

func (i *installation) awaitAgent(ctx context.Context) error {
	patience, hint := longestStart, ""
	if i.Agent.AwaitCloud {
		patience, hint = longestCloudStart, "; if the master cannot use the cloud's API, journalctl -u skiff-master there says why"
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("gave up after %s%s", patience, hint))
	defer cancel()
	return i.systemd.AwaitReady(ctx, units.Agent)
}
