package gce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"
	"time"

	compute "google.golang.org/api/compute/v1"

	"skiff/internal/gce"
	"skiff/provision/provider"
)

// longestBoot bounds each wait for an instance to get somewhere.
const longestBoot = 5 * time.Minute

// An instance's states. The others are on the way between these.
const running, stopped, suspended = "RUNNING", "TERMINATED", "SUSPENDED"

func (p *Provider) describe(cluster provider.Cluster, machine provider.Machine, zone string) *compute.Instance {
	s, place := p.settings, "zones/"+zone
	access := &compute.AccessConfig{Name: "External NAT", Type: "ONE_TO_ONE_NAT"}
	card := &compute.NetworkInterface{Subnetwork: p.subnetworkPath(), NetworkIP: machine.Address.String(), AccessConfigs: []*compute.AccessConfig{access}}
	if p.record.Aliases {
		card.AliasIpRanges = []*compute.AliasIpRange{{IpCidrRange: fmt.Sprint("/", s.ShareBits()), SubnetworkRangeName: p.aliasRange}}
	}
	instance := &compute.Instance{
		Name: p.record.Name(machine.Name), Description: p.record.Mark(), MachineType: p.record.Path(place, "machineTypes", s.typeFor(machine.Master, cluster.Nodes)),
		Tags: &compute.Tags{Items: []string{p.record.NodeTag()}}, Labels: map[string]string{"skiff-cluster": p.record.Prefix},
		CanIpForward: !p.record.Aliases, NetworkInterfaces: []*compute.NetworkInterface{card},
		Disks: []*compute.AttachedDisk{{Boot: true, AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{
			SourceImage: cmp.Or(s.Image, usualImage), DiskSizeGb: int64(cmp.Or(s.DiskSize, usualDiskSize)), DiskType: p.record.Path(place, "diskTypes", cmp.Or(s.DiskType, usualDiskType)),
		}}},
		Metadata: &compute.Metadata{Items: []*compute.MetadataItems{
			{Key: "ssh-keys", Value: new(loginUser + ":" + p.publicKey)}, {Key: "enable-guest-attributes", Value: new("TRUE")}, {Key: "enable-oslogin", Value: new("FALSE")},
			// Without OS Login, each key that was ever left in the project's metadata would be root's.
			{Key: "block-project-ssh-keys", Value: new("TRUE")},
		}},
	}
	switch {
	case machine.Master:
		access.NatIP, instance.DeletionProtection, instance.Tags.Items = p.record.APIAddress, true, append(instance.Tags.Items, p.masterTag())
		instance.ServiceAccounts = []*compute.ServiceAccount{{Email: p.account(), Scopes: []string{compute.ComputeScope}}}
	case s.NodeServiceAccount != "":
		instance.ServiceAccounts = []*compute.ServiceAccount{{Email: s.NodeServiceAccount, Scopes: []string{compute.CloudPlatformScope}}}
	}
	return instance
}

// Boot returns once the machine's instance runs, and its host keys are known.
func (p *Provider) Boot(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	client, err := p.client()
	if err != nil {
		return err
	}
	present, err := p.present()
	if err != nil {
		return err
	}
	name, index := client.Name(machine.Name), slices.IndexFunc(p.machines, func(m provider.Machine) bool { return m.Name == machine.Name })
	zone := p.settings.Zones[index%len(p.settings.Zones)]
	if present[name] != nil {
		zone = gce.Zone(present[name])
	} else if machine.Master && p.record.Founded {
		return fmt.Errorf("the instance %s, which held the cluster's data, is gone; skiff down --purge deletes the rest", name)
	}
	instances, wanted := client.Instances.In(zone), p.describe(cluster, machine, zone)
	var instance *compute.Instance
	err = gce.Poll(ctx, func() (time.Duration, error) {
		if instance, err = instances.Ensure(ctx, wanted); p.tooNew(err) {
			return accountPatience, err
		} else if err != nil {
			return 0, err
		}
		kind := path.Base(wanted.MachineType)
		// Only the master is stopped for that: the nodes would all go at once.
		if instance.Status == running && path.Base(instance.MachineType) != kind && machine.Master && cluster.Nodes == len(p.machines) {
			p.warn(fmt.Sprintf("%s restarts as an %s, and the API is away meanwhile", machine.Name, kind))
			return 0, restartAs(ctx, client, instance, kind)
		}
		switch instance.Status {
		case running:
			return 0, nil
		case suspended:
			return 0, fmt.Errorf("the instance %s is suspended; resume it first", name)
		case stopped:
			return 0, startAs(ctx, client, instance, kind)
		}
		return longestBoot, fmt.Errorf("the instance %s is still %s", name, instance.Status)
	})
	if err != nil {
		return err
	}
	return p.learnHostKeys(ctx, client, machine, instance)
}

func startAs(ctx context.Context, client *gce.Client, instance *compute.Instance, kind string) error {
	if path.Base(instance.MachineType) != kind {
		if err := client.Instances.SetType(ctx, instance, kind); err != nil {
			return err
		}
	}
	return client.Instances.Start(ctx, instance)
}

// restartAs goes back to the former type if the new one is unknown, sold out or over quota.
func restartAs(ctx context.Context, client *gce.Client, instance *compute.Instance, kind string) error {
	if err := client.Instances.Stop(ctx, instance); err != nil {
		return err
	}
	failure := startAs(ctx, client, instance, kind)
	if failure == nil {
		return nil
	}
	former := path.Base(instance.MachineType)
	now, err := client.Instances.In(gce.Zone(instance)).Get(ctx, instance.Name)
	if err != nil || now == nil || now.Status != stopped {
		return errors.Join(failure, err)
	}
	if err := startAs(ctx, client, now, former); err != nil {
		return errors.Join(failure, err)
	}
	return fmt.Errorf("%w\nIt runs as an %s again", failure, former)
}

// find returns nil for a machine that has no instance.
func (p *Provider) find(ctx context.Context, machine provider.Machine) (*gce.Client, *compute.Instance, error) {
	if p.record.Prefix == "" {
		return nil, nil, nil
	}
	client, err := p.client()
	if err != nil {
		return nil, nil, err
	}
	// Machines are asked about side by side, and one listing serves them all.
	listed, err, _ := p.listing.Do("", func() (any, error) { return client.Instances.ByName(ctx) })
	return client, listed.(map[string]*compute.Instance)[client.Name(machine.Name)], err
}

// State implements provider.Provider.
func (p *Provider) State(ctx context.Context, machine provider.Machine) provider.State {
	switch _, instance, err := p.find(ctx, machine); {
	case err != nil:
		return provider.Unreachable
	case instance == nil, instance.Status == stopped, instance.Status == suspended:
		return provider.Stopped
	case instance.Status == "STOPPING":
		return provider.Stopping
	}
	return provider.Running
}

// Stop implements provider.Provider. Pods get their grace period from the shutdown.
func (p *Provider) Stop(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	client, instance, err := p.find(ctx, machine)
	if err != nil || instance == nil || instance.Status == stopped {
		return err
	}
	return client.Instances.Stop(ctx, instance)
}

// Destroy implements provider.Provider.
func (p *Provider) Destroy(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	client, instance, err := p.find(ctx, machine)
	if err != nil || instance == nil {
		return err
	}
	return destroy(ctx, client, instance)
}

func destroy(ctx context.Context, client *gce.Client, instance *compute.Instance) error {
	if instance.DeletionProtection {
		if err := client.Instances.Unprotect(ctx, instance); err != nil && !gce.Failed(err, http.StatusNotFound) {
			return err
		}
	}
	return client.Instances.In(gce.Zone(instance)).Delete(ctx, instance)
}

// Delete implements provider.Provider.
func (p *Provider) Delete(ctx context.Context, cluster provider.Cluster, machine provider.Machine) error {
	return p.Destroy(ctx, cluster, machine)
}

// Purge implements provider.Cloud. The master, which could make more, goes first.
func (p *Provider) Purge(ctx context.Context) error {
	if p.record.Prefix == "" {
		return nil
	}
	client, err := p.client()
	if err != nil {
		return err
	}
	clearInstances := func(ctx context.Context) error {
		all, err := client.Instances.In("").List(ctx)
		return errors.Join(err, gce.Each(all, func(instance *compute.Instance) error { return destroy(ctx, client, instance) }))
	}
	// What an operation of the master's was still making shows up late, and holds on to something else.
	for tries := 1; ; tries++ {
		for _, step := range []func(context.Context) error{
			clearInstances, client.ForwardingRules.Clear, client.TargetPools.Clear, client.HttpHealthChecks.Clear, client.Addresses.Clear,
			client.Routes.Clear, client.Firewalls.Clear, client.Subnetworks.Clear, client.Networks.Clear,
		} {
			if err = step(ctx); err != nil {
				break
			}
		}
		if !gce.InUse(err) || tries == 3 {
			break
		}
	}
	if gce.InUse(err) {
		return fmt.Errorf("%w\nSkiff deletes only what it made. Delete that, and run this again", err)
	}
	if err != nil {
		return err
	}
	return p.deleteAccount(ctx)
}
