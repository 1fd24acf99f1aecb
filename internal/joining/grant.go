package joining

import (
	"crypto/subtle"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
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
