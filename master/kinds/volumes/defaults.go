// Package volumes holds the rules for where data comes from: the volumes of a
// pod, PersistentVolumes, claims, and the downward API.
package volumes

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/fill"
)

// Default fills in a pod's volume.
func Default(source *corev1.VolumeSource) {
	if *source == (corev1.VolumeSource{}) {
		source.EmptyDir = &corev1.EmptyDirVolumeSource{}
	}
	if v := source.Secret; v != nil {
		fill.Nil(&v.DefaultMode, corev1.SecretVolumeSourceDefaultMode)
	}
	if v := source.ConfigMap; v != nil {
		fill.Nil(&v.DefaultMode, corev1.ConfigMapVolumeSourceDefaultMode)
	}
	if v := source.DownwardAPI; v != nil {
		fill.Nil(&v.DefaultMode, corev1.DownwardAPIVolumeSourceDefaultMode)
		defaultDownwardFiles(v.Items)
	}
	if v := source.Projected; v != nil {
		fill.Nil(&v.DefaultMode, corev1.ProjectedVolumeSourceDefaultMode)
		for _, projection := range v.Sources {
			defaultProjection(projection)
		}
	}
	if v := source.Ephemeral; v != nil && v.VolumeClaimTemplate != nil {
		DefaultClaim(&v.VolumeClaimTemplate.Spec)
	}
	if v := source.ISCSI; v != nil {
		fill.Zero(&v.ISCSIInterface, "default")
	}
	if v := source.RBD; v != nil {
		defaultRBD(&v.RBDPool, &v.RadosUser, &v.Keyring)
	}
	if v := source.ScaleIO; v != nil {
		defaultScaleIO(&v.StorageMode, &v.FSType)
	}
	defaultHostPath(source.HostPath)
	defaultAzureDisk(source.AzureDisk)
}

// DefaultPersistent fills in a PersistentVolume's source.
func DefaultPersistent(source *corev1.PersistentVolumeSource) {
	if v := source.ISCSI; v != nil {
		fill.Zero(&v.ISCSIInterface, "default")
	}
	if v := source.RBD; v != nil {
		defaultRBD(&v.RBDPool, &v.RadosUser, &v.Keyring)
	}
	if v := source.ScaleIO; v != nil {
		defaultScaleIO(&v.StorageMode, &v.FSType)
	}
	defaultHostPath(source.HostPath)
	defaultAzureDisk(source.AzureDisk)
}

// DefaultClaim fills in a claim or a template for one.
func DefaultClaim(spec *corev1.PersistentVolumeClaimSpec) {
	fill.Nil(&spec.VolumeMode, corev1.PersistentVolumeFilesystem)
	fill.Resources(spec.Resources.Limits, spec.Resources.Requests)
}

func defaultProjection(projection corev1.VolumeProjection) {
	if p := projection.DownwardAPI; p != nil {
		defaultDownwardFiles(p.Items)
	}
	if p := projection.ServiceAccountToken; p != nil {
		fill.Nil(&p.ExpirationSeconds, 3600)
	}
}

func defaultDownwardFiles(items []corev1.DownwardAPIVolumeFile) {
	for i := range items {
		if ref := items[i].FieldRef; ref != nil {
			fill.Zero(&ref.APIVersion, "v1")
		}
	}
}

func defaultHostPath(v *corev1.HostPathVolumeSource) {
	if v != nil {
		fill.Nil(&v.Type, corev1.HostPathUnset)
	}
}

func defaultAzureDisk(v *corev1.AzureDiskVolumeSource) {
	if v != nil {
		fill.Nil(&v.CachingMode, corev1.AzureDataDiskCachingReadWrite)
		fill.Nil(&v.Kind, corev1.AzureSharedBlobDisk)
		fill.Nil(&v.FSType, "ext4")
		fill.Nil(&v.ReadOnly, false)
	}
}

func defaultRBD(pool, user, keyring *string) {
	fill.Zero(pool, "rbd")
	fill.Zero(user, "admin")
	fill.Zero(keyring, "/etc/ceph/keyring")
}

func defaultScaleIO(mode, fsType *string) {
	fill.Zero(mode, "ThinProvisioned")
	fill.Zero(fsType, "xfs")
}

// MatchDataSources completes a claim's dataSource from its dataSourceRef, or the
// other way round. On its own, dataSource counts only for a claim or a snapshot.
func MatchDataSources(spec *corev1.PersistentVolumeClaimSpec) {
	if ref := spec.DataSourceRef; ref != nil && ptr.Deref(ref.Namespace, "") != "" { // sources in other namespaces are alpha
		spec.DataSourceRef = nil
	}
	switch source, ref := spec.DataSource, spec.DataSourceRef; {
	case source == nil && ref != nil:
		spec.DataSource = &corev1.TypedLocalObjectReference{APIGroup: ref.APIGroup, Kind: ref.Kind, Name: ref.Name}
	case source != nil && ref == nil:
		if kind := ptr.Deref(source.APIGroup, "") + "/" + source.Kind; kind == "/PersistentVolumeClaim" || kind == "snapshot.storage.k8s.io/VolumeSnapshot" {
			spec.DataSourceRef = &corev1.TypedObjectReference{APIGroup: source.APIGroup, Kind: source.Kind, Name: source.Name}
		} else {
			spec.DataSource = nil
		}
	}
}
