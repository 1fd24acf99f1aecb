package provision

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"sync"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"skiff/internal/ranges"
	"skiff/provision/provider"
)

const longestBoot = 3 * time.Minute

// bringUp is one run of Up.
type bringUp struct {
	*Cluster
	reporter Reporter
	wanted   Spec
	// before is what was stored, and target what the machines are to run.
	before Spec
	target provider.Cluster
	// unreserve and unlock do nothing until there is something to give back.
	unreserve, unlock func()
	used              ranges.Used
	// started is set once this run has changed a host where the cluster did not run.
	started bool
	admin   *clientcmdapi.Config

	mu      sync.Mutex
	surveys map[string]provider.Survey
	// failures are by keyOf. Those machines take no further part.
	failures map[string]error
}

func (c *Cluster) newBringUp(wanted Spec, reporter Reporter) *bringUp {
	return &bringUp{
		Cluster: c, reporter: reporter, wanted: wanted, unreserve: func() {}, unlock: func() {},
		surveys: map[string]provider.Survey{}, failures: map[string]error{},
	}
}

// Up creates, resumes or resizes the cluster, and returns once it can run pods.
// These steps are the same for every provider.
func (c *Cluster) Up(ctx context.Context, wanted Spec, reporter Reporter) error {
	b := c.newBringUp(wanted, reporter)
	return b.run(ctx, b.check, b.survey, b.settle, b.connect, b.prepare, b.found, b.start, b.await, b.mark, b.shrink)
}

func (b *bringUp) run(ctx context.Context, steps ...func(context.Context) error) error {
	defer func() { b.unreserve(); b.unlock() }()
	for _, step := range steps {
		err := context.Cause(ctx)
		if err == nil {
			err = step(ctx)
		}
		if ctx.Err() != nil {
			return errors.New("interrupted; skiff up carries on from here, and skiff down stops what was started")
		}
		if err != nil && b.started {
			b.unreserve()
			return errors.Join(err, b.stop(ctx, b.reporter, "Stop what was started", b.provider.Stop))
		}
		if err != nil {
			return errors.Join(allOf(b.failures), err)
		}
	}
	if err := allOf(b.failures); err != nil {
		return fmt.Errorf("%w\nThe other machines run the cluster. Mend this, and run the same command again", err)
	}
	return nil
}

// sound are the wanted machines that have not failed.
func (b *bringUp) sound() []provider.Machine {
	return slices.DeleteFunc(slices.Clone(b.wanted.Machines), func(m provider.Machine) bool { return b.failures[keyOf(m)] != nil })
}

func keyOf(machine provider.Machine) string { return cmp.Or(machine.Host, machine.Name) }

func (b *bringUp) once(step provider.Step, work func() error) error {
	return shown(b.reporter, b.provider.Title(step, b.wanted.Machines), work)
}

// each carries on without a remote machine that fails, unless that is the master.
func (b *bringUp) each(step provider.Step, work func(provider.Machine) error) error {
	failures := eachMachine(b.reporter, b.wanted, b.provider.Title(step, b.wanted.Machines), b.sound(), work)
	if !b.wanted.remote() {
		return firstOf(failures)
	}
	maps.Copy(b.failures, failures)
	if b.failures[keyOf(b.wanted.master())] != nil {
		return errNoMaster
	}
	return nil
}

var errNoMaster = errors.New("nothing more can be done without the master; mend this, and run the same command again")

// check changes nothing, and neither do survey and settle.
func (b *bringUp) check(context.Context) error {
	return b.reporter.Step("Check the host", func() error {
		if err := b.choose(); err != nil {
			return err
		}
		if err := b.provider.Check(); err != nil {
			return err
		}
		return b.reserve()
	})
}

// choose picks the provider.
func (b *bringUp) choose() error {
	completed, err := b.wanted.over(b.Spec)
	if err == nil {
		b.provider, err = b.providerFor(completed, b.reporter.Warn)
	}
	return err
}

// reserve reads the stored cluster again, which may have changed during the wait.
func (b *bringUp) reserve() error {
	used, release, err := b.provider.Reserve()
	if err != nil {
		return err
	}
	b.used, b.unreserve = used, release
	if err := b.load(); err != nil {
		return err
	}
	b.before = b.Spec
	b.wanted, err = b.wanted.over(b.before)
	return err
}

func (b *bringUp) survey(ctx context.Context) error {
	err := b.each(provider.SurveyStep, func(machine provider.Machine) error {
		survey, err := b.provider.Survey(ctx, machine)
		if name := cmp.Or(machine.Name, survey.Name); err == nil {
			if _, err = ParseNodeName(name); err != nil {
				err = fmt.Errorf("its host name %w, or give it a name under machines", err)
			}
		}
		if old, _ := b.before.machine(machine.Name); err == nil && machine.Host != "" && !cmp.Or(machine.Address, old.Address, survey.Address).IsValid() {
			err = errors.New("ssh reaches it on loopback or a link-local address; give its address under machines")
		}
		b.mu.Lock()
		defer b.mu.Unlock()
		b.surveys[keyOf(machine)] = survey
		return err
	})
	for i := range b.wanted.Machines {
		if machine := &b.wanted.Machines[i]; b.failures[keyOf(*machine)] == nil {
			survey := b.surveys[keyOf(*machine)]
			machine.Name = cmp.Or(machine.Name, survey.Name)
			old, _ := b.before.machine(machine.Name)
			machine.Address = cmp.Or(machine.Address, old.Address, survey.Address)
			maps.Copy(b.used, survey.Routes)
		}
	}
	return err
}

func (b *bringUp) settle(context.Context) (err error) {
	if b.wanted.Provider != SSHProvider {
		maps.Copy(b.used, b.siblingRanges())
	}
	if b.wanted, err = b.wanted.settle(b.before, b.used); err != nil {
		return err
	}
	b.target = b.describe(b.wanted)
	if b.refuseStrangers(); b.failures[keyOf(b.wanted.master())] != nil {
		return errNoMaster
	}
	b.target.Mirrors, err = b.wanted.Extras.mirrorsFile()
	if err == nil {
		b.target.AddOns, err = b.wanted.Extras.readAddOns()
	}
	return err
}

// record saves the wanted cluster, with what has yet to be undone of the one before:
// the machines that are to go, and the labels and taints of those that are not marked.
func (b *bringUp) record(marked bool) error {
	spec := b.wanted
	spec.Machines = nil
	for _, machine := range b.wanted.Machines {
		old, known := b.Spec.machine(machine.Name)
		if failed := b.failures[keyOf(machine)] != nil; failed && known {
			machine = old
		} else if failed {
			continue
		} else if !marked {
			machine.Labels, machine.Taints = old.Labels, old.Taints
		}
		spec.Machines = append(spec.Machines, machine)
	}
	spec.Machines = append(spec.Machines, b.leaving()...)
	return b.save(spec)
}

func (b *bringUp) leaving() []provider.Machine {
	return slices.DeleteFunc(slices.Clone(b.Spec.Machines), func(m provider.Machine) bool {
		_, stays := b.wanted.machine(m.Name)
		return stays
	})
}

func (b *bringUp) connect(ctx context.Context) error {
	return b.once(provider.ConnectStep, func() error {
		defer b.unreserve()
		unlock, err := b.lock()
		if err != nil {
			return err
		}
		b.unlock = unlock
		stopped := !b.wanted.remote() && !slices.ContainsFunc(b.Spec.Machines, func(m provider.Machine) bool { return b.provider.State(ctx, m) == provider.Running })
		if err := b.record(false); err != nil {
			return err
		}
		b.started = stopped
		return b.provider.Connect(ctx, b.target, b.Spec.Machines)
	})
}

func (b *bringUp) prepare(ctx context.Context) error {
	return b.each(provider.PrepareStep, func(machine provider.Machine) error { return b.provider.Prepare(ctx, b.target, machine) })
}

func (b *bringUp) found(ctx context.Context) error {
	return b.once(provider.FoundStep, func() (err error) {
		b.target.APIHost = b.apiHost()
		if b.admin, err = b.provider.Found(ctx, b.target); err != nil {
			return fmt.Errorf("node %s: %w", b.target.Master.Name, err)
		}
		if host := b.target.APIHost; host != "" {
			b.admin.Clusters[b.Context()].Server = "https://" + net.JoinHostPort(host, strconv.Itoa(provider.APIPort))
		}
		// A new local cluster saves it later, while its daemons start.
		if b.started {
			return nil
		}
		return b.saveKubeconfig(b.admin)
	})
}

// start takes every machine at once: an agent keeps trying until its master listens.
func (b *bringUp) start(ctx context.Context) error {
	var known map[string]provider.State
	if !b.started {
		var err error
		// A local master may be among the machines that have to start.
		if known, err = b.nodeStates(ctx); err != nil && b.wanted.remote() {
			return fmt.Errorf("ask the master: %w", err)
		}
		if err := b.refuseNamesakes(known); err != nil {
			return err
		}
	}
	return b.each(provider.StartStep, func(machine provider.Machine) error {
		return b.provider.Start(ctx, b.target, machine, known[machine.Name])
	})
}

func (b *bringUp) await(ctx context.Context) error {
	return b.once(provider.AwaitStep, func() error {
		if b.started {
			if err := b.saveKubeconfig(b.admin); err != nil {
				return err
			}
		}
		ctx, cancel := context.WithTimeoutCause(ctx, longestBoot, fmt.Errorf("gave up after %s", longestBoot))
		defer cancel()
		if err := b.provider.Await(ctx, b.target, b.sound()); err != nil {
			return err
		}
		b.started = false // it runs, and stays running whatever fails from here on
		return b.noteAddOns(b.target.AddOns)
	})
}
