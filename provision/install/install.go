//go:build linux

// Package install makes this machine a master or a node under systemd, and undoes that.
//
// Start at [Apply], a list of changes that are each made only if they are needed,
// so it is safe to repeat and to interrupt. People, the ssh provider and the Salt
// states all come through here. [Remove] goes by the record that Apply keeps.
package install

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"skiff/agent"
	"skiff/internal/joining"
	"skiff/internal/ranges"
	"skiff/master"
	"skiff/provision/doctor"
	"skiff/provision/provider"
	"skiff/units"
)

// Wish is what the machine is to be.
type Wish struct {
	// Master is nil for a machine that only joins.
	Master *master.Config
	Agent  agent.Config
	// MasterFile and AgentFile are the settings that those were read from.
	MasterFile, AgentFile []byte
	// Server is the master's URL, for a machine that has none.
	Server string
	// JoinToken is joined with, unless the machine is a node already. A master makes it valid for TokenLifetime.
	JoinToken     *joining.Token
	TokenLifetime time.Duration
	// AuthorityFile, if set, holds the authority for a new master.
	AuthorityFile string
	// Patience is how long to wait for a master that does not answer.
	Patience time.Duration
	// Order is empty unless skiff up asks for this. Its settings and token are in the fields above.
	provider.Order
}

// Reporter is told how work is going.
type Reporter interface {
	Step(title string, work func() error) error
	Warn(text string)
}

// change is one thing that may have to be done. needed changes nothing.
type change struct {
	title  string
	needed func(context.Context) bool
	make   func(context.Context) error
}

type installation struct {
	Wish
	record  record
	systemd *units.Manager
	purpose doctor.Purpose
	// program is the binary that the units run, and files are by path.
	program  string
	files    map[string][]byte
	identity *identity
	// member is set while the master accepts that identity.
	member bool
}

// Pending lists what Apply would do. It changes nothing.
func Pending(ctx context.Context, wish Wish) (titles []string, err error) {
	i, err := begin(ctx, wish)
	if err != nil {
		return nil, err
	}
	defer i.systemd.Close()
	for _, change := range i.changes() {
		if change.needed(ctx) {
			titles = append(titles, change.title)
		}
	}
	return titles, nil
}

// Apply returns once the node can run pods. If the machine is unfit or the master
// refuses it, nothing has been changed.
func Apply(ctx context.Context, wish Wish, reporter Reporter) (changed bool, err error) {
	i, err := begin(ctx, wish)
	if err != nil {
		return false, err
	}
	defer i.systemd.Close()
	changes := i.changes()
	if !slices.ContainsFunc(changes, func(c change) bool { return c.needed(ctx) }) {
		return false, i.awaitAgent(ctx)
	}
	if err := i.examine(ctx, reporter); err != nil {
		return false, err
	}
	held, err := lock()
	if err != nil {
		return false, err
	}
	defer func() { _ = held.Close() }()
	if now, _ := readRecord(); !reflect.DeepEqual(now, i.record) {
		return false, errors.New("another skiff command has changed this machine meanwhile; run this again")
	}
	i.noteBefore()
	if err := i.record.save(); err != nil {
		return false, err
	}
	for _, change := range changes {
		if err := context.Cause(ctx); err != nil {
			return true, err
		}
		if change.needed(ctx) {
			if err := reporter.Step(change.title, func() error { return change.make(ctx) }); err != nil {
				return true, err
			}
		}
	}
	return true, reporter.Step("Wait until pods can run", func() error { return i.awaitAgent(ctx) })
}

func (i *installation) changes() []change {
	changes := []change{
		{"Install " + strings.Join(i.purpose.MissingPackages(), ", "), func(context.Context) bool { return len(i.purpose.MissingPackages()) > 0 }, i.installPackages},
		{"Copy the program to " + OwnProgram, i.programDiffers, i.copyProgram},
	}
	if i.Master != nil {
		changes = append(changes,
			change{"Add the user " + units.MasterUser, userMissing, i.addUser},
			change{"Take the authority from " + i.AuthorityFile, i.authorityMissing, i.copyAuthority})
	}
	changes = append(changes, change{"Write the settings and enable the units", i.filesDiffer, i.writeFiles})
	if i.Master != nil {
		changes = append(changes, i.start("Start the master", units.Master, units.MasterSettings), change{"Make the token valid", i.tokenIsNew, i.grantToken},
			change{"Write the add-ons", i.addOnsDiffer, i.writeAddOns})
	}
	return append(changes,
		change{"Join as " + i.Agent.NodeName, i.mustJoin, i.join},
		i.start("Start the agent", units.Agent, units.AgentSettings, units.AgentKubeconfig))
}

// begin reads how the machine is, and refuses a wish that contradicts that.
func begin(ctx context.Context, wish Wish) (i *installation, err error) {
	if err := needRoot(); err != nil {
		return nil, err
	}
	i = &installation{Wish: wish}
	if i.record, err = readRecord(); err != nil {
		return nil, err
	}
	if i.identity, err = readIdentity(); err != nil {
		return nil, err
	}
	if i.Master != nil {
		i.Server = loopbackServer(i.Master.Listen)
	}
	if err := i.checkConsistent(); err != nil {
		return nil, err
	}
	i.purpose = purposeOf(wish, i.record)
	i.purpose.WillInstall = true
	if err := i.planFiles(); err != nil {
		return nil, err
	}
	i.systemd, err = units.Connect(ctx)
	return i, err
}

func (i *installation) checkConsistent() error {
	const remedy = "to delete what it holds, run on it: skiff uninstall --purge"
	switch {
	case i.record.Master && i.Master == nil:
		return errors.New("this machine is a master; skiff install master resumes it, or " + remedy)
	case i.identity != nil && !i.record.Master && i.Master != nil:
		return errors.New("this machine is a node of another master; " + remedy)
	case i.identity != nil && i.identity.node != i.Agent.NodeName:
		return fmt.Errorf("this machine is the node %q, and a node cannot be renamed; %s", i.identity.node, remedy)
	case i.identity != nil && i.JoinToken != nil && !i.JoinToken.Pins(i.identity.authority):
		return errors.New("this machine is a node of another cluster than the token's; " + remedy)
	case i.Master == nil:
		return nil
	case i.identity != nil && (i.Master.PodRange != i.record.PodRange || i.Master.ServiceRange != i.record.ServiceRange):
		return fmt.Errorf("the cluster's pod-range is %s and its service-range %s, and they cannot change", i.record.PodRange, i.record.ServiceRange)
	}
	return errors.Join(ranges.CheckCluster(i.Master.PodRange, i.Master.ServiceRange), units.CheckMasterSees(i.Master.Addons), units.CheckMasterSees(i.Master.SchedulerSettings), i.checkAuthority())
}

func (i *installation) examine(ctx context.Context, reporter Reporter) error {
	if i.Master == nil && i.mustJoin(ctx) {
		if err := reporter.Step("Ask the master", func() error { return i.inquire(ctx) }); err != nil {
			return err
		}
	}
	var findings []doctor.Finding
	err := reporter.Step("Check the machine", func() error {
		findings = doctor.Examine(ctx, i.purpose)
		return doctor.Problems(findings)
	})
	for _, finding := range findings {
		if finding.Severity == doctor.Warning {
			reporter.Warn(finding.String())
		}
	}
	return err
}

// Diagnose examines the machine for what it is, or else for the wish.
func Diagnose(ctx context.Context, wish Wish) []doctor.Finding {
	found, _ := readRecord() // only root can, as the first finding then says
	if units.Agent.Installed() && !found.Master {
		wish.Master = nil
	}
	findings := append(doctor.Examine(ctx, purposeOf(wish, found)), doctor.Daemons(ctx)...)
	if own, _ := readIdentity(); own != nil && units.Agent.Installed() {
		findings = append(findings, own.diagnose(ctx))
	}
	return findings
}

func purposeOf(wish Wish, found record) doctor.Purpose {
	purpose := doctor.Purpose{
		Programs: []string{wish.Agent.Runtime, "conmon", "iptables-restore"}, NodeAddress: wish.Agent.NodeAddress, KubeletPort: wish.Agent.Port, LeaveFirewall: wish.Agent.LeaveFirewall,
	}
	purpose.PodRange, purpose.ServiceRange = ranges.Complete(found.PodRange, found.ServiceRange)
	if wish.Agent.RuntimeEndpoint != "" {
		purpose.Programs = []string{"iptables-restore"}
	}
	if wish.Master != nil {
		purpose.Listen, purpose.PodRange, purpose.ServiceRange = wish.Master.Listen, wish.Master.PodRange, wish.Master.ServiceRange
	}
	return purpose
}
