//go:build e2e

package clouds

import (
	"fmt"
	"strings"
	"testing"

	"google.golang.org/api/compute/v1"
	"google.golang.org/api/googleapi"

	"skiff/test/clouds/standin"
)

// complaints takes what would fail a test.
type complaints struct {
	testing.TB
	heard chan string
}

func (c complaints) Errorf(format string, args ...any) { c.heard <- fmt.Sprintf(format, args...) }

// The other tests prove only as much as the stand-in refuses.
func TestTheStandInIsStrict(t *testing.T) {
	t.Parallel()
	heard := make(chan string, 1)
	cloud := standin.New(complaints{t, heard})
	u, zone := newUser(t, cloud), region+"-b"
	u.makeSubnetwork("172.30.0.0/24", "10.128.0.0/20")
	insert := func(change func(*compute.Instance)) error {
		instance := plainInstance("second", sharedSubnetwork)
		change(instance)
		return u.await(u.Instances.Insert(project, zone, instance).Do())
	}
	violates := func(wanted string, err error) {
		t.Helper()
		if err == nil || len(heard) == 0 {
			t.Fatalf("%q went unnoticed: %v", wanted, err)
		}
		contains(t, <-heard, wanted)
	}
	violates("resource.name is \"Second\"", insert(func(i *compute.Instance) { i.Name = "Second" }))
	violates("resource.name is required", insert(func(i *compute.Instance) { i.Name = "" }))
	violates("resource.status is output only", insert(func(i *compute.Instance) { i.Status = "RUNNING" }))
	violates("resource.tags.items[0]", insert(func(i *compute.Instance) { i.Tags = &compute.Tags{Items: []string{"a_b"}} }))
	violates("resource.disks[0].mode", insert(func(i *compute.Instance) { i.Disks[0].Mode = "WRITABLE" }))
	violates("the parameter force is unknown", u.await(u.Networks.Delete(project, "shared").Do(googleapi.QueryParameter("force", "true"))))
	violates("network is \"Shared\"", u.await(u.Networks.Delete(project, "Shared").Do()))

	refuses := func(wanted string, err error) {
		t.Helper()
		if !strings.Contains(fmt.Sprint(err), wanted) || len(heard) > 0 {
			t.Fatalf("the error is %v, and should say %q", err, wanted)
		}
	}
	u.must(u.Instances.Insert(project, zone, plainInstance("first", sharedSubnetwork)).Do())
	refuses("alreadyExists", insert(func(i *compute.Instance) { i.Name = "first" }))
	refuses("notFound", insert(func(i *compute.Instance) { i.NetworkInterfaces[0].Subnetwork += "-not" }))
	refuses("It is reserved", insert(func(i *compute.Instance) { i.NetworkInterfaces[0].NetworkIP = "172.30.0.254" }))
	refuses("EXTERNAL_RESOURCE_NOT_FOUND", insert(func(i *compute.Instance) {
		i.ServiceAccounts = []*compute.ServiceAccount{{Email: "nobody@example.com"}}
	}))
	refuses("resourceInUseByAnotherResource", u.await(u.Subnetworks.Delete(project, region, "shared").Do()))
	refuses("resourceNotReady", u.await(u.Instances.SetMachineType(project, zone, "first", &compute.InstancesSetMachineTypeRequest{}).Do()))
	cloud.Limit("instances", 1)
	refuses("QUOTA_EXCEEDED", insert(func(*compute.Instance) {}))
}
