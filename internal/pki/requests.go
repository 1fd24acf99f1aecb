package pki

import (
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"time"
)

// Terms are what the authority grants to a request.
type Terms struct {
	KeyUsage    x509.KeyUsage
	ExtKeyUsage []x509.ExtKeyUsage
	// Lifetime is cut to the longest that any certificate gets, which is also the default.
	Lifetime time.Duration
}

// SignRequest certifies the key, subject and alternative names of a request, and nothing else of it.
func (a *Authority) SignRequest(request *x509.CertificateRequest, terms Terms) ([]byte, error) {
	// Clients renew at a share of the whole validity, so a short one cannot start far back.
	const backdating = 5 * time.Minute
	if terms.Lifetime == 0 || terms.Lifetime > leafLifetime {
		terms.Lifetime = leafLifetime
	}
	now := time.Now()
	der, err := x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: request.Subject, DNSNames: request.DNSNames, IPAddresses: request.IPAddresses, EmailAddresses: request.EmailAddresses, URIs: request.URIs,
		KeyUsage: terms.KeyUsage, ExtKeyUsage: terms.ExtKeyUsage, BasicConstraintsValid: true,
		NotBefore: now.Add(-backdating), NotAfter: now.Add(min(terms.Lifetime, a.pair.Leaf.NotAfter.Sub(now))),
	}, a.pair.Leaf, request.PublicKey, a.pair.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign certificate for %s: %w", request.Subject.CommonName, err)
	}
	return encodeCertificate(der), nil
}
