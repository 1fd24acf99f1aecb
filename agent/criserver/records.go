package criserver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/mounts"
	"skiff/internal/datadir"
)

const sandboxRecord = "sandbox.json"

// record is a sandbox or a container in a file.
type record struct {
	CreatedAt time.Time `json:"createdAt"`
	// Config is the CRI's message, as on the wire.
	Config  []byte    `json:"config"`
	Handler string    `json:"handler,omitempty"`
	ImageID string    `json:"imageID,omitempty"`
	Failure *cri.Exit `json:"failure,omitempty"`
}

func (s *Server) sandboxDir(id string) string { return filepath.Join(s.RunDir, id) }

func (s *Server) containerPath(c *container) string {
	return filepath.Join(s.sandboxDir(c.box.id), c.id+".json")
}

func writeRecord(path string, saved record, config proto.Message) (err error) {
	if saved.Config, err = proto.Marshal(config); err != nil {
		return err
	}
	text, err := json.Marshal(saved)
	if err != nil {
		return err
	}
	return datadir.WriteFile(path, text)
}

func readRecord(path string, config proto.Message) (saved record, err error) {
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &saved)
	}
	if err == nil {
		err = proto.Unmarshal(saved.Config, config)
	}
	if err != nil {
		return saved, fmt.Errorf("read %s: %w", path, err)
	}
	return saved, nil
}

func (s *Server) saveContainer(c *container) error {
	s.mu.Lock()
	saved, config := record{CreatedAt: c.createdAt, ImageID: c.imageID, Failure: c.failure}, c.config
	s.mu.Unlock()
	return writeRecord(s.containerPath(c), saved, config)
}

// adopt reads the records, and removes whatever has none: it was half made, or is from before a reboot.
func (s *Server) adopt(ctx context.Context) error {
	entries, err := os.ReadDir(s.RunDir)
	if err != nil {
		return err
	}
	ids := s.runtime.PodUIDs()
	for _, entry := range entries {
		if entry.IsDir() {
			ids = append(ids, entry.Name())
		}
	}
	slices.Sort(ids)
	for _, id := range slices.Compact(ids) {
		err := s.adoptSandbox(id)
		if errors.Is(err, fs.ErrNotExist) {
			err = s.erase(ctx, id)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *Server) adoptSandbox(id string) error {
	box := &sandbox{id: id, config: &runtimeapi.PodSandboxConfig{}}
	saved, err := readRecord(filepath.Join(s.sandboxDir(id), sandboxRecord), box.config)
	if err != nil {
		return err
	}
	box.createdAt, box.handler = saved.CreatedAt, saved.Handler
	names, err := mounts.Names(s.sandboxDir(id))
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[id] = box
	for _, name := range names {
		if containerID, isRecord := strings.CutSuffix(name, ".json"); isRecord && name != sandboxRecord {
			c := &container{id: containerID, box: box, config: &runtimeapi.ContainerConfig{}}
			if saved, err = readRecord(s.containerPath(c), c.config); err != nil {
				return err
			}
			c.createdAt, c.imageID, c.failure = saved.CreatedAt, saved.ImageID, saved.Failure
			s.containers[c.id] = c
		}
	}
	return nil
}
