package local

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"skiff/internal/enclosure"
	"skiff/provision/provider"
)

// record is written before what it describes is made. It means nothing after a
// reboot, so it is not synced.
type record struct {
	Groups enclosure.Groups `json:"groups"`
	PID    int              `json:"pid,omitempty"`
	// Birth tells the first process from a later one with its PID.
	Birth string `json:"birth,omitempty"`
	// Stopping is set once it has been told to shut down.
	Stopping bool `json:"stopping,omitempty"`
}

func (p *Provider) recordPath(machine provider.Machine) string {
	return filepath.Join(p.dir, "running", machine.Name+".json")
}

func (p *Provider) readRecord(machine provider.Machine) (found record, err error) {
	data, err := os.ReadFile(p.recordPath(machine))
	if errors.Is(err, fs.ErrNotExist) || err == nil && !json.Valid(data) { // a power cut may garble it
		return record{}, nil
	}
	if err == nil {
		err = json.Unmarshal(data, &found)
	}
	return found, err
}

func (p *Provider) writeRecord(machine provider.Machine, r record) error {
	path := p.recordPath(machine)
	data, err := json.Marshal(r)
	if err = errors.Join(err, enclosure.WriteFile(path+".new", data, 0o644)); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

func (r record) alive() bool { return r.Birth != "" && birthOf(r.PID) == r.Birth }

// inside is the host's path to a file of the running machine.
func (r record) inside(path string) string { return fmt.Sprintf("/proc/%d/root%s", r.PID, path) }

// birthOf says in which boot and when a process began. It is empty if that has ended.
func birthOf(pid int) string {
	const state, startTime = 0, 19 // counted from the end of the process's name
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= startTime || fields[state] == "Z" || fields[state] == "X" {
		return ""
	}
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id")
	return strings.TrimSpace(string(boot)) + "/" + fields[startTime]
}
