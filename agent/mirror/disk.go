package mirror

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

// A copy on disk is one file, so it is always a state that the cluster was in:
// this header, then each object as a 32-bit big-endian length and its protobuf.
const fileHeader = "skiff mirror 1\n"

const (
	// saveDelay lets a burst of changes share one write.
	saveDelay = time.Second
	// saveRest times the length of a write passes before the next, which bounds
	// what a large, busy resource can cost.
	saveRest = 50
)

func (m *Mirror[T]) path() string {
	name := m.options.Resource
	if scope := m.options.Namespace + "/" + m.options.FieldSelector; scope != "/" {
		sum := sha256.Sum256([]byte(scope))
		name = fmt.Sprintf("%s-%x", name, sum[:8])
	}
	return filepath.Join(m.options.Dir, name)
}

// Forget deletes the copy on disk of a mirror that is no longer running or needed.
func (m *Mirror[T]) Forget() error {
	if m.options.Dir == "" {
		return nil
	}
	return mounts.Remove(m.path())
}

func (m *Mirror[T]) keepSaving(ctx context.Context) {
	if err := datadir.RemoveDrafts(m.options.Dir, filepath.Base(m.path())); err != nil {
		slog.Warn("remove an unfinished copy", "error", err)
	}
	for delay := saveDelay; ; {
		select {
		case <-ctx.Done():
			return
		case <-m.unsaved:
		}
		select {
		case <-ctx.Done():
			m.markUnsaved()
			return
		case <-time.After(delay):
		}
		select {
		case <-m.unsaved:
		default:
		}
		start := time.Now()
		m.save()
		delay = max(saveDelay, saveRest*time.Since(start))
	}
}

func (m *Mirror[T]) save() {
	m.changing.Lock()
	objects := m.List()
	m.changing.Unlock()
	data, err := encode(objects)
	if err == nil {
		err = os.MkdirAll(m.options.Dir, 0o700)
	}
	if err == nil {
		err = datadir.WriteFile(m.path(), data)
	}
	if err != nil {
		slog.Warn("cannot save the copy that serves while no master answers", "resource", m.options.Resource, "error", err)
		m.markUnsaved()
	}
}

// load fills the mirror from disk, unless a master got there first.
func (m *Mirror[T]) load() {
	m.changing.Lock()
	defer m.changing.Unlock()
	if isClosed(m.loaded) {
		return
	}
	data, err := os.ReadFile(m.path())
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var objects map[types.NamespacedName]T
	if err == nil {
		objects, err = decode[T](data)
	}
	if err != nil {
		slog.Warn("cannot read the saved copy; waiting for a master", "path", m.path(), "error", err)
		return
	}
	m.replace(objects)
}

func encode[T Object](objects []T) ([]byte, error) {
	data := []byte(fileHeader)
	for _, object := range objects {
		// Marshalling writes to the quantities of the object, which is shared.
		message, err := object.DeepCopyObject().(T).Marshal()
		if err != nil {
			return nil, err
		}
		data = append(binary.BigEndian.AppendUint32(data, uint32(len(message))), message...)
	}
	return data, nil
}

func decode[T Object](data []byte) (map[types.NamespacedName]T, error) {
	data, known := bytes.CutPrefix(data, []byte(fileHeader))
	if !known {
		return nil, errors.New("unknown format")
	}
	objects := map[types.NamespacedName]T{}
	for len(data) > 0 {
		if len(data) < 4 || int64(binary.BigEndian.Uint32(data)) > int64(len(data)-4) {
			return nil, errors.New("the file is cut short")
		}
		end := 4 + int(binary.BigEndian.Uint32(data))
		object := newObject[T]()
		if err := object.Unmarshal(data[4:end]); err != nil {
			return nil, err
		}
		objects[keyOf(object)], data = object, data[end:]
	}
	return objects, nil
}
