package attachments

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"skiff/internal/csinames"
	"skiff/master/controllers/nodes"
	"skiff/master/kinds"
	"skiff/master/pods"
)

// disk is one of a driver's volumes, and all that the cluster says of it. The maps are by node.
type disk struct {
	name           corev1.UniqueVolumeName
	driver, handle string
	// shared says that every PersistentVolume that names it allows many nodes.
	shared      bool
	users       map[string][]user
	attachments map[string]*storagev1.VolumeAttachment
	nodes       map[string]*corev1.Node
}

type user struct {
	pod    *corev1.Pod
	volume string
}

func (c *controller) survey(unique string) *disk {
	d := &disk{
		name: corev1.UniqueVolumeName(unique), shared: true,
		users: map[string][]user{}, attachments: map[string]*storagev1.VolumeAttachment{}, nodes: map[string]*corev1.Node{},
	}
	d.driver, d.handle, _ = csinames.Split(d.name)
	driver := c.drivers.Get("", d.driver)
	attachments := c.attachments.Indexed(kinds.DiskIndex, unique)
	for _, volume := range c.Volumes.Indexed(kinds.DiskIndex, unique) {
		d.shared = d.shared && (slices.Contains(volume.Spec.AccessModes, corev1.ReadWriteMany) || slices.Contains(volume.Spec.AccessModes, corev1.ReadOnlyMany))
		attachments = append(attachments, c.attachments.Indexed(kinds.VolumeIndex, volume.Name)...)
		if driver == nil || ptr.Deref(driver.Spec.AttachRequired, true) {
			c.findUsers(d, volume)
		}
	}
	for _, attachment := range attachments {
		if node := attachment.Spec.NodeName; d.attachments[node] == nil || attachment.Name == d.attachmentName(node) {
			d.attachments[node], d.nodes[node] = attachment, nil
		}
	}
	for _, node := range c.nodes.Indexed(kinds.DiskIndex, unique) {
		d.nodes[node.Name] = nil
	}
	// The Nodes are read last and once, so that each is judged and written at one version.
	for name := range d.nodes {
		d.nodes[name] = c.nodes.Get("", name)
	}
	return d
}

func (c *controller) findUsers(d *disk, volume *corev1.PersistentVolume) {
	ref := volume.Spec.ClaimRef
	if ref == nil {
		return
	}
	claim := c.Claims.Get(ref.Namespace, ref.Name)
	if bound := c.VolumeOf(claim); bound == nil || bound.Name != volume.Name {
		return
	}
	for _, pod := range c.Users(claim) {
		if node := pod.Spec.NodeName; needsVolumes(pod) {
			d.users[node], d.nodes[node] = append(d.users[node], user{pod, volume.Name}), nil
		}
	}
}

func (d *disk) places() map[string]place {
	places := map[string]place{}
	for name, node := range d.nodes {
		p := place{inUse: true}
		if node != nil {
			p = place{
				wanted: len(d.users[name]) > 0, ready: nodes.IsReady(node), outOfService: nodes.OutOfService(node),
				listed: slices.ContainsFunc(node.Status.VolumesAttached, d.is), inUse: slices.Contains(node.Status.VolumesInUse, d.name),
			}
		}
		for _, u := range d.users[name] {
			if created := u.pod.CreationTimestamp.Time; p.since.IsZero() || created.Before(p.since) {
				p.since = created
			}
		}
		if attachment := d.attachments[name]; attachment != nil {
			p.requested, p.attached, p.detaching = true, attachment.Status.Attached, attachment.DeletionTimestamp != nil
			p.foreign = attachment.Name != d.attachmentName(name)
		}
		places[name] = p
	}
	return places
}

func (d *disk) is(listed corev1.AttachedVolume) bool { return listed.Name == d.name }

func (d *disk) attachmentName(node string) string {
	return csinames.Attachment(d.driver, d.handle, node)
}

func (d *disk) holders() string { return strings.Join(slices.Sorted(maps.Keys(d.attachments)), ", ") }

// needsVolumes ends with a pod's containers. Its node's volumesInUse covers the time until they are unmounted.
func needsVolumes(pod *corev1.Pod) bool {
	if pod == nil || pod.Spec.NodeName == "" || pods.Finished(pod) {
		return false
	}
	return pod.DeletionTimestamp == nil || slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses, pod.Status.EphemeralContainerStatuses),
		func(status corev1.ContainerStatus) bool { return status.State.Running != nil })
}
