package criclient

import (
	"encoding/json"
	"errors"
	"os"
	"path/filepath"

	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

// note is what the agent has learnt of a container since it was made. The CRI
// has no way to change annotations. Its JSON is kept on disk.
type note struct {
	Annotations map[string]string `json:"annotations,omitempty"`
	// Interrupted says that it was stopped for the node's sake.
	Interrupted bool `json:"interrupted,omitempty"`
}

func (r *Runtime) notePath(id string) string { return filepath.Join(r.NotesDir, id) }

func (r *Runtime) readNote(id string) (saved note) {
	if text, err := os.ReadFile(r.notePath(id)); err == nil { // most containers have none
		_ = json.Unmarshal(text, &saved) // it was written whole
	}
	return saved
}

// amend changes the note of a running container.
func (r *Runtime) amend(id string, alter func(*note)) error {
	run, found := r.find(id)
	if !found {
		return nil
	}
	defer r.occupy(run.PodUID)()
	c := r.running(id)
	if c == nil {
		return nil
	}
	amended := c.note
	alter(&amended)
	text, err := json.Marshal(amended)
	if err == nil {
		err = datadir.WriteFile(r.notePath(id), text)
	}
	if err == nil {
		r.change(run.PodUID, func(*pod) { c.note, c.Annotations = amended, merged(c.Annotations, amended.Annotations) })
	}
	return err
}

func (r *Runtime) removeNote(id string) error { return mounts.Remove(r.notePath(id)) }

// pruneNotes removes those of containers that went while no agent ran.
func (r *Runtime) pruneNotes() error {
	ids, err := mounts.Names(r.NotesDir)
	for _, id := range ids {
		if _, found := r.find(id); !found {
			err = errors.Join(err, r.removeNote(id))
		}
	}
	return err
}
