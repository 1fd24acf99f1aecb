package provision

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"skiff/provision/local"
	"skiff/provision/provider"
)

// Down stops the cluster and undoes its changes to the host. It keeps the data.
func (c *Cluster) Down(ctx context.Context, reporter Reporter) error {
	if !c.Exists() {
		return nil
	}
	unlock, err := c.lockAsRoot()
	if err != nil {
		return err
	}
	defer unlock()
	return c.stop(ctx, reporter, "Stop "+countNodes(c.Spec.Nodes), c.provider.Stop)
}

// Purge ends the cluster at once and deletes all of it.
func (c *Cluster) Purge(ctx context.Context, reporter Reporter) error {
	// An interrupted Up may have left a folder without a cluster in it.
	if _, err := os.Stat(c.dir); err == nil {
		unlock, err := c.lockAsRoot()
		if err != nil {
			return err
		}
		defer unlock()
	}
	if c.Exists() {
		if err := reporter.Confirm(fmt.Sprintf("Delete cluster %q with all its objects, images and volumes?", c.Spec.Name)); err != nil {
			return err
		}
		if err := c.stop(ctx, reporter, "Stop "+countNodes(c.Spec.Nodes), c.provider.Kill); err != nil {
			return err
		}
	}
	// All the disks go in one step, so an interruption leaves the whole cluster or none.
	if err := local.Discard(c.dir); err != nil {
		return err
	}
	_ = os.Remove(filepath.Dir(c.dir)) // it stays while it holds another cluster
	return nil
}

func (c *Cluster) lockAsRoot() (unlock func(), err error) {
	if os.Geteuid() != 0 {
		return nil, errors.New("stopping local nodes needs root; run this again with sudo")
	}
	if unlock, err = c.lock(); err != nil {
		return nil, err
	}
	if err := c.load(); err != nil {
		unlock()
		return nil, err
	}
	return unlock, nil
}

func (c *Cluster) stop(ctx context.Context, reporter Reporter, title string, end func(context.Context, provider.Machine) error) error {
	err := reporter.Step(title, func() error {
		return eachMachine(c.machines(), func(machine provider.Machine) error { return end(ctx, machine) })
	})
	if err != nil {
		return err
	}
	return reporter.Step("Remove the network", c.provider.Disconnect)
}
