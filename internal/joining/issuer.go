package joining

import (
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/util/cert"
)

// Issuer manages a cluster's tokens through its API.
type Issuer struct {
	client    coreclient.CoreV1Interface
	authority *x509.Certificate
}

// NewIssuer takes an administrator's way to the cluster.
func NewIssuer(config *rest.Config) (*Issuer, error) {
	if err := rest.LoadTLSFiles(config); err != nil {
		return nil, err
	}
	authorities, err := cert.ParseCertsPEM(config.CAData)
	if err != nil {
		return nil, fmt.Errorf("the kubeconfig lacks the cluster's certificate authority, which a token pins: %w", err)
	}
	config = rest.CopyConfig(config)
	config.QPS, config.WarningHandler = -1, rest.NoWarnings{}
	client, err := coreclient.NewForConfig(config)
	return &Issuer{client, authorities[0]}, err
}

// Create returns a new token that is valid on these terms.
func (i *Issuer) Create(ctx context.Context, terms Grant) (Token, error) {
	token := NewToken(i.authority)
	return token, i.Grant(ctx, token, terms)
}

// Server is the URL at which nodes reach the master.
func (i *Issuer) Server(ctx context.Context) (string, error) {
	endpoints, err := i.client.Endpoints(metav1.NamespaceDefault).Get(ctx, "kubernetes", metav1.GetOptions{})
	if err != nil {
		return "", fmt.Errorf("find the master's address: %w; a master needs an advertise-address that is not loopback", err)
	}
	for _, subset := range endpoints.Subsets {
		if len(subset.Addresses) > 0 && len(subset.Ports) > 0 {
			return "https://" + net.JoinHostPort(subset.Addresses[0].IP, strconv.Itoa(int(subset.Ports[0].Port))), nil
		}
	}
	return "", errors.New("the Service kubernetes has no endpoint")
}

// Grant makes the token valid on these terms.
func (i *Issuer) Grant(ctx context.Context, token Token, terms Grant) error {
	_, err := i.client.Secrets(Namespace).Create(ctx, &corev1.Secret{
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
func (i *Issuer) List(ctx context.Context) (grants []Grant, err error) {
	secrets, err := i.client.Secrets(Namespace).List(ctx, metav1.ListOptions{FieldSelector: "type=" + secretType})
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
func (i *Issuer) Revoke(ctx context.Context, id string) error {
	err := i.client.Secrets(Namespace).Delete(ctx, SecretName(id), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) {
		return fmt.Errorf("there is no token %s; skiff token list shows those that hold", id)
	}
	return err
}

// Lend calls use with a token for one node, and revokes it afterwards.
func (i *Issuer) Lend(ctx context.Context, node string, use func(Token) error) error {
	// Long enough to install packages, and short in case this process is killed.
	terms := Grant{Expires: time.Now().Add(time.Hour), Node: node, Description: "in use by skiff"}
	token, err := i.Create(ctx, terms)
	if err != nil {
		return err
	}
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		_ = i.Revoke(ctx, token.ID) // failing that, it expires
	}()
	return use(token)
}
