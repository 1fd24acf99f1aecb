//go:build e2e

package clouds

import (
	"errors"
	"path"
	"testing"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/option"

	"skiff/test/clouds/standin"
	"skiff/test/harness"
)

const (
	project = standin.Project
	region  = "europe-west1"
)

// user works in the project with Google's library alone.
type user struct {
	*compute.Service
	t testing.TB
}

func newUser(t testing.TB, cloud *standin.Cloud) user {
	api, err := compute.NewService(t.Context(), option.WithEndpoint(cloud.Endpoint+"/compute/v1/"))
	harness.Check(t, err)
	return user{api, t}
}

// await returns the error of a call or of its operation.
func (u user) await(operation *compute.Operation, err error) error {
	for err == nil && operation.Status != "DONE" {
		switch {
		case operation.Zone != "":
			operation, err = u.ZoneOperations.Wait(project, path.Base(operation.Zone), operation.Name).Do()
		case operation.Region != "":
			operation, err = u.RegionOperations.Wait(project, region, operation.Name).Do()
		default:
			operation, err = u.GlobalOperations.Wait(project, operation.Name).Do()
		}
	}
	if err == nil && operation.Error != nil {
		err = errors.New(operation.Error.Errors[0].Code)
	}
	return err
}

func (u user) must(operation *compute.Operation, err error) {
	u.t.Helper()
	harness.Check(u.t, u.await(operation, err))
}

const sharedNetwork, sharedSubnetwork = "global/networks/shared", "regions/" + region + "/subnetworks/shared"

func (u user) makeSubnetwork(primary, secondary string) {
	u.t.Helper()
	u.must(u.Networks.Insert(project, &compute.Network{Name: "shared", ForceSendFields: []string{"AutoCreateSubnetworks"}}).Do())
	u.must(u.Subnetworks.Insert(project, region, &compute.Subnetwork{
		Name: "shared", Network: sharedNetwork, IpCidrRange: primary, SecondaryIpRanges: []*compute.SubnetworkSecondaryRange{{RangeName: "containers", IpCidrRange: secondary}},
	}).Do())
}

func plainInstance(name, subnetwork string) *compute.Instance {
	return &compute.Instance{
		Name: name, MachineType: "zones/" + region + "-b/machineTypes/e2-small", NetworkInterfaces: []*compute.NetworkInterface{{Subnetwork: subnetwork}},
		Disks: []*compute.AttachedDisk{{Boot: true, AutoDelete: true, InitializeParams: &compute.AttachedDiskInitializeParams{SourceImage: "projects/debian-cloud/global/images/family/debian-12"}}},
	}
}

func (u user) deleteInstance(instance compute.Instance) {
	u.t.Helper()
	u.must(u.Instances.Delete(project, path.Base(instance.Zone), instance.Name).Do())
}

// makeBalancer makes one of each resource that a master does, for an instance.
func (u user) makeBalancer(name, description string, instance compute.Instance) {
	u.t.Helper()
	network, regional := instance.NetworkInterfaces[0].Network, "regions/"+region
	u.must(u.Routes.Insert(project, &compute.Route{Name: name, Description: description, Network: network, DestRange: "10.200.0.0/24", NextHopInstance: instance.SelfLink, Priority: 1000}).Do())
	u.must(u.Firewalls.Insert(project, &compute.Firewall{Name: name, Description: description, Network: network, Allowed: []*compute.FirewallAllowed{{IPProtocol: "icmp"}}}).Do())
	u.must(u.Addresses.Insert(project, region, &compute.Address{Name: name, Description: description}).Do())
	u.must(u.HttpHealthChecks.Insert(project, &compute.HttpHealthCheck{Name: name, Description: description}).Do())
	u.must(u.TargetPools.Insert(project, region, &compute.TargetPool{
		Name: name, Description: description, HealthChecks: []string{"global/httpHealthChecks/" + name}, Instances: []string{instance.SelfLink},
	}).Do())
	u.must(u.ForwardingRules.Insert(project, region, &compute.ForwardingRule{
		Name: name, Description: description, IPAddress: regional + "/addresses/" + name, Target: regional + "/targetPools/" + name,
	}).Do())
}
