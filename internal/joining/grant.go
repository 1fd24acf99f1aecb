package joining

import (
	"context"
	"crypto/subtle"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
)

// A Grant is kept as a Secret of this type, in this namespace.
const (
	Namespace  = metav1.NamespaceSystem
	secretType = "skiff.io/join-token"
	namePrefix = "join-token-"
)

// DefaultLifetime is how long a token lasts unless its maker says otherwise.
const DefaultLifetime = 24 * time.Hour

// Grant is what a cluster keeps of a token. The token cannot be had from it.
type Grant struct {
	ID      string
	Expires time.Time
	// Node, if set, is the only name that the token can join under.
	Node        string
	Description string
	digest      []byte
}

// SecretName names the Secret that holds a token's grant.
func SecretName(id string) string { return namePrefix + id }

// GrantIn reads a Secret, which may be nil. A grant without a readable end has expired.
func GrantIn(secret *corev1.Secret) (grant Grant, found bool) {
	if secret == nil || secret.Namespace != Namespace || secret.Type != secretType {
		return grant, false
	}
	grant = Grant{Node: string(secret.Data["node"]), Description: string(secret.Data["description"]), digest: secret.Data["digest"]}
	grant.Expires, _ = time.Parse(time.RFC3339Nano, string(secret.Data["expires"]))
	grant.ID, found = strings.CutPrefix(secret.Name, namePrefix)
	return grant, found
}

// Admits reports whether this is the token's grant, and still holds.
func (g Grant) Admits(token Token, now time.Time) bool {
	return subtle.ConstantTimeCompare(g.digest, token.digest()) == 1 && now.Before(g.Expires)
}

// Grants manages a cluster's tokens through its API.
type Grants struct{ Client coreclient.SecretsGetter }

// Add makes the token valid on these terms.
func (g Grants) Add(ctx context.Context, token Token, terms Grant) error {
	_, err := g.Client.Secrets(Namespace).Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: SecretName(token.ID)}, Type: secretType,
		Data: map[string][]byte{
			"digest": token.digest(), "expires": []byte(terms.Expires.UTC().Format(time.RFC3339Nano)),
			"node": []byte(terms.Node), "description": []byte(terms.Description),
		},
	}, metav1.CreateOptions{})
	if err != nil {
		return fmt.Errorf("store token %s: %w", token, err)
	}
	return nil
}

// List returns the grants by ID.
func (g Grants) List(ctx context.Context) (grants []Grant, err error) {
	secrets, err := g.Client.Secrets(Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=" + secretType})
	if err != nil {
		return nil, fmt.Errorf("list tokens: %w", err)
	}
	for _, secret := range secrets.Items {
		if grant, found := GrantIn(&secret); found {
			grants = append(grants, grant)
		}
	}
	return grants, nil
}

// Revoke ends a token. Nodes that have joined with it stay.
func (g Grants) Revoke(ctx context.Context, id string) error {
	err := g.Client.Secrets(Namespace).Delete(ctx, SecretName(id), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no token %s; skiff token list shows those that hold", id)
	}
	return err
}

// Lend calls use with a token for one node, and revokes it afterwards.
func (g Grants) Lend(ctx context.Context, token Token, node string, use func() error) error {
	// Long enough to install packages, and short in case this process is killed.
	terms := Grant{Expires: time.Now().Add(time.Hour), Node: node, Description: "in use by skiff"}
	if err := g.Add(ctx, token, terms); err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = g.Revoke(ctx, token.ID) // failing that, it expires
	}()
	return use()
}
