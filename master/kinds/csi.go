package kinds

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	storagev1 "k8s.io/api/storage/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/volumes"
)

type (
	csiDriver   = storagev1.CSIDriver
	csiNode     = storagev1.CSINode
	csiCapacity = storagev1.CSIStorageCapacity
	attachment  = storagev1.VolumeAttachment
)

func csiTraits(resource string) Traits {
	return Traits{Resource: storagev1.SchemeGroupVersion.WithResource(resource), ReturnDeleted: true, UpdateNeedsVersion: true}
}

// CSIDrivers say how a storage driver wants to be called.
var CSIDrivers = declare(Declaration[*csiDriver]{
	Traits:        csiTraits("csidrivers"),
	Default:       defaultCSIDriver,
	PrepareCreate: func(d *csiDriver) { d.Generation = 0 }, // upstream counts from zero here
	NewGeneration: func(d, old *csiDriver) bool { return !check.Same(&d.Spec, &old.Spec) },
	Validate:      rules(validateCSIDriver),
	ValidateUpdate: stillValid(validateCSIDriver, func(root check.At, d, old *csiDriver) {
		root.Field("spec", "attachedRequired").Immutable(d.Spec.AttachRequired, old.Spec.AttachRequired) // upstream's spelling
		root.Field("spec", "volumeLifecycleModes").Immutable(d.Spec.VolumeLifecycleModes, old.Spec.VolumeLifecycleModes)
	}),
	Columns: table(
		column("AttachRequired", "Whether its volumes are attached before they are mounted.", func(d *csiDriver) bool { return *d.Spec.AttachRequired }),
		column("PodInfoOnMount", "Whether it is told about the pod.", func(d *csiDriver) bool { return *d.Spec.PodInfoOnMount }),
		column("StorageCapacity", "Whether it reports capacity.", func(d *csiDriver) bool { return *d.Spec.StorageCapacity }),
		column("TokenRequests", "The audiences of the tokens that it gets.", func(d *csiDriver) string {
			if len(d.Spec.TokenRequests) == 0 {
				return unset
			}
			return join(d.Spec.TokenRequests, func(r storagev1.TokenRequest) string { return r.Audience })
		}),
		column("RequiresRepublish", "Whether its mounts are refreshed.", func(d *csiDriver) bool { return *d.Spec.RequiresRepublish }),
		column("Modes", "The lifecycles that its volumes can have.", func(d *csiDriver) string { return cmp.Or(join(d.Spec.VolumeLifecycleModes, plain), none) }),
	),
})

// CSINodes list the storage drivers on each node.
var CSINodes = declare(Declaration[*csiNode]{
	Traits:         csiTraits("csinodes"),
	Default:        func(n *csiNode) { n.Status = storagev1.CSINodeStatus{} }, // all of it is alpha
	Validate:       rules(validateCSINode),
	ValidateUpdate: stillValid(validateCSINode, validateCSINodeChange),
	Columns:        table(column("Drivers", "The number of drivers.", func(n *csiNode) int64 { return int64(len(n.Spec.Drivers)) })),
})

// CSIStorageCapacities tell how much room a class has in part of the cluster.
var CSIStorageCapacities = declare(Declaration[*csiCapacity]{
	Traits:   Traits{Resource: storagev1.SchemeGroupVersion.WithResource("csistoragecapacities"), Namespaced: true, UpdateNeedsVersion: true},
	Validate: rules(validateCSICapacity),
	ValidateUpdate: stillValid(validateCSICapacity, func(root check.At, c, old *csiCapacity) {
		root.Field("nodeTopology").Immutable(c.NodeTopology, old.NodeTopology)
		root.Field("storageClassName").Immutable(c.StorageClassName, old.StorageClassName)
	}),
	Columns: nameAndCreation[*csiCapacity](),
})

// VolumeAttachments ask a driver to attach a volume to a node.
var VolumeAttachments = declare(Declaration[*attachment]{
	Traits:  csiTraits("volumeattachments"),
	Indexes: attachmentIndexes,
	Default: func(a *attachment) {
		if inline := a.Spec.Source.InlineVolumeSpec; inline != nil {
			fill.Resources(inline.Capacity)
			volumes.DefaultPersistent(&inline.PersistentVolumeSource)
		}
	},
	Validate: rules(func(root check.At, a *attachment) {
		validateAttachment(root, a)
		root.Field("spec", "attacher").DriverName(a.Spec.Attacher)
		check.Optional(root.Field("spec", "source", "persistentVolumeName"), a.Spec.Source.PersistentVolumeName, check.At.DNSSubdomain)
	}),
	ValidateUpdate: stillValid(validateAttachment, func(root check.At, a, old *attachment) { root.Field("spec").Immutable(a.Spec, old.Spec) }),
	Status:         &Status[*attachment]{Prepare: keepMetadata[*attachment], Validate: stillValid(validateAttachmentStatus)},
	Columns: table(
		column("Attacher", "The driver.", func(a *attachment) string { return a.Spec.Attacher }).naming(),
		column("PV", "The volume.", func(a *attachment) string { return ptr.Deref(a.Spec.Source.PersistentVolumeName, "") }),
		column("Node", "The node.", func(a *attachment) string { return a.Spec.NodeName }),
		column("Attached", "Whether it is attached.", func(a *attachment) bool { return a.Status.Attached }),
	),
})

func defaultCSIDriver(d *csiDriver) {
	spec := &d.Spec
	fill.Nil(&spec.AttachRequired, true)
	fill.Nil(&spec.PodInfoOnMount, false)
	fill.Nil(&spec.StorageCapacity, false)
	fill.Nil(&spec.RequiresRepublish, false)
	fill.Nil(&spec.SELinuxMount, false)
	fill.Nil(&spec.FSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	if len(spec.VolumeLifecycleModes) == 0 {
		spec.VolumeLifecycleModes = []storagev1.VolumeLifecycleMode{storagev1.VolumeLifecyclePersistent}
	}
}

func validateCSIDriver(root check.At, d *csiDriver) {
	at, spec := root.Field("spec"), &d.Spec
	check.OptionalOneOf(at.Field("fsGroupPolicy"), spec.FSGroupPolicy, storagev1.FileFSGroupPolicy, storagev1.NoneFSGroupPolicy, storagev1.ReadWriteOnceWithFSTypeFSGroupPolicy)
	check.OptionalAtLeast(at.Field("nodeAllocatableUpdatePeriodSeconds"), spec.NodeAllocatableUpdatePeriodSeconds, 10)
	for _, mode := range spec.VolumeLifecycleModes {
		check.OneOf(at.Field("volumeLifecycleModes"), mode, storagev1.VolumeLifecyclePersistent, storagev1.VolumeLifecycleEphemeral)
	}
	audiences := check.Seen[string]{}
	for i, request := range spec.TokenRequests {
		if at := at.Field("tokenRequests").Index(i); audiences.Once(at.Field("audience"), request.Audience) {
			check.OptionalBetween(at.Field("expirationSeconds"), request.ExpirationSeconds, 600, 1<<32)
		}
	}
	if spec.ServiceAccountTokenInSecrets != nil && len(spec.TokenRequests) == 0 {
		at.Field("serviceAccountTokenInSecrets").Invalid(*spec.ServiceAccountTokenInSecrets, "may only be set with tokenRequests")
	}
}

func validateCSINode(root check.At, n *csiNode) {
	names := check.Seen[string]{}
	for i, driver := range n.Spec.Drivers {
		at := root.Field("spec", "drivers").Index(i)
		at.Field("name").DriverName(driver.Name)
		names.Once(at.Field("name"), driver.Name)
		if at.Field("nodeID").NotEmpty(driver.NodeID) && len(driver.NodeID) > 256 {
			at.Field("nodeID").Invalid(driver.NodeID, "must be 256 characters or less")
		}
		if driver.Allocatable != nil {
			check.OptionalAtLeast(at.Field("allocatable", "count"), driver.Allocatable.Count, 0)
		}
		keys := check.Seen[string]{}
		for _, key := range driver.TopologyKeys {
			at.NotEmpty(key)
			at.QualifiedName(strings.ToLower(key))
			keys.Once(at, key)
		}
	}
}

// validateCSINodeChange lets drivers come and go, and only their volume count change.
func validateCSINodeChange(root check.At, n, old *csiNode) {
	for _, driver := range n.Spec.Drivers {
		if slices.ContainsFunc(old.Spec.Drivers, func(before storagev1.CSINodeDriver) bool {
			return before.Name == driver.Name && (before.NodeID != driver.NodeID || !slices.Equal(before.TopologyKeys, driver.TopologyKeys))
		}) {
			root.Field("spec", "drivers").Invalid(driver, "field is immutable")
		}
	}
}

func validateCSICapacity(root check.At, c *csiCapacity) {
	root.Field("nodeTopology").Selector(c.NodeTopology)
	root.Field("storageClassName").DNSSubdomain(c.StorageClassName)
	if c.Capacity != nil {
		root.Field("capacity").NonNegativeQuantity(*c.Capacity)
	}
}

func validateAttachment(root check.At, a *attachment) {
	root.Field("spec", "attacher").NotEmpty(a.Spec.Attacher)
	root.Field("spec", "nodeName").DNSSubdomain(a.Spec.NodeName)
	switch at, source := root.Field("spec", "source"), a.Spec.Source; {
	case source.InlineVolumeSpec == nil && source.PersistentVolumeName == nil:
		at.Required("must specify exactly one of inlineVolumeSpec and persistentVolumeName")
	case source.InlineVolumeSpec != nil && source.PersistentVolumeName != nil:
		at.Forbidden("must specify exactly one of inlineVolumeSpec and persistentVolumeName")
	case source.PersistentVolumeName != nil:
		at.Field("persistentVolumeName").NotEmpty(*source.PersistentVolumeName)
	default:
		validateInlineVolume(at.Field("inlineVolumeSpec"), source.InlineVolumeSpec)
	}
}

func validateInlineVolume(at check.At, spec *corev1.PersistentVolumeSpec) {
	const detail = "may not be specified in the context of inline volumes"
	volumes.ValidatePersistent(at, "", spec)
	at.Field("csi").RequireIf(spec.CSI == nil, "has to be specified in the context of inline volumes")
	at.Field("claimRef").ForbidIf(spec.ClaimRef != nil, detail)
	at.Field("capacity").ForbidIf(len(spec.Capacity) > 0, detail)
	at.Field("nodeAffinity").ForbidIf(spec.NodeAffinity != nil, detail)
	at.Field("storageClassName").ForbidIf(spec.StorageClassName != "", detail)
	at.Field("persistentVolumeReclaimPolicy").ForbidIf(cmp.Or(spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain) != corev1.PersistentVolumeReclaimRetain, "may only be Retain")
	at.Field("volumeMode").ForbidIf(ptr.Deref(spec.VolumeMode, corev1.PersistentVolumeFilesystem) != corev1.PersistentVolumeFilesystem, "may only be Filesystem")
}

func validateAttachmentStatus(root check.At, a *attachment) {
	at := root.Field("status")
	at.Field("attachmentMetadata").MaxLength(mapSize(a.Status.AttachmentMetadata), 256<<10)
	failure := func(at check.At, e *storagev1.VolumeError) {
		if e != nil {
			at.Field("message").MaxLength(len(e.Message), 1024)
			check.OptionalAtLeast(at.Field("errorCode"), e.ErrorCode, 0)
		}
	}
	failure(at.Field("attachError"), a.Status.AttachError)
	failure(at.Field("detachError"), a.Status.DetachError)
}
