package gce

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"

	compute "google.golang.org/api/compute/v1"
	"google.golang.org/api/option"
)

// Client reaches one cluster's resources.
//
// It holds the library's service only inside functions. In a field, the linker
// would keep every one of Compute Engine's thousands of calls in the program.
type Client struct {
	Cluster
	Networks         Collection[compute.Network]
	Subnetworks      Collection[compute.Subnetwork]
	Firewalls        Collection[compute.Firewall]
	Routes           Collection[compute.Route]
	Addresses        Collection[compute.Address]
	HttpHealthChecks Collection[compute.HttpHealthCheck]
	TargetPools      Collection[compute.TargetPool]
	ForwardingRules  Collection[compute.ForwardingRule]
	Instances        Instances

	wait       waiter
	changePool func(pool string, add bool, instances []*compute.InstanceReference) change
}

// Options are those for a client of the API that is below root at the cluster's endpoint.
func (c Cluster) Options(root string) []option.ClientOption {
	options := []option.ClientOption{option.WithUserAgent("skiff"), option.WithTelemetryDisabled()}
	if c.Endpoint != "" {
		options = append(options, option.WithEndpoint(c.Endpoint+root))
	}
	return options
}

// Connect uses Google's Application Default Credentials.
func Connect(ctx context.Context, cluster Cluster) (*Client, error) {
	api, err := compute.NewService(context.WithoutCancel(ctx), cluster.Options("/compute/v1/")...)
	if err != nil {
		return nil, fmt.Errorf("find credentials for Google Cloud: %w\nRun gcloud auth application-default login, or name a key in GOOGLE_APPLICATION_CREDENTIALS", err)
	}
	c := &Client{Cluster: cluster, wait: func(ctx context.Context, operation *compute.Operation) (*compute.Operation, error) {
		switch {
		case operation.Zone != "":
			return api.ZoneOperations.Wait(cluster.Project, path.Base(operation.Zone), operation.Name).Context(ctx).Do()
		case operation.Region != "":
			return api.RegionOperations.Wait(cluster.Project, path.Base(operation.Region), operation.Name).Context(ctx).Do()
		}
		return api.GlobalOperations.Wait(cluster.Project, operation.Name).Context(ctx).Do()
	}}
	c.bindNetworks(api)
	c.bindBalancers(api)
	c.bindInstances(api)
	return c, nil
}

func (c *Client) ownNames() string { return "name eq " + c.Name(".*") }

func (c *Client) bindNetworks(api *compute.Service) {
	region := c.Region
	project, mark, wait, own := c.Project, c.Mark(), c.wait, c.ownNames()
	c.Networks = Collection[compute.Network]{
		kind: "network", mark: mark, wait: wait, identity: func(r *compute.Network) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.Network, error) {
			return api.Networks.Get(project, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.Network) error) error {
			return api.Networks.List(project).Filter(own).Pages(ctx, func(page *compute.NetworkList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.Network) (*compute.Operation, error) {
			return api.Networks.Insert(project, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.Networks.Delete(project, name).RequestId(id).Context(ctx).Do()
		},
	}
	c.Subnetworks = Collection[compute.Subnetwork]{
		kind: "subnetwork", mark: mark, wait: wait, identity: func(r *compute.Subnetwork) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.Subnetwork, error) {
			return api.Subnetworks.Get(project, region, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.Subnetwork) error) error {
			return api.Subnetworks.List(project, region).Filter(own).Pages(ctx, func(page *compute.SubnetworkList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.Subnetwork) (*compute.Operation, error) {
			return api.Subnetworks.Insert(project, region, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.Subnetworks.Delete(project, region, name).RequestId(id).Context(ctx).Do()
		},
	}
	c.Firewalls = Collection[compute.Firewall]{
		kind: "firewall rule", mark: mark, wait: wait, identity: func(r *compute.Firewall) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.Firewall, error) {
			return api.Firewalls.Get(project, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.Firewall) error) error {
			return api.Firewalls.List(project).Filter(own).Pages(ctx, func(page *compute.FirewallList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.Firewall) (*compute.Operation, error) {
			return api.Firewalls.Insert(project, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.Firewalls.Delete(project, name).RequestId(id).Context(ctx).Do()
		},
		update: func(ctx context.Context, id string, r *compute.Firewall) (*compute.Operation, error) {
			return api.Firewalls.Update(project, r.Name, r).RequestId(id).Context(ctx).Do()
		},
	}
	c.Routes = Collection[compute.Route]{
		kind: "route", mark: mark, wait: wait, identity: func(r *compute.Route) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.Route, error) {
			return api.Routes.Get(project, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.Route) error) error {
			return api.Routes.List(project).Filter(own).Pages(ctx, func(page *compute.RouteList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.Route) (*compute.Operation, error) {
			return api.Routes.Insert(project, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.Routes.Delete(project, name).RequestId(id).Context(ctx).Do()
		},
	}
	c.Addresses = Collection[compute.Address]{
		kind: "address", mark: mark, wait: wait, identity: func(r *compute.Address) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.Address, error) {
			return api.Addresses.Get(project, region, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.Address) error) error {
			return api.Addresses.List(project, region).Filter(own).Pages(ctx, func(page *compute.AddressList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.Address) (*compute.Operation, error) {
			return api.Addresses.Insert(project, region, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.Addresses.Delete(project, region, name).RequestId(id).Context(ctx).Do()
		},
	}
}

func (c *Client) bindBalancers(api *compute.Service) {
	region := c.Region
	project, mark, wait, own := c.Project, c.Mark(), c.wait, c.ownNames()
	c.HttpHealthChecks = Collection[compute.HttpHealthCheck]{
		kind: "health check", mark: mark, wait: wait, identity: func(r *compute.HttpHealthCheck) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.HttpHealthCheck, error) {
			return api.HttpHealthChecks.Get(project, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.HttpHealthCheck) error) error {
			return api.HttpHealthChecks.List(project).Filter(own).Pages(ctx, func(page *compute.HttpHealthCheckList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.HttpHealthCheck) (*compute.Operation, error) {
			return api.HttpHealthChecks.Insert(project, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.HttpHealthChecks.Delete(project, name).RequestId(id).Context(ctx).Do()
		},
		update: func(ctx context.Context, id string, r *compute.HttpHealthCheck) (*compute.Operation, error) {
			return api.HttpHealthChecks.Update(project, r.Name, r).RequestId(id).Context(ctx).Do()
		},
	}
	c.TargetPools = Collection[compute.TargetPool]{
		kind: "target pool", mark: mark, wait: wait, identity: func(r *compute.TargetPool) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.TargetPool, error) {
			return api.TargetPools.Get(project, region, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.TargetPool) error) error {
			return api.TargetPools.List(project, region).Filter(own).Pages(ctx, func(page *compute.TargetPoolList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.TargetPool) (*compute.Operation, error) {
			return api.TargetPools.Insert(project, region, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.TargetPools.Delete(project, region, name).RequestId(id).Context(ctx).Do()
		},
	}
	c.ForwardingRules = Collection[compute.ForwardingRule]{
		kind: "forwarding rule", mark: mark, wait: wait, identity: func(r *compute.ForwardingRule) (string, string) { return r.Name, r.Description },
		get: func(ctx context.Context, name string) (*compute.ForwardingRule, error) {
			return api.ForwardingRules.Get(project, region, name).Context(ctx).Do()
		},
		list: func(ctx context.Context, add func([]*compute.ForwardingRule) error) error {
			return api.ForwardingRules.List(project, region).Filter(own).Pages(ctx, func(page *compute.ForwardingRuleList) error { return add(page.Items) })
		},
		insert: func(ctx context.Context, id string, r *compute.ForwardingRule) (*compute.Operation, error) {
			return api.ForwardingRules.Insert(project, region, r).RequestId(id).Context(ctx).Do()
		},
		delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
			return api.ForwardingRules.Delete(project, region, name).RequestId(id).Context(ctx).Do()
		},
	}
	c.changePool = func(pool string, add bool, instances []*compute.InstanceReference) change {
		return func(ctx context.Context, id string) (*compute.Operation, error) {
			if add {
				return api.TargetPools.AddInstance(project, region, pool, &compute.TargetPoolsAddInstanceRequest{Instances: instances}).RequestId(id).Context(ctx).Do()
			}
			return api.TargetPools.RemoveInstance(project, region, pool, &compute.TargetPoolsRemoveInstanceRequest{Instances: instances}).RequestId(id).Context(ctx).Do()
		}
	}
}

// SetMembers makes the instances with these paths the pool's only ones.
func (c *Client) SetMembers(ctx context.Context, pool *compute.TargetPool, wanted []string) error {
	var present []string
	for _, link := range pool.Instances {
		present = append(present, PathOf(link))
	}
	apply := func(add bool, among, unless []string) error {
		var differing []*compute.InstanceReference
		for _, instance := range among {
			if !slices.Contains(unless, instance) {
				differing = append(differing, &compute.InstanceReference{Instance: instance})
			}
		}
		if len(differing) == 0 {
			return nil
		}
		return Explain(c.wait.finish(ctx, c.changePool(pool.Name, add, differing)), "change the instances of the target pool %s", pool.Name)
	}
	return errors.Join(apply(true, wanted, present), apply(false, present, wanted))
}
