package store

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
	"log/slog"
	"strconv"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"skiff/master/codec"
	"skiff/master/kinds"
)

// KeySize is the length of the key that encrypts values.
const KeySize = 32

// sealedMark starts an encrypted value: AES-256-GCM under the first key, bound
// to the value's etcd key so that it cannot be moved to another name.
const sealedMark = "skiff:aes-gcm:1:"

// Entry is one version of one object. It never changes.
type Entry struct {
	// Path is namespace/name, or the name alone. Tables are ordered by it.
	Path     string
	Revision int64
	// Object has empty type fields if its kind is built in. It is nil if Err is set.
	Object kinds.Object
	// Err says why the stored value cannot be read.
	Err error

	size int // encoded, before encryption
}

// Path is where an object lives within its table.
func Path(namespace, name string) string {
	if namespace == "" {
		return name
	}
	return namespace + "/" + name
}

func newSealer(key []byte) (cipher.AEAD, error) {
	if len(key) != KeySize {
		return nil, fmt.Errorf("the encryption key has %d bytes, not %d", len(key), KeySize)
	}
	block, err := aes.NewCipher(key)
	if err != nil {
		return nil, err
	}
	return cipher.NewGCMWithRandomNonce(block)
}

// encode leaves out the resourceVersion, which is etcd's revision.
func (t *Table) encode(obj kinds.Object) ([]byte, error) {
	obj = codec.Shallow(obj)
	obj.SetResourceVersion("")
	if t.kind == nil {
		return codec.JSON.Append(nil, obj.GetObjectKind().GroupVersionKind(), obj)
	}
	return codec.AppendProtobuf(nil, t.kind.GVK, obj)
}

func (t *Table) seal(path string, plain []byte) []byte {
	if t.kind == nil || !t.kind.Encrypted {
		return plain
	}
	return t.store.sealer.Seal([]byte(sealedMark), nil, plain, []byte(t.prefix+path))
}

func (t *Table) decode(path string, value []byte, revision int64) *Entry {
	entry := &Entry{Path: path, Revision: revision}
	if err := t.fill(entry, value); err != nil {
		entry.Object, entry.Err = nil, fmt.Errorf("the stored value of %s %s cannot be read: %w", t.Resource, path, err)
		slog.Error("unreadable object", "error", entry.Err)
	}
	return entry
}

func (t *Table) fill(entry *Entry, value []byte) (err error) {
	if sealed, ok := bytes.CutPrefix(value, []byte(sealedMark)); ok {
		if value, err = t.store.sealer.Open(nil, nil, sealed, []byte(t.prefix+entry.Path)); err != nil {
			return errors.New("it was encrypted with another key, or is damaged")
		}
	}
	entry.size = len(value)
	if t.kind == nil {
		entry.Object = &unstructured.Unstructured{}
		_, err = codec.JSON.Decode(value, entry.Object)
	} else {
		entry.Object = t.kind.New()
		var gvk schema.GroupVersionKind
		if gvk, err = codec.DecodeProtobuf(value, entry.Object); err == nil && gvk != t.kind.GVK {
			err = fmt.Errorf("it holds a %s", gvk)
		}
		if t.kind.Restore != nil {
			t.kind.Restore(entry.Object)
		}
		// Sizing fills each Quantity's text cache, which readers would race to do.
		entry.Object.(codec.Message).Size()
	}
	entry.Object.SetResourceVersion(strconv.FormatInt(entry.Revision, 10))
	return err
}

// Preview returns obj as it would be read if it were stored.
func (t *Table) Preview(obj kinds.Object) (*Entry, error) {
	value, err := t.encode(obj)
	if err != nil {
		return nil, err
	}
	entry := &Entry{Path: Path(obj.GetNamespace(), obj.GetName())}
	err = t.fill(entry, value)
	entry.Object.SetResourceVersion(obj.GetResourceVersion())
	return entry, err
}

// Same reports whether storing obj would leave the entry's value as it is.
func (t *Table) Same(entry *Entry, obj kinds.Object) bool {
	value, err := t.encode(obj)
	if err != nil || len(value) != entry.size {
		return false
	}
	current, err := t.encode(entry.Object)
	return err == nil && bytes.Equal(value, current)
}
