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
	// Credential is zero for none.
	Credential
	// pods says that it is one pod's, and not open to every pod of the node.
	pods bool
}

func (l login) authenticator() authn.Authenticator {
	if l.Credential == (Credential{}) {
		return authn.Anonymous
	}
	return authn.FromConfig(authn.AuthConfig(l.Credential))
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
	if s.keeper != nil {
		settings.Mirrors = nil // it has its own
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
			all = append(all, login{credential, true})
		}
		nodeCredentials, err = s.Access.providedCredentials(fullName)
	}
	if own := at.Auth; own != nil {
		nodeCredentials = append(nodeCredentials, Credential{Username: own.Username, Password: own.Password, Auth: own.Auth, IdentityToken: own.IdentityToken})
	}
	for _, credential := range nodeCredentials {
		all = append(all, login{Credential: credential})
	}
	if len(all) == 0 {
		all = []login{{}}
	}
	return all, err
}

func (s *Store) pull(named reference.Named, at endpoint, as login) (Image, error) {
	if s.keeper != nil {
		return s.pullByKeeper(named.String(), as)
	}
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	// Only time spent waiting for the registry counts, and not that for a layer which another pull is fetching.
	waiting := func() (done func() bool) {
		return time.AfterFunc(s.stallLimit, func() { cancel(errors.New("the registry stopped sending")) }).Stop
	}
	transport, err := at.transport()
	if err != nil {
		return Image{}, err
	}
	defer transport.CloseIdleConnections()

	src, err := resolve(named, at, waiting, remote.WithContext(ctx), remote.WithAuth(as.authenticator()), remote.WithTransport(transport))
	if err != nil {
		return Image{}, err
	}
	src.as = as
	arrived, err := s.add([]source{src})
	if err != nil {
		return Image{}, err
	}
	return arrived[0], nil
}

// stopwatch times one wait for a registry.
type stopwatch func() (done func() bool)

// resolve fetches an image's manifest and configuration. The library checks
// each against its digest.
func resolve(named reference.Named, at endpoint, waiting stopwatch, options ...remote.Option) (source, error) {
	defer waiting()()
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
			defer waiting()()
			blob, err := layer.Compressed()
			return watchedBlob{blob, waiting}, err
		})
	}
	return src, err
}

type watchedBlob struct {
	io.ReadCloser
	waiting stopwatch
}

func (b watchedBlob) Read(p []byte) (int, error) {
	defer b.waiting()()
	return b.ReadCloser.Read(p)
}
