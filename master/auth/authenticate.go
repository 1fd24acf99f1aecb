// Package auth says who a request comes from, and whether they may make it.
//
// Start at [Authenticator.Authenticate] and [Authorizer.Authorize]. Both decide
// from the view alone, so a revoked right or a deleted account takes effect
// before the write that did it returns.
package auth

import (
	"context"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"skiff/internal/pki"
)

// JoinedAsKey is a user's extra: the UID of the Node whose deletion revokes its certificate.
const JoinedAsKey = "skiff.io/joined-as"

// Anonymous is the user of a request that carries no credentials.
var Anonymous = &user.DefaultInfo{Name: user.Anonymous, Groups: []string{user.AllUnauthenticated}}

// Authenticator accepts client certificates and service account tokens.
type Authenticator struct {
	Roots  *x509.CertPool
	Tokens *Tokens
}

// verified is what a connection's certificate proved. Checking its signature
// costs more than most requests, so that is done once.
type verified struct {
	user  user.Info
	until time.Time
}

type connectionKey struct{}

// ConnContext is for http.Server.
func ConnContext(ctx context.Context, _ net.Conn) context.Context {
	return context.WithValue(ctx, connectionKey{}, &atomic.Pointer[verified]{})
}

// Authenticate fails if the request has credentials and none of them is good.
func (a *Authenticator) Authenticate(r *http.Request) (user.Info, error) {
	var failure error
	if r.TLS != nil && len(r.TLS.PeerCertificates) > 0 {
		who, err := a.fromCertificate(r)
		if err == nil {
			return who, nil
		}
		failure = err
	}
	if token := bearerToken(r); token != "" {
		who, _, err := a.Tokens.Verify(token, nil)
		return who, err
	}
	return Anonymous, failure
}

func (a *Authenticator) fromCertificate(r *http.Request) (user.Info, error) {
	known := r.Context().Value(connectionKey{}).(*atomic.Pointer[verified])
	if proof := known.Load(); proof != nil && time.Now().Before(proof.until) {
		return proof.user, nil
	}
	leaf := r.TLS.PeerCertificates[0]
	options := x509.VerifyOptions{Roots: a.Roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
	for _, intermediate := range r.TLS.PeerCertificates[1:] {
		options.Intermediates.AddCert(intermediate)
	}
	chains, err := leaf.Verify(options)
	if err != nil {
		return nil, err
	}
	if leaf.Subject.CommonName == "" {
		return nil, errors.New("the client certificate names no user")
	}
	fingerprint := sha256.Sum256(leaf.Raw)
	extra := map[string][]string{user.CredentialIDKey: {"X509SHA256=" + hex.EncodeToString(fingerprint[:])}}
	if strings.HasPrefix(leaf.Subject.CommonName, pki.NodeUserPrefix) && leaf.Subject.SerialNumber != "" {
		extra[JoinedAsKey] = []string{leaf.Subject.SerialNumber}
	}
	proof := &verified{
		user:  &user.DefaultInfo{Name: leaf.Subject.CommonName, Groups: withAuthenticated(leaf.Subject.Organization), Extra: extra},
		until: slices.MinFunc(chains[0], func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) }).NotAfter,
	}
	known.Store(proof)
	return proof.user, nil
}

func withAuthenticated(groups []string) []string {
	if slices.Contains(groups, user.AllAuthenticated) || slices.Contains(groups, user.AllUnauthenticated) {
		return groups
	}
	return append(slices.Clip(groups), user.AllAuthenticated)
}

func bearerToken(r *http.Request) string {
	scheme, token, _ := strings.Cut(strings.TrimSpace(r.Header.Get("Authorization")), " ")
	if strings.EqualFold(scheme, "bearer") {
		return token
	}
	return takeWebSocketToken(r)
}
