package images

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

// minimumAge protects an image between its being chosen for a container and mounted.
const minimumAge = 2 * time.Minute

// NoteUse records that an image is about to be used.
func (s *Store) NoteUse(id string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastUse[id] = time.Now()
}

// RemoveLeastUsed deletes the image that has gone unused the longest, if there
// is one to spare. An image from an archive stays as long as it has a tag.
func (s *Store) RemoveLeastUsed(inUse map[string]bool) (removed bool, err error) {
	s.catchUp()
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	s.mu.Lock()
	spare := slices.DeleteFunc(slices.Collect(maps.Values(s.images)), func(image Image) bool {
		tagged := slices.ContainsFunc(image.Names, func(name string) bool { return !strings.Contains(name, "@") })
		return inUse[image.ID] || image.Pinned || image.Loaded && tagged || time.Since(s.lastUse[image.ID]) < minimumAge
	})
	slices.SortFunc(spare, func(a, b Image) int { return s.lastUse[a.ID].Compare(s.lastUse[b.ID]) })
	s.mu.Unlock()
	if len(spare) == 0 {
		return false, nil
	}
	err = s.remove(spare[0].ID)
	return err == nil, err
}

// Remove deletes an image, which no container may be using.
func (s *Store) Remove(id string) error {
	s.commitMu.Lock()
	defer s.commitMu.Unlock()
	return s.remove(id)
}

func (s *Store) remove(id string) error {
	if s.keeper != nil {
		ctx, cancel := context.WithTimeout(context.Background(), keeperTimeout)
		defer cancel()
		if err := s.keeper.Remove(ctx, id); err != nil {
			return err
		}
	}
	before := s.index()
	after := maps.Clone(before)
	delete(after, id)
	if err := s.replaceIndex(before, after); err != nil {
		return err
	}
	return s.removeUnusedLayers()
}

// removeUnusedLayers takes each layer away in one step, so that a crash leaves
// no half of one. The caller holds commitMu.
func (s *Store) removeUnusedLayers() error {
	digests, err := mounts.Names(s.layerDir(""))
	if err != nil {
		return err
	}
	trash, err := os.MkdirTemp(s.stagingDir(), "trash")
	if err != nil {
		return err
	}
	s.mu.Lock()
	used := map[string]bool{}
	for _, image := range s.images {
		for _, digest := range image.Layers {
			used[digest] = true
		}
	}
	for _, digest := range digests {
		if !used[digest] && s.staged[digest] == nil {
			err = errors.Join(err, os.Rename(s.layerDir(digest), filepath.Join(trash, digest)))
		}
	}
	s.mu.Unlock()
	return errors.Join(err, datadir.SyncDir(s.layerDir("")), mounts.Remove(trash))
}
