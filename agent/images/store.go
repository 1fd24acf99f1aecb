// Package images is the node's image store.
//
// Images come from archives ([Store.Load]) and registries ([Store.Pull]). Each
// layer is verified and unpacked once, in overlayfs's format, and counts only
// after it is on disk whole. An image that is refused leaves nothing.
//
// With containerd or CRI-O the layers are theirs ([OpenKept]), and the store only
// decides who may use an image, which logins to try and what to collect.
//
//	index.json       names, settings and layers of every image
//	layers/<digest>  one layer: its files, and its size
//	staging/         work in progress, emptied at each start
package images

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/distribution/reference"
	"golang.org/x/sync/singleflight"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

// Image is an image in the store. It is never changed, only replaced.
type Image struct {
	// ID is the digest of the image's configuration.
	ID string `json:"id"`
	// Names are full references, by tag or by digest.
	Names []string `json:"names"`
	// Size is that of the uncompressed layers.
	Size int64 `json:"size"`
	// Layers are the hexadecimal digests of the uncompressed layers, lowest first.
	Layers []string `json:"layers"`
	Config Config   `json:"config"`
	// Public is set once the image was loaded, or pulled with no password but the node's.
	Public bool `json:"public,omitempty"`
	// Loaded is set once it came from an archive, and so may not be had again.
	Loaded bool `json:"loaded,omitempty"`
	// Pinned is one that a keeper needs for itself.
	Pinned bool `json:"pinned,omitempty"`
	// PulledWith holds fingerprints of the credentials that a registry accepted.
	PulledWith []string `json:"pulledWith,omitempty"`
}

// Config is how an image asks to be run.
type Config struct {
	User       string   `json:"user,omitempty"`
	Env        []string `json:"env,omitempty"`
	Entrypoint []string `json:"entrypoint,omitempty"`
	Cmd        []string `json:"cmd,omitempty"`
	WorkingDir string   `json:"workingDir,omitempty"`
	Volumes    []string `json:"volumes,omitempty"`
	StopSignal string   `json:"stopSignal,omitempty"`
}

// Ref is what a container's status shows as its imageID.
func (i Image) Ref() string {
	for _, name := range i.Names {
		if strings.Contains(name, "@") {
			return name
		}
	}
	return i.ID
}

// Allows reports whether a pod with these credentials may use the stored image
// without asking the registry.
func (i Image) Allows(credentials []Credential) bool {
	return i.Public || slices.ContainsFunc(credentials, func(c Credential) bool {
		return slices.Contains(i.PulledWith, c.fingerprint())
	})
}

// openTo records who has been able to get the image.
func (i *Image) openTo(as login) {
	if i.Public = !as.pods; as.pods {
		i.PulledWith = []string{as.fingerprint()}
	}
}

// Store is safe for concurrent use.
type Store struct {
	// Access is set before the first pull.
	Access Access

	dir, disk string
	pulls     singleflight.Group
	// stallLimit is how long a registry may send nothing before a pull fails.
	stallLimit time.Duration
	// keeper is nil when the layers are in dir.
	keeper    Keeper
	pullsMade atomic.Int64

	commitMu sync.Mutex // orders changes to layers/ and index.json

	mu      sync.Mutex
	images  map[string]Image     // by ID
	lastUse map[string]time.Time // by ID, since this agent started
	staged  map[string]*stagedLayer
	changed chan struct{}
}

// Open opens or creates the store in dir.
func Open(dir string) (*Store, error) {
	s := &Store{dir: dir, disk: dir, stallLimit: 2 * time.Minute, images: map[string]Image{}, lastUse: map[string]time.Time{}, staged: map[string]*stagedLayer{}, changed: make(chan struct{})}
	if err := mounts.Remove(s.stagingDir()); err != nil {
		return nil, err
	}
	if err := errors.Join(os.MkdirAll(s.stagingDir(), 0o700), os.MkdirAll(s.layerDir(""), 0o700)); err != nil {
		return nil, err
	}
	index, err := os.ReadFile(s.indexPath())
	if errors.Is(err, fs.ErrNotExist) {
		return s, nil
	}
	if err == nil {
		err = json.Unmarshal(index, &s.images)
	}
	if err != nil {
		return nil, fmt.Errorf("read %s: %w", s.indexPath(), err)
	}
	return s, nil
}

// Disk is a path on the file system that has the layers.
func (s *Store) Disk() string { return s.disk }

func (s *Store) indexPath() string  { return filepath.Join(s.dir, "index.json") }
func (s *Store) stagingDir() string { return filepath.Join(s.dir, "staging") }

func (s *Store) layerDir(digest string) string { return filepath.Join(s.dir, "layers", digest) }

// LowerDirs lists an image's unpacked layers as overlayfs wants them: topmost
// first, and none twice. A repeated layer hides all of its lower self.
func (s *Store) LowerDirs(image Image) []string {
	var dirs []string
	for _, digest := range slices.Backward(image.Layers) {
		if dir := filepath.Join(s.layerDir(digest), "files"); !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Normalize returns an image's full name: nginx is docker.io/library/nginx:latest.
func Normalize(name string) (string, error) {
	named, err := reference.ParseDockerRef(name)
	if err != nil {
		return "", fmt.Errorf("couldn't parse image name %q: %w", name, err)
	}
	return named.String(), nil
}

// Lookup finds an image by a name as a user may write it, or by its ID.
func (s *Store) Lookup(name string) (Image, bool) {
	if full, err := Normalize(name); err == nil {
		if image, found := s.Find(full); found {
			return image, true
		}
	}
	return s.Find(name)
}

// Find looks an image up by its ID or its full name.
func (s *Store) Find(name string) (Image, bool) {
	s.catchUp()
	index := s.index()
	if image, found := index[name]; found {
		return image, true
	}
	for _, image := range index {
		if slices.Contains(image.Names, name) {
			return image, true
		}
	}
	return Image{}, false
}

// List returns every image, ordered by ID.
func (s *Store) List() []Image {
	s.catchUp()
	return slices.SortedFunc(maps.Values(s.index()), func(a, b Image) int { return strings.Compare(a.ID, b.ID) })
}

// index returns the images by ID. The map is never changed, only replaced.
func (s *Store) index() map[string]Image {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.images
}

// Changed returns a channel that is closed when the list of images next changes.
func (s *Store) Changed() <-chan struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.changed
}

// record adds images to the index, taking their names from whichever had them.
// The caller holds commitMu.
func (s *Store) record(arrived []Image) error {
	before := s.index()
	after := maps.Clone(before)
	for _, image := range arrived {
		known := after[image.ID]
		for id, other := range after {
			other.Names = slices.DeleteFunc(slices.Clone(other.Names), func(name string) bool { return slices.Contains(image.Names, name) })
			after[id] = other
		}
		image.Names, image.PulledWith = union(known.Names, image.Names), union(known.PulledWith, image.PulledWith)
		image.Public, image.Loaded = image.Public || known.Public, image.Loaded || known.Loaded
		s.NoteUse(image.ID)
		image.Size = max(image.Size, known.Size)
		after[image.ID] = image
	}
	return s.replaceIndex(before, after)
}

func (s *Store) replaceIndex(before, after map[string]Image) error {
	oldIndex, oldErr := json.Marshal(before)
	index, err := json.Marshal(after)
	if err = errors.Join(err, oldErr); err != nil || slices.Equal(index, oldIndex) {
		return err
	}
	if err := datadir.WriteFile(s.indexPath(), index); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.images = after
	close(s.changed)
	s.changed = make(chan struct{})
	return nil
}

func union(a, b []string) []string {
	all := slices.Concat(a, b)
	slices.Sort(all)
	return slices.Compact(all)
}
