package images

import (
	"archive/tar"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	"github.com/google/go-containerregistry/pkg/v1/remote"
)

// privateRegistry serves team/app:1 over TLS to the password "secret". It
// returns its host, and the file of its authority.
func privateRegistry(t *testing.T) (host, authority string) {
	quiet := log.New(io.Discard, "", 0)
	images := registry.New(registry.Logger(quiet))
	backDoor := httptest.NewServer(images)
	defer backDoor.Close()
	check(remote.Write(must(name.ParseReference(backDoor.Listener.Addr().String()+"/team/app:1")), imageOf(layerOf(tar.Header{Name: "private"}))))
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, password, _ := r.BasicAuth(); password != "secret" {
			w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		images.ServeHTTP(w, r)
	}))
	server.Config.ErrorLog = quiet
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.Listener.Addr().String(), fileOf(t, string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})))
}

func fileOf(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "file")
	check(os.WriteFile(path, []byte(text), 0o700))
	return path
}

func TestWaysIntoARegistry(t *testing.T) {
	host, authority := privateRegistry(t)
	nothing := httptest.NewServer(http.NotFoundHandler())
	defer nothing.Close()
	origin := nothing.Listener.Addr().String()
	trust := "configs: {'" + host + "': {tls: {ca_file: " + authority + "}}}\r\n"
	mirror := "mirrors: {'*': {endpoint: ['https://" + host + "/v2/team'], rewrite: {'^old/(.*)': $1}}}\n"
	program := fileOf(t, `#!/bin/sh
grep -q '"image":"`+host+`/team/app:1"' && echo '{"auth": {"`+host+`": {"username": "u", "password": "'$WORD'"}}}'`)
	providers := fileOf(t, `providers: [{name: file, matchImages: ["`+host+`"], env: [{name: WORD, value: secret}]}]`)
	password := []Credential{{Username: "u", Password: "secret"}}

	for name, c := range map[string]struct {
		image, registries, providers string
		credentials                  []Credential
		want                         string
	}{
		"unknown-authority":            {host + "/team/app:1", "", "", password, "unknown authority"},
		"no-password":                  {host + "/team/app:1", trust, "", nil, "401"},
		"pods-password":                {host + "/team/app:1", "\ufeff" + trust, "", password, "private"},
		"provider":                     {host + "/team/app:1", trust, providers, nil, "public"},
		"mirror-with-nodes-password":   {origin + "/old/app:1", mirror + strings.Replace(trust, "tls:", "auth: {username: u, password: secret}, tls:", 1), "", nil, "public"},
		"mirror-is-not-shown-the-pods": {origin + "/old/app:1", mirror + trust, "", password, "401"},
		"misspelt-setting":             {host + "/team/app:1", "mirror: {}", "", nil, "field mirror not found"},
	} {
		t.Run(name, func(t *testing.T) {
			store := must(Open(t.TempDir()))
			store.Access = Access{fileOf(t, c.registries), c.providers, filepath.Dir(program)}
			image, err := store.Pull(t.Context(), c.image, c.credentials)
			got := map[bool]string{true: "public", false: "private"}[image.Allows(nil)]
			if err != nil {
				got = err.Error()
			} else {
				expectFile(t, store, c.image, "private")
			}
			if !strings.Contains(got, c.want) {
				t.Errorf("got %s, want %s", got, c.want)
			}
		})
	}
}

func TestPlainHTTPMustBeAskedFor(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	for _, plain := range []bool{false, true} {
		transport := must(endpoint{plain: plain}.transport())
		transport.Proxy = http.ProxyURL(must(url.Parse(server.URL))) // so nothing leaves for the name below
		response, err := transport.RoundTrip(must(http.NewRequest(http.MethodGet, "http://registry.test/v2/", nil)))
		if (err == nil) != plain {
			t.Errorf("plain %t: %v", plain, err)
		}
		if err == nil {
			check(response.Body.Close())
		}
	}
}
