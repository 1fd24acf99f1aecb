package images

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/authn"
	corev1 "k8s.io/api/core/v1"
)

// Credential is a login at a registry.
type Credential authn.AuthConfig

func (c Credential) fingerprint() string {
	return digestOf(fmt.Appendf(nil, "%q %q %q %q", c.Username, c.Password, c.IdentityToken, c.RegistryToken))
}

// CredentialsFor returns the logins in a pull secret that apply to the image of
// the given full name, the most specific first.
func CredentialsFor(fullName string, secret *corev1.Secret) ([]Credential, error) {
	var file struct {
		Auths map[string]authn.AuthConfig `json:"auths"`
	}
	var err error
	text := func(key string) []byte { return bytes.TrimPrefix(secret.Data[key], []byte("\ufeff")) }
	switch secret.Type {
	case corev1.SecretTypeDockerConfigJson:
		err = json.Unmarshal(text(corev1.DockerConfigJsonKey), &file)
	case corev1.SecretTypeDockercfg:
		err = json.Unmarshal(text(corev1.DockerConfigKey), &file.Auths)
	}
	if err != nil {
		return nil, fmt.Errorf("read pull secret %s: %w", secret.Name, err)
	}
	return matching(fullName, file.Auths), nil
}

func matching(fullName string, logins map[string]authn.AuthConfig) (credentials []Credential) {
	longestFirst := func(a, b string) int { return cmp.Or(len(b)-len(a), strings.Compare(a, b)) }
	for _, scope := range slices.SortedFunc(maps.Keys(logins), longestFirst) {
		if inScope(fullName, scope) {
			credentials = append(credentials, Credential(logins[scope]))
		}
	}
	return credentials
}

// inScope matches an image to a key of a Docker configuration, such as
// "*.example.com:5000/team" or "https://index.docker.io/v1/".
func inScope(fullName, scope string) bool {
	if !strings.Contains(scope, "://") {
		scope = "https://" + scope
	}
	want, err := url.Parse(scope)
	if err != nil {
		return false
	}
	if want.Host == "index.docker.io" || want.Host == "registry-1.docker.io" {
		want.Host = "docker.io"
	}
	prefix := strings.TrimSuffix(want.Path, "/") + "/"
	if strings.HasPrefix(prefix, "/v1/") || strings.HasPrefix(prefix, "/v2/") {
		prefix = prefix[len("/v1"):]
	}
	host, repository, _ := strings.Cut(fullName, "/")
	repository = repository[:strings.IndexAny(repository+":", ":@")]
	got := url.URL{Host: host}
	// With slashes for dots, a star stays within one label.
	labels := strings.NewReplacer(".", "/")
	sameHost, _ := path.Match(labels.Replace(want.Hostname()), labels.Replace(got.Hostname()))
	return sameHost && want.Port() == got.Port() && strings.HasPrefix("/"+repository+"/", prefix)
}
