//go:build linux

package install

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"skiff/agent"
	"skiff/agent/mounts"
	"skiff/agent/network"
	"skiff/internal/links"
	"skiff/provision/doctor"
	"skiff/provision/provider"
	"skiff/units"
)

const runDir = "/run/skiff"

// Removal says how far to go.
type Removal struct {
	// Agent holds the installed agent's settings.
	Agent agent.Config
	// Purge ends pods at once, and deletes the settings and the data. Confirm is asked first.
	Purge   bool
	Confirm func(question string) error
}

type removal struct {
	Removal
	record  record
	systemd *units.Manager
}

// Remove undoes Apply, but for the packages. It reports whether there was anything to undo.
func Remove(ctx context.Context, how Removal, reporter Reporter) (found bool, err error) {
	if err := needRoot(); err != nil {
		return false, err
	}
	if !exists(nodeDir) {
		return false, removeProgram() // it may have been copied for an installation that never began
	}
	held, err := lock()
	if err != nil {
		return false, err
	}
	defer func() { _ = held.Close() }()
	r := &removal{Removal: how}
	if r.record, err = readRecord(); err != nil {
		return false, err
	}
	if how.Purge {
		if err := how.Confirm(r.question()); err != nil {
			return false, err
		}
	}
	if r.systemd, err = units.Connect(ctx); err != nil {
		return false, err
	}
	defer r.systemd.Close()
	steps := []change{
		{title: "Stop the daemons and the pods", make: r.stop},
		{title: "Remove the links, routes and rules", make: r.restoreNetwork},
		{title: "Remove the units", make: r.removeUnits},
	}
	if how.Purge {
		steps = append(steps, change{title: "Delete the data", make: r.deleteData})
	}
	for _, step := range steps {
		if err := reporter.Step(step.title, func() error { return step.make(ctx) }); err != nil {
			return true, err
		}
	}
	return true, removeProgram()
}

func (r *removal) question() string {
	if r.record.Master {
		return "This machine is a master. Delete its cluster with all its objects and keys, and this node's images and volumes?"
	}
	return "Delete this node's identity, images and volumes?"
}

func (r *removal) stop(ctx context.Context) error {
	stop := func(unit units.Unit) error {
		if !unit.Installed() {
			return nil
		}
		return r.systemd.Stop(ctx, unit)
	}
	// The master goes first, so that it does not take a stopping node for a dead one.
	if err := errors.Join(stop(units.Master), stop(units.Agent)); err != nil {
		return err
	}
	if exists(runDir + "/agent") {
		patience := units.LongestDelay
		if r.Purge {
			patience = 0
		}
		// Not on the command's context: an interruption must not kill the pods.
		grace, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		if err := agent.StopPods(grace, r.Agent); err != nil {
			return err
		}
	}
	if err := stop(units.Pods); err != nil {
		return err
	}
	// That unit's own stop may have failed halfway, and left this.
	return mounts.Remove(runDir + "/agent")
}

func (r *removal) restoreNetwork(ctx context.Context) error {
	_ = os.Remove(runDir) // it stays while it holds anything else
	if r.record.Sysctls == nil {
		return nil
	}
	err := network.Remove(ctx)
	if r.record.Sysctls[links.IPv6Forwarding] == "0" {
		err = errors.Join(err, links.Sysctl(links.IPv6Forwarding, "0"))
		for name, value := range r.record.Sysctls {
			if strings.HasSuffix(name, "/accept_ra") && links.Setting(name) == "2" {
				err = errors.Join(err, links.Sysctl(name, value))
			}
		}
	}
	if r.record.Sysctls[sysctls[0]] == "0" {
		for _, name := range sysctls {
			err = errors.Join(err, links.Sysctl(name, r.record.Sysctls[name]))
		}
	}
	if err != nil {
		return err
	}
	r.record.Sysctls = nil
	return r.record.save()
}

func (r *removal) removeUnits(ctx context.Context) error {
	for _, unit := range []units.Unit{units.Agent, units.Pods, units.Master} {
		if unit.Installed() {
			if err := r.systemd.Disable(ctx, unit); err != nil {
				return err
			}
			if err := os.Remove(unit.Path()); err != nil {
				return err
			}
		}
	}
	if err := errors.Join(removeIfPresent(units.LogindPath), r.systemd.Reload(ctx)); err != nil {
		return err
	}
	if folder := filepath.Dir(units.LogindPath); slices.Contains(r.record.Folders, folder) {
		_ = os.Remove(folder) // it stays while it holds anything else
	}
	if r.record.User && !userMissing(ctx) {
		// A later user with that number must not inherit the cluster's keys. systemd hands them back.
		if err := os.Lchown(units.MasterDataDir, 0, 0); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		if err := run("userdel", units.MasterUser); err != nil {
			return err
		}
	}
	r.record.User, r.record.Started = false, nil
	return r.record.save()
}

// deleteData takes the record last, so that a second run can finish the job.
func (r *removal) deleteData(ctx context.Context) (err error) {
	// They may be in folders that stay, and only the agent's data says which are Skiff's.
	if err := agent.ErasePods(r.Agent); err != nil {
		return err
	}
	// A data-dir that the operator chose may hold more than Skiff's own.
	doomed := []string{agent.DefaultDataDir, units.MasterSettings, units.AgentSettings, provider.MirrorsFile}
	if r.record.Master {
		doomed = append(doomed, units.MasterDataDir)
	}
	// Since Skiff made them, another Kubernetes may have moved in.
	shared := doctor.Rival(ctx, r.systemd) != ""
	for _, folder := range r.record.Folders {
		if strings.HasPrefix(folder, "/var/") && !shared {
			doomed = append(doomed, folder)
		}
	}
	for _, path := range doomed {
		err = errors.Join(err, mounts.Discard(path))
	}
	if err != nil {
		return err
	}
	for _, folder := range r.record.Folders {
		_ = os.Remove(folder) // one in /etc stays while it holds the operator's files
	}
	if err := mounts.Discard(nodeDir); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(nodeDir)) // it may hold local clusters, or be a mount point
	return nil
}

func removeProgram() error {
	if target, _ := os.Readlink(programLink); target == OwnProgram {
		if err := os.Remove(programLink); err != nil {
			return err
		}
	}
	err := removeIfPresent(OwnProgram)
	_, _ = os.Remove(filepath.Dir(OwnProgram)), os.Remove(filepath.Dir(filepath.Dir(OwnProgram)))
	return err
}
