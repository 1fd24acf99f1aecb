package scheduler

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/component-helpers/storage/ephemeral"
	volumehelper "k8s.io/component-helpers/storage/volume"

	"skiff/master/control"
	"skiff/master/kinds"
	"skiff/master/storage"
	"skiff/master/store"
)

// depot is where the scheduler looks up storage.
type depot struct {
	storage.Views
	drivers     store.View[*storagev1.CSIDriver]
	driverNodes store.View[*storagev1.CSINode]
	capacities  store.View[*storagev1.CSIStorageCapacity]
	attachments store.View[*storagev1.VolumeAttachment]

	// These are the claims and the volumes of the orders that are being written.
	ordering map[control.Key]bool
	promised map[string]bool
}

func newDepot(view *store.Store) *depot {
	return &depot{
		Views: storage.In(view), drivers: store.ViewOf(view, kinds.CSIDrivers), driverNodes: store.ViewOf(view, kinds.CSINodes),
		capacities: store.ViewOf(view, kinds.CSIStorageCapacities), attachments: store.ViewOf(view, kinds.VolumeAttachments),
		ordering: map[control.Key]bool{}, promised: map[string]bool{},
	}
}

// needs is what a pod's claims ask of a node. A pod without claims has none.
type needs struct {
	// problem keeps the pod off every node.
	problem string
	// placed are the volumes that its claims have, or are about to have.
	placed []site
	// open are the claims that get their volumes once the node is known, the smallest first.
	open []*openClaim
	// awaited names the claims that are not bound yet.
	awaited []string
	// exclusive are the claims that only one pod may use.
	exclusive []control.Key
	// disks holds, by CSI driver, the volumes that count against a node's limit.
	disks map[string][]string
	// judged keeps the refusals that no pod's coming or going can change.
	judged map[*host]refusal
}

func (s *search) surveyClaims() {
	if len(s.claims) == 0 {
		return
	}
	d := s.cluster.depot
	s.needs = needs{disks: map[string][]string{}, judged: map[*host]refusal{}}
	for _, key := range s.claims {
		claim := d.Claims.Get(key.Namespace, key.Name)
		if s.problem = unusable(s.pod, key.Name, claim); s.problem == "" {
			s.problem = s.addClaim(d, claim)
		}
		if s.problem != "" {
			return
		}
	}
	slices.SortStableFunc(s.open, func(a, b *openClaim) int { return a.size().Cmp(*b.size()) })
}

func unusable(pod *corev1.Pod, name string, claim *corev1.PersistentVolumeClaim) string {
	isEphemeral := slices.ContainsFunc(pod.Spec.Volumes, func(v corev1.Volume) bool { return v.Ephemeral != nil && kinds.ClaimOf(pod, &v) == name })
	switch {
	case claim == nil && isEphemeral:
		return fmt.Sprintf("waiting for ephemeral volume controller to create the persistentvolumeclaim %q", name)
	case claim == nil:
		return fmt.Sprintf("persistentvolumeclaim %q not found", name)
	case claim.Status.Phase == corev1.ClaimLost:
		return fmt.Sprintf("persistentvolumeclaim %q bound to non-existent persistentvolume %q", name, claim.Spec.VolumeName)
	case claim.DeletionTimestamp != nil:
		return fmt.Sprintf("persistentvolumeclaim %q is being deleted", name)
	case isEphemeral && ephemeral.VolumeIsForPod(pod, claim) != nil:
		return fmt.Sprintf("persistentvolumeclaim %q was not created for this pod", name)
	}
	return ""
}

// addClaim returns the problem, if the claim keeps the pod off every node.
func (n *needs) addClaim(d *depot, claim *corev1.PersistentVolumeClaim) string {
	if slices.Contains(claim.Spec.AccessModes, corev1.ReadWriteOncePod) {
		n.exclusive = append(n.exclusive, control.KeyOf(claim, claim))
	}
	if driver, disk := d.diskOf(claim); driver != "" && !slices.Contains(n.disks[driver], disk) {
		n.disks[driver] = append(n.disks[driver], disk)
	}
	volume, class := d.VolumeOf(claim), d.ClassOf(claim)
	if claim.Status.Phase == corev1.ClaimBound {
		if volume == nil {
			return fmt.Sprintf("persistentvolumeclaim %q is not bound to persistentvolume %q", claim.Name, claim.Spec.VolumeName)
		}
		n.placed = append(n.placed, siteOf(volume))
		return ""
	}
	if !storage.WaitsForPod(class) || claim.Spec.VolumeName != "" && volume == nil {
		return "pod has unbound immediate PersistentVolumeClaims"
	}
	n.awaited = append(n.awaited, claim.Name)
	if volume == nil {
		volume = d.Reserved(claim)
	}
	if volume != nil {
		n.placed = append(n.placed, siteOf(volume))
	} else {
		n.open = append(n.open, d.open(claim, class))
	}
	return ""
}

// diskOf identifies a claim's CSI volume. One that is yet to be made goes by its claim.
func (d *depot) diskOf(claim *corev1.PersistentVolumeClaim) (driver, disk string) {
	if volume := d.VolumeOf(claim); volume != nil {
		if volume.Spec.CSI == nil {
			return "", ""
		}
		return volume.Spec.CSI.Driver, kinds.DiskOf(volume)
	}
	if class := d.ClassOf(claim); class != nil && class.Provisioner != volumehelper.NotSupportedProvisioner {
		return class.Provisioner, string(claim.UID)
	}
	return "", ""
}

// storageRefusal is the first reason for which the pod's claims rule the node out.
func (s *search) storageRefusal(h *host) refusal {
	lasting, known := s.judged[h]
	if !known {
		lasting = s.siteRefusal(h)
		s.judged[h] = lasting
	}
	switch {
	case lasting.cause != 0:
		return lasting
	case slices.ContainsFunc(s.exclusive, func(key control.Key) bool { return s.cluster.claimUsers[key] > 0 }):
		return refusal{crowding, "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"}
	}
	for driver, disks := range s.disks {
		if s.cluster.depot.exceedsLimit(h, driver, disks) {
			return refusal{crowding | supply, "node(s) exceed max volume count"}
		}
	}
	return refusal{}
}

func (s *search) siteRefusal(h *host) refusal {
	for _, volume := range s.placed {
		if text := volume.refuses(h.node); text != "" {
			return refusal{theNode | itsClaims, text}
		}
	}
	for driver := range s.disks {
		if s.cluster.depot.lacksDriver(h, driver) {
			return refusal{supply, "node(s) didn't have the CSI driver of a volume"}
		}
	}
	if _, text := s.ordersFor(h); text != "" {
		return refusal{supply | itsClaims, text}
	}
	return refusal{}
}
