// Package pki is the cluster's certificate authority, and the kubeconfigs that
// carry the identities it issues.
package pki

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"time"

	"skiff/internal/datadir"
)

const (
	authorityLifetime = 10 * 365 * 24 * time.Hour
	leafLifetime      = 365 * 24 * time.Hour
	// Certificates start in the past, for machines whose clocks lag.
	clockSkew = time.Hour
)

// Authority signs the cluster's client and serving certificates.
type Authority struct {
	pair tls.Certificate
}

// Credential is a certificate and its key, in PEM.
type Credential struct{ Certificate, Key []byte }

// OpenAuthority loads the authority of the master whose data directory is
// given, and creates it the first time.
func OpenAuthority(masterDataDir string) (*Authority, error) { return open(masterDataDir, "ca") }

// OpenProxyAuthority is the same for the authority that vouches for the master
// to aggregated servers, which take its word for who a user is.
func OpenProxyAuthority(masterDataDir string) (*Authority, error) {
	return open(masterDataDir, "proxy-ca")
}

func open(masterDataDir, name string) (*Authority, error) {
	// One file holds both halves, so that a crash cannot leave just one.
	path := filepath.Join(masterDataDir, "pki", name+".pem")
	bundle, err := datadir.ReadOrCreate(path, func() ([]byte, error) {
		template := &x509.Certificate{
			Subject:               pkix.Name{CommonName: "skiff-" + name},
			KeyUsage:              x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
			BasicConstraintsValid: true,
			IsCA:                  true,
		}
		credential, err := sign(template, authorityLifetime, nil)
		return append(credential.Certificate, credential.Key...), err
	})
	if err != nil {
		return nil, fmt.Errorf("open certificate authority: %w", err)
	}
	pair, err := tls.X509KeyPair(bundle, bundle)
	if err != nil {
		return nil, fmt.Errorf("read certificate authority %s: %w", path, err)
	}
	return &Authority{pair}, nil
}

// CertificatePEM is what clients trust.
func (a *Authority) CertificatePEM() []byte { return encodeCertificate(a.pair.Leaf.Raw) }

// Pool holds the authority's certificate alone.
func (a *Authority) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	pool.AddCert(a.pair.Leaf)
	return pool
}

// IssueClient makes a new key and a client certificate for it.
func (a *Authority) IssueClient(id Identity) (Credential, error) {
	return sign(&x509.Certificate{
		Subject:     pkix.Name{CommonName: id.User, Organization: id.Groups},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}, leafLifetime, a)
}

// IssueServer makes a new key and a serving certificate for the host names and addresses.
func (a *Authority) IssueServer(name string, hosts []string) (Credential, error) {
	template := &x509.Certificate{
		Subject:     pkix.Name{CommonName: name},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth},
	}
	for _, host := range hosts {
		if address := net.ParseIP(host); address != nil {
			template.IPAddresses = append(template.IPAddresses, address)
		} else {
			template.DNSNames = append(template.DNSNames, host)
		}
	}
	return sign(template, leafLifetime, a)
}

// TLS parses the credential for use in a tls.Config.
func (c Credential) TLS() (tls.Certificate, error) { return tls.X509KeyPair(c.Certificate, c.Key) }

// NewKey returns a new private key, and its PEM form.
func NewKey() (*ecdsa.PrivateKey, []byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	der, err := x509.MarshalPKCS8PrivateKey(key)
	return key, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), err
}

// sign self-signs when issuer is nil.
func sign(template *x509.Certificate, lifetime time.Duration, issuer *Authority) (Credential, error) {
	key, keyPEM, err := NewKey()
	if err != nil {
		return Credential{}, fmt.Errorf("generate key: %w", err)
	}
	signer := tls.Certificate{Leaf: template, PrivateKey: key}
	if issuer != nil {
		signer = issuer.pair
	}
	now := time.Now()
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key.Public(), signer.PrivateKey)
	if err != nil {
		return Credential{}, fmt.Errorf("sign certificate for %s: %w", template.Subject.CommonName, err)
	}
	return Credential{encodeCertificate(der), keyPEM}, nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
