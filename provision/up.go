package provision

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"time"

	"gopkg.in/yaml.v3"
	"k8s.io/client-go/tools/clientcmd"

	"skiff/internal/pki"
	"skiff/provision/provider"
)

const (
	masterDataDir = "/var/lib/skiff/master"
	longestBoot   = 3 * time.Minute
	finishing     = "Wait for the pods of the last shutdown to end"
)

// bringUp is one run of Up.
type bringUp struct {
	*Cluster
	wanted Spec
	// unreserve and unlock do nothing until there is something to give back.
	unreserve, unlock func()
	// started is set once this run has changed a host where the cluster did not run.
	started   bool
	authority *pki.Authority
}

// Up creates, resumes or resizes the cluster, and returns once it can run pods.
func (c *Cluster) Up(ctx context.Context, wanted Spec, reporter Reporter) error {
	run := &bringUp{Cluster: c, wanted: wanted, unreserve: func() {}, unlock: func() {}}
	defer func() { run.unreserve(); run.unlock() }()
	for _, step := range []struct {
		title string
		work  func(context.Context) error
	}{
		{"Check the host", run.check},
		{"Set up the network", run.connect},
		{"Issue certificates", run.certify},
		{finishing, run.finishShutdown},
		{"Start the nodes", run.start},
		{"Wait until pods can run", run.await},
	} {
		if step.title == finishing && !slices.ContainsFunc(c.machines(), c.provider.Stopping) {
			continue
		}
		err := context.Cause(ctx)
		if err == nil {
			err = reporter.Step(step.title, func() error { return step.work(ctx) })
		}
		if ctx.Err() != nil {
			return errors.New("interrupted; skiff up carries on from here, and skiff down stops what was started")
		}
		if err != nil && run.started {
			run.unreserve()
			return errors.Join(err, c.stop(ctx, reporter, "Stop what was started", c.provider.Stop))
		}
		if err != nil {
			return err
		}
	}
	return c.shrink(ctx, run.wanted.Nodes, reporter)
}

// check settles what the cluster is to be. It changes nothing.
func (b *bringUp) check(context.Context) error {
	if err := b.provider.Check(); err != nil {
		return err
	}
	used, release, err := b.provider.Reserve()
	if err != nil {
		return err
	}
	b.unreserve = release
	if err := b.load(); err != nil {
		return err
	}
	maps.Copy(used, b.siblingRanges())
	b.wanted, err = b.wanted.settle(b.Spec, used)
	return err
}

func (b *bringUp) connect(context.Context) error {
	defer b.unreserve()
	unlock, err := b.lock()
	if err != nil {
		return err
	}
	b.unlock = unlock
	stopped := !slices.ContainsFunc(b.machines(), b.provider.Running)
	// Nodes that are to go stay until the user has seen what they hold.
	if err := b.save(Spec{Nodes: max(b.wanted.Nodes, b.Spec.Nodes)}.Over(b.wanted)); err != nil {
		return err
	}
	b.started = stopped
	return b.provider.Connect(b.Spec.NodeRange)
}

func (b *bringUp) certify(context.Context) error {
	dir, err := b.provider.Path(b.machine(1), masterDataDir)
	if err == nil {
		b.authority, err = pki.OpenAuthority(dir)
	}
	return err
}

func (b *bringUp) finishShutdown(ctx context.Context) error {
	return eachMachine(b.machines(), func(machine provider.Machine) error {
		if !b.provider.Stopping(machine) {
			return nil
		}
		return b.provider.Stop(ctx, machine)
	})
}

// start boots every machine at once: an agent keeps trying until its master listens.
func (b *bringUp) start(ctx context.Context) error {
	var before Status
	if !b.started {
		var err error
		if before, err = b.Status(ctx); err != nil {
			return err
		}
	}
	return eachMachine(b.machines(), func(machine provider.Machine) error {
		files, err := b.files(machine)
		// An agent registers only when it starts.
		if slices.ContainsFunc(before.Nodes, func(node NodeStatus) bool { return node.Name == machine.Name && node.State == Unregistered }) {
			err = errors.Join(err, b.provider.Stop(ctx, machine))
		}
		if err != nil {
			return err
		}
		return b.provider.Start(ctx, machine, files)
	})
}

// await first does what no daemon waits for, while they start.
func (b *bringUp) await(ctx context.Context) error {
	if err := errors.Join(b.provider.OpenUp(b.Spec.NodeRange), b.saveKubeconfig(b.authority)); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeoutCause(ctx, longestBoot, fmt.Errorf("gave up after %s", longestBoot))
	defer cancel()
	for _, machine := range b.machines() {
		if err := b.provider.Await(ctx, machine); err != nil {
			return fmt.Errorf("node %s: %w", machine.Name, err)
		}
	}
	return nil
}

// files are a machine's identity and its daemons' settings.
func (b *bringUp) files(machine provider.Machine) (provider.Files, error) {
	const identityFile = "agent.kubeconfig"
	identity, err := b.authority.Kubeconfig(b.Context(), b.Server(), pki.Node(machine.Name))
	if err != nil {
		return nil, err
	}
	files := provider.Files{}
	if files[identityFile], err = clientcmd.Write(identity); err != nil {
		return nil, err
	}
	address := machine.Address.Addr()
	settings := map[provider.Daemon]map[string]string{
		provider.Master: {
			"data-dir":          masterDataDir,
			"listen":            netip.AddrPortFrom(address, apiPort).String(),
			"advertise-address": address.String(),
			"pod-range":         b.Spec.PodRange.String(),
			"service-range":     b.Spec.ServiceRange.String(),
		},
		provider.Agent: {
			"kubeconfig":   provider.RunDir + "/" + identityFile,
			"node-name":    machine.Name,
			"node-address": address.String(),
		},
	}
	for _, daemon := range machine.Daemons {
		settings[daemon]["ready-file"] = fmt.Sprintf("%s/%s.ready", provider.RunDir, daemon)
		if files[string(daemon)+".yaml"], err = yaml.Marshal(settings[daemon]); err != nil {
			return nil, err
		}
	}
	return files, nil
}
