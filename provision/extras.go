package provision

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"gopkg.in/yaml.v3"

	"skiff/provision/provider"
)

// largestAddOns is for all of them together, which travel in one message.
const largestAddOns = 32 << 20

// mirrorsFile is in the agent's format, or empty.
func (e *Extras) mirrorsFile() ([]byte, error) {
	if len(e.Mirrors) == 0 {
		return nil, nil
	}
	mirrors := map[string]map[string][]string{}
	for registry, urls := range e.Mirrors {
		mirrors[registry] = map[string][]string{"endpoint": urls}
	}
	return yaml.Marshal(map[string]map[string]map[string][]string{"mirrors": mirrors})
}

// readAddOns fails if any is missing, since the master would delete its objects.
func (e *Extras) readAddOns() (map[string][]byte, error) {
	files, total := map[string][]byte{}, int64(0)
	for _, root := range e.AddOns {
		before := len(files)
		// The slash follows a link to a folder.
		if info, err := os.Stat(root); err == nil && info.IsDir() {
			root += "/"
		}
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			switch {
			case err != nil:
				return err
			case path != root && strings.HasPrefix(entry.Name(), ".") && entry.IsDir():
				return fs.SkipDir
			case entry.IsDir(), strings.HasPrefix(entry.Name(), "."), !slices.Contains([]string{".yaml", ".yml", ".json"}, filepath.Ext(path)):
				return nil
			}
			info, err := os.Stat(path)
			if err != nil {
				return err
			}
			if total += info.Size(); total > largestAddOns {
				return fmt.Errorf("together they are larger than %d MiB", largestAddOns>>20)
			}
			name := provider.AddOnPrefix + filepath.Base(root) + strings.ReplaceAll(strings.TrimPrefix(path, filepath.Clean(root)), "/", "-")
			if _, taken := files[name]; taken {
				return fmt.Errorf("%s has the same name as an earlier one; rename it", path)
			}
			files[name], err = os.ReadFile(path)
			return err
		})
		if err == nil && len(files) == before {
			err = errors.New(root + " is no .yaml, .yml or .json file, and holds none")
		}
		if err != nil {
			return nil, fmt.Errorf("add-ons: %w", err)
		}
	}
	return files, nil
}

// addOnsFile lets a plan tell whether the manifests have changed since they were sent.
const addOnsFile = "add-ons.sha256"

func digestOf(addOns map[string][]byte) string {
	if len(addOns) == 0 {
		return ""
	}
	return fmt.Sprintf("%x", sha256.Sum256(fmt.Appendf(nil, "%q", addOns)))
}

func (c *Cluster) addOnsDigest() string {
	text, _ := os.ReadFile(filepath.Join(c.dir, addOnsFile))
	return string(text)
}

func (c *Cluster) noteAddOns(addOns map[string][]byte) error {
	if sum := digestOf(addOns); sum != c.addOnsDigest() {
		return os.WriteFile(filepath.Join(c.dir, addOnsFile), []byte(sum), 0o644)
	}
	return nil
}
