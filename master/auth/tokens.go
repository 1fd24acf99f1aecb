package auth

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/util/keyutil"
	"k8s.io/utils/lru"

	"skiff/master/kinds"
	"skiff/master/store"
)

const (
	// Issuer is also the audience of tokens meant for the API.
	Issuer = "https://kubernetes.default.svc.cluster.local"
	// secretIssuer marks the tokens that live in a Secret and never expire.
	secretIssuer = "kubernetes/serviceaccount"

	rememberedTokens = 4096
	// leeway is allowed for clocks, and after a bound object's deletion is due.
	leeway = time.Minute
)

// Tokens issues and verifies service account tokens.
type Tokens struct {
	store  *store.Store
	signer jose.Signer
	public jose.JSONWebKey
	signed *lru.Cache // token to *claims, for those with a good signature
}

type claims struct {
	jwt.Claims
	Bound *boundTo `json:"kubernetes.io,omitempty"`

	SecretNamespace   string    `json:"kubernetes.io/serviceaccount/namespace,omitempty"`
	SecretName        string    `json:"kubernetes.io/serviceaccount/secret.name,omitempty"`
	SecretAccountName string    `json:"kubernetes.io/serviceaccount/service-account.name,omitempty"`
	SecretAccountUID  types.UID `json:"kubernetes.io/serviceaccount/service-account.uid,omitempty"`
}

type boundTo struct {
	Namespace string    `json:"namespace"`
	Account   reference `json:"serviceaccount"`
	Pod       reference `json:"pod,omitzero"`
	Secret    reference `json:"secret,omitzero"`
	Node      reference `json:"node,omitzero"`
}

type reference struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid,omitempty"`
}

// NewTokens signs with an ECDSA P-256 key in PEM.
func NewTokens(s *store.Store, keyPEM []byte) (*Tokens, error) {
	parsed, err := keyutil.ParsePrivateKeyPEM(keyPEM)
	if err != nil {
		return nil, err
	}
	key, ok := parsed.(*ecdsa.PrivateKey)
	if !ok {
		return nil, errors.New("the key for service account tokens is not an ECDSA key")
	}
	private := jose.JSONWebKey{Key: key, Algorithm: string(jose.ES256), Use: "sig"}
	thumbprint, err := private.Thumbprint(crypto.SHA256)
	if err != nil {
		return nil, err
	}
	private.KeyID = base64.RawURLEncoding.EncodeToString(thumbprint)
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: private}, nil)
	return &Tokens{s, signer, private.Public(), lru.New(rememberedTokens)}, err
}

// PublicKeys lets others verify tokens.
func (t *Tokens) PublicKeys() jose.JSONWebKeySet {
	return jose.JSONWebKeySet{Keys: []jose.JSONWebKey{t.public}}
}

// IssueForSecret makes the token that a Secret of the service account type holds.
func (t *Tokens) IssueForSecret(account *corev1.ServiceAccount, secretName string) (string, error) {
	return jwt.Signed(t.signer).Claims(claims{
		Claims:          jwt.Claims{Issuer: secretIssuer, Subject: serviceaccount.MakeUsername(account.Namespace, account.Name)},
		SecretNamespace: account.Namespace, SecretName: secretName, SecretAccountName: account.Name, SecretAccountUID: account.UID,
	}).Serialize()
}

// Verify returns the token's user, and those of the audiences that it is for.
// No audience means the API.
func (t *Tokens) Verify(token string, audiences []string) (user.Info, []string, error) {
	said, err := t.open(token)
	if err != nil {
		return nil, nil, errors.New("invalid bearer token")
	}
	bound, intended := said.Bound, said.Audience
	if said.Issuer == secretIssuer {
		secret := store.ViewOf(t.store, kinds.Secrets).Get(said.SecretNamespace, said.SecretName)
		if secret == nil || secret.DeletionTimestamp != nil || subtle.ConstantTimeCompare(secret.Data[corev1.ServiceAccountTokenKey], []byte(token)) == 0 {
			return nil, nil, errors.New("the token's secret is gone, or holds another token")
		}
		bound, intended = &boundTo{Namespace: said.SecretNamespace, Account: reference{said.SecretAccountName, said.SecretAccountUID}}, jwt.Audience{Issuer}
	}
	if len(audiences) == 0 {
		audiences = []string{Issuer}
	}
	shared := slices.DeleteFunc(slices.Clone(audiences), func(audience string) bool { return !intended.Contains(audience) })
	if len(shared) == 0 {
		return nil, nil, fmt.Errorf("token audiences %q is invalid for the target audiences %q", intended, audiences)
	}
	if err := errors.Join(said.ValidateWithLeeway(jwt.Expected{}, leeway), t.checkBinding(bound)); err != nil {
		return nil, nil, err
	}
	return bound.user(said.ID), shared, nil
}

func (t *Tokens) open(token string) (*claims, error) {
	if known, ok := t.signed.Get(token); ok {
		return known.(*claims), nil
	}
	parsed, err := jwt.ParseSigned(token, []jose.SignatureAlgorithm{jose.ES256})
	if err != nil {
		return nil, err
	}
	said := &claims{}
	if err := parsed.Claims(t.public, said); err != nil {
		return nil, err
	}
	if said.Issuer != secretIssuer && said.Bound == nil {
		return nil, errors.New("the token names no service account")
	}
	t.signed.Add(token, said)
	return said, nil
}

func (t *Tokens) checkBinding(bound *boundTo) error {
	check := func(kind *kinds.Kind, namespace string, ref reference) error {
		if ref.Name == "" {
			return nil
		}
		entry := t.store.Table(kind).Get(namespace, ref.Name)
		if entry != nil && entry.Object != nil && entry.Object.GetUID() == ref.UID {
			if due := entry.Object.GetDeletionTimestamp(); due == nil || time.Since(due.Time) < leeway {
				return nil
			}
		}
		return fmt.Errorf("the token's %s %s has been deleted", kind.Singular, ref.Name)
	}
	node := bound.Node
	if bound.Pod.Name != "" {
		node = reference{} // only says where the pod runs
	}
	return errors.Join(check(kinds.ServiceAccounts.Kind, bound.Namespace, bound.Account), check(kinds.Pods.Kind, bound.Namespace, bound.Pod),
		check(kinds.Secrets.Kind, bound.Namespace, bound.Secret), check(kinds.Nodes.Kind, "", node))
}

func (b *boundTo) user(tokenID string) user.Info {
	account := serviceaccount.ServiceAccountInfo{
		Name: b.Account.Name, Namespace: b.Namespace, UID: string(b.Account.UID),
		PodName: b.Pod.Name, PodUID: string(b.Pod.UID), NodeName: b.Node.Name, NodeUID: string(b.Node.UID),
	}
	if tokenID != "" {
		account.CredentialID = "JTI=" + tokenID
	}
	who := account.UserInfo()
	return &user.DefaultInfo{Name: who.GetName(), UID: who.GetUID(), Groups: withAuthenticated(who.GetGroups()), Extra: who.GetExtra()}
}
