package nodeapi

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	certutil "k8s.io/client-go/util/cert"
)

const (
	reviewTimeout  = 10 * time.Second
	maxHeaderBytes = 64 << 10
)

// ServeTools serves metrics-server, Prometheus and the like until ctx ends. As
// with a kubelet, the master says who a token's holder is and what a caller may
// read, and the certificate, which names the node's addresses, is not from the cluster's authority.
func (s *Server) ServeTools(ctx context.Context, listener net.Listener, master *rest.Config) error {
	client, err := kubernetes.NewForConfig(master)
	if err != nil {
		return err
	}
	trusted, err := rest.TLSConfigFor(master)
	if err != nil {
		return err
	}
	// Never nil, which would stand for the public authorities.
	g := gate{client: client, node: s.NodeName, authorities: x509.NewCertPool()}
	if trusted != nil && trusted.RootCAs != nil {
		g.authorities = trusted.RootCAs
	}
	mux := http.NewServeMux()
	for path, report := range s.reports() {
		mux.Handle("GET "+path, g.guard(report))
	}
	certificate := sync.OnceValues(func() (*tls.Certificate, error) {
		var own []net.IP
		for _, address := range s.Network.Addresses().All() {
			own = append(own, address.AsSlice())
		}
		chain, key, err := certutil.GenerateSelfSignedCertKey(s.NodeName, own, nil)
		if err != nil {
			return nil, err
		}
		pair, err := tls.X509KeyPair(chain, key)
		return &pair, err
	})
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: reviewTimeout, IdleTimeout: 2 * time.Minute, MaxHeaderBytes: maxHeaderBytes,
		ErrorLog: log.New(io.Discard, "", 0), // or anyone could fill the log with failed handshakes
		TLSConfig: &tls.Config{
			ClientAuth:     tls.RequestClientCert,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return certificate() },
		},
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	if err := server.ServeTLS(listener, "", ""); !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve the node API: %w", err)
	}
	return nil
}

// gate lets through the callers that have a right to one Node's subresources.
type gate struct {
	client      kubernetes.Interface
	node        string
	authorities *x509.CertPool
}

func (g gate) guard(wanted report) handler {
	return func(w http.ResponseWriter, r *http.Request) error {
		ctx, cancel := context.WithTimeout(r.Context(), reviewTimeout)
		defer cancel()
		caller, err := g.identify(ctx, r)
		if err == nil {
			err = g.authorize(ctx, caller, wanted.subresources)
		}
		if err != nil {
			return err
		}
		return wanted.handler(w, r)
	}
}

func (g gate) identify(ctx context.Context, r *http.Request) (authenticationv1.UserInfo, error) {
	if chain := r.TLS.PeerCertificates; len(chain) > 0 {
		options := x509.VerifyOptions{Roots: g.authorities, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}}
		for _, intermediate := range chain[1:] {
			options.Intermediates.AddCert(intermediate)
		}
		if _, err := chain[0].Verify(options); err == nil && chain[0].Subject.CommonName != "" {
			return authenticationv1.UserInfo{Username: chain[0].Subject.CommonName, Groups: append([]string{user.AllAuthenticated}, chain[0].Subject.Organization...)}, nil
		}
	}
	if scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " "); strings.EqualFold(scheme, "bearer") && token != "" {
		review, err := g.client.AuthenticationV1().TokenReviews().Create(ctx, &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}, metav1.CreateOptions{})
		if err != nil {
			return authenticationv1.UserInfo{}, failf(http.StatusServiceUnavailable, "the master cannot be asked about the token")
		}
		if review.Status.Authenticated {
			return review.Status.User, nil
		}
	}
	return authenticationv1.UserInfo{}, failf(http.StatusUnauthorized, "Unauthorized")
}

func (g gate) authorize(ctx context.Context, caller authenticationv1.UserInfo, subresources []string) error {
	question := authorizationv1.SubjectAccessReviewSpec{User: caller.Username, UID: caller.UID, Groups: caller.Groups, Extra: map[string]authorizationv1.ExtraValue{}}
	for key, values := range caller.Extra {
		question.Extra[key] = authorizationv1.ExtraValue(values)
	}
	for _, subresource := range subresources {
		question.ResourceAttributes = &authorizationv1.ResourceAttributes{Verb: "get", Version: "v1", Resource: "nodes", Subresource: subresource, Name: g.node}
		review, err := g.client.AuthorizationV1().SubjectAccessReviews().Create(ctx, &authorizationv1.SubjectAccessReview{Spec: question}, metav1.CreateOptions{})
		if err != nil {
			return failf(http.StatusServiceUnavailable, "ask the master about the caller's rights: %w", err)
		}
		if review.Status.Allowed {
			return nil
		}
	}
	return failf(http.StatusForbidden, "Forbidden (user=%s, verb=get, resource=nodes, subresource(s)=%v)", caller.Username, subresources)
}
