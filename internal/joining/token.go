// Package joining is how a machine becomes a node: the tokens, what the cluster
// keeps of them, and the exchange with a master.
//
// A token lets its holder register one new Node after another, and nothing else.
// It also pins the cluster's authority, so the machine trusts no other master.
package joining

import (
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
)

const idLength = 6

// The forms are compiled on first use, and not at each start of the program.
var (
	tokenForm = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^([a-z2-7]{6})\.([a-z2-7]{26})\.([0-9a-f]{64})$`) })
	idForm    = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[a-z2-7]{6}$`) })
)

// Token is written ID.SECRET.PIN. Formatting one shows only its ID.
type Token struct {
	ID          string
	secret, pin string
}

// NewToken makes a token for the cluster with this authority.
func NewToken(authority *x509.Certificate) Token {
	return Token{strings.ToLower(rand.Text()[:idLength]), strings.ToLower(rand.Text()[:26]), KeyDigest(authority.RawSubjectPublicKeyInfo)}
}

// ParseToken reads what Reveal wrote. Its error does not repeat the text.
func ParseToken(text string) (Token, error) {
	parts := tokenForm().FindStringSubmatch(strings.TrimSpace(strings.TrimPrefix(text, "\ufeff")))
	if parts == nil {
		return Token{}, errors.New("that is not a whole join token, which has the form ID.SECRET.PIN; skiff token create makes one")
	}
	return Token{parts[1], parts[2], parts[3]}, nil
}

// ParseID takes a token or its ID.
func ParseID(text string) (string, error) {
	if id, _, _ := strings.Cut(text, "."); idForm().MatchString(id) {
		return id, nil
	}
	return "", fmt.Errorf("a token's ID is its first %d characters; skiff token list shows them", idLength)
}

// Reveal spells the token out.
func (t Token) Reveal() string { return t.ID + "." + t.secret + "." + t.pin }

// Format implements fmt.Formatter.
func (t Token) Format(state fmt.State, _ rune) { fmt.Fprint(state, t.ID) }

// Pins reports whether the token is for the cluster with this authority.
func (t Token) Pins(authority *x509.Certificate) bool {
	return t.pin == KeyDigest(authority.RawSubjectPublicKeyInfo)
}

func (t Token) digest() []byte {
	sum := sha256.Sum256([]byte(t.Reveal()))
	return sum[:]
}

// KeyDigest names a public key, given in DER.
func KeyDigest(publicKey []byte) string {
	sum := sha256.Sum256(publicKey)
	return hex.EncodeToString(sum[:])
}
