// Package join turns a machine that holds a token into a node.
//
// Start at [Gate.ServeHTTP]. Joining creates the Node, so a name has one holder,
// and the certificate names that Node's UID, so deleting the Node revokes it. A
// token is no identity anywhere else in the API.
package join

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/handlers/responsewriters"

	"skiff/internal/joining"
	"skiff/internal/pki"
	"skiff/internal/ranges"
	"skiff/internal/tunnel"
	"skiff/master/kinds"
	"skiff/master/registry"
	"skiff/master/store"
)

// keyAnnotation lets the machine that made a Node, and no other, ask again.
const keyAnnotation = "skiff.io/join-key"

// Gate stands before the API.
type Gate struct {
	API                    http.Handler
	Registry               *registry.Registry
	Authority              *pki.Authority
	PodRange, ServiceRange ranges.Prefixes
}

// ServeHTTP answers joining.Path, refuses the certificates of deleted Nodes, and
// passes the rest on.
func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var err error
	if r.URL.Path == joining.Path {
		if err = g.serve(w, r); err != nil {
			slog.Info("refused a machine that asked to join", "client", r.RemoteAddr, "error", err)
		}
	} else if err = g.checkRevocation(r); err == nil {
		g.API.ServeHTTP(w, r)
	}
	if err != nil {
		status := responsewriters.ErrorToAPIStatus(err)
		responsewriters.WriteRawJSON(int(status.Code), status, w)
	}
}

// checkRevocation can only refuse, so it may read a certificate that is not verified yet.
func (g *Gate) checkRevocation(r *http.Request) error {
	if r.TLS == nil || len(r.TLS.PeerCertificates) == 0 {
		return nil
	}
	subject := &r.TLS.PeerCertificates[0].Subject
	name, isNode := strings.CutPrefix(subject.CommonName, pki.NodeUserPrefix)
	if !isNode || subject.SerialNumber == "" {
		return nil
	}
	if node := g.nodes().Get("", name); node == nil || string(node.UID) != subject.SerialNumber {
		return apierrors.NewUnauthorized("this machine's Node was deleted; run skiff join on it with a new token")
	}
	return nil
}

func (g *Gate) nodes() store.View[*corev1.Node] { return store.ViewOf(g.Registry.Store, kinds.Nodes) }

func (g *Gate) serve(w http.ResponseWriter, r *http.Request) error {
	token, _ := joining.ParseToken(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
	grant, found := joining.GrantIn(store.ViewOf(g.Registry.Store, kinds.Secrets).Get(joining.Namespace, joining.SecretName(token.ID)))
	if token.ID == "" || !found || !grant.Admits(token, time.Now()) {
		return apierrors.NewUnauthorized(joining.ErrBadToken.Error())
	}
	switch r.Method {
	case http.MethodGet:
		cluster := joining.Cluster{PodRange: g.PodRange, ServiceRange: g.ServiceRange, Time: time.Now()}
		if _, err := g.claimed(grant, r.URL.Query().Get("node"), r.URL.Query().Get("key")); err != nil {
			cluster.Refusal = err.Error()
		}
		responsewriters.WriteRawJSON(http.StatusOK, cluster, w)
		return nil
	case http.MethodPost:
		var request joining.Request
		if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, joining.LargestMessage)).Decode(&request); err != nil {
			return apierrors.NewBadRequest("read the request to join: " + err.Error())
		}
		certificate, err := g.admit(r.Context(), grant, request)
		if err == nil {
			slog.Info("a node joined", "node", request.Name, "client", r.RemoteAddr, "tokenID", grant.ID)
			responsewriters.WriteRawJSON(http.StatusOK, joining.Welcome{Certificate: certificate, Authority: g.Authority.CertificatePEM()}, w)
		}
		return err
	}
	return refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "joining takes GET or POST")
}

// claimed returns the Node that this key has made before, or nil if the name is free.
func (g *Gate) claimed(grant joining.Grant, name, key string) (*corev1.Node, error) {
	if grant.Node != "" && grant.Node != name {
		return nil, refusal(http.StatusForbidden, metav1.StatusReasonForbidden, fmt.Sprintf("token %s is only for the node %q; join with --node-name %[2]s", grant.ID, grant.Node))
	}
	node := g.nodes().Get("", name)
	if node != nil && (key == "" || node.Annotations[keyAnnotation] != key) {
		return nil, nameTaken(name)
	}
	return node, nil
}

func (g *Gate) admit(ctx context.Context, grant joining.Grant, request joining.Request) (certificate []byte, err error) {
	signing, err := x509.ParseCertificateRequest(request.SigningRequest)
	if err == nil {
		err = signing.CheckSignature()
	}
	if err != nil {
		return nil, apierrors.NewBadRequest("read the signing request: " + err.Error())
	}
	key, id := joining.KeyDigest(signing.RawSubjectPublicKeyInfo), pki.Node(request.Name)
	node, err := g.claimed(grant, request.Name, key)
	if node == nil && err == nil {
		// In the node's own name, so that admission refuses what a node may not claim.
		actor := registry.Actor{Registry: g.Registry, User: &user.DefaultInfo{Name: id.User, Groups: append(id.Groups, user.AllAuthenticated)}, Manager: "kubelet"}
		node, err = registry.WriterOf(actor, kinds.Nodes).Create(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: request.Name, Labels: request.Labels, Annotations: map[string]string{keyAnnotation: key, tunnel.NodeAnnotation: "true"}},
			Spec:       corev1.NodeSpec{Taints: request.Taints},
		})
	}
	if apierrors.IsAlreadyExists(err) {
		err = nameTaken(request.Name)
	}
	if err != nil {
		return nil, err
	}
	return g.Authority.CertifyClient(id, string(node.UID), signing.PublicKey)
}

// nameTaken holds for a dead node too: its pods and their Secrets are still its own.
func nameTaken(name string) error {
	return refusal(http.StatusConflict, metav1.StatusReasonAlreadyExists, fmt.Sprintf(
		"the cluster already has a node %q; join under another --node-name, or if this machine replaces that one, first run: skiff delete node %[1]s", name))
}

func refusal(code int32, reason metav1.StatusReason, message string) error {
	return &apierrors.StatusError{ErrStatus: metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: reason, Message: message}}
}
