package apiserver

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/pprof"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"skiff/internal/version"
	"skiff/master/auth"
	"skiff/master/codec"
)

const (
	plainText    = "text/plain; charset=utf-8"
	openIDPath   = "/.well-known/openid-configuration"
	publicKeyset = "/openid/v1/jwks"
	profilesPath = "/debug/pprof/"
)

// serveHealth answers all three probes alike: the server takes no request until it is ready.
func (s *Server) serveHealth(x *exchange, probe, only string) error {
	if only != "" && only != "ping" && only != "etcd" {
		return errNoSuchPath
	}
	report := "[+]ping ok\n"
	if only != "ping" && !slices.Contains(x.query()["exclude"], "etcd") {
		if s.Healthy() != nil {
			return x.send(http.StatusInternalServerError, plainText, fmt.Appendf(nil, "%s[-]etcd failed: reason withheld\n%s check failed\n", report, probe))
		}
		report += "[+]etcd ok\n"
	}
	if only == "" && x.query().Has("verbose") {
		return x.send(http.StatusOK, plainText, fmt.Appendf(nil, "%s%s check passed\n", report, probe))
	}
	return x.send(http.StatusOK, plainText, []byte("ok"))
}

func serveProfile(x *exchange, name string) error {
	if name == "profile" {
		pprof.Profile(x.w, x.r)
	} else {
		pprof.Handler(name).ServeHTTP(x.w, x.r)
	}
	return nil
}

type openIDConfiguration struct {
	Issuer        string   `json:"issuer"`
	Keys          string   `json:"jwks_uri"`
	ResponseTypes []string `json:"response_types_supported"`
	SubjectTypes  []string `json:"subject_types_supported"`
	Algorithms    []string `json:"id_token_signing_alg_values_supported"`
}

// serveFact answers the paths whose content never changes.
func (s *Server) serveFact(x *exchange, path string) error {
	switch path {
	case "/version":
		return sendJSON(x, string(codec.JSON), version.Info())
	case openIDPath:
		return sendJSON(x, string(codec.JSON), openIDConfiguration{auth.Issuer, "https://" + s.Address + publicKeyset, []string{"id_token"}, []string{"public"}, []string{"ES256"}})
	case publicKeyset:
		return sendJSON(x, "application/jwk-set+json", s.Authenticator.Tokens.PublicKeys())
	case "":
		return sendJSON(x, string(codec.JSON), metav1.RootPaths{Paths: []string{
			openIDPath, "/api", "/api/v1", "/apis", "/healthz", "/livez", "/metrics", "/openapi/v2", "/openapi/v3", publicKeyset, "/readyz", "/version",
		}})
	}
	return errNoSuchPath
}

func sendJSON[T any](x *exchange, contentType string, value T) error {
	body, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return x.send(http.StatusOK, contentType, body)
}
