package addons

import (
	"bytes"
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
	strict "gopkg.in/yaml.v3"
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
	case info.Size() == 0: // as while a slow command writes it, or after that has failed
		return nil, errors.New("it is empty; if its objects are to go, delete it or put a comment in it")
	case info.Size() > largestFile:
		return nil, fmt.Errorf("it is larger than %d MiB, the limit for one file", largestFile>>20)
	}
	text, err := os.ReadFile(name)
	if err == nil {
		text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), text)
	}
	if err != nil {
		return nil, err
	}
	return decode(text)
}

// checkNoneLost reads YAML again. The decoder of Kubernetes silently drops a document
// whose separator is missing or odd, and its object would then be pruned.
func checkNoneLost(text []byte, decoded int) error {
	if yaml.IsJSONBuffer(text) {
		return nil
	}
	for documents := strict.NewDecoder(bytes.NewReader(text)); ; {
		var fields map[string]strict.Node
		switch err := documents.Decode(&fields); {
		case errors.Is(err, io.EOF) && decoded >= 0:
			return nil
		case errors.Is(err, io.EOF):
			return errors.New("it needs a line of just ---, ended by LF or CRLF, between its documents")
		case err != nil:
			return fmt.Errorf("is a line of --- missing? %w", err)
		case len(fields) > 0:
			decoded--
		}
	}
}

func decode(text []byte) (objects []*unstructured.Unstructured, err error) {
	documents := yaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), 4096)
	for number, decoded := 1, 0; ; number++ {
		var document runtime.RawExtension
		if err = documents.Decode(&document); errors.Is(err, io.EOF) {
			if err = checkNoneLost(text, decoded); err != nil {
				return nil, err
			}
			return objects, nil
		}
		if err == nil && len(document.Raw) > 0 {
			decoded++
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
