package certificates

import (
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	certificatesv1 "k8s.io/api/certificates/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/utils/ptr"

	"skiff/internal/pki"
)

// signer is the policy of one of the built-in signer names.
type signer struct {
	purpose certificatesv1.KeyUsage
	grants  x509.ExtKeyUsage
	check   func(*x509.CertificateRequest) error
}

var signers = map[string]signer{
	certificatesv1.KubeAPIServerClientSignerName: {certificatesv1.UsageClientAuth, x509.ExtKeyUsageClientAuth, func(asked *x509.CertificateRequest) error {
		// Admission refuses this too, but an earlier release stored such requests.
		if slices.Contains(asked.Subject.Organization, user.SystemPrivilegedGroup) {
			return fmt.Errorf("the group %s cannot be granted", user.SystemPrivilegedGroup)
		}
		return nil
	}},
	certificatesv1.KubeAPIServerClientKubeletSignerName: {certificatesv1.UsageClientAuth, x509.ExtKeyUsageClientAuth, func(asked *x509.CertificateRequest) error {
		if len(asked.DNSNames)+len(asked.IPAddresses) > 0 {
			return errors.New("a node's client certificate cannot have DNS names or IP addresses")
		}
		return checkNode(asked)
	}},
	certificatesv1.KubeletServingSignerName: {certificatesv1.UsageServerAuth, x509.ExtKeyUsageServerAuth, func(asked *x509.CertificateRequest) error {
		if len(asked.DNSNames)+len(asked.IPAddresses) == 0 {
			return errors.New("a node's serving certificate needs a DNS name or an IP address")
		}
		return checkNode(asked)
	}},
}

func checkNode(asked *x509.CertificateRequest) error {
	switch {
	case !slices.Equal(asked.Subject.Organization, []string{pki.NodesGroup}):
		return fmt.Errorf("the subject's organization must be %s alone", pki.NodesGroup)
	case !strings.HasPrefix(asked.Subject.CommonName, pki.NodeUserPrefix):
		return fmt.Errorf("the subject's common name must begin with %s", pki.NodeUserPrefix)
	case len(asked.EmailAddresses)+len(asked.URIs) > 0:
		return errors.New("a node's certificate cannot have email addresses or URIs")
	}
	return nil
}

// terms returns an error if the signer's policy does not allow the request.
func (s signer) terms(spec *certificatesv1.CertificateSigningRequestSpec, asked *x509.CertificateRequest) (pki.Terms, error) {
	terms := pki.Terms{ExtKeyUsage: []x509.ExtKeyUsage{s.grants}, Lifetime: time.Duration(ptr.Deref(spec.ExpirationSeconds, 0)) * time.Second}
	for _, usage := range spec.Usages {
		switch usage {
		case certificatesv1.UsageDigitalSignature:
			terms.KeyUsage |= x509.KeyUsageDigitalSignature
		case certificatesv1.UsageKeyEncipherment:
			terms.KeyUsage |= x509.KeyUsageKeyEncipherment
		case s.purpose:
		default:
			return terms, fmt.Errorf("%s does not grant the usage %q", spec.SignerName, usage)
		}
	}
	if !slices.Contains(spec.Usages, s.purpose) {
		return terms, fmt.Errorf("%s needs the usage %q", spec.SignerName, s.purpose)
	}
	return terms, s.check(asked)
}
