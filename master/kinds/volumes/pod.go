package volumes

import (
	corev1 "k8s.io/api/core/v1"

	"skiff/master/kinds/check"
)

// Validate checks a pod's volumes, and returns the valid ones by name. The
// pod's name is empty for a template.
func Validate(at check.At, volumes []corev1.Volume, podName string) map[string]*corev1.VolumeSource {
	valid := make(map[string]*corev1.VolumeSource, len(volumes))
	generatedClaims := check.Seen[string]{}
	for i := range volumes {
		if podName != "" && volumes[i].Ephemeral != nil {
			generatedClaims.Add(podName + "-" + volumes[i].Name)
		}
	}
	for i := range volumes {
		volume, at, before := &volumes[i], at.Index(i), at.Errors()
		validateSource(at, volume, podName)
		at.Field("name").RequiredDNSLabel(volume.Name)
		if valid[volume.Name] != nil {
			at.Field("name").Duplicate(volume.Name)
		}
		if at.Errors() == before {
			valid[volume.Name] = &volume.VolumeSource
		}
		if claim := volume.PersistentVolumeClaim; claim != nil && generatedClaims.Has(claim.ClaimName) {
			at.Field("persistentVolumeClaim", "claimName").Invalid(claim.ClaimName, "must not be the claim of one of the pod's ephemeral volumes")
		}
	}
	return valid
}

func validateSource(at check.At, v *corev1.Volume, podName string) {
	u := &check.Union{At: at, What: "volume type"}
	check.Member(u, "emptyDir", v.EmptyDir, func(at check.At, s *corev1.EmptyDirVolumeSource) {
		at.Field("sizeLimit").ForbidIf(s.SizeLimit != nil && s.SizeLimit.Sign() < 0, "must not be negative")
		check.OptionalBetween(at.Field("mode"), s.Mode, 0, 0o1777)
	})
	check.Member(u, "hostPath", v.HostPath, hostPath)
	check.Member(u, "gitRepo", v.GitRepo, func(at check.At, s *corev1.GitRepoVolumeSource) {
		at.Field("repository").NotEmpty(s.Repository)
		at.Field("directory").DescendingPath(s.Directory)
	})
	check.Member(u, "gcePersistentDisk", v.GCEPersistentDisk, func(_ check.At, s *corev1.GCEPersistentDiskVolumeSource) {
		gceDisk(at.Field("persistentDisk"), s) // upstream reports it under the field's first name
	})
	check.Member(u, "awsElasticBlockStore", v.AWSElasticBlockStore, awsDisk)
	check.Member(u, "secret", v.Secret, func(at check.At, s *corev1.SecretVolumeSource) {
		at.Field("secretName").NotEmpty(s.SecretName)
		fileDefaults(at, s.DefaultMode, s.DefaultUser)
		keys(at, s.Items)
	})
	check.Member(u, "nfs", v.NFS, nfs)
	check.Member(u, "iscsi", v.ISCSI, func(at check.At, s *corev1.ISCSIVolumeSource) {
		iscsi(at, v.Name, iscsiTarget{s.TargetPortal, s.IQN, s.Lun, s.InitiatorName, s.DiscoveryCHAPAuth || s.SessionCHAPAuth, s.SecretRef != nil})
	})
	check.Member(u, "glusterfs", v.Glusterfs, func(at check.At, s *corev1.GlusterfsVolumeSource) {
		glusterfs(at, s.EndpointsName, s.Path)
	})
	check.Member(u, "flocker", v.Flocker, flocker)
	check.Member(u, "persistentVolumeClaim", v.PersistentVolumeClaim, func(at check.At, s *corev1.PersistentVolumeClaimVolumeSource) {
		at.Field("claimName").NotEmpty(s.ClaimName)
	})
	check.Member(u, "rbd", v.RBD, func(at check.At, s *corev1.RBDVolumeSource) { rbd(at, s.CephMonitors, s.RBDImage) })
	check.Member(u, "cinder", v.Cinder, func(at check.At, s *corev1.CinderVolumeSource) {
		at.Field("volumeID").NotEmpty(s.VolumeID)
		localSecret(at.Field("secretRef"), s.SecretRef)
	})
	check.Member(u, "cephFS", v.CephFS, func(_ check.At, s *corev1.CephFSVolumeSource) {
		at.Field("cephfs", "monitors").RequireIf(len(s.Monitors) == 0, "")
	})
	check.Member(u, "quobyte", v.Quobyte, quobyte)
	check.Member(u, "downwarAPI", v.DownwardAPI, func(_ check.At, s *corev1.DownwardAPIVolumeSource) { // upstream's spelling
		at := at.Field("downwardAPI")
		fileDefaults(at, s.DefaultMode, s.DefaultUser)
		for i := range s.Items {
			downwardFile(at, &s.Items[i])
		}
	})
	check.Member(u, "fc", v.FC, fibreChannel)
	check.Member(u, "flexVolume", v.FlexVolume, func(at check.At, s *corev1.FlexVolumeSource) { flex(at, s.Driver, s.Options) })
	check.Member(u, "configMap", v.ConfigMap, func(at check.At, s *corev1.ConfigMapVolumeSource) {
		at.Field("name").NotEmpty(s.Name)
		fileDefaults(at, s.DefaultMode, s.DefaultUser)
		keys(at, s.Items)
	})
	check.Member(u, "azureFile", v.AzureFile, func(at check.At, s *corev1.AzureFileVolumeSource) {
		azureFile(at, s.SecretName, s.ShareName)
	})
	check.Member(u, "vsphereVolume", v.VsphereVolume, vsphere)
	check.Member(u, "photonPersistentDisk", v.PhotonPersistentDisk, photon)
	check.Member(u, "portworxVolume", v.PortworxVolume, portworx)
	check.Member(u, "azureDisk", v.AzureDisk, azureDisk)
	check.Member(u, "storageos", v.StorageOS, func(at check.At, s *corev1.StorageOSVolumeSource) {
		storageOS(at, s.VolumeName, s.VolumeNamespace)
		localSecret(at.Field("secretRef"), s.SecretRef)
	})
	check.Member(u, "projected", v.Projected, projected)
	check.Member(u, "scaleIO", v.ScaleIO, func(at check.At, s *corev1.ScaleIOVolumeSource) {
		scaleIO(at, s.Gateway, s.System, s.VolumeName)
	})
	check.Member(u, "csi", v.CSI, func(at check.At, s *corev1.CSIVolumeSource) {
		at.Field("driver").DriverName(s.Driver)
		if ref := s.NodePublishSecretRef; ref != nil && at.Field("nodePublishSecretRef", "name").NotEmpty(ref.Name) {
			at.Field("name").DNSSubdomain(ref.Name)
		}
	})
	check.Member(u, "ephemeral", v.Ephemeral, func(ephemeral check.At, s *corev1.EphemeralVolumeSource) {
		if template := ephemeral.Field("volumeClaimTemplate"); !template.RequireIf(s.VolumeClaimTemplate == nil, "") {
			template.Field("metadata").TemplateMeta(&s.VolumeClaimTemplate.ObjectMeta)
			ValidateClaim(template.Field("spec"), &s.VolumeClaimTemplate.Spec)
		}
		if podName != "" && v.Name != "" {
			at.Field("name").DNSSubdomain(podName + "-" + v.Name)
		}
	})
	check.Member(u, "image", v.Image, func(at check.At, s *corev1.ImageVolumeSource) {
		at.Field("reference").RequireIf(podName != "" && s.Reference == "", "")
		check.RequiredOneOf(at.Field("pullPolicy"), s.PullPolicy, corev1.PullAlways, corev1.PullIfNotPresent, corev1.PullNever)
	})
	at.RequireIf(u.Empty(), "must specify a volume type")
}

func localSecret(at check.At, ref *corev1.LocalObjectReference) {
	if ref != nil {
		at.Field("name").NotEmpty(ref.Name)
	}
}

func fileDefaults(volume check.At, mode *int32, user *int64) {
	fileMode(volume.Field("defaultMode"), mode)
	fileOwner(volume.Field("defaultUser"), user)
}

func fileOwner(at check.At, user *int64) { check.OptionalBetween(at, user, 0, 1<<31-1) }

func fileMode(at check.At, mode *int32) {
	if mode != nil && (*mode < 0 || *mode > 0o777) {
		at.Invalid(*mode, "must be a number between 0 and 0777 (octal), both inclusive")
	}
}

func keys(source check.At, items []corev1.KeyToPath) {
	for i, item := range items {
		at := source.Field("items").Index(i)
		at.Field("key").NotEmpty(item.Key)
		at.Field("path").VolumeFile(item.Path)
		fileMode(at.Field("mode"), item.Mode)
		fileOwner(at.Field("user"), item.User)
	}
}
