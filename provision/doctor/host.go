//go:build linux

package doctor

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"skiff/units"
)

const (
	dataDir = "/var/lib/skiff/agent"
	// Below these, images will not fit; and soon will not.
	leastDisk, comfortableDisk = 512 << 20, 4 << 30
	// Certificates start an hour early. Tokens and Leases want better.
	largestSkew, comfortableSkew = time.Hour, 30 * time.Second
)

// rivals own /var/lib/kubelet and the Service rules too.
var rivals = []units.Unit{"kubelet.service", "k3s.service", "k3s-agent.service", "k0sworker.service", "rke2-server.service", "rke2-agent.service"}

// Rival is the unit of another Kubernetes that runs here, or will after a boot.
func Rival(ctx context.Context, manager *units.Manager) units.Unit {
	for _, rival := range rivals {
		if state, _ := manager.State(ctx, rival); state.Active || state.Enabled {
			return rival
		}
	}
	return ""
}

func checkSystemd(ctx context.Context) Finding {
	manager, err := units.Connect(ctx)
	if err != nil {
		return Finding{Severity: Problem, Text: err.Error(), Remedy: "use a machine that systemd runs, or for a cluster on this one: skiff up"}
	}
	defer manager.Close()
	if rival := Rival(ctx, manager); rival != "" {
		return Finding{Severity: Problem, Text: fmt.Sprintf("another Kubernetes runs here, as %s", rival), Remedy: "uninstall it, or use another machine"}
	}
	return fine("it runs this machine, and no other Kubernetes does")
}

// Daemons checks on those that are installed.
func Daemons(ctx context.Context) (findings []Finding) {
	manager, err := units.Connect(ctx)
	if err != nil {
		return nil // Examine says so
	}
	defer manager.Close()
	for _, unit := range []units.Unit{units.Master, units.Agent} {
		if !unit.Installed() {
			continue
		}
		finding := fine("ready, and starts at boot")
		switch state, err := manager.State(ctx, unit); {
		case err != nil || !state.Active:
			finding = Finding{Severity: Problem, Text: "it does not run", Remedy: fmt.Sprintf("systemctl start %s; journalctl -u %[1]s says why it stopped", unit)}
		case state.Status != units.Ready:
			finding = Finding{Severity: Problem, Text: "it is not ready: " + state.Status, Remedy: fmt.Sprintf("journalctl -u %s says why", unit)}
		case !state.Enabled:
			finding = Finding{Severity: Warning, Text: "it will not start at boot", Remedy: fmt.Sprintf("systemctl enable %s", unit)}
		}
		finding.Check = string(unit)
		findings = append(findings, finding)
	}
	return findings
}

func (p Purpose) checkClock(context.Context) Finding {
	const remedy = "timedatectl set-ntp true, here and on the master"
	skew := p.ClockAhead.Abs().Round(time.Second)
	if skew > comfortableSkew {
		severity := Warning
		if skew >= largestSkew {
			severity = Problem
		}
		return Finding{Severity: severity, Text: fmt.Sprintf("it differs from the master's by %s", skew), Remedy: remedy}
	}
	if state, err := unix.Adjtimex(&unix.Timex{}); err == nil && state == unix.TIME_ERROR {
		return Finding{Severity: Warning, Text: "nothing keeps it in time, and certificates go by it", Remedy: remedy}
	}
	return fine("synchronised")
}

func checkDisk(context.Context) Finding {
	dir := dataDir
	for _, err := os.Stat(dir); err != nil && dir != "/"; _, err = os.Stat(dir) {
		dir = filepath.Dir(dir)
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(dir, &stat); err != nil {
		return Finding{Severity: Problem, Text: fmt.Sprintf("measure %s: %v", dir, err), Remedy: "repair that file system"}
	}
	const remedy = "mount a disk at /var/lib/skiff"
	free := int64(stat.Bavail) * stat.Frsize
	finding := fine("%.1f GiB free in %s", float64(free)/(1<<30), dir)
	switch {
	case stat.Type == unix.OVERLAYFS_SUPER_MAGIC || stat.Type == unix.NFS_SUPER_MAGIC:
		return Finding{Severity: Problem, Text: dir + " is on overlayfs or NFS, which cannot hold containers' files", Remedy: remedy}
	case stat.Flags&unix.ST_RDONLY != 0:
		return Finding{Severity: Problem, Text: dir + " is read-only", Remedy: remedy}
	case stat.Type == unix.TMPFS_MAGIC:
		return Finding{Severity: Warning, Text: dir + " is in memory, so a reboot loses the node's data", Remedy: remedy}
	// A node that is there already has to be able to run its installation again.
	case free < leastDisk && !units.Agent.Installed():
		finding.Severity, finding.Remedy = Problem, "free some, or "+remedy
	case free < comfortableDisk:
		finding.Severity, finding.Remedy = Warning, "free some, or "+remedy
	}
	return finding
}
