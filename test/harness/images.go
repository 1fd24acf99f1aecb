package harness

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// The test images hold busybox, with all its commands in /bin, and by default run
// /bin/hello. That answers "hello v1 from POD" on port 8080, and exits on SIGTERM.
const (
	Image   = "example.com/hello:v1"
	ImageV2 = "example.com/hello:v2"
	// EchoImage has the entry point "echo entry", and the argument "default".
	EchoImage = "example.com/echo:v1"
)

// NewImage builds a test image that reports this version.
func NewImage(version string) (v1.Image, error) {
	files, err := layer()
	if err != nil {
		return nil, err
	}
	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{Cmd: []string{"/bin/hello"}, Env: []string{"PATH=/bin", "VERSION=" + version}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(image, files)
}

// ImageArchive returns the path of a Docker archive with Image, ImageV2 and EchoImage.
var ImageArchive = sync.OnceValues(func() (string, error) {
	images := map[name.Tag]v1.Image{}
	for _, reference := range []string{Image, ImageV2, EchoImage} {
		tag, err := name.NewTag(reference)
		if err == nil {
			images[tag], err = NewImage(tag.TagStr())
		}
		if err == nil && reference == EchoImage {
			images[tag], err = mutate.Config(images[tag], v1.Config{Entrypoint: []string{"/bin/echo", "entry"}, Cmd: []string{"default"}})
		}
		if err != nil {
			return "", err
		}
	}
	path := filepath.Join(os.Getenv(workVariable), "images.tar")
	return path, tarball.MultiWriteToFile(path, images)
})

var layer = sync.OnceValues(func() (v1.Layer, error) {
	busybox, err := exec.LookPath("busybox")
	if err != nil {
		return nil, fmt.Errorf("%w; install busybox-static", err)
	}
	commands, err := exec.Command(busybox, "--list").Output()
	shell, shellErr := os.ReadFile(busybox)
	hello, helloErr := os.ReadFile(Program("hello"))
	if err = errors.Join(err, shellErr, helloErr); err != nil {
		return nil, err
	}
	var content bytes.Buffer
	archive := tar.NewWriter(&content)
	add := func(header tar.Header, data []byte) {
		header.Size = int64(len(data))
		headerErr := archive.WriteHeader(&header)
		_, dataErr := archive.Write(data)
		err = errors.Join(err, headerErr, dataErr)
	}
	add(tar.Header{Name: "bin/", Mode: 0o755}, nil)
	add(tar.Header{Name: "etc/", Mode: 0o755}, nil)
	add(tar.Header{Name: "tmp/", Mode: 0o1777}, nil)
	add(tar.Header{Name: "etc/passwd", Mode: 0o644}, []byte("root:x:0:0::/:/bin/sh\nnobody:x:65534:65534::/:/bin/sh\n"))
	add(tar.Header{Name: "etc/group", Mode: 0o644}, []byte("root:x:0:\nnogroup:x:65534:\nstaff:x:50:nobody\n"))
	add(tar.Header{Name: "bin/hello", Mode: 0o755}, hello)
	add(tar.Header{Name: "bin/busybox", Mode: 0o755}, shell)
	for command := range strings.FieldsSeq(string(commands)) {
		if command != "busybox" {
			add(tar.Header{Name: "bin/" + command, Typeflag: tar.TypeSymlink, Linkname: "busybox", Mode: 0o777}, nil)
		}
	}
	if err = errors.Join(err, archive.Close()); err != nil {
		return nil, err
	}
	return tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }, tarball.WithCompressedCaching)
})
