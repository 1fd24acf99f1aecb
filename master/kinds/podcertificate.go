package kinds

import (
	"bytes"
	"cmp"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/master/kinds/check"
	"skiff/master/kinds/fill"
	"skiff/master/kinds/volumes"
)

type (
	trustBundle    = certificatesv1.ClusterTrustBundle
	podCertificate = certificatesv1.PodCertificateRequest
)

// ClusterTrustBundles publish the certificates that a signer's clients should trust.
var ClusterTrustBundles = declare(Declaration[*trustBundle]{
	Traits: Traits{
		Resource: certificatesv1.SchemeGroupVersion.WithResource("clustertrustbundles"), UpdateNeedsVersion: true,
		Inert: inert("does not project trust bundles into pods yet"),
	},
	ValidName: anyPathSegment,
	Validate:  rules(validateTrustBundle),
	ValidateUpdate: stillValid(validateTrustBundle, func(root check.At, b, old *trustBundle) {
		root.Field("spec", "signerName").Immutable(b.Spec.SignerName, old.Spec.SignerName)
	}),
	Columns: []Column[*trustBundle]{
		nameColumn[*trustBundle](),
		column("SignerName", "The signer that it belongs to.", func(b *trustBundle) string { return cmp.Or(b.Spec.SignerName, none) }),
	},
	Fields: map[string]func(*trustBundle) string{"spec.signerName": func(b *trustBundle) string { return b.Spec.SignerName }},
})

func validateTrustBundle(root check.At, b *trustBundle) {
	name := b.Name
	if signer := b.Spec.SignerName; signer != "" {
		root.Field("spec", "signerName").SignerName(signer)
		prefix, hasPrefix := strings.ReplaceAll(signer, "/", ":")+":", false
		if name, hasPrefix = strings.CutPrefix(name, prefix); !hasPrefix {
			root.Field("metadata", "name").Invalidf(name, "must start with %s", prefix)
		}
	}
	root.Field("metadata", "name").OptionalDNSSubdomain(name)
	at := root.Field("spec", "trustBundle")
	if !at.MaxLength(len(b.Spec.TrustBundle), 1<<20) {
		return
	}
	anchors, err := parseCertificates([]byte(b.Spec.TrustBundle))
	if err != nil {
		at.Invalid("<value omitted>", err.Error())
	}
	seen := check.Seen[string]{}
	for i, anchor := range anchors {
		if !anchor.IsCA || !seen.Add(string(anchor.Raw)) {
			at.Invalidf("<value omitted>", "entry %d must be a certificate authority, and appear once", i)
		}
	}
}

// PodCertificateRequests ask a signer for a certificate on a pod's behalf.
var PodCertificateRequests = declare(Declaration[*podCertificate]{
	Traits: Traits{
		Resource: certificatesv1.SchemeGroupVersion.WithResource("podcertificaterequests"), Namespaced: true, UpdateNeedsVersion: true,
		Inert: inert("does not project certificates into pods yet"),
	},
	Default:  func(r *podCertificate) { fill.Nil(&r.Spec.MaxExpirationSeconds, 24*60*60) },
	Validate: rules(validatePodCertificate),
	ValidateUpdate: changeRules(func(root check.At, r, old *podCertificate) {
		root.Field("spec").Immutable(r.Spec, old.Spec)
	}),
	Status: &Status[*podCertificate]{Prepare: keepMetadata[*podCertificate], Validate: changeRules(validatePodCertificateStatus)},
	Columns: []Column[*podCertificate]{
		nameColumn[*podCertificate](),
		column("PodName", "The pod that asks.", func(r *podCertificate) string { return r.Spec.PodName }),
		column("ServiceAccountName", "The pod's account.", func(r *podCertificate) string { return r.Spec.ServiceAccountName }),
		column("NodeName", "The pod's node.", func(r *podCertificate) string { return string(r.Spec.NodeName) }),
		column("SignerName", "Who is asked.", func(r *podCertificate) string { return r.Spec.SignerName }),
		column("State", "How the request ended.", func(r *podCertificate) string { return cmp.Or(strings.Join(outcomes(r), ","), "Pending") }),
	},
	Fields: map[string]func(*podCertificate) string{
		"spec.signerName": func(r *podCertificate) string { return r.Spec.SignerName },
		"spec.podName":    func(r *podCertificate) string { return r.Spec.PodName },
		"spec.nodeName":   func(r *podCertificate) string { return string(r.Spec.NodeName) },
	},
})

func validatePodCertificate(root check.At, r *podCertificate) {
	at, spec := root.Field("spec"), &r.Spec
	at.Field("signerName").SignerName(spec.SignerName)
	at.Field("podName").DNSSubdomain(spec.PodName)
	at.Field("podUID").NotEmpty(string(spec.PodUID))
	at.Field("serviceAccountName").DNSSubdomain(spec.ServiceAccountName)
	at.Field("serviceAccountUID").NotEmpty(string(spec.ServiceAccountUID))
	at.Field("nodeName").DNSSubdomain(string(spec.NodeName))
	at.Field("nodeUID").NotEmpty(string(spec.NodeUID))
	at.Field("unverifiedUserAnnotations").PrefixedAnnotations(spec.UnverifiedUserAnnotations)
	check.OptionalBetween(at.Field("maxExpirationSeconds"), spec.MaxExpirationSeconds, 3600, volumes.MaxCertificateSeconds(spec.SignerName))
	if request, err := parseSignedRequest(spec.StubPKCS10Request); err != nil {
		at.Field("stubPKCS10Request").Invalid("<value omitted>", err.Error())
	} else if !isPodKey(request.PublicKey) {
		at.Field("stubPKCS10Request").Invalid("<value omitted>", "the key must be one of RSA3072, RSA4096, ECDSAP256, ECDSAP384, ECDSAP521 and ED25519")
	}
}

func isPodKey(key crypto.PublicKey) bool {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() == 3072 || key.N.BitLen() == 4096
	case *ecdsa.PublicKey:
		return key.Params().BitSize >= 256
	case ed25519.PublicKey:
		return true
	}
	return false
}

func outcomes(r *podCertificate) (types []string) {
	for _, c := range r.Status.Conditions {
		if c.Type == certificatesv1.PodCertificateRequestConditionTypeIssued || c.Type == certificatesv1.PodCertificateRequestConditionTypeDenied ||
			c.Type == certificatesv1.PodCertificateRequestConditionTypeFailed {
			types = append(types, c.Type)
		}
	}
	return types
}

func validatePodCertificateStatus(root check.At, r, old *podCertificate) {
	at, status, ended := root.Field("status"), &r.Status, outcomes(r)
	if len(outcomes(old)) > 0 {
		at.Immutable(r.Status, old.Status)
		return
	}
	at.Field("conditions").Conditions(status.Conditions)
	for i, c := range status.Conditions {
		if slices.Contains(ended, c.Type) {
			check.OneOf(at.Field("conditions").Index(i).Field("status"), c.Status, metav1.ConditionTrue)
		}
	}
	if len(ended) > 1 {
		at.Field("conditions").Invalid(ended, "may have at most one of Issued, Denied and Failed")
	}
	if !slices.Contains(ended, certificatesv1.PodCertificateRequestConditionTypeIssued) {
		at.ForbidIf(status.CertificateChain != "" || status.NotBefore != nil || status.NotAfter != nil || status.BeginRefreshAt != nil, "only an Issued request has a certificate")
		return
	}
	chain, err := parseCertificates([]byte(status.CertificateChain))
	if err != nil {
		at.Field("certificateChain").Invalid("<value omitted>", err.Error())
		return
	}
	validateIssued(at, r, chain[0])
}

func validateIssued(at check.At, r *podCertificate, leaf *x509.Certificate) {
	if request, err := x509.ParseCertificateRequest(r.Spec.StubPKCS10Request); err != nil || !bytes.Equal(request.RawSubjectPublicKeyInfo, leaf.RawSubjectPublicKeyInfo) {
		at.Field("certificateChain").Invalid("<value omitted>", "the first certificate must be for the requested key")
	}
	if life := leaf.NotAfter.Sub(leaf.NotBefore); life < time.Hour || life > time.Duration(*r.Spec.MaxExpirationSeconds)*time.Second {
		at.Field("certificateChain").Invalid(life.String(), "the lifetime must be between one hour and maxExpirationSeconds")
	}
	within := func(name string, moment *metav1.Time, earliest, latest time.Time) {
		if !at.Field(name).RequireIf(moment == nil, "") && (moment.Time.Before(earliest) || moment.After(latest)) {
			at.Field(name).Invalid(moment, "must agree with the certificate's validity")
		}
	}
	within("notBefore", r.Status.NotBefore, leaf.NotBefore, leaf.NotBefore)
	within("notAfter", r.Status.NotAfter, leaf.NotAfter, leaf.NotAfter)
	within("beginRefreshAt", r.Status.BeginRefreshAt, leaf.NotBefore, leaf.NotAfter)
}
