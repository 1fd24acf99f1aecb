package images

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

const (
	keeperTimeout = 10 * time.Second
	// keeperPullTimeout is only a last resort, since the CRI shows nothing of a pull's progress.
	keeperPullTimeout = time.Hour
)

// Keeper is a container runtime that fetches and holds images itself.
type Keeper interface {
	Name() string
	// Disk is a path on the file system that has the images.
	Disk(ctx context.Context) (string, error)
	// List fills in each image's ID, Names, Size, Pinned and Config.User.
	List(ctx context.Context) ([]Image, error)
	// Pull takes the zero Credential for none.
	Pull(ctx context.Context, fullName string, login Credential) (id string, err error)
	Remove(ctx context.Context, id string) error
}

// OpenKept opens a store whose images are a keeper's. dir holds only who may use
// them, and a note of each pull that is under way.
func OpenKept(dir string, keeper Keeper) (*Store, error) {
	s, err := Open(dir)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), keeperTimeout)
	defer cancel()
	if s.disk, err = keeper.Disk(ctx); err != nil {
		return nil, fmt.Errorf("ask %s where its images are: %w", keeper.Name(), err)
	}
	s.keeper = keeper
	if err := s.follow(nil); err != nil {
		return nil, fmt.Errorf("list the images of %s: %w", keeper.Name(), err)
	}
	return s, errors.Join(mounts.Remove(s.pullingDir()), os.Mkdir(s.pullingDir(), 0o700))
}

func (s *Store) pullingDir() string { return filepath.Join(s.dir, "pulling") }

// catchUp takes in what others have done to a keeper's images.
func (s *Store) catchUp() {
	if s.keeper != nil {
		if err := s.follow(nil); err != nil {
			slog.Debug("list the runtime's images; going by the last list", "error", err)
		}
	}
}

// follow makes the index list the keeper's images. One that got there without
// the agent counts as loaded. pulled, if any, is what a pull has just brought.
func (s *Store) follow(pulled *Image) error {
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), keeperTimeout)
	defer cancel()
	listed, err := s.keeper.List(ctx)
	if err != nil {
		return err
	}
	underWay, err := s.namesBeingPulled()
	if err != nil {
		return err
	}
	before, after := s.index(), map[string]Image{}
	for _, image := range listed {
		known, found := before[image.ID]
		if pulled != nil && pulled.ID == image.ID {
			known.Public, known.PulledWith = known.Public || pulled.Public, union(known.PulledWith, pulled.PulledWith)
		} else if !found && !slices.ContainsFunc(image.Names, func(name string) bool { return slices.Contains(underWay, name) }) {
			known.Public, known.Loaded = true, true
		}
		image.Names, image.Public, image.Loaded, image.PulledWith = union(image.Names, nil), known.Public, known.Loaded, known.PulledWith
		after[image.ID] = image
	}
	return s.replaceIndex(before, after)
}

func (s *Store) namesBeingPulled() (names []string, err error) {
	notes, err := mounts.Names(s.pullingDir())
	for _, note := range notes {
		if name, err := os.ReadFile(filepath.Join(s.pullingDir(), note)); err == nil { // or that pull is over
			names = append(names, string(name))
		}
	}
	return names, err
}

// pullByKeeper notes the name first. Should the agent die before it has recorded
// the outcome, the next one will not take a private image for a loaded one.
func (s *Store) pullByKeeper(fullName string, as login) (Image, error) {
	note := filepath.Join(s.pullingDir(), fmt.Sprint(s.pullsMade.Add(1)))
	if err := datadir.WriteFile(note, []byte(fullName)); err != nil {
		return Image{}, err
	}
	ctx, cancel := context.WithTimeout(context.Background(), keeperPullTimeout)
	defer cancel()
	id, pullErr := s.keeper.Pull(ctx, fullName, as.Credential)
	var pulled *Image
	if pullErr == nil {
		pulled = &Image{ID: id}
		pulled.openTo(as)
		s.NoteUse(id)
	}
	err := s.follow(pulled)
	if err == nil {
		err = os.Remove(note)
	}
	if err := errors.Join(pullErr, err); err != nil {
		return Image{}, err
	}
	image, found := s.index()[id]
	if !found {
		return Image{}, fmt.Errorf("%s pulled it and does not list it", s.keeper.Name())
	}
	return image, nil
}
