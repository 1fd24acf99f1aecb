package standin

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Operator is the account of whoever runs the tests. It owns the project.
const Operator = "operator@" + Project + ".iam.gserviceaccount.com"

// grant is what a token stands for.
type grant struct {
	email  string
	scopes []string
}

// authority is common to all clouds, since the client library takes it from the environment.
var authority struct {
	certificate tls.Certificate
	trust       []byte
	operator    *rsa.PublicKey
	// grants has a grant for each token.
	grants sync.Map
}

// Setup points this process and its children at credentials and a certificate that it makes in dir.
// Their metadata server is one on loopback that knows nothing, so nothing looks for a real one.
func Setup(dir string) error {
	serverKey, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	operatorKey, operatorErr := rsa.GenerateKey(rand.Reader, 2048)
	listener, listenErr := net.Listen("tcp", "127.0.0.1:0")
	if err = errors.Join(err, operatorErr, listenErr, loadDocuments()); err != nil {
		return err
	}
	template := &x509.Certificate{NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour), IPAddresses: []net.IP{{127, 0, 0, 1}}}
	for number := range byte(32) {
		template.IPAddresses = append(template.IPAddresses, net.IP{198, 18, number, 1})
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, serverKey.Public(), serverKey)
	key, keyErr := x509.MarshalPKCS8PrivateKey(operatorKey)
	authority.certificate = tls.Certificate{Certificate: [][]byte{certificate}, PrivateKey: serverKey}
	authority.trust, authority.operator = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}), &operatorKey.PublicKey

	tokens := http.NewServeMux()
	tokens.HandleFunc("POST /token", exchangeAssertion)
	go func() { _ = http.Serve(listener, tokens) }()
	keyFile, trustFile := filepath.Join(dir, "operator.json"), filepath.Join(dir, "trust.pem")
	return errors.Join(err, keyErr, os.WriteFile(trustFile, authority.trust, 0o600), os.WriteFile(keyFile, encode(map[string]string{
		"type": "service_account", "project_id": Project, "client_email": Operator, "private_key_id": "1", "token_uri": "http://" + listener.Addr().String() + "/token",
		"private_key": string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})),
	}), 0o600), os.Setenv("GOOGLE_APPLICATION_CREDENTIALS", keyFile), os.Setenv("SSL_CERT_FILE", trustFile), os.Setenv("GCE_METADATA_HOST", listener.Addr().String()))
}

func verifyAssertion(text string) (grant, error) {
	var claims struct {
		jwt.Claims
		Scope string `json:"scope"`
	}
	token, err := jwt.ParseSigned(text, []jose.SignatureAlgorithm{jose.RS256})
	if err == nil {
		err = token.Claims(authority.operator, &claims)
	}
	if err == nil {
		err = claims.Validate(jwt.Expected{Issuer: Operator})
	}
	return grant{Operator, strings.Fields(claims.Scope)}, err
}

func exchangeAssertion(w http.ResponseWriter, r *http.Request) {
	granted, err := verifyAssertion(r.PostFormValue("assertion"))
	if err != nil {
		http.Error(w, `{"error": "invalid_grant"}`, http.StatusBadRequest)
		return
	}
	issue(w, granted)
}

func issue(w http.ResponseWriter, granted grant) {
	token := "ya29." + rand.Text()
	authority.grants.Store(token, granted)
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"access_token": %q, "expires_in": 3599, "token_type": "Bearer"}`, token)
}

// authenticate takes a token that was issued here, or one that the operator's key has signed.
func authenticate(r *http.Request) (grant, bool) {
	token, _ := strings.CutPrefix(r.Header.Get("Authorization"), "Bearer ")
	if known, ok := authority.grants.Load(token); ok {
		return known.(grant), true
	}
	granted, err := verifyAssertion(token)
	if err == nil {
		authority.grants.Store(token, granted)
	}
	return granted, err == nil
}

// serveMetadata knows an instance by its external address.
func (c *Cloud) serveMetadata(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Metadata-Flavor", "Google")
	if r.Header.Get("Metadata-Flavor") != "Google" {
		http.Error(w, "Missing Metadata-Flavor:Google header.", http.StatusForbidden)
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, instance := range c.instances.all() {
		if externalAddress(instance) != netip.MustParseAddrPort(r.RemoteAddr).Addr().String() {
			continue
		}
		switch path, accounts := strings.TrimPrefix(r.URL.Path, "/computeMetadata/v1/"), instance.ServiceAccounts; {
		case path == "project/project-id":
			fmt.Fprint(w, Project)
			return
		case path == "instance/service-accounts/default/token" && len(accounts) > 0:
			// Whatever scopes are asked for, the instance's own are given.
			issue(w, grant{accounts[0].Email, accounts[0].Scopes})
			return
		}
	}
	http.NotFound(w, r)
}
