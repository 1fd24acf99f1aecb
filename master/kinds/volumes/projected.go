package volumes

import (
	"strings"

	corev1 "k8s.io/api/core/v1"

	"skiff/master/kinds/check"
)

// projection checks the sources of a projected volume, which share one directory.
type projection struct {
	volume check.At
	paths  check.Seen[string]
}

func projected(at check.At, volume *corev1.ProjectedVolumeSource) {
	fileDefaults(at, volume.DefaultMode, volume.DefaultUser)
	p := projection{at, check.Seen[string]{}}
	for i, source := range volume.Sources {
		at := at.Field("sources").Index(i)
		if s := source.Secret; s != nil {
			p.keys(at.Field("secret"), s.Name, s.Items)
		}
		if s := source.ConfigMap; s != nil {
			p.keys(at.Field("configMap"), s.Name, s.Items)
		}
		if s := source.DownwardAPI; s != nil {
			for j := range s.Items {
				downwardFile(at.Field("downwardAPI"), &s.Items[j])
				p.claim(s.Items[j].Path)
			}
		}
		if s := source.ServiceAccountToken; s != nil {
			check.OptionalBetween(at.Field("serviceAccountToken", "expirationSeconds"), s.ExpirationSeconds, 600, 1<<32)
			fileOwner(at.Field("serviceAccountToken", "user"), s.User)
			p.volume.Field("path").VolumeFile(s.Path)
		}
		if s := source.ClusterTrustBundle; s != nil {
			p.trustBundle(at.Field("clusterTrustBundle"), s)
			fileOwner(at.Field("clusterTrustBundle", "user"), s.User)
		}
		if s := source.PodCertificate; s != nil {
			p.certificate(at.Field("podCertificate"), s)
			fileOwner(at.Field("podCertificate", "user"), s.User)
		}
		at.ForbidIf(check.Count(source.Secret != nil, source.ConfigMap != nil, source.DownwardAPI != nil, source.ServiceAccountToken != nil,
			source.ClusterTrustBundle != nil, source.PodCertificate != nil) > 1, "may not specify more than 1 volume type per source")
	}
}

func (p projection) claim(path string) {
	if path != "" && !p.paths.Add(path) {
		p.volume.Invalid(path, "conflicting duplicate paths")
	}
}

func (p projection) keys(at check.At, name string, items []corev1.KeyToPath) {
	at.Field("name").NotEmpty(name)
	keys(at, items)
	for _, item := range items {
		p.claim(item.Path)
	}
}

func (p projection) trustBundle(at check.At, s *corev1.ClusterTrustBundleProjection) {
	switch {
	case s.Name != nil && s.SignerName != nil:
		at.Invalid(s, "only one of name and signerName may be used")
	case s.Name != nil:
		// A signer's bundles are named after it, with colons for slashes.
		at.Field("name").NotEmpty(*s.Name)
		at.Field("name").DNSSubdomain((*s.Name)[strings.LastIndex(*s.Name, ":")+1:])
		if s.LabelSelector != nil {
			at.Field("labelSelector").Invalid(s.LabelSelector, "must be unset if name is specified")
		}
	case s.SignerName != nil:
		at.Field("signerName").SignerName(*s.SignerName)
		at.Field("labelSelector").Selector(s.LabelSelector)
	default:
		at.Required("either name or signerName must be specified")
	}
	at.Field("path").VolumeFile(s.Path)
	p.claim(s.Path)
}

func (p projection) certificate(at check.At, s *corev1.PodCertificateProjection) {
	at.Field("signerName").SignerName(s.SignerName)
	check.OneOf(at.Field("keyType"), s.KeyType, "RSA3072", "RSA4096", "ECDSAP256", "ECDSAP384", "ECDSAP521", "ED25519")
	check.OptionalBetween(at.Field("maxExpirationSeconds"), s.MaxExpirationSeconds, 3600, MaxCertificateSeconds(s.SignerName))
	at.Field("userAnnotations").PrefixedAnnotations(s.UserAnnotations)
	at.RequireIf(s.CredentialBundlePath+s.KeyPath+s.CertificateChainPath == "", "specify at least one of credentialBundlePath, keyPath and certificateChainPath")
	for _, file := range [][2]string{{"credentialBundlePath", s.CredentialBundlePath}, {"keyPath", s.KeyPath}, {"certificateChainPath", s.CertificateChainPath}} {
		if name, path := file[0], file[1]; path != "" {
			at.Field(name).VolumeFile(path)
			p.claim(path)
		}
	}
}

// MaxCertificateSeconds is the longest life that a pod may ask of a signer.
func MaxCertificateSeconds(signer string) int32 {
	const day = 24 * 60 * 60
	if domain, _, _ := strings.Cut(signer, "/"); strings.HasSuffix("."+domain, ".kubernetes.io") {
		return day
	}
	return 91 * day
}
