package images

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	corev1 "k8s.io/api/core/v1"
)

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

// layerOf has the entries, each of which holds its own name.
func layerOf(entries ...tar.Header) []byte {
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	for _, entry := range entries {
		entry.Mode, entry.Uid, entry.Gid = 0o755, os.Getuid(), os.Getgid()
		if entry.Typeflag == 0 {
			entry.Size = int64(len(entry.Name))
		}
		check(archive.WriteHeader(&entry))
		must(archive.Write([]byte(entry.Name)[:entry.Size]))
	}
	check(archive.Close())
	return content.Bytes()
}

func imageOf(layer []byte, options ...tarball.LayerOption) v1.Image {
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(layer)), nil }
	return must(mutate.AppendLayers(empty.Image, must(tarball.LayerFromOpener(open, options...))))
}

func dockerArchive(image v1.Image) []byte {
	var archive bytes.Buffer
	check(tarball.Write(name.MustParseReference("app:1"), image, &archive))
	return archive.Bytes()
}

// forTwoPlatforms lists another machine's image first.
func forTwoPlatforms(image v1.Image) v1.ImageIndex {
	on := func(architecture string, image v1.Image) mutate.IndexAddendum {
		return mutate.IndexAddendum{Add: image, Descriptor: v1.Descriptor{Platform: &v1.Platform{OS: "linux", Architecture: architecture}}}
	}
	return mutate.AppendManifests(empty.Index, on("other", imageOf(layerOf(tar.Header{Name: "foreign"}))), on(runtime.GOARCH, image))
}

func ociArchive(t *testing.T, image v1.Image) []byte {
	dir := t.TempDir()
	check(must(layout.Write(dir, empty.Index)).AppendIndex(forTwoPlatforms(image), layout.WithAnnotations(map[string]string{"org.opencontainers.image.ref.name": "app:1"})))
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	files := tar.NewWriter(zipper)
	check(files.AddFS(os.DirFS(dir)))
	check(files.Close())
	check(zipper.Close())
	return archive.Bytes()
}

func expectFile(t *testing.T, store *Store, fullName, file string) {
	t.Helper()
	image, found := store.Find(fullName)
	if !found {
		t.Fatalf("%s is not among %v", fullName, store.List())
	}
	if _, err := os.Stat(filepath.Join(store.LowerDirs(image)[0], file)); err != nil {
		t.Error(err)
	}
}

func TestLoadedImagesLast(t *testing.T) {
	fromAMac := map[string]string{"SCHILY.xattr.com.apple.provenance": "1"}
	layer := layerOf(tar.Header{Name: "file", PAXRecords: fromAMac}, tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "file"})
	for kind, archive := range map[string][]byte{
		"docker":   dockerArchive(imageOf(layer)),
		"oci-zstd": ociArchive(t, imageOf(layer, tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd))),
	} {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			must(must(Open(dir)).Load(bytes.NewReader(archive)))
			expectFile(t, must(Open(dir)), "docker.io/library/app:1", "link")
		})
	}
}

func TestRefusedArchiveLeavesNothing(t *testing.T) {
	good := imageOf(layerOf(tar.Header{Name: "file"}))
	config := must(good.ConfigFile()).DeepCopy()
	config.Architecture = "other"
	whole := dockerArchive(good)
	digest := must(must(good.Layers())[0].DiffID()).Hex
	for want, archive := range map[string][]byte{
		"neither index.json nor manifest.json": layerOf(tar.Header{Name: "file"}),
		"not a whole tar archive":              whole[:len(whole)/2+100],
		"this node is linux/":                  dockerArchive(must(mutate.ConfigFile(good, config))),
		"so it is corrupt":                     bytes.ReplaceAll(whole, []byte(digest), bytes.Repeat([]byte("0"), len(digest))),
		"layer sha256:":                        dockerArchive(imageOf(layerOf(tar.Header{Name: "../../../escaped"}))),
	} {
		dir := t.TempDir()
		store := must(Open(filepath.Join(dir, "store")))
		if _, err := store.Load(bytes.NewReader(archive)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
		if left := must(filepath.Glob(dir + "/*/*/*")); len(left) > 0 || len(must(filepath.Glob(dir+"/*/*"))) != 2 {
			t.Errorf("%s: left %v", want, left)
		}
	}
}

func TestLayerCannotReachOutsideItself(t *testing.T) {
	outside := t.TempDir()
	check(os.WriteFile(outside+"/precious", []byte("data"), 0o600))
	climb := strings.Repeat("../", 20) + outside
	for _, target := range []string{outside, climb} {
		link := tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: target}
		for _, entries := range [][]tar.Header{
			{link, {Name: "link/precious"}},
			{link, {Name: "link/.wh.new"}},
			{link, {Name: "hard", Typeflag: tar.TypeLink, Linkname: "link/precious"}},
			{{Name: "hard", Typeflag: tar.TypeLink, Linkname: target + "/precious"}},
		} {
			// It may be refused, or its paths kept inside.
			_, _ = must(Open(t.TempDir())).Load(bytes.NewReader(dockerArchive(imageOf(layerOf(entries...)))))
			links := must(os.Stat(outside + "/precious")).Sys().(*syscall.Stat_t).Nlink
			if got := fmt.Sprint(len(must(os.ReadDir(outside))), links, string(must(os.ReadFile(outside+"/precious")))); got != "1 1data" {
				t.Fatalf("after %v the folder outside has %s", entries, got)
			}
		}
	}
}

func TestPulledImagesAreCollectedAndLoadedOnesSpared(t *testing.T) {
	server := httptest.NewServer(registry.New(registry.Logger(log.New(io.Discard, "", 0))))
	defer server.Close()
	pulled := server.Listener.Addr().String() + "/app:1"
	check(remote.WriteIndex(must(name.ParseReference(pulled)), forTwoPlatforms(imageOf(layerOf(tar.Header{Name: "pulled"})))))
	dir := t.TempDir()
	store := must(Open(dir))
	must(store.Load(bytes.NewReader(dockerArchive(imageOf(layerOf(tar.Header{Name: "loaded"}))))))
	image := must(store.Pull(t.Context(), pulled, nil))
	expectFile(t, store, pulled, "pulled")

	justUsed := must(store.RemoveLeastUsed(nil))
	store.lastUse = map[string]time.Time{}
	got := fmt.Sprint(justUsed, must(store.RemoveLeastUsed(map[string]bool{image.ID: true})), must(store.RemoveLeastUsed(nil)), must(store.RemoveLeastUsed(nil)))
	if layers := must(os.ReadDir(dir + "/layers")); got != "false false true false" || len(layers) != 1 {
		t.Errorf("removed: %s; layers left: %v", got, layers)
	}
	expectFile(t, store, "docker.io/library/app:1", "loaded")
}

func TestCredentialsGoOnlyToTheirRegistry(t *testing.T) {
	secret := &corev1.Secret{Type: corev1.SecretTypeDockerConfigJson, Data: map[string][]byte{corev1.DockerConfigJsonKey: []byte("\ufeff" + `{"auths": {
		"https://index.docker.io/v1/": {"auth": "aHViOnB3"},
		"*.example.com": {"username": "wide"},
		"eu.example.com/team": {"username": "team"}}}`)}}
	for image, want := range map[string]string{
		"docker.io/library/app:1": "hub", "eu.example.com/team/app:1": "team wide", "eu.example.com/teams/app:1": "wide",
		"a.b.example.com/app:1": "", "eu.example.com:5000/app:1": "", "eu.example.com.test/app:1": "",
	} {
		var users []string
		for _, credential := range must(CredentialsFor(image, secret)) {
			users = append(users, credential.Username)
		}
		if got := strings.Join(users, " "); got != want {
			t.Errorf("%s: got %q, want %q", image, got, want)
		}
	}
}
