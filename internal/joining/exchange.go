package joining

import (
	"bytes"
	"context"
	"crypto"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/ranges"
)

const (
	// Path takes a token as its bearer. GET answers with a Cluster, and POST takes
	// a Request and answers with a Welcome.
	Path = "/skiff/v1/join"
	// DefaultPort is the API's.
	DefaultPort = "6443"
	// LargestMessage bounds both directions.
	LargestMessage = 64 << 10

	requestTimeout = 15 * time.Second
)

// Cluster is what a machine checks itself against before it joins.
type Cluster struct {
	PodRange     ranges.Prefixes `json:"podRange"`
	ServiceRange ranges.Prefixes `json:"serviceRange"`
	Time         time.Time       `json:"time"`
	// Refusal says why the name in the query's "node" cannot be had with its "key".
	Refusal string `json:"refusal,omitempty"`
}

// Request asks for a Node, and a certificate to act as it.
type Request struct {
	Name   string            `json:"name"`
	Labels map[string]string `json:"labels,omitempty"`
	Taints []corev1.Taint    `json:"taints,omitempty"`
	// SigningRequest, in DER, proves that the machine holds its key. Only the key is taken from it.
	SigningRequest []byte `json:"signingRequest"`
}

// Welcome holds certificates in PEM.
type Welcome struct {
	Certificate []byte `json:"certificate"`
	Authority   []byte `json:"authority"`
}

// Failures that may pass, as while the master is installed.
var (
	ErrUnreachable = errors.New("cannot reach the master")
	ErrBadToken    = errors.New("the token has expired, was revoked or is mistyped; skiff token create makes a new one")
)

// ParseServer reads a master's URL, which may lack its scheme and port.
func ParseServer(text string) (string, error) {
	if !strings.Contains(text, "://") {
		text = "https://" + text
	}
	at, err := url.Parse(text)
	if err != nil || at.Scheme != "https" || at.Hostname() == "" || at.User != nil || strings.Trim(at.Path, "/")+at.RawQuery != "" {
		return "", errors.New("the master's URL must have the form https://HOST:PORT")
	}
	if at.Port() == "" {
		at.Host = net.JoinHostPort(at.Hostname(), DefaultPort)
	}
	return "https://" + at.Host, nil
}

// Applicant is a machine that holds a token.
type Applicant struct {
	Server string
	Token  Token
}

// Inquire checks the token and the name, and changes nothing. key may be nil.
func (a Applicant) Inquire(ctx context.Context, node string, key crypto.Signer) (cluster Cluster, err error) {
	query := url.Values{"node": {node}}
	if key != nil {
		public, err := x509.MarshalPKIXPublicKey(key.Public())
		if err != nil {
			return cluster, err
		}
		query.Set("key", KeyDigest(public))
	}
	answer, err := a.call(ctx, http.MethodGet, Path+"?"+query.Encode(), nil)
	if err == nil {
		err = json.Unmarshal(answer, &cluster)
	}
	if err == nil && cluster.Refusal != "" {
		err = errors.New(cluster.Refusal)
	}
	return cluster, err
}

// Join registers the Node. It is safe to repeat with the same key.
func (a Applicant) Join(ctx context.Context, request Request, key crypto.Signer) (welcome Welcome, err error) {
	if request.SigningRequest, err = x509.CreateCertificateRequest(rand.Reader, &x509.CertificateRequest{}, key); err != nil {
		return welcome, err
	}
	body, err := json.Marshal(request)
	if err == nil {
		body, err = a.call(ctx, http.MethodPost, Path, body)
	}
	if err == nil {
		err = json.Unmarshal(body, &welcome)
	}
	return welcome, err
}

func (a Applicant) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, a.Server+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Authorization", "Bearer "+a.Token.Reveal())
	// The pin takes the place of the usual roots, and is checked before anything is sent.
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: &tls.Config{
		InsecureSkipVerify: true,
		VerifyConnection:   func(state tls.ConnectionState) error { return a.verify(state.PeerCertificates, request.URL.Hostname()) },
	}}
	response, err := transport.RoundTrip(request)
	if _, network := errors.AsType[net.Error](err); network {
		return nil, fmt.Errorf("%w at %s: %w; check the URL, that the master runs, and that no firewall closes its port", ErrUnreachable, a.Server, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", a.Server, err)
	}
	answer, err := io.ReadAll(io.LimitReader(response.Body, LargestMessage))
	if err = errors.Join(err, response.Body.Close()); err != nil || response.StatusCode == http.StatusOK {
		return answer, err
	}
	if response.StatusCode == http.StatusUnauthorized {
		return nil, ErrBadToken
	}
	status := metav1.Status{Message: response.Status}
	_ = json.Unmarshal(answer, &status)
	return nil, errors.New(status.Message)
}

func (a Applicant) verify(chain []*x509.Certificate, host string) error {
	pinned := slices.IndexFunc(chain, a.Token.Pins)
	if pinned < 0 {
		return errors.New("this is not the cluster that the token is for; check the URL, or get a token from this cluster")
	}
	roots := x509.NewCertPool()
	roots.AddCert(chain[pinned])
	_, err := chain[0].Verify(x509.VerifyOptions{Roots: roots, DNSName: host})
	if _, wrongName := errors.AsType[x509.HostnameError](err); wrongName {
		return fmt.Errorf("%w; use one of those, or on the master run: skiff install master --extra-hosts %s", err, host)
	}
	if invalid, ok := errors.AsType[x509.CertificateInvalidError](err); ok && invalid.Reason == x509.Expired {
		return fmt.Errorf("%w; this machine's clock or the master's is wrong: set it (timedatectl set-ntp true)", err)
	}
	return err
}
