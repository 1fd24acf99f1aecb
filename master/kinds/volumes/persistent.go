package volumes

import (
	"path"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"skiff/master/kinds/check"
)

// ValidatePersistent checks the source and terms that a PersistentVolume
// shares with the inline volume of a VolumeAttachment.
func ValidatePersistent(at check.At, name string, spec *corev1.PersistentVolumeSpec) {
	accessModes(at, spec.AccessModes)
	u := &check.Union{At: at, What: "volume type"}
	check.Member(u, "hostPath", spec.HostPath, hostPath)
	check.Member(u, "gcePersistentDisk", spec.GCEPersistentDisk, func(_ check.At, s *corev1.GCEPersistentDiskVolumeSource) {
		gceDisk(at.Field("persistentDisk"), s)
	})
	check.Member(u, "awsElasticBlockStore", spec.AWSElasticBlockStore, awsDisk)
	check.Member(u, "glusterfs", spec.Glusterfs, func(at check.At, s *corev1.GlusterfsPersistentVolumeSource) {
		glusterfs(at, s.EndpointsName, s.Path)
		if s.EndpointsNamespace != nil {
			at.Field("endpointsNamespace").DNSLabel(*s.EndpointsNamespace)
		}
	})
	check.Member(u, "flocker", spec.Flocker, flocker)
	check.Member(u, "nfs", spec.NFS, nfs)
	check.Member(u, "rbd", spec.RBD, func(at check.At, s *corev1.RBDPersistentVolumeSource) { rbd(at, s.CephMonitors, s.RBDImage) })
	check.Member(u, "quobyte", spec.Quobyte, quobyte)
	check.Member(u, "cephFS", spec.CephFS, func(_ check.At, s *corev1.CephFSPersistentVolumeSource) {
		at.Field("cephfs", "monitors").RequireIf(len(s.Monitors) == 0, "")
	})
	check.Member(u, "iscsi", spec.ISCSI, func(at check.At, s *corev1.ISCSIPersistentVolumeSource) {
		iscsi(at, name, iscsiTarget{s.TargetPortal, s.IQN, s.Lun, s.InitiatorName, s.DiscoveryCHAPAuth || s.SessionCHAPAuth, s.SecretRef != nil})
		at.Field("secretRef", "name").RequireIf(s.SecretRef != nil && s.SecretRef.Name == "", "")
	})
	check.Member(u, "cinder", spec.Cinder, func(at check.At, s *corev1.CinderPersistentVolumeSource) {
		at.Field("volumeID").NotEmpty(s.VolumeID)
		if ref := s.SecretRef; ref != nil {
			secretRef(at.Field("secretRef"), ref.Name, ref.Namespace)
		}
	})
	check.Member(u, "fc", spec.FC, fibreChannel)
	check.Member(u, "flexVolume", spec.FlexVolume, func(at check.At, s *corev1.FlexPersistentVolumeSource) { flex(at, s.Driver, s.Options) })
	check.Member(u, "azureFile", spec.AzureFile, func(at check.At, s *corev1.AzureFilePersistentVolumeSource) {
		azureFile(at, s.SecretName, s.ShareName)
		at.Field("secretNamespace").RequireIf(s.SecretNamespace != nil && *s.SecretNamespace == "", "")
	})
	check.Member(u, "vsphereVolume", spec.VsphereVolume, vsphere)
	check.Member(u, "photonPersistentDisk", spec.PhotonPersistentDisk, photon)
	check.Member(u, "portworxVolume", spec.PortworxVolume, portworx)
	check.Member(u, "azureDisk", spec.AzureDisk, azureDisk)
	check.Member(u, "scaleIO", spec.ScaleIO, func(at check.At, s *corev1.ScaleIOPersistentVolumeSource) {
		scaleIO(at, s.Gateway, s.System, s.VolumeName)
	})
	check.Member(u, "local", spec.Local, func(local check.At, s *corev1.LocalVolumeSource) {
		if local.Field("path").NotEmpty(s.Path) {
			local.Field("path").NoBacksteps(s.Path)
		}
		at.Field("nodeAffinity").RequireIf(spec.NodeAffinity == nil, "a local volume needs node affinity")
	})
	check.Member(u, "storageos", spec.StorageOS, func(at check.At, s *corev1.StorageOSPersistentVolumeSource) {
		storageOS(at, s.VolumeName, s.VolumeNamespace)
		if ref := s.SecretRef; ref != nil {
			secretRef(at.Field("secretRef"), ref.Name, ref.Namespace)
		}
	})
	check.Member(u, "csi", spec.CSI, persistentCSI)
	at.RequireIf(u.Empty(), "must specify a volume type")

	recyclesRoot := spec.HostPath != nil && path.Clean(spec.HostPath.Path) == "/" && spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimRecycle
	at.Field("persistentVolumeReclaimPolicy").ForbidIf(recyclesRoot, "may not be 'Recycle' for a hostPath mount of '/'")
}

func secretRef(at check.At, name, namespace string) {
	at.Field("name").NotEmpty(name)
	at.Field("namespace").NotEmpty(namespace)
}

func persistentCSI(at check.At, s *corev1.CSIPersistentVolumeSource) {
	at.Field("driver").DriverName(s.Driver)
	at.Field("volumeHandle").NotEmpty(s.VolumeHandle)
	secret := func(name string, ref *corev1.SecretReference) {
		if ref != nil {
			at.Field(name, "name").RequiredDNSSubdomain(ref.Name)
			at.Field(name, "namespace").RequiredDNSLabel(ref.Namespace)
		}
	}
	secret("controllerPublishSecretRef", s.ControllerPublishSecretRef)
	secret("controllerExpandSecretRef", s.ControllerExpandSecretRef)
	secret("nodePublishSecretRef", s.NodePublishSecretRef)
	secret("nodeExpandSecretRef", s.NodeExpandSecretRef)
}

func accessModes(spec check.At, modes []corev1.PersistentVolumeAccessMode) {
	at, shared := spec.Field("accessModes"), false
	at.RequireIf(len(modes) == 0, "at least 1 access mode is required")
	for _, mode := range modes {
		known := check.OneOf(at, mode, corev1.ReadOnlyMany, corev1.ReadWriteMany, corev1.ReadWriteOnce, corev1.ReadWriteOncePod)
		shared = shared || known && mode != corev1.ReadWriteOncePod
	}
	at.ForbidIf(shared && slices.Contains(modes, corev1.ReadWriteOncePod), "may not use ReadWriteOncePod with other access modes")
}

// ValidateClaim checks a claim or a template for one.
func ValidateClaim(at check.At, spec *corev1.PersistentVolumeClaimSpec) {
	accessModes(at, spec.AccessModes)
	at.Field("selector").Selector(spec.Selector)
	storage := at.Field("resources").Key(string(corev1.ResourceStorage))
	if size, found := spec.Resources.Requests[corev1.ResourceStorage]; !storage.RequireIf(!found, "") {
		storage.PositiveQuantity(size)
	}
	at.Field("storageClassName").OptionalDNSSubdomain(ptr.Deref(spec.StorageClassName, ""))
	at.Field("volumeAttributesClassName").OptionalDNSSubdomain(ptr.Deref(spec.VolumeAttributesClassName, ""))
	check.OptionalOneOf(at.Field("volumeMode"), spec.VolumeMode, corev1.PersistentVolumeBlock, corev1.PersistentVolumeFilesystem)

	source, ref := spec.DataSource, spec.DataSourceRef
	if source != nil {
		dataSource(at.Field("dataSource"), source.APIGroup, source.Kind, source.Name)
	}
	if ref == nil {
		return
	}
	dataSource(at.Field("dataSourceRef"), ref.APIGroup, ref.Kind, ref.Name)
	namespace := ptr.Deref(ref.Namespace, "")
	at.Field("dataSourceRef", "namespace").OptionalDNSLabel(namespace)
	switch {
	case source == nil:
	case namespace != "":
		at.Invalid("dataSource", "may not be specified when dataSourceRef.namespace is specified")
	case !ptr.Equal(source.APIGroup, ref.APIGroup) || source.Kind != ref.Kind || source.Name != ref.Name:
		at.Invalid("dataSource", "must match dataSourceRef")
	}
}

func dataSource(at check.At, apiGroup *string, kind, name string) {
	at.Field("name").NotEmpty(name)
	at.Field("kind").NotEmpty(kind)
	group := ptr.Deref(apiGroup, "")
	if group == "" && kind != "PersistentVolumeClaim" {
		at.Invalid(kind, "must be 'PersistentVolumeClaim' when referencing the default apiGroup")
	}
	at.Field("apiGroup").OptionalDNSSubdomain(group)
}
