package devices

import (
	"github.com/google/uuid"
	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

// deviceID names one share of one device.
type deviceID struct{ Driver, Pool, Device, Share string }

func (id deviceID) validate(at check.At) {
	at.Field("driver").DriverName(id.Driver)
	poolName(at.Field("pool"), id.Pool)
	at.Field("device").DNSLabel(id.Device)
	if id.Share != "" && uuid.Validate(id.Share) != nil {
		at.Field("shareID").Invalid(id.Share, "must be a UUID")
	}
}

// ValidateClaimStatus checks what the scheduler and drivers report of a claim.
func ValidateClaimStatus(root check.At, claim, old *resourcev1.ResourceClaim) {
	at, status := root.Field("status"), &claim.Status
	reserved, before := check.Seen[types.UID]{}, check.Seen[types.UID]{}
	for _, consumer := range old.Status.ReservedFor {
		before.Add(consumer.UID)
	}
	list := at.Field("reservedFor")
	list.ForbidIf(len(status.ReservedFor) > 0 && status.Allocation == nil, "may not be specified when `allocated` is not set")
	each(list, status.ReservedFor, resourcev1.ResourceClaimReservedForMaxSize, func(at check.At, consumer *resourcev1.ResourceClaimConsumerReference) {
		at.Field("resource").NotEmpty(consumer.Resource)
		at.Field("name").NotEmpty(consumer.Name)
		at.Field("uid").NotEmpty(string(consumer.UID))
		reserved.Once(at.Field("uid"), consumer.UID)
		list.ForbidIf(claim.DeletionTimestamp != nil && !before.Has(consumer.UID), "new entries may not be added while the claim is being deleted")
	})

	allocated := check.Seen[deviceID]{}
	if status.Allocation != nil {
		for _, r := range status.Allocation.Devices.Results {
			allocated.Add(resultID(&r))
		}
		if old.Status.Allocation != nil {
			at.Field("allocation").Immutable(status.Allocation, old.Status.Allocation)
		} else {
			allocation(at.Field("allocation"), status.Allocation, namesIn(&claim.Spec.Devices))
		}
	}
	reported := check.Seen[deviceID]{}
	for i, device := range status.Devices {
		at, id := at.Field("devices").Index(i), deviceID{device.Driver, device.Pool, device.Device, ptr.Deref(device.ShareID, "")}
		id.validate(at)
		reported.Once(at.Field("deviceID"), id)
		if !allocated.Has(id) {
			at.Invalid(id, "must be an allocated device in the claim")
		}
		deviceStatus(at, &device)
	}
}

func resultID(r *resourcev1.DeviceRequestAllocationResult) deviceID {
	return deviceID{r.Driver, r.Pool, r.Device, string(ptr.Deref(r.ShareID, ""))}
}

func allocation(at check.At, result *resourcev1.AllocationResult, names requestNames) {
	if result.NodeSelector != nil {
		at.Field("nodeSelector").NodeSelector(result.NodeSelector)
	}
	each(at.Field("devices", "results"), result.Devices.Results, resourcev1.AllocationResultsMaxSize, func(at check.At, r *resourcev1.DeviceRequestAllocationResult) {
		names.one(at.Field("request"), r.Request)
		resultID(r).validate(at)
		bindingConditions(at, r.BindingConditions, r.BindingFailureConditions)
	})
	each(at.Field("devices", "config"), result.Devices.Config, 2*resourcev1.DeviceConfigMaxSize, func(at check.At, c *resourcev1.DeviceAllocationConfiguration) {
		check.RequiredOneOf(at.Field("source"), c.Source, resourcev1.AllocationConfigSourceClaim, resourcev1.AllocationConfigSourceClass)
		names.list(at.Field("requests"), c.Requests)
		configuration(at, c.Opaque)
	})
}

func deviceStatus(at check.At, device *resourcev1.AllocatedDeviceStatus) {
	at.Field("conditions").MaxItems(len(device.Conditions), resourcev1.AllocatedDeviceStatusMaxConditions)
	at.Field("conditions").Conditions(device.Conditions)
	if data := device.Data; data != nil && len(data.Raw) > 0 && at.Field("data").MaxLength(len(data.Raw), resourcev1.AllocatedDeviceStatusDataMaxLength) {
		at.Field("data").JSONObject(data.Raw)
	}
	network := device.NetworkData
	if network == nil {
		return
	}
	at, seen := at.Field("networkData"), check.Seen[string]{}
	at.Field("interfaceName").MaxLength(len(network.InterfaceName), resourcev1.NetworkDeviceDataInterfaceNameMaxLength)
	at.Field("hardwareAddress").MaxLength(len(network.HardwareAddress), resourcev1.NetworkDeviceDataHardwareAddressMaxLength)
	each(at.Field("ips"), network.IPs, resourcev1.NetworkDeviceDataMaxIPs, func(at check.At, address *string) {
		at.Add(validation.IsValidInterfaceAddress(at.Path(), *address))
		seen.Once(at, *address)
	})
}
