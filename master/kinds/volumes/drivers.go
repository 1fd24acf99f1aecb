package volumes

import (
	"net"
	"path"
	"regexp"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/kinds/check"
)

// These rules hold for a source both in a pod and in a PersistentVolume.

func hostPath(at check.At, s *corev1.HostPathVolumeSource) {
	if at.Field("path").NotEmpty(s.Path) {
		at.Field("path").NoBacksteps(s.Path)
		check.OptionalOneOf(at.Field("type"), s.Type, corev1.HostPathUnset, corev1.HostPathBlockDev, corev1.HostPathCharDev,
			corev1.HostPathDirectory, corev1.HostPathDirectoryOrCreate, corev1.HostPathFile, corev1.HostPathFileOrCreate, corev1.HostPathSocket)
	}
}

func gceDisk(at check.At, s *corev1.GCEPersistentDiskVolumeSource) {
	at.Field("pdName").NotEmpty(s.PDName)
	check.Between(at.Field("partition"), s.Partition, 0, 255)
}

func awsDisk(at check.At, s *corev1.AWSElasticBlockStoreVolumeSource) {
	at.Field("volumeID").NotEmpty(s.VolumeID)
	check.Between(at.Field("partition"), s.Partition, 0, 255)
}

func nfs(at check.At, s *corev1.NFSVolumeSource) {
	at.Field("server").NotEmpty(s.Server)
	at.Field("path").NotEmpty(s.Path)
	if !path.IsAbs(s.Path) {
		at.Field("path").Invalid(s.Path, "must be an absolute path")
	}
}

type iscsiTarget struct {
	portal, name    string
	lun             int32
	initiator       *string
	chap, hasSecret bool
}

var iscsiName = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(iqn.*\.\d{4}-\d{2}\.[[:alnum:].-]+:[^,;*&$|\s]+|eui.[[:alnum:]]{16}|naa.[[:alnum:]]{32})$`)
})

func iscsi(at check.At, volumeName string, target iscsiTarget) {
	const format = "must be an iSCSI name in iqn, eui or naa form"
	at.Field("targetPortal").NotEmpty(target.portal)
	if at.Field("iqn").NotEmpty(target.name) && !iscsiName().MatchString(target.name) {
		at.Field("iqn").Invalid(target.name, format)
	}
	check.Between(at.Field("lun"), target.lun, 0, 255)
	at.Field("secretRef").RequireIf(target.chap && !target.hasSecret, "")
	if target.initiator == nil {
		return
	}
	if !iscsiName().MatchString(*target.initiator) {
		at.Field("initiatorname").Invalid(*target.initiator, format)
	}
	if iface := volumeName + ":" + target.portal; len(iface) > 64 {
		at.Field("targetportal").Invalid(iface, "with initiatorName, the volume name and targetPortal together must be under 64 characters")
	}
}

func glusterfs(at check.At, endpoints, path string) {
	at.Field("endpoints").NotEmpty(endpoints)
	at.Field("path").NotEmpty(path)
}

func flocker(at check.At, s *corev1.FlockerVolumeSource) {
	at.RequireIf(s.DatasetName == "" && s.DatasetUUID == "", "one of datasetName and datasetUUID is required")
	if s.DatasetName != "" && s.DatasetUUID != "" {
		at.Invalid("resource", "datasetName and datasetUUID can not be specified simultaneously")
	}
	if strings.Contains(s.DatasetName, "/") {
		at.Field("datasetName").Invalid(s.DatasetName, "must not contain '/'")
	}
}

func rbd(at check.At, monitors []string, image string) {
	at.Field("monitors").RequireIf(len(monitors) == 0, "")
	at.Field("image").NotEmpty(image)
}

func quobyte(at check.At, s *corev1.QuobyteVolumeSource) {
	const format = "must be host:port pairs separated by commas"
	if !at.Field("registry").RequireIf(s.Registry == "", format) && !at.Field("tenant").RequireIf(len(s.Tenant) > 64, "must be a UUID of at most 64 characters") {
		for address := range strings.SplitSeq(s.Registry, ",") {
			if _, _, err := net.SplitHostPort(address); err != nil {
				at.Field("registry").Invalid(s.Registry, format)
			}
		}
	}
	at.Field("volume").NotEmpty(s.Volume)
}

func fibreChannel(at check.At, s *corev1.FCVolumeSource) {
	byTarget, byID := len(s.TargetWWNs) > 0, len(s.WWIDs) > 0
	at.Field("targetWWNs").RequireIf(!byTarget && !byID, "must specify either targetWWNs or wwids")
	if byTarget && byID {
		at.Field("targetWWNs").Invalid(s.TargetWWNs, "targetWWNs and wwids can not be specified simultaneously")
	}
	if byTarget && !at.Field("lun").RequireIf(s.Lun == nil, "needed with targetWWNs") {
		check.Between(at.Field("lun"), *s.Lun, 0, 255)
	}
}

func flex(at check.At, driver string, options map[string]string) {
	at.Field("driver").NotEmpty(driver)
	for key := range options {
		domain, _, _ := strings.Cut(strings.ToLower(key), "/")
		if strings.HasSuffix("."+domain, ".kubernetes.io") || strings.HasSuffix("."+domain, ".k8s.io") {
			at.Field("options").Key(key).Invalid(key, "kubernetes.io and k8s.io namespaces are reserved")
		}
	}
}

func azureFile(at check.At, secret, share string) {
	at.Field("secretName").NotEmpty(secret)
	at.Field("shareName").NotEmpty(share)
}

func azureDisk(at check.At, s *corev1.AzureDiskVolumeSource) {
	at.Field("diskName").NotEmpty(s.DiskName)
	at.Field("diskURI").NotEmpty(s.DataDiskURI)
	check.OptionalOneOf(at.Field("cachingMode"), s.CachingMode,
		corev1.AzureDataDiskCachingNone, corev1.AzureDataDiskCachingReadOnly, corev1.AzureDataDiskCachingReadWrite)
	check.OptionalOneOf(at.Field("kind"), s.Kind, corev1.AzureDedicatedBlobDisk, corev1.AzureManagedDisk, corev1.AzureSharedBlobDisk)
	prefix := "https://"
	if s.Kind != nil && *s.Kind == corev1.AzureManagedDisk {
		prefix = "/subscriptions/"
	}
	if !strings.HasPrefix(s.DataDiskURI, prefix) {
		at.Field("diskURI").Unsupported(s.DataDiskURI, prefix+"...")
	}
}

func vsphere(at check.At, s *corev1.VsphereVirtualDiskVolumeSource) {
	at.Field("volumePath").NotEmpty(s.VolumePath)
}

func photon(at check.At, s *corev1.PhotonPersistentDiskVolumeSource) {
	at.Field("pdID").NotEmpty(s.PdID)
}

func portworx(at check.At, s *corev1.PortworxVolumeSource) { at.Field("volumeID").NotEmpty(s.VolumeID) }

func scaleIO(at check.At, gateway, system, volume string) {
	at.Field("gateway").NotEmpty(gateway)
	at.Field("system").NotEmpty(system)
	at.Field("volumeName").NotEmpty(volume)
}

func storageOS(at check.At, name, namespace string) {
	at.Field("volumeName").RequiredDNSLabel(name)
	at.Field("volumeNamespace").OptionalDNSLabel(namespace)
}
