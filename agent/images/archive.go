package images

import (
	"archive/tar"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strings"

	"github.com/distribution/reference"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/moby/go-archive/compression"
)

const (
	maxManifestBytes = 16 << 20
	// maxNesting bounds chains of links, and of indexes within indexes.
	maxNesting = 8
)

// Load stores the images of an OCI or Docker archive, which may be compressed.
func (s *Store) Load(stream io.Reader) (loaded []Image, err error) {
	if s.keeper != nil {
		return nil, fmt.Errorf("this node's images are kept by %s, and the CRI has no call to load one; use a registry, or the runtime's own tool on the node (ctr -n k8s.io images import, or podman load)", s.keeper.Name())
	}
	// An archive may list its manifest last, so it is read from a copy.
	spool, err := os.CreateTemp(s.stagingDir(), "archive")
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, spool.Close()) }()
	if err := os.Remove(spool.Name()); err != nil {
		return nil, err
	}
	files, err := readArchive(stream, spool)
	if err != nil {
		return nil, fmt.Errorf("not a whole tar archive: %w", err)
	}
	sources, err := files.images()
	if err != nil {
		return nil, err
	}
	return s.add(sources)
}

// archiveFiles holds an archive's regular files by path.
type archiveFiles map[string]*io.SectionReader

func readArchive(stream io.Reader, spool *os.File) (files archiveFiles, err error) {
	plain, err := compression.DecompressStream(stream)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, plain.Close()) }()
	files, links := archiveFiles{}, map[string]string{}
	entries := tar.NewReader(plain)
	for offset := int64(0); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		name := path.Clean(header.Name)
		switch header.Typeflag {
		case tar.TypeReg:
			size, err := io.Copy(spool, entries)
			if err != nil {
				return nil, err
			}
			files[name] = io.NewSectionReader(spool, offset, size)
			offset += size
		case tar.TypeSymlink:
			links[name] = path.Join(path.Dir(name), header.Linkname)
		case tar.TypeLink:
			links[name] = path.Clean(header.Linkname)
		}
	}
	for range maxNesting {
		for name, target := range links {
			files[name] = files[target]
		}
	}
	_, err = io.Copy(io.Discard, plain)
	return files, err
}

func (a archiveFiles) open(name string) (io.ReadCloser, error) {
	file := a[path.Clean(name)]
	if file == nil {
		return nil, fmt.Errorf("the archive lacks %s", name)
	}
	return io.NopCloser(io.NewSectionReader(file, 0, file.Size())), nil
}

// read returns a small file, verified if it is a blob named by its digest.
func (a archiveFiles) read(name string) ([]byte, error) {
	file, err := a.open(name)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.LimitReader(file, maxManifestBytes+1))
	if len(data) > maxManifestBytes {
		return nil, fmt.Errorf("%s is over the limit of %d MiB", name, maxManifestBytes>>20)
	}
	if digest, isBlob := strings.CutPrefix(name, "blobs/sha256/"); isBlob && err == nil && digestOf(data) != "sha256:"+digest {
		return nil, fmt.Errorf("%s does not match its digest, so it is corrupt", name)
	}
	return data, err
}

func readJSON[T any](a archiveFiles, name string) (value T, err error) {
	data, err := a.read(name)
	if err != nil {
		return value, err
	}
	if err := json.Unmarshal(data, &value); err != nil {
		return value, fmt.Errorf("read %s: %w", name, err)
	}
	return value, nil
}

func (a archiveFiles) images() (sources []source, err error) {
	switch {
	case a["index.json"] != nil:
		// Docker writes both forms, and not always with names in this one.
		if sources, err = a.ociImages(); len(sources) > 0 || a["manifest.json"] == nil {
			break
		}
		fallthrough
	case a["manifest.json"] != nil:
		sources, err = a.dockerImages()
	default:
		return nil, errors.New("not an OCI or Docker image archive: it has neither index.json nor manifest.json")
	}
	if err == nil && len(sources) == 0 {
		err = errors.New("no image in the archive has a name; save it by name, as in example.com/app:1")
	}
	return sources, err
}

func (a archiveFiles) source(names []string, config string, layers []string) (src source, err error) {
	for _, name := range names {
		full, err := Normalize(name)
		if err != nil {
			return src, err
		}
		src.names = append(src.names, full)
	}
	for _, layer := range layers {
		src.layers = append(src.layers, func() (io.ReadCloser, error) { return a.open(layer) })
	}
	src.loaded = true
	src.config, err = a.read(config)
	return src, err
}

func (a archiveFiles) dockerImages() ([]source, error) {
	entries, err := readJSON[[]struct {
		Config           string
		RepoTags, Layers []string
	}](a, "manifest.json")
	if err != nil {
		return nil, err
	}
	var sources []source
	for _, entry := range entries {
		if len(entry.RepoTags) == 0 {
			continue
		}
		src, err := a.source(entry.RepoTags, entry.Config, entry.Layers)
		if err != nil {
			return nil, err
		}
		sources = append(sources, src)
	}
	return sources, nil
}

func (a archiveFiles) ociImages() ([]source, error) {
	index, err := readJSON[v1.IndexManifest](a, "index.json")
	if err != nil {
		return nil, err
	}
	var sources []source
	var foreign error
	for _, entry := range index.Manifests {
		name := entry.Annotations["io.containerd.image.name"]
		if ref := entry.Annotations["org.opencontainers.image.ref.name"]; name == "" && strings.ContainsAny(ref, ":/") {
			name = ref // otherwise it is a tag alone
		}
		if name == "" {
			continue
		}
		named, err := reference.ParseDockerRef(name)
		if err != nil {
			return nil, fmt.Errorf("image name %q: %w", name, err)
		}
		manifest, err := a.manifestForNode(entry, maxNesting)
		if err != nil {
			return nil, err
		}
		if manifest == nil {
			foreign = fmt.Errorf("the archive has no linux/%s image of %s", runtime.GOARCH, name)
			continue
		}
		var layers []string
		for _, layer := range manifest.Layers {
			layers = append(layers, blobPath(layer))
		}
		src, err := a.source([]string{name, named.Name() + "@" + entry.Digest.String()}, blobPath(manifest.Config), layers)
		if err != nil {
			return nil, err
		}
		sources = append(sources, src)
	}
	if len(sources) == 0 {
		return nil, foreign
	}
	return sources, nil
}

// manifestForNode follows indexes to this node's platform. It returns nil if there is none.
func (a archiveFiles) manifestForNode(entry v1.Descriptor, depth int) (*v1.Manifest, error) {
	if depth == 0 || entry.Platform != nil && !runsHere(entry.Platform.OS, entry.Platform.Architecture) {
		return nil, nil
	}
	if !entry.MediaType.IsIndex() {
		return readJSON[*v1.Manifest](a, blobPath(entry))
	}
	index, err := readJSON[v1.IndexManifest](a, blobPath(entry))
	if err != nil {
		return nil, err
	}
	for _, child := range index.Manifests {
		if child.Platform == nil || runsHere(child.Platform.OS, child.Platform.Architecture) {
			return a.manifestForNode(child, depth-1)
		}
	}
	return nil, nil
}

func blobPath(blob v1.Descriptor) string {
	return "blobs/" + blob.Digest.Algorithm + "/" + blob.Digest.Hex
}
