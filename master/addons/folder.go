package addons

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/util/yaml"
)

const largestFile = 32 << 20

var extensions = []string{".yaml", ".yml", ".json"}

// manifest is one object of a file.
type manifest struct {
	file string
	*unstructured.Unstructured
}

// contents is one reading of the folder.
type contents struct {
	manifests []manifest
	// faults are by file. None of such a file's objects is among the manifests.
	faults map[string]error
	absent bool
}

// readFolder calls enter for each folder before it lists it.
func readFolder(dir string, enter func(dir string) error) contents {
	found := contents{faults: map[string]error{}}
	_ = fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error { // it only ever skips
		full := filepath.Join(dir, name)
		switch hidden := name != "." && strings.HasPrefix(path.Base(name), "."); {
		case name == "." && errors.Is(err, fs.ErrNotExist):
			found.absent = true
			return nil
		case err != nil:
		case hidden && entry.IsDir():
			return fs.SkipDir
		case hidden:
		case entry.IsDir():
			err = enter(full)
		default:
			var objects []*unstructured.Unstructured
			objects, err = readFile(full)
			for _, obj := range objects {
				found.manifests = append(found.manifests, manifest{name, obj})
			}
		}
		if err != nil {
			found.faults[name] = err
		}
		return nil
	})
	return found
}

func readFile(name string) ([]*unstructured.Unstructured, error) {
	info, err := os.Stat(name)
	switch {
	case err == nil && info.IsDir():
		return nil, errors.New("a link to a folder is not followed")
	case !slices.Contains(extensions, strings.ToLower(filepath.Ext(name))):
		return nil, nil
	case err != nil:
		return nil, err
	case !info.Mode().IsRegular():
		return nil, errors.New("it is not a regular file")
	case info.Size() > largestFile:
		return nil, fmt.Errorf("it is larger than %d MiB, the limit for one file", largestFile>>20)
	}
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	return decode(transform.NewReader(file, unicode.BOMOverride(transform.Nop)))
}

func decode(text io.Reader) (objects []*unstructured.Unstructured, err error) {
	documents := yaml.NewYAMLOrJSONDecoder(text, 4096)
	for number := 1; ; number++ {
		var document runtime.RawExtension
		if err = documents.Decode(&document); errors.Is(err, io.EOF) {
			return objects, nil
		}
		if err == nil && len(document.Raw) > 0 {
			obj := &unstructured.Unstructured{}
			if json.Unmarshal(document.Raw, &obj.Object) != nil {
				err = errors.New("it is not an object")
			} else {
				objects, err = appendObjects(objects, obj)
			}
		}
		if err != nil {
			return nil, fmt.Errorf("document %d: %w", number, err)
		}
	}
}

// appendObjects takes a list apart.
func appendObjects(objects []*unstructured.Unstructured, obj *unstructured.Unstructured) (_ []*unstructured.Unstructured, err error) {
	switch {
	case strings.HasSuffix(obj.GetKind(), "List") && obj.IsList():
		err = obj.EachListItem(func(item runtime.Object) (err error) {
			objects, err = appendObjects(objects, item.(*unstructured.Unstructured))
			return err
		})
		return objects, err
	case obj.GetAPIVersion() == "" || obj.GetKind() == "" || obj.GetName() == "":
		return nil, errors.New("it needs apiVersion, kind and metadata.name, each as text")
	}
	// What was saved from a cluster says which version of which object it was.
	for _, field := range []string{"uid", "resourceVersion", "managedFields"} {
		unstructured.RemoveNestedField(obj.Object, "metadata", field)
	}
	return append(objects, obj), nil
}
