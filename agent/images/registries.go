package images

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/v1/remote"
	"gopkg.in/yaml.v3"
)

// registries is how this node reaches registries. The file has k3s' format.
type registries struct {
	Mirrors map[string]struct {
		Endpoint []string          `yaml:"endpoint"`
		Rewrite  map[string]string `yaml:"rewrite"`
	} `yaml:"mirrors"`
	Configs map[string]hostSettings `yaml:"configs"`
}

type hostSettings struct {
	Auth *struct {
		Username      string `yaml:"username"`
		Password      string `yaml:"password"`
		Auth          string `yaml:"auth"`
		IdentityToken string `yaml:"identity_token"`
	} `yaml:"auth"`
	TLS struct {
		CAFile             string `yaml:"ca_file"`
		CertFile           string `yaml:"cert_file"`
		KeyFile            string `yaml:"key_file"`
		InsecureSkipVerify bool   `yaml:"insecure_skip_verify"`
	} `yaml:"tls"`
}

// readRegistries is called for each pull, so that an edit needs no restart.
func readRegistries(file string) (all registries, err error) {
	text, err := os.ReadFile(file)
	if errors.Is(err, fs.ErrNotExist) {
		return all, nil
	}
	if err == nil {
		decoder := yaml.NewDecoder(bytes.NewReader(text))
		decoder.KnownFields(true)
		err = decoder.Decode(&all)
	}
	if err != nil && !errors.Is(err, io.EOF) {
		return all, fmt.Errorf("read %s: %w", file, err)
	}
	return all, nil
}

// endpoint is one place to ask for an image.
type endpoint struct {
	hostSettings
	host, repository string
	// plain allows HTTP without TLS.
	plain bool
	// origin says that this is the registry in the image's name, which alone is shown a pod's password.
	origin bool
}

func setting[T any](all map[string]T, host string) T {
	if own, found := all[host]; found {
		return own
	}
	return all["*"]
}

// endpoints lists a repository's mirrors, and then its own registry.
func (r registries) endpoints(host, repository string) (all []endpoint, err error) {
	mirror, mirrored := setting(r.Mirrors, host), repository
	for _, pattern := range slices.Sorted(maps.Keys(mirror.Rewrite)) {
		expression, err := regexp.Compile(pattern)
		if err != nil {
			return nil, fmt.Errorf("rewrite of mirror %s: %w", host, err)
		}
		if expression.MatchString(repository) {
			mirrored = expression.ReplaceAllString(repository, mirror.Rewrite[pattern])
			break
		}
	}
	for _, address := range mirror.Endpoint {
		at, err := url.Parse(address)
		if err != nil || at.Host == "" || at.Scheme != "http" && at.Scheme != "https" {
			return nil, fmt.Errorf("endpoint %q of mirror %s is not an http:// or https:// URL", address, host)
		}
		prefix := strings.TrimPrefix(path.Clean("/"+at.Path)+"/", "/v2/")
		all = append(all, endpoint{setting(r.Configs, at.Host), at.Host, strings.TrimLeft(prefix+mirrored, "/"), at.Scheme == "http", at.Host == host})
	}
	if !slices.ContainsFunc(all, func(e endpoint) bool { return e.origin }) {
		all = append(all, endpoint{hostSettings: setting(r.Configs, host), host: host, repository: repository, origin: true})
	}
	return all, nil
}

func (e endpoint) transport() (*guardedTransport, error) {
	config := &tls.Config{InsecureSkipVerify: e.TLS.InsecureSkipVerify}
	if e.TLS.CAFile != "" {
		authority, err := os.ReadFile(e.TLS.CAFile)
		if err == nil {
			config.RootCAs, err = x509.SystemCertPool()
		}
		if err != nil {
			return nil, err
		}
		if !config.RootCAs.AppendCertsFromPEM(authority) {
			return nil, fmt.Errorf("%s holds no PEM certificate", e.TLS.CAFile)
		}
	}
	if cmp.Or(e.TLS.CertFile, e.TLS.KeyFile) != "" {
		identity, err := tls.LoadX509KeyPair(e.TLS.CertFile, e.TLS.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("client certificate for %s: %w", e.host, err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	transport := remote.DefaultTransport.(*http.Transport).Clone()
	transport.TLSClientConfig = config
	return &guardedTransport{transport, e.plain}, nil
}

// guardedTransport refuses plain HTTP where nobody asked for it. The library
// would fall back to it on any private address, password and all.
type guardedTransport struct {
	*http.Transport
	plain bool
}

func (t *guardedTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	host := request.URL.Hostname()
	address, _ := netip.ParseAddr(host) // a name is no loopback address
	// What a redirect leads to is checked against its digest, and is sent no password.
	harmless := request.Response != nil && request.Header.Get("Authorization") == "" && strings.Contains(request.Response.Request.URL.Path, "/blobs/")
	if request.URL.Scheme == "http" && !t.plain && !harmless && host != "localhost" && !address.IsLoopback() {
		return nil, fmt.Errorf("plain HTTP is refused; to allow it, list http://%s as a mirror in the registries file", request.URL.Host)
	}
	return t.Transport.RoundTrip(request)
}
