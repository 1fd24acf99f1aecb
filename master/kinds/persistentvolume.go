package kinds

import (
	"cmp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/utils/ptr"

	"skiff/internal/localvolume"
	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/podspec"
	"skiff/master/kinds/volumes"
)

type (
	volume = corev1.PersistentVolume
	claim  = corev1.PersistentVolumeClaim
)

// PersistentVolumes are pieces of storage that outlive pods.
var PersistentVolumes = declare(Declaration[*volume]{
	Traits: Traits{Resource: corev1.SchemeGroupVersion.WithResource("persistentvolumes"), ShortNames: []string{"pv"}, ReturnDeleted: true},
	Default: func(v *volume) {
		fill.Zero(&v.Status.Phase, corev1.VolumePending)
		fill.Zero(&v.Spec.PersistentVolumeReclaimPolicy, corev1.PersistentVolumeReclaimRetain)
		fill.Nil(&v.Spec.VolumeMode, corev1.PersistentVolumeFilesystem)
		fill.Resources(v.Spec.Capacity)
		volumes.DefaultPersistent(&v.Spec.PersistentVolumeSource)
	},
	PrepareCreate: func(v *volume) {
		v.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: now()}
	},
	PrepareUpdate:  reprieve,
	Validate:       rules(validateVolume),
	ValidateUpdate: stillValid(validateVolume, validateVolumeChange),
	Warnings:       volumeWarnings,
	Indexes:        volumeIndexes,
	Status: &Status[*volume]{Prepare: func(v, old *volume) {
		moment, before := &v.Status.LastPhaseTransitionTime, old.Status.LastPhaseTransitionTime
		if v.Status.Phase == old.Status.Phase {
			fill.Zero(moment, before)
		} else if *moment == nil || (*moment).Equal(before) {
			*moment = now()
		}
	}},
	Columns: table(
		column("Capacity", "The volume's size.", func(v *volume) string { return v.Spec.Capacity.Storage().String() }),
		column("Access Modes", "How it can be mounted.", func(v *volume) string { return accessModesText(v.Spec.AccessModes) }),
		column("Reclaim Policy", "What becomes of it once released.", func(v *volume) string { return string(v.Spec.PersistentVolumeReclaimPolicy) }),
		column("Status", "The volume's phase.", func(v *volume) string { return phaseText(v, v.Status.Phase) }),
		column("Claim", "The claim that it is bound to.", func(v *volume) string {
			return orElse(v.Spec.ClaimRef, func(ref corev1.ObjectReference) string { return ref.Namespace + "/" + ref.Name }, "")
		}),
		column("StorageClass", "The volume's class.", func(v *volume) string { return storageClassOf(v, v.Spec.StorageClassName) }),
		column("VolumeAttributesClass", "The class of its attributes.", func(v *volume) string { return ptr.Deref(v.Spec.VolumeAttributesClassName, unset) }),
		column("Reason", "Why it failed.", func(v *volume) string { return v.Status.Reason }),
		column("VolumeMode", "File system or block device.", func(v *volume) string { return orElse(v.Spec.VolumeMode, plain, unset) }).wide(),
	),
})

// PersistentVolumeClaims ask for a volume.
var PersistentVolumeClaims = declare(Declaration[*claim]{
	Traits: Traits{
		Resource: corev1.SchemeGroupVersion.WithResource("persistentvolumeclaims"), Namespaced: true,
		ShortNames: []string{"pvc"}, ReturnDeleted: true,
	},
	Default: defaultClaim,
	Indexes: claimIndexes,
	PrepareCreate: func(c *claim) {
		c.Status.Phase = corev1.ClaimPending
		volumes.MatchDataSources(&c.Spec)
	},
	PrepareUpdate:  func(c, _ *claim) { volumes.MatchDataSources(&c.Spec) },
	Validate:       rules(validateClaim),
	ValidateUpdate: stillValid(validateClaim, validateClaimChange),
	Warnings: func(c, _ *claim) []string {
		advice := betaClassWarning(c)
		advice.Claim(field.NewPath("spec"), &c.Spec)
		return advice
	},
	Status: &Status[*claim]{Validate: stillValid(validateClaimStatus)},
	Columns: table(
		column("Status", "The claim's phase.", func(c *claim) string { return phaseText(c, c.Status.Phase) }),
		column("Volume", "The volume that it is bound to.", func(c *claim) string { return c.Spec.VolumeName }),
		column("Capacity", "The size of that volume.", ifBound(func(c *claim) string { return c.Status.Capacity.Storage().String() })),
		column("Access Modes", "How that volume can be mounted.", ifBound(func(c *claim) string { return accessModesText(c.Status.AccessModes) })),
		column("StorageClass", "The class asked for.", func(c *claim) string { return storageClassOf(c, ptr.Deref(c.Spec.StorageClassName, "")) }),
		column("VolumeAttributesClass", "The class of attributes asked for.", func(c *claim) string { return ptr.Deref(c.Spec.VolumeAttributesClassName, unset) }),
		column("VolumeMode", "File system or block device.", func(c *claim) string { return orElse(c.Spec.VolumeMode, plain, unset) }).wide(),
	),
})

// reprieve ends a local volume's release in the very write that gives it another claim.
// Its node would otherwise delete it, if it looked before the binder did.
func reprieve(v, old *volume) {
	var none corev1.ObjectReference
	if localvolume.StateOf(v) != "" && v.Status.Phase == corev1.VolumeReleased && ptr.Deref(v.Spec.ClaimRef, none).UID != ptr.Deref(old.Spec.ClaimRef, none).UID {
		v.Status = corev1.PersistentVolumeStatus{Phase: corev1.VolumePending, LastPhaseTransitionTime: now()}
	}
}

// now is the time to the second, as it will read once stored.
func now() *metav1.Time { return new(metav1.Now().Rfc3339Copy()) }

func defaultClaim(c *claim) {
	fill.Zero(&c.Status.Phase, corev1.ClaimPending)
	fill.Resources(c.Status.Capacity, c.Status.AllocatedResources)
	volumes.DefaultClaim(&c.Spec)
}

func validateVolume(root check.At, v *volume) {
	at, spec := root.Field("spec"), &v.Spec
	volumes.ValidatePersistent(at, v.Name, spec)
	capacity := at.Field("capacity")
	capacity.RequireIf(len(spec.Capacity) == 0, "")
	if _, found := spec.Capacity[corev1.ResourceStorage]; !found || len(spec.Capacity) > 1 {
		capacity.Unsupported(spec.Capacity, string(corev1.ResourceStorage))
	}
	for name, amount := range spec.Capacity {
		capacity.Key(string(name)).PositiveQuantity(amount)
	}
	check.OneOf(at.Field("persistentVolumeReclaimPolicy"), spec.PersistentVolumeReclaimPolicy,
		corev1.PersistentVolumeReclaimDelete, corev1.PersistentVolumeReclaimRecycle, corev1.PersistentVolumeReclaimRetain)
	if class := spec.VolumeAttributesClassName; class != nil {
		at.Field("volumeAttributesClassName").RequiredDNSSubdomain(*class)
		at.Field("csi").RequireIf(spec.CSI == nil, "needed with volumeAttributesClassName")
	}
	at.Field("storageClassName").OptionalDNSSubdomain(spec.StorageClassName)
	check.OptionalOneOf(at.Field("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)
	if required := at.Field("nodeAffinity", "required"); spec.NodeAffinity != nil && !required.RequireIf(spec.NodeAffinity.Required == nil, "must specify required node constraints") {
		required.NodeSelector(spec.NodeAffinity.Required)
	}
}

func validateVolumeChange(root check.At, v, old *volume) {
	source := v.Spec.PersistentVolumeSource
	if source.CSI != nil && old.Spec.CSI != nil && old.Spec.CSI.ControllerExpandSecretRef == nil { // this alone may be added later
		source.CSI = new(*source.CSI)
		source.CSI.ControllerExpandSecretRef = nil
	}
	root.Field("spec", "persistentvolumesource").ForbidIf(!check.Equal(source, old.Spec.PersistentVolumeSource), "the volume's source is immutable after creation")
	root.Field("volumeMode").Immutable(v.Spec.VolumeMode, old.Spec.VolumeMode)
	if old.Spec.NodeAffinity != nil && !check.Equal(v.Spec.NodeAffinity, podspec.WithCurrentLabels(old.Spec.NodeAffinity)) {
		root.Field("nodeAffinity").Immutable(v.Spec.NodeAffinity, old.Spec.NodeAffinity)
	}
	root.Field("spec", "volumeAttributesClassName").ForbidIf(old.Spec.VolumeAttributesClassName != nil && v.Spec.VolumeAttributesClassName == nil, "may not be removed once set")
}

func betaClassWarning(obj Object) (advice podspec.Advice) {
	if _, found := obj.GetAnnotations()[corev1.BetaStorageClassAnnotation]; found {
		advice.Add(field.NewPath("metadata", "annotations").Key(corev1.BetaStorageClassAnnotation), `deprecated; use "storageClassName" instead`)
	}
	return advice
}

func volumeWarnings(v, _ *volume) []string {
	advice, path, spec := betaClassWarning(v), field.NewPath("spec"), &v.Spec
	if spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle {
		advice.Add(path.Child("persistentVolumeReclaimPolicy"), "Recycle is deprecated; use dynamic provisioning instead")
	}
	advice.WholeBytes(path.Child("capacity"), spec.Capacity, corev1.ResourceStorage)
	for i := 0; spec.NodeAffinity != nil && i < len(spec.NodeAffinity.Required.NodeSelectorTerms); i++ {
		advice.NodeSelectorTerm(path.Child("nodeAffinity", "required", "nodeSelectorTerms").Index(i), spec.NodeAffinity.Required.NodeSelectorTerms[i])
	}
	advice.RetiredDriver(path, "cephfs", spec.CephFS != nil)
	advice.RetiredDriver(path, "photonPersistentDisk", spec.PhotonPersistentDisk != nil)
	advice.RetiredDriver(path, "scaleIO", spec.ScaleIO != nil)
	advice.RetiredDriver(path, "storageOS", spec.StorageOS != nil)
	advice.RetiredDriver(path, "glusterfs", spec.Glusterfs != nil)
	advice.RetiredDriver(path, "rbd", spec.RBD != nil)
	return advice
}

func validateClaim(root check.At, c *claim) {
	volumes.ValidateClaim(root.Field("spec"), &c.Spec)
}

func validateClaimChange(root check.At, c, old *claim) {
	at := root.Field("spec")

	// With the allowed changes undone, nothing else may differ.
	rest := c.Spec.DeepCopy()
	if old.Spec.VolumeName == "" {
		rest.VolumeName = ""
	}
	annotated, hadAnnotation := old.Annotations[corev1.BetaStorageClassAnnotation]
	annotation, hasAnnotation := c.Annotations[corev1.BetaStorageClassAnnotation]
	classAdded := old.Spec.StorageClassName == nil && rest.StorageClassName != nil && (!hadAnnotation || *rest.StorageClassName == annotated)
	if classAdded {
		rest.StorageClassName = nil
	}
	if !classAdded || hasAnnotation {
		root.Field("metadata", "annotations", corev1.BetaStorageClassAnnotation).Immutable(annotation, annotated)
	}
	size, sizeBefore := c.Spec.Resources.Requests.Storage(), old.Spec.Resources.Requests.Storage()
	if old.Status.Phase == corev1.ClaimBound {
		rest.VolumeAttributesClassName = old.Spec.VolumeAttributesClassName
		if rest.Resources.Requests != nil {
			rest.Resources.Requests[corev1.ResourceStorage] = *sizeBefore
		}
	}
	at.ForbidIf(!check.Equal(rest, &old.Spec), "spec is immutable after creation except resources.requests and volumeAttributesClassName for bound claims")
	at.Field("resources", "requests", "storage").ForbidIf(size.Cmp(*sizeBefore) < 0 && size.Cmp(*old.Status.Capacity.Storage()) <= 0, "field can not be less than status.capacity")
	root.Field("volumeMode").Immutable(c.Spec.VolumeMode, old.Spec.VolumeMode)
	removed := ptr.Deref(c.Spec.VolumeAttributesClassName, "") == "" && !ptr.Equal(c.Spec.VolumeAttributesClassName, old.Spec.VolumeAttributesClassName)
	at.Field("volumeAttributesClassName").ForbidIf(removed && old.Status.CurrentVolumeAttributesClassName != nil, "may not be removed once a class has been applied")
}

func validateClaimStatus(root check.At, c *claim) {
	at := root.Field("status")
	for name, amount := range c.Status.Capacity {
		at.Field("capacity").Key(string(name)).NonNegativeQuantity(amount)
	}
	resizable := func(at check.At, name corev1.ResourceName) bool {
		return at.QualifiedName(string(name)) && (!check.IsNative(name) || check.OneOf(at, name, corev1.ResourceStorage))
	}
	for name, amount := range c.Status.AllocatedResources {
		if list := at.Field("allocatedResources"); resizable(list, name) {
			list.Key(string(name)).NonNegativeQuantity(amount)
		}
	}
	for name, state := range c.Status.AllocatedResourceStatuses {
		list := at.Field("allocatedResourceStatuses")
		resizable(list, name)
		check.OneOf(list, state, corev1.PersistentVolumeClaimControllerResizeInProgress, corev1.PersistentVolumeClaimControllerResizeInfeasible,
			corev1.PersistentVolumeClaimNodeResizePending, corev1.PersistentVolumeClaimNodeResizeInProgress, corev1.PersistentVolumeClaimNodeResizeInfeasible)
	}
}

func phaseText[Phase ~string](obj Object, phase Phase) string {
	if obj.GetDeletionTimestamp() != nil {
		return "Terminating"
	}
	return string(phase)
}

func storageClassOf(obj Object, inSpec string) string {
	return cmp.Or(obj.GetAnnotations()[corev1.BetaStorageClassAnnotation], inSpec)
}

func ifBound(cell func(*claim) string) func(*claim) string {
	return func(c *claim) string {
		if c.Spec.VolumeName == "" {
			return ""
		}
		return cell(c)
	}
}

func accessModesText(modes []corev1.PersistentVolumeAccessMode) string {
	var short []string
	for i, mode := range []corev1.PersistentVolumeAccessMode{corev1.ReadWriteOnce, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOncePod} {
		if slices.Contains(modes, mode) {
			short = append(short, []string{"RWO", "ROX", "RWX", "RWOP"}[i])
		}
	}
	return strings.Join(short, ",")
}
