package images

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/go-archive"
	"github.com/moby/go-archive/compression"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

const parallelLayers = 3

// source is an image on its way in.
type source struct {
	names  []string
	config []byte
	// layers open the layers, compressed or not, lowest first.
	layers []func() (io.ReadCloser, error)
	as     login
	loaded bool
}

// stagedLayer is a layer being unpacked, shared by all the images that wait for it.
type stagedLayer struct {
	users int
	mu    sync.Mutex
	dir   string // set once it is unpacked and verified
}

// add puts all of the images in the store, or none.
func (s *Store) add(sources []source) ([]Image, error) {
	arrived := make([]Image, len(sources))
	for i, src := range sources {
		var err error
		if arrived[i], err = describe(src); err != nil {
			return nil, err
		}
	}
	staged := map[string]*stagedLayer{}
	defer s.unstage(staged)
	var unpacking errgroup.Group
	unpacking.SetLimit(parallelLayers)
	for i, image := range arrived {
		for j, digest := range image.Layers {
			if staged[digest] == nil {
				layer := s.stage(digest)
				staged[digest] = layer
				unpacking.Go(func() error { return s.unpackOnce(layer, digest, sources[i].layers[j]) })
			}
		}
	}
	if err := unpacking.Wait(); err != nil {
		return nil, err
	}
	if err := s.commit(staged, arrived); err != nil {
		return nil, fmt.Errorf("store image: %w", err)
	}
	return arrived, nil
}

func describe(src source) (Image, error) {
	file, err := v1.ParseConfigFile(bytes.NewReader(src.config))
	if err != nil {
		return Image{}, fmt.Errorf("read image configuration: %w", err)
	}
	if !runsHere(file.OS, file.Architecture) {
		return Image{}, fmt.Errorf("the image is for %s/%s and this node is linux/%s", file.OS, file.Architecture, runtime.GOARCH)
	}
	if len(file.RootFS.DiffIDs) != len(src.layers) {
		return Image{}, fmt.Errorf("the image's configuration lists %d layers and its manifest %d", len(file.RootFS.DiffIDs), len(src.layers))
	}
	c := file.Config
	image := Image{
		ID:     digestOf(src.config),
		Names:  src.names,
		Config: Config{User: c.User, Env: c.Env, Entrypoint: c.Entrypoint, Cmd: c.Cmd, WorkingDir: c.WorkingDir, StopSignal: c.StopSignal, Volumes: slices.Sorted(maps.Keys(c.Volumes))},
		Loaded: src.loaded,
	}
	image.openTo(src.as)
	for _, digest := range file.RootFS.DiffIDs {
		if digest.Algorithm != "sha256" {
			return Image{}, fmt.Errorf("layer digest %q is not SHA-256", digest)
		}
		image.Layers = append(image.Layers, digest.Hex)
	}
	return image, nil
}

func runsHere(system, architecture string) bool {
	return (system == "" || system == "linux") && (architecture == "" || architecture == runtime.GOARCH)
}

func digestOf(data []byte) string { return fmt.Sprintf("sha256:%x", sha256.Sum256(data)) }

func (s *Store) stage(digest string) *stagedLayer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.staged[digest] == nil {
		s.staged[digest] = &stagedLayer{}
	}
	s.staged[digest].users++
	return s.staged[digest]
}

func (s *Store) unstage(layers map[string]*stagedLayer) {
	for digest, layer := range layers {
		s.mu.Lock()
		layer.users--
		unused := layer.users == 0
		if unused {
			delete(s.staged, digest)
		}
		s.mu.Unlock()
		if unused && layer.dir != "" {
			_ = mounts.Remove(layer.dir) // Open tries again
		}
	}
}

func (s *Store) hasLayer(digest string) bool {
	_, err := os.Stat(s.layerDir(digest))
	return err == nil
}

func (s *Store) unpackOnce(layer *stagedLayer, digest string, open func() (io.ReadCloser, error)) error {
	layer.mu.Lock()
	defer layer.mu.Unlock()
	if layer.dir != "" || s.hasLayer(digest) {
		return nil
	}
	dir, err := os.MkdirTemp(s.stagingDir(), "layer")
	if err != nil {
		return err
	}
	if err := unpack(dir, digest, open); err != nil {
		return errors.Join(fmt.Errorf("layer sha256:%s: %w", digest, err), mounts.Remove(dir))
	}
	layer.dir = dir
	return nil
}

// unpack writes the layer's files to dir/files, and its length to dir/size.
func unpack(dir, digest string, open func() (io.ReadCloser, error)) (err error) {
	blob, err := open()
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, blob.Close()) }()
	plain, err := compression.DecompressStream(blob)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, plain.Close()) }()

	files := filepath.Join(dir, "files")
	if err := os.Mkdir(files, 0o755); err != nil {
		return err
	}
	hash := sha256.New()
	var size counter
	stream := io.TeeReader(plain, io.MultiWriter(hash, &size))
	// Layers made on a Mac carry attributes that Linux has no place for.
	if err := archive.Unpack(stream, files, &archive.TarOptions{WhiteoutFormat: archive.OverlayWhiteoutFormat, BestEffortXattrs: true}); err != nil {
		return err
	}
	// The digest covers the padding after the last entry too.
	if _, err := io.Copy(io.Discard, stream); err != nil {
		return err
	}
	if got := hex.EncodeToString(hash.Sum(nil)); got != digest {
		return fmt.Errorf("its content has digest sha256:%s, so it is corrupt", got)
	}
	return os.WriteFile(filepath.Join(dir, "size"), strconv.AppendInt(nil, int64(size), 10), 0o600)
}

type counter int64

func (c *counter) Write(p []byte) (int, error) {
	*c += counter(len(p))
	return len(p), nil
}

// commit makes the staged layers durable, then names them, then the images.
func (s *Store) commit(staged map[string]*stagedLayer, arrived []Image) error {
	var fresh []string
	for digest := range staged {
		if !s.hasLayer(digest) {
			fresh = append(fresh, digest)
		}
	}
	if len(fresh) > 0 {
		if err := syncFileSystem(s.dir); err != nil {
			return err
		}
	}
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	for _, digest := range fresh {
		if !s.hasLayer(digest) {
			if err := os.Rename(staged[digest].dir, s.layerDir(digest)); err != nil {
				return err
			}
		}
	}
	if len(fresh) > 0 {
		if err := datadir.SyncDir(s.layerDir("")); err != nil {
			return err
		}
	}
	for i, image := range arrived {
		for _, digest := range image.Layers {
			text, err := os.ReadFile(filepath.Join(s.layerDir(digest), "size"))
			size, parseErr := strconv.ParseInt(string(text), 10, 64)
			if err := errors.Join(err, parseErr); err != nil {
				return err
			}
			arrived[i].Size += size
		}
	}
	return s.record(arrived)
}

func syncFileSystem(dir string) error {
	file, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(unix.Syncfs(int(file.Fd())), file.Close())
}
