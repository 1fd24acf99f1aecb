package images

import (
	"context"
	"errors"
	"io"
	"runtime"
	"time"

	"github.com/distribution/reference"
	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"

	"skiff/internal/version"
)

// stallLimit is how long a registry may send nothing before a pull fails.
const stallLimit = 2 * time.Minute

// Pull asks the registry what the full name stands for now, and fetches the
// layers that the store lacks. Equal pulls share one download, which goes on if
// ctx ends.
func (s *Store) Pull(ctx context.Context, fullName string, credentials []Credential) (Image, error) {
	key := fullName
	for _, credential := range credentials {
		key += " " + credential.fingerprint()
	}
	pulled := s.pulls.DoChan(key, func() (any, error) { return s.pullFromAny(fullName, credentials) })
	select {
	case result := <-pulled:
		return result.Val.(Image), result.Err
	case <-ctx.Done():
		return Image{}, ctx.Err()
	}
}

// login is one way to ask an endpoint.
type login struct {
	authn.Authenticator
	// podCredential is set when it is not open to every pod of the node.
	podCredential *Credential
}

func (s *Store) pullFromAny(fullName string, credentials []Credential) (Image, error) {
	named, err := reference.ParseDockerRef(fullName)
	if err != nil {
		return Image{}, err
	}
	settings, err := readRegistries(s.Access.RegistriesFile)
	if err != nil {
		return Image{}, err
	}
	endpoints, failures := settings.endpoints(reference.Domain(named), reference.Path(named))
	for _, at := range endpoints {
		logins, err := s.logins(at, fullName, credentials)
		failures = errors.Join(failures, err)
		for _, as := range logins {
			image, err := s.pull(named, at, as)
			if err == nil {
				return image, nil
			}
			failures = errors.Join(failures, err)
		}
	}
	return Image{}, failures
}

// logins lists the pod's credentials and then the node's, or else none at all.
func (s *Store) logins(at endpoint, fullName string, credentials []Credential) (all []login, err error) {
	var nodeCredentials []Credential
	if at.origin {
		for _, credential := range credentials {
			all = append(all, login{authn.FromConfig(authn.AuthConfig(credential)), &credential})
		}
		nodeCredentials, err = s.Access.providedCredentials(fullName)
	}
	if own := at.Auth; own != nil {
		nodeCredentials = append(nodeCredentials, Credential{Username: own.Username, Password: own.Password, Auth: own.Auth, IdentityToken: own.IdentityToken})
	}
	for _, credential := range nodeCredentials {
		all = append(all, login{Authenticator: authn.FromConfig(authn.AuthConfig(credential))})
	}
	if len(all) == 0 {
		all = []login{{Authenticator: authn.Anonymous}}
	}
	return all, err
}

func (s *Store) pull(named reference.Named, at endpoint, as login) (Image, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	stalled := time.AfterFunc(stallLimit, func() { cancel(errors.New("the registry stopped sending")) })
	defer stalled.Stop()
	transport, err := at.transport()
	if err != nil {
		return Image{}, err
	}
	defer transport.CloseIdleConnections()

	src, err := resolve(named, at, func() { stalled.Reset(stallLimit) }, remote.WithContext(ctx), remote.WithAuth(as.Authenticator), remote.WithTransport(transport))
	if err != nil {
		return Image{}, err
	}
	src.credential = as.podCredential
	arrived, err := s.add([]source{src})
	if err != nil {
		return Image{}, err
	}
	return arrived[0], nil
}

// resolve fetches an image's manifest and configuration. The library checks
// each against its digest.
func resolve(named reference.Named, at endpoint, progress func(), options ...remote.Option) (source, error) {
	var scheme []name.Option
	if at.plain {
		scheme = append(scheme, name.Insecure)
	}
	registry, err := name.NewRegistry(at.host, scheme...)
	if err != nil {
		return source{}, err
	}
	var ref name.Reference
	switch repository := registry.Repo(at.repository); named := named.(type) {
	case reference.Digested:
		ref = repository.Digest(named.Digest().String())
	case reference.Tagged:
		ref = repository.Tag(named.Tag())
	}
	platform := v1.Platform{OS: "linux", Architecture: runtime.GOARCH}
	descriptor, err := remote.Get(ref, append(options, remote.WithUserAgent("skiff/"+version.Release), remote.WithPlatform(platform))...)
	if err != nil {
		return source{}, err
	}
	image, err := descriptor.Image()
	if err != nil {
		return source{}, err
	}
	src := source{names: []string{named.String(), named.Name() + "@" + descriptor.Digest.String()}}
	if src.config, err = image.RawConfigFile(); err != nil {
		return source{}, err
	}
	layers, err := image.Layers()
	for _, layer := range layers {
		src.layers = append(src.layers, func() (io.ReadCloser, error) {
			blob, err := layer.Compressed()
			return watchedBlob{blob, progress}, err
		})
	}
	return src, err
}

type watchedBlob struct {
	io.ReadCloser
	progress func()
}

func (b watchedBlob) Read(p []byte) (int, error) {
	b.progress()
	return b.ReadCloser.Read(p)
}
