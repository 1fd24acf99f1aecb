package ingress

import (
	"context"
	"crypto/tls"
	"fmt"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"

	"skiff/agent/references"
)

// certificates follows the Secrets that the served Ingresses name. They stay in memory.
type certificates struct {
	secrets *references.Cache[*corev1.Secret]
	parsed  sync.Map // each followed Secret's name to a parsed
}

type parsed struct {
	from        *corev1.Secret
	certificate *tls.Certificate
	err         error
}

// standIn lets a client that checks nothing reach a host without a certificate.
var standIn = sync.OnceValues(func() (*tls.Certificate, error) {
	certificate, key, err := cert.GenerateSelfSignedCertKey("ingress.invalid", nil, nil)
	if err != nil {
		return nil, err
	}
	pair, err := tls.X509KeyPair(certificate, key)
	return &pair, err
})

func newCertificates(ctx context.Context, core rest.Interface) *certificates {
	return &certificates{secrets: references.New[*corev1.Secret](ctx, core, "secrets", "", func(string) {})}
}

func (c *certificates) hold(ctx context.Context, t table) {
	held := map[types.NamespacedName]bool{}
	for _, s := range t {
		if s.secret.Name != "" {
			held[s.secret] = true
			c.parsed.LoadOrStore(s.secret, parsed{})
			c.secrets.Hold(ctx, s.secret.String(), s.secret.Namespace, s.secret.Name)
		}
	}
	for key := range c.parsed.Range {
		if name := key.(types.NamespacedName); !held[name] {
			c.secrets.Release(name.String())
			c.parsed.Delete(name)
		}
	}
}

func (c *certificates) get(ctx context.Context, name types.NamespacedName) (*tls.Certificate, error) {
	secret, err := c.secrets.Get(ctx, name.String(), name.Namespace, name.Name)
	known, _ := c.parsed.LoadOrStore(name, parsed{})
	if err != nil {
		return nil, err
	}
	last, _ := known.(parsed)
	if last.from != secret {
		pair, err := tls.X509KeyPair(secret.Data[corev1.TLSCertKey], secret.Data[corev1.TLSPrivateKeyKey])
		if last = (parsed{secret, &pair, nil}); err != nil {
			last.err = fmt.Errorf("secret %q: %w", name.Name, err)
		}
		c.parsed.Store(name, last)
	}
	return last.certificate, last.err
}
