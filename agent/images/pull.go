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
// layers that the store lacks. It tries each credential, or none if there are
// none. Equal pulls share one download, which goes on if ctx ends.
func (s *Store) Pull(ctx context.Context, fullName string, credentials []Credential) (Image, error) {
	key := fullName
	for _, credential := range credentials {
		key += " " + credential.fingerprint()
	}
	pulled := s.pulls.DoChan(key, func() (any, error) {
		if len(credentials) == 0 {
			return s.pull(fullName, nil)
		}
		var failures error
		for _, credential := range credentials {
			image, err := s.pull(fullName, &credential)
			if err == nil {
				return image, nil
			}
			failures = errors.Join(failures, err)
		}
		return Image{}, failures
	})
	select {
	case result := <-pulled:
		return result.Val.(Image), result.Err
	case <-ctx.Done():
		return Image{}, ctx.Err()
	}
}

func (s *Store) pull(fullName string, credential *Credential) (Image, error) {
	ctx, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	stalled := time.AfterFunc(stallLimit, func() { cancel(errors.New("the registry stopped sending")) })
	defer stalled.Stop()

	src, err := resolve(ctx, fullName, credential, func() { stalled.Reset(stallLimit) })
	if err != nil {
		return Image{}, err
	}
	arrived, err := s.add([]source{src})
	if err != nil {
		return Image{}, err
	}
	return arrived[0], nil
}

// resolve fetches an image's manifest and configuration. The library checks
// each against its digest.
func resolve(ctx context.Context, fullName string, credential *Credential, progress func()) (source, error) {
	named, err := reference.ParseDockerRef(fullName)
	if err != nil {
		return source{}, err
	}
	registry, err := name.NewRegistry(reference.Domain(named))
	if err != nil {
		return source{}, err
	}
	var ref name.Reference
	switch repository := registry.Repo(reference.Path(named)); named := named.(type) {
	case reference.Digested:
		ref = repository.Digest(named.Digest().String())
	case reference.Tagged:
		ref = repository.Tag(named.Tag())
	}
	auth := authn.Anonymous
	if credential != nil {
		auth = authn.FromConfig(authn.AuthConfig(*credential))
	}
	descriptor, err := remote.Get(ref, remote.WithContext(ctx), remote.WithAuth(auth),
		remote.WithUserAgent("skiff/"+version.Release),
		remote.WithPlatform(v1.Platform{OS: "linux", Architecture: runtime.GOARCH}))
	if err != nil {
		return source{}, err
	}
	image, err := descriptor.Image()
	if err != nil {
		return source{}, err
	}
	src := source{names: []string{fullName, named.Name() + "@" + descriptor.Digest.String()}, credential: credential}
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
