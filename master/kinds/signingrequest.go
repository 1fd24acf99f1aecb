package kinds

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/duration"

	"skiff/master/kinds/check"
)

type (
	signingRequest   = certificatesv1.CertificateSigningRequest
	signingCondition = certificatesv1.CertificateSigningRequestCondition
)

// CertificateSigningRequests ask a signer for a certificate. Admission records who asked.
var CertificateSigningRequests = declare(Declaration[*signingRequest]{
	Traits: Traits{
		Resource: certificatesv1.SchemeGroupVersion.WithResource("certificatesigningrequests"), ShortNames: []string{"csr"}, Ignores: []string{"spec"},
	},
	ValidName:     anyPathSegment,
	PrepareUpdate: func(r, old *signingRequest) { r.Spec = old.Spec },
	Validate:      rules(validateSigningRequest),
	Status: &Status[*signingRequest]{
		Prepare: func(r, old *signingRequest) {
			keepVerdict(r, old, certificatesv1.CertificateApproved)
			keepVerdict(r, old, certificatesv1.CertificateDenied)
			stampConditions(r, old)
		},
		Validate: stillValid(validateSigningConditions, validateConditionsKept, validateNoVerdictAdded, func(root check.At, r, old *signingRequest) {
			at, issued := root.Field("status", "certificate"), r.Status.Certificate
			at.ForbidIf(len(old.Status.Certificate) > 0 && !bytes.Equal(issued, old.Status.Certificate), "updates may not modify existing certificate content")
			if _, err := parseCertificates(issued); len(issued) > 0 && err != nil {
				at.Invalid("<certificate data>", err.Error())
			}
		}),
	},
	Parts: []Part[*signingRequest]{{
		Name: "approval", Verbs: readAndWrite, Ignores: []string{"spec"},
		Prepare: func(r, old *signingRequest) {
			r.Spec, r.Status.Certificate = old.Spec, old.Status.Certificate
			stampConditions(r, old)
		},
		Validate: stillValid(validateSigningConditions, validateConditionsKept),
	}},
	Columns: append(table[*signingRequest](),
		column("SignerName", "Who is asked.", signerOf),
		column("Requestor", "Who asks.", func(r *signingRequest) string { return r.Spec.Username }),
		column("RequestedDuration", "The lifetime asked for.", func(r *signingRequest) string {
			return orElse(r.Spec.ExpirationSeconds, func(seconds int32) string { return duration.HumanDuration(time.Duration(seconds) * time.Second) }, none)
		}),
		column("Condition", "How far the request has come.", signingProgress),
	),
	Fields: map[string]func(*signingRequest) string{"spec.signerName": signerOf},
})

func signerOf(r *signingRequest) string { return r.Spec.SignerName }

func conditionsOfType(r *signingRequest, wanted certificatesv1.RequestConditionType) []signingCondition {
	return slices.DeleteFunc(slices.Clone(r.Status.Conditions), func(c signingCondition) bool { return c.Type != wanted })
}

// keepVerdict leaves approving and denying to the approval subresource.
func keepVerdict(r, old *signingRequest, verdict certificatesv1.RequestConditionType) {
	before := conditionsOfType(old, verdict)
	if len(conditionsOfType(r, verdict)) != len(before) {
		return // validation refuses it
	}
	for i, c := range r.Status.Conditions {
		if c.Type == verdict {
			r.Status.Conditions[i], before = before[0], before[1:]
		}
	}
}

func stampConditions(r, old *signingRequest) {
	for i := range r.Status.Conditions {
		c := &r.Status.Conditions[i]
		if c.LastUpdateTime.IsZero() {
			c.LastUpdateTime = *now()
		}
		if !c.LastTransitionTime.IsZero() {
			continue
		}
		c.LastTransitionTime = *now()
		if before := conditionsOfType(old, c.Type); len(before) > 0 && before[0].Status == c.Status {
			c.LastTransitionTime = before[0].LastTransitionTime
		}
	}
}

func validateSigningRequest(root check.At, r *signingRequest) {
	at := root.Field("spec")
	if _, err := ParseSigningRequest(r.Spec.Request); err != nil {
		at.Field("request").Invalid(r.Spec.Request, err.Error())
	}
	list, usages := at.Field("usages"), check.Seen[certificatesv1.KeyUsage]{}
	list.RequireIf(len(r.Spec.Usages) == 0, "")
	for i, usage := range r.Spec.Usages {
		check.OneOf(list.Index(i), usage, "any", "cert sign", "client auth", "code signing", "content commitment", "crl sign", "data encipherment",
			"decipher only", "digital signature", "email protection", "encipher only", "ipsec end system", "ipsec tunnel", "ipsec user", "key agreement",
			"key encipherment", "microsoft sgc", "netscape sgc", "ocsp signing", "s/mime", "server auth", "signing", "timestamping")
		usages.Once(list.Index(i), usage)
	}
	at.Field("signerName").SignerName(r.Spec.SignerName)
	if r.Spec.SignerName == "kubernetes.io/legacy-unknown" {
		at.Field("signerName").Invalid(r.Spec.SignerName, "the legacy signerName is not allowed via this API version")
	}
	check.OptionalAtLeast(at.Field("expirationSeconds"), r.Spec.ExpirationSeconds, 600)
}

// ParseSigningRequest reads a CertificateSigningRequest's spec.request, and checks its signature.
func ParseSigningRequest(text []byte) (*x509.CertificateRequest, error) {
	block, _ := pem.Decode(text)
	if block == nil || block.Type != "CERTIFICATE REQUEST" {
		return nil, errors.New("PEM block type must be CERTIFICATE REQUEST")
	}
	return parseSignedRequest(block.Bytes)
}

func parseSignedRequest(der []byte) (*x509.CertificateRequest, error) {
	request, err := x509.ParseCertificateRequest(der)
	if err != nil {
		return nil, err
	}
	return request, request.CheckSignature()
}

// parseCertificates requires one or more plain PEM blocks, all certificates.
func parseCertificates(text []byte) (certificates []*x509.Certificate, err error) {
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" || len(block.Headers) > 0 {
			return nil, fmt.Errorf("PEM block %d must be a CERTIFICATE with no headers", len(certificates))
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		certificates = append(certificates, certificate)
	}
	if len(certificates) == 0 {
		return nil, errors.New("must contain at least one CERTIFICATE PEM block")
	}
	return certificates, nil
}

var finalConditions = []certificatesv1.RequestConditionType{certificatesv1.CertificateApproved, certificatesv1.CertificateDenied, certificatesv1.CertificateFailed}

func validateSigningConditions(root check.At, r *signingRequest) {
	types := check.Seen[certificatesv1.RequestConditionType]{}
	for i, c := range r.Status.Conditions {
		at := root.Field("status", "conditions").Index(i)
		at.Field("type").NotEmpty(string(c.Type))
		types.Once(at.Field("type"), c.Type)
		if slices.Contains(finalConditions, c.Type) {
			check.RequiredOneOf(at.Field("status"), c.Status, corev1.ConditionTrue)
		} else {
			check.RequiredOneOf(at.Field("status"), c.Status, corev1.ConditionFalse, corev1.ConditionTrue, corev1.ConditionUnknown)
		}
	}
	if types.Has(certificatesv1.CertificateApproved) && types.Has(certificatesv1.CertificateDenied) {
		root.Field("status", "conditions").Invalid("", "Approved and Denied conditions are mutually exclusive")
	}
}

func validateConditionsKept(root check.At, r, old *signingRequest) {
	for _, final := range finalConditions {
		root.Field("status", "conditions").ForbidIf(len(conditionsOfType(r, final)) < len(conditionsOfType(old, final)), "updates may not remove a condition of type "+string(final))
	}
}

func validateNoVerdictAdded(root check.At, r, old *signingRequest) {
	for _, verdict := range finalConditions[:2] {
		root.Field("status", "conditions").ForbidIf(len(conditionsOfType(r, verdict)) > len(conditionsOfType(old, verdict)), "updates may not add a condition of type "+string(verdict))
	}
}

func signingProgress(r *signingRequest) string {
	named := func(condition certificatesv1.RequestConditionType) string {
		if len(conditionsOfType(r, condition)) == 0 {
			return ""
		}
		return string(condition)
	}
	progress := cmp.Or(named(certificatesv1.CertificateDenied), named(certificatesv1.CertificateApproved), "Pending")
	if named(certificatesv1.CertificateFailed) != "" {
		progress += ",Failed"
	}
	if len(r.Status.Certificate) > 0 {
		progress += ",Issued"
	}
	return progress
}
