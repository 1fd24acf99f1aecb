package images

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/compression"
	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
	"golang.org/x/sys/unix"
)

// serve offers the images as app:0, app:1 and so on. Each GET goes through meddle,
// which is given the true answer.
func serve(t *testing.T, meddle func(w http.ResponseWriter, r *http.Request, body []byte), images ...v1.Image) (repository string) {
	honest := registry.New(registry.Logger(log.New(io.Discard, "", 0)))
	backDoor := httptest.NewServer(honest)
	defer backDoor.Close()
	for i, image := range images {
		check(remote.Write(must(name.ParseReference(fmt.Sprintf("%s/app:%d", backDoor.Listener.Addr(), i))), image))
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer := httptest.NewRecorder()
		honest.ServeHTTP(answer, r)
		w.Header().Set("Content-Type", answer.Header().Get("Content-Type"))
		w.WriteHeader(answer.Code)
		meddle(w, r, answer.Body.Bytes())
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String() + "/app"
}

func faithfully(w http.ResponseWriter, _ *http.Request, body []byte) { _, _ = w.Write(body) }

func asksFor(r *http.Request, image v1.Image, layer int) bool {
	return strings.HasSuffix(r.URL.Path, must(must(image.Layers())[layer].Digest()).Hex)
}

func stacked(images ...v1.Image) v1.Image {
	image := images[0]
	for _, next := range images[1:] {
		image = must(mutate.AppendLayers(image, must(next.Layers())...))
	}
	return image
}

func withFile(name string) v1.Image { return imageOf(layerOf(tar.Header{Name: name})) }

func TestFilesOfAPulledLayer(t *testing.T) {
	// Version 2, effective, with NET_RAW permitted: what ping has.
	capability := "\x01\x00\x00\x02\x00\x20\x00\x00" + strings.Repeat("\x00", 12)
	layer := layerOf(
		tar.Header{Name: "ping", PAXRecords: map[string]string{"SCHILY.xattr.security.capability": capability, "SCHILY.xattr.user.note": "kept"}},
		tar.Header{Name: "file"}, tar.Header{Name: "link", Typeflag: tar.TypeLink, Linkname: "file"},
		tar.Header{Name: ".wh.gone"}, tar.Header{Name: "emptied/.wh..wh..opq"})
	for kind, image := range map[string]v1.Image{
		"gzip": imageOf(layer),
		"zstd": imageOf(layer, tarball.WithCompression(compression.ZStd), tarball.WithMediaType(types.OCILayerZStd)),
	} {
		store, byDigest := must(Open(t.TempDir())), serve(t, faithfully, image)+"@"+must(image.Digest()).String()
		pulled := must(store.Pull(t.Context(), byDigest, nil))
		dir := store.LowerDirs(pulled)[0]
		attribute := func(file, name string) string {
			value := make([]byte, 64)
			return string(value[:must(unix.Getxattr(filepath.Join(dir, file), name, value))])
		}
		stat := func(file string) *syscall.Stat_t {
			return must(os.Lstat(filepath.Join(dir, file))).Sys().(*syscall.Stat_t)
		}
		got := fmt.Sprintln(pulled.Ref() == byDigest, attribute("ping", "security.capability") == capability, attribute("ping", "user.note"),
			stat("link").Nlink, stat("gone").Mode&unix.S_IFMT == unix.S_IFCHR, attribute("emptied", "trusted.overlay.opaque"))
		if want := "true true kept 2 true y\n"; got != want {
			t.Errorf("%s: got %q, want %q", kind, got, want)
		}
	}
}

func TestSpoiltPullLeavesNothing(t *testing.T) {
	image, other := stacked(withFile("good"), withFile("spoilt")), withFile("other")
	escaping := stacked(withFile("good"), withFile("../../escaped"))
	topLayer := func(spoil func(w http.ResponseWriter, r *http.Request, body []byte)) func(http.ResponseWriter, *http.Request, []byte) {
		return func(w http.ResponseWriter, r *http.Request, body []byte) {
			if asksFor(r, image, 1) {
				spoil(w, r, body)
			} else {
				faithfully(w, r, body)
			}
		}
	}
	for kind, c := range map[string]struct {
		meddle          func(http.ResponseWriter, *http.Request, []byte)
		reference, want string
	}{
		"cut short": {topLayer(func(w http.ResponseWriter, r *http.Request, body []byte) { faithfully(w, r, body[:len(body)/2]) }), ":0", "layer sha256:"},
		"another layer": {topLayer(func(w http.ResponseWriter, r *http.Request, _ []byte) {
			faithfully(w, r, must(io.ReadAll(must(must(other.Layers())[0].Compressed()))))
		}), ":0", "layer sha256:"},
		"silence": {topLayer(func(w http.ResponseWriter, r *http.Request, body []byte) {
			faithfully(w, r, body[:len(body)/2])
			check(http.NewResponseController(w).Flush())
			<-r.Context().Done()
		}), ":0", "the registry stopped sending"},
		"another manifest": {func(w http.ResponseWriter, r *http.Request, body []byte) {
			faithfully(w, r, bytes.Replace(body, []byte(`"layers"`), []byte(` "layers"`), 1))
		}, "@" + must(image.Digest()).String(), "does not match requested digest"},
		"escaping layer": {faithfully, ":1", "invalid entry name"},
	} {
		t.Run(kind, func(t *testing.T) {
			dir := t.TempDir()
			store := must(Open(dir))
			if kind == "silence" {
				store.stallLimit = 300 * time.Millisecond
			}
			if _, err := store.Pull(t.Context(), serve(t, c.meddle, image, escaping)+c.reference, nil); err == nil || !strings.Contains(err.Error(), c.want) {
				t.Errorf("got %v, want an error with %q", err, c.want)
			}
			if left := must(filepath.Glob(dir + "/*/*")); len(left) > 0 || len(store.List()) > 0 {
				t.Errorf("left %v and %v", left, store.List())
			}
		})
	}
}

func TestPullsRunInParallelAndFetchALayerOnce(t *testing.T) {
	base := withFile("base")
	first, second := stacked(base, withFile("first")), stacked(base, withFile("second"))
	var baseFetches atomic.Int32
	var topsAskedFor sync.WaitGroup
	topsAskedFor.Add(2)
	repository := serve(t, func(w http.ResponseWriter, r *http.Request, body []byte) {
		// The base is held back until both pulls have got to their own layers.
		if asksFor(r, base, 0) {
			baseFetches.Add(1)
			topsAskedFor.Wait()
		} else if asksFor(r, first, 1) || asksFor(r, second, 1) {
			topsAskedFor.Done() // a third panics
		}
		faithfully(w, r, body)
	}, first, second)
	store := must(Open(t.TempDir()))
	var pods sync.WaitGroup
	for pod := range 10 {
		pods.Go(func() { must(store.Pull(t.Context(), fmt.Sprint(repository, ":", pod%2), nil)) })
	}
	pods.Wait()
	expectFile(t, store, repository+":1", "second")
	if baseFetches.Load() != 1 {
		t.Errorf("the shared layer was fetched %d times", baseFetches.Load())
	}
}

// shelf is a keeper whose registry has any name, for any login.
type shelf struct {
	images []Image
	// afterPull runs once the image is there, and before the answer.
	afterPull func()
}

func (*shelf) Name() string                            { return "shelf" }
func (*shelf) Disk(context.Context) (string, error)    { return "/", nil }
func (s *shelf) List(context.Context) ([]Image, error) { return s.images, nil }

func (s *shelf) Pull(_ context.Context, fullName string, _ Credential) (string, error) {
	s.images = append(s.images, Image{ID: "id of " + fullName, Names: []string{fullName}})
	s.afterPull()
	return "id of " + fullName, nil
}

func (s *shelf) Remove(_ context.Context, id string) error {
	s.images = slices.DeleteFunc(s.images, func(image Image) bool { return image.ID == id })
	return nil
}

func TestImagesOfAKeeper(t *testing.T) {
	const imported, private = "example.com/imported:1", "example.com/private:1"
	dir, crashed, password := t.TempDir(), filepath.Join(t.TempDir(), "copy"), []Credential{{Username: "u", Password: "p"}}
	keeper := &shelf{images: []Image{{ID: "imported", Names: []string{imported}}}, afterPull: func() { check(os.CopyFS(crashed, os.DirFS(dir))) }}
	store := must(OpenKept(dir, keeper))
	must(store.Pull(t.Context(), private, password))
	access := func(store *Store, name string) string {
		image, found := store.Find(name)
		return fmt.Sprintln(found, image.Allows(nil), image.Allows(password))
	}
	got := access(store, imported) + access(must(OpenKept(dir, keeper)), private) + access(must(OpenKept(crashed, keeper)), private)
	if want := "true true true\ntrue false true\ntrue false false\n"; got != want {
		t.Errorf("imported, pulled, and pulled by an agent that died:\n%swant:\n%s", got, want)
	}
	store.lastUse = map[string]time.Time{}
	if got := fmt.Sprint(must(store.RemoveLeastUsed(nil)), must(store.RemoveLeastUsed(nil)), len(keeper.images), keeper.images[0].ID == "imported"); got != "true false 1 true" {
		t.Errorf("collection: %s", got)
	}
}
