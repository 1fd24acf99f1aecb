package scheduler

import (
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/ptr"

	"skiff/master/kinds"
)

// installed is nil unless the driver has registered on the node.
func (d *depot) installed(h *host, driver string) *storagev1.CSINodeDriver {
	if list := d.driverNodes.Get("", h.name); list != nil {
		for i := range list.Spec.Drivers {
			if list.Spec.Drivers[i].Name == driver {
				return &list.Spec.Drivers[i]
			}
		}
	}
	return nil
}

// lacksDriver holds only for a driver that has asked to be waited for.
func (d *depot) lacksDriver(h *host, name string) bool {
	driver := d.drivers.Get("", name)
	return driver != nil && ptr.Deref(driver.Spec.PreventPodSchedulingIfMissing, false) && d.installed(h, name) == nil
}

// exceedsLimit counts each volume once, with those that no pod uses and are still attached.
func (d *depot) exceedsLimit(h *host, driver string, added []string) bool {
	installed := d.installed(h, driver)
	if installed == nil || installed.Allocatable == nil || installed.Allocatable.Count == nil {
		return false
	}
	limit, attachments := int(*installed.Allocatable.Count), d.attachments.Indexed(kinds.NodeIndex, h.name)
	if len(h.claims)+len(attachments)+len(added) <= limit {
		return false
	}
	present := sets.New[string]()
	for key := range h.claims {
		if claim := d.Claims.Get(key.Namespace, key.Name); claim != nil {
			if its, disk := d.diskOf(claim); its == driver {
				present.Insert(disk)
			}
		}
	}
	for _, attachment := range attachments {
		if disk := kinds.DiskOf(d.Volumes.Get("", ptr.Deref(attachment.Spec.Source.PersistentVolumeName, ""))); disk != "" && attachment.Spec.Attacher == driver {
			present.Insert(disk)
		}
	}
	return !present.HasAll(added...) && present.Insert(added...).Len() > limit
}
