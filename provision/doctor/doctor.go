//go:build linux

// Package doctor says what keeps this machine from being a node, and how to mend it.
//
// Start at [Examine]. It changes nothing, though its trials may load kernel modules.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"skiff/internal/ranges"
)

// Severity is how much a finding matters.
type Severity int

// Only a Problem stops an installation.
const (
	Fine Severity = iota
	Warning
	Problem
)

// Finding is the result of one check.
type Finding struct {
	Check    string
	Severity Severity
	// Text says what was found. Unless that is Fine, Remedy says what to do.
	Text, Remedy string
}

func (f Finding) String() string {
	if f.Severity == Fine {
		return fmt.Sprintf("%s: %s", f.Check, f.Text)
	}
	return fmt.Sprintf("%s: %s\n    remedy: %s", f.Check, f.Text, f.Remedy)
}

// Purpose is what the machine is to be, or is.
type Purpose struct {
	// Listen is the master's address, if the machine has one.
	Listen string
	// KubeletPort is for metrics tools, or 0.
	KubeletPort int
	// LeaveFirewall says that the agent is not to open it.
	LeaveFirewall bool
	// Programs are those that the agent runs.
	Programs []string
	// NodeAddress, if valid, has to be the machine's.
	NodeAddress            ranges.Addresses
	PodRange, ServiceRange ranges.Prefixes
	// ClockAhead is how far the machine's clock is ahead of the master's.
	ClockAhead time.Duration
	// WillInstall makes light of missing programs that a package manager can supply.
	WillInstall bool
}

func fine(format string, args ...any) Finding { return Finding{Text: fmt.Sprintf(format, args...)} }

// Examine runs all the checks.
func Examine(ctx context.Context, purpose Purpose) []Finding {
	if os.Geteuid() != 0 {
		return []Finding{{"root", Problem, "a node's checks and daemons need root", "run this again with sudo"}}
	}
	checks := []struct {
		name string
		run  func(context.Context) Finding
	}{
		{"systemd", checkSystemd},
		{"kernel", checkKernel},
		{"cgroups", checkCgroups},
		{"programs", purpose.checkPrograms},
		{"iptables", checkIptables},
		{"ports", purpose.checkPorts},
		{"clock", purpose.checkClock},
		{"disk", checkDisk},
		{"addresses", purpose.checkAddresses},
		{"firewall", purpose.checkFirewall},
	}
	findings := make([]Finding, len(checks))
	var checking sync.WaitGroup
	for i, check := range checks {
		checking.Go(func() {
			findings[i] = check.run(ctx)
			findings[i].Check = check.name
		})
	}
	checking.Wait()
	return findings
}

// Problems joins those among the findings.
func Problems(findings []Finding) (err error) {
	for _, finding := range findings {
		if finding.Severity == Problem {
			err = errors.Join(err, errors.New(finding.String()))
		}
	}
	return err
}
