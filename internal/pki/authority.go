// Package pki is the cluster's certificate authority, and the kubeconfigs that
// carry the identities it issues.
package pki

import (
	"crypto"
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

// AuthorityFile is where OpenAuthority looks.
func AuthorityFile(masterDataDir string) string { return fileOf(masterDataDir, "ca") }

// OpenAuthorityFile is OpenAuthority for one that no master has yet.
func OpenAuthorityFile(path string) (*Authority, error) { return openFile(path, "ca") }

// One file holds both halves, so that a crash cannot leave just one.
func fileOf(masterDataDir, name string) string {
	return filepath.Join(masterDataDir, "pki", name+".pem")
}

func open(masterDataDir, name string) (*Authority, error) {
	return openFile(fileOf(masterDataDir, name), name)
}

func openFile(path, name string) (*Authority, error) {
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

// Certificate is shared, and must not be changed.
func (a *Authority) Certificate() *x509.Certificate { return a.pair.Leaf }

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
	return sign(clientTemplate(id), leafLifetime, a)
}

// CertifyClient makes a client certificate for a key that its holder keeps. The
// subject's serial number says which holder of that name it is.
func (a *Authority) CertifyClient(id Identity, serial string, key crypto.PublicKey) ([]byte, error) {
	template := clientTemplate(id)
	template.Subject.SerialNumber = serial
	return certify(template, leafLifetime, key, a.pair)
}

func clientTemplate(id Identity) *x509.Certificate {
	return &x509.Certificate{
		Subject:     pkix.Name{CommonName: id.User, Organization: id.Groups},
		KeyUsage:    x509.KeyUsageDigitalSignature,
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
	}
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
	certificate, err := certify(template, lifetime, key.Public(), signer)
	return Credential{certificate, keyPEM}, err
}

func certify(template *x509.Certificate, lifetime time.Duration, key crypto.PublicKey, signer tls.Certificate) ([]byte, error) {
	now := time.Now()
	template.NotBefore, template.NotAfter = now.Add(-clockSkew), now.Add(lifetime)
	der, err := x509.CreateCertificate(rand.Reader, template, signer.Leaf, key, signer.PrivateKey)
	if err != nil {
		return nil, fmt.Errorf("sign certificate for %s: %w", template.Subject.CommonName, err)
	}
	return encodeCertificate(der), nil
}

func encodeCertificate(der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der})
}
