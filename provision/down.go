package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skiff/provision/provider"
)

// Down stops the cluster and undoes its changes to its hosts. It keeps the data.
func (c *Cluster) Down(ctx context.Context, reporter Reporter) error {
	if !c.Exists() {
		return nil
	}
	unlock, err := c.lockToStop(reporter)
	if err != nil {
		return err
	}
	defer unlock()
	return c.stop(ctx, reporter, c.stopTitle("Stop"), c.provider.Stop)
}

// Purge ends the cluster at once and deletes all of it.
func (c *Cluster) Purge(ctx context.Context, reporter Reporter) error {
	// An interrupted Up may have left a folder without a cluster in it.
	if _, err := os.Stat(c.dir); err == nil {
		unlock, err := c.lockToStop(reporter)
		if err != nil {
			return err
		}
		defer unlock()
	}
	if c.Exists() {
		question := fmt.Sprintf("Delete cluster %q with all its objects, images and volumes?", c.Spec.Name)
		if c.Spec.Provider == SSHProvider || c.Spec.Provider == GCEProvider {
			question = "This is on " + c.Spec.outlineMachines() + ".\n" + question
		}
		if err := reporter.Confirm(question); err != nil {
			return err
		}
		err := c.stop(ctx, reporter, c.stopTitle("Delete"), c.provider.Destroy)
		if errors.Is(err, provider.ErrUnreachable) {
			err = fmt.Errorf("%w\nRun this again once it is back. If it is gone for good, delete %s", err, c.dir)
		}
		if cloud, inCloud := c.provider.(provider.Cloud); inCloud && err == nil {
			err = reporter.Step("Delete the network, the load balancers and the master's account", func() error { return cloud.Purge(ctx) })
		}
		if err != nil {
			return err
		}
	}
	// All the disks go in one step, so an interruption leaves the whole cluster or none.
	if err := discard(c.dir); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(c.dir)) // it stays while it holds another cluster
	return nil
}

func (c *Cluster) stopTitle(onEachMachine string) string {
	if c.Spec.remote() {
		return onEachMachine
	}
	return "Stop " + countNodes(len(c.Spec.Machines))
}

func (c *Cluster) lockToStop(reporter Reporter) (unlock func(), err error) {
	if c.NeedsRoot() && os.Geteuid() != 0 {
		return nil, errors.New("stopping local nodes needs root; run this again with sudo")
	}
	if unlock, err = c.lock(); err != nil {
		return nil, err
	}
	if err = c.load(); err == nil && c.Exists() {
		c.provider, err = c.providerFor(c.Spec, reporter.Warn)
	}
	if err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (c *Cluster) stop(ctx context.Context, reporter Reporter, title string, end func(context.Context, provider.Cluster, provider.Machine) error) error {
	if !c.Exists() {
		return nil
	}
	cluster := c.describe(c.Spec)
	failures := eachMachine(reporter, c.Spec, title, c.Spec.Machines, func(machine provider.Machine) error { return end(ctx, cluster, machine) })
	if len(failures) > 0 {
		return allOf(failures)
	}
	return shown(reporter, c.provider.Title(provider.DisconnectStep, nil), c.provider.Disconnect)
}
