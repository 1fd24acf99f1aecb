package datadir

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// RemoveDrafts deletes what [WriteFile] left in dir when its process was killed,
// for the files whose names match the pattern. Nobody may be writing those.
func RemoveDrafts(dir, pattern string) error {
	drafts, err := fs.Glob(os.DirFS(dir), "."+pattern+".[0-9]*")
	for _, draft := range drafts {
		err = errors.Join(err, os.Remove(filepath.Join(dir, draft)))
	}
	return err
}
