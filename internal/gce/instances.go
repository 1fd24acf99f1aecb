package gce

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"strings"

	compute "google.golang.org/api/compute/v1"
)

// Instances are the cluster's, in all zones.
type Instances struct {
	// In returns those of one zone. Its List has those of all.
	In          func(zone string) Collection[compute.Instance]
	Start, Stop func(context.Context, *compute.Instance) error
	SetType     func(ctx context.Context, instance *compute.Instance, machineType string) error
	Unprotect   func(context.Context, *compute.Instance) error
	// HostKeys are by type, and none until the instance's guest agent has published them.
	HostKeys func(context.Context, *compute.Instance) (map[string]string, error)
}

// ByName lists them all.
func (i Instances) ByName(ctx context.Context) (map[string]*compute.Instance, error) {
	all, err := i.In("").List(ctx)
	byName := map[string]*compute.Instance{}
	for _, instance := range all {
		byName[instance.Name] = instance
	}
	return byName, err
}

// Zone is the name of an instance's.
func Zone(instance *compute.Instance) string { return path.Base(instance.Zone) }

func (c *Client) bindInstances(api *compute.Service) {
	project, calls := c.Project, api.Instances
	c.Instances.In = func(zone string) Collection[compute.Instance] {
		return Collection[compute.Instance]{
			kind: "instance", mark: c.Mark(), wait: c.wait, identity: func(r *compute.Instance) (string, string) { return r.Name, r.Description },
			get: func(ctx context.Context, name string) (*compute.Instance, error) {
				return calls.Get(project, zone, name).Context(ctx).Do()
			},
			list: func(ctx context.Context, add func([]*compute.Instance) error) error {
				return calls.AggregatedList(project).Filter(c.ownNames()).Pages(ctx, func(page *compute.InstanceAggregatedList) (err error) {
					for place, found := range page.Items {
						if found.Warning != nil && found.Warning.Code == "UNREACHABLE" && strings.HasPrefix(place, "zones/"+c.Region+"-") {
							err = fmt.Errorf("%s gave no answer", place)
						}
						err = errors.Join(err, add(found.Instances))
					}
					return err
				})
			},
			insert: func(ctx context.Context, id string, r *compute.Instance) (*compute.Operation, error) {
				return calls.Insert(project, zone, r).RequestId(id).Context(ctx).Do()
			},
			delete: func(ctx context.Context, id, name string) (*compute.Operation, error) {
				return calls.Delete(project, zone, name).RequestId(id).Context(ctx).Do()
			},
		}
	}
	c.Instances.Start = func(ctx context.Context, r *compute.Instance) error {
		return Explain(c.wait.finish(ctx, func(ctx context.Context, id string) (*compute.Operation, error) {
			return calls.Start(project, Zone(r), r.Name).RequestId(id).Context(ctx).Do()
		}), "start the instance %s", r.Name)
	}
	c.Instances.Stop = func(ctx context.Context, r *compute.Instance) error {
		return Explain(c.wait.finish(ctx, func(ctx context.Context, id string) (*compute.Operation, error) {
			return calls.Stop(project, Zone(r), r.Name).RequestId(id).Context(ctx).Do()
		}), "stop the instance %s", r.Name)
	}
	c.Instances.SetType = func(ctx context.Context, r *compute.Instance, machineType string) error {
		request := &compute.InstancesSetMachineTypeRequest{MachineType: c.Path("zones/"+Zone(r), "machineTypes", machineType)}
		return Explain(c.wait.finish(ctx, func(ctx context.Context, id string) (*compute.Operation, error) {
			return calls.SetMachineType(project, Zone(r), r.Name, request).RequestId(id).Context(ctx).Do()
		}), "make the instance %s an %s", r.Name, machineType)
	}
	c.Instances.Unprotect = func(ctx context.Context, r *compute.Instance) error {
		return Explain(c.wait.finish(ctx, func(ctx context.Context, id string) (*compute.Operation, error) {
			return calls.SetDeletionProtection(project, Zone(r), r.Name).DeletionProtection(false).RequestId(id).Context(ctx).Do()
		}), "let the instance %s be deleted", r.Name)
	}
	c.Instances.HostKeys = func(ctx context.Context, r *compute.Instance) (map[string]string, error) {
		published, err := Call(ctx, func(ctx context.Context) (*compute.GuestAttributes, error) {
			return calls.GetGuestAttributes(project, Zone(r), r.Name).QueryPath("hostkeys/").Context(ctx).Do()
		})
		if Failed(err, http.StatusNotFound) || err == nil && published.QueryValue == nil {
			return nil, nil
		}
		if err != nil {
			return nil, Explain(err, "read the host keys of the instance %s", r.Name)
		}
		keys := map[string]string{}
		for _, item := range published.QueryValue.Items {
			keys[item.Key] = item.Value
		}
		return keys, nil
	}
}
