package enclosure

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// hostParts become the first process's descriptors from 3 up. The last only keeps
// the host's mounts in being.
var hostParts = []string{"/proc/self/ns/net", "/", "/proc/self/ns/mnt"}

const hostNetwork, hostRoot = "/proc/1/fd/3", "/proc/1/fd/4"

// OpenHost returns the ExtraFiles for a first process whose enclosure is to reach
// this machine as a [Host]. That process must not pass them on.
func OpenHost() (files []*os.File, err error) {
	for _, path := range hostParts {
		file, openErr := os.Open(path)
		files, err = append(files, file), errors.Join(err, openErr)
	}
	return files, err
}

// Host is the real machine. Its zero value is the one that this process sees.
type Host struct {
	// Outside is set in an enclosure that was given the files of [OpenHost].
	Outside bool
}

// Path is where this process finds a file of the host's. Absolute links on the way lead astray.
func (h Host) Path(path string) string {
	if h.Outside {
		return hostRoot + path
	}
	return path
}

// ReadFile follows links as the host does.
func (h Host) ReadFile(path string) ([]byte, error) {
	if !h.Outside {
		return os.ReadFile(path)
	}
	root, err := os.Open(hostRoot)
	if err != nil {
		return nil, err
	}
	defer func() { _ = root.Close() }()
	how := &unix.OpenHow{Flags: unix.O_RDONLY | unix.O_CLOEXEC, Resolve: unix.RESOLVE_IN_ROOT}
	fd, err := unix.Openat2(int(root.Fd()), path, how)
	for tries := 0; errors.Is(err, unix.EAGAIN) && tries < 100; tries++ { // a mount or rename came between
		fd, err = unix.Openat2(int(root.Fd()), path, how)
	}
	if err != nil {
		return nil, fmt.Errorf("open the host's %s: %w", path, err)
	}
	file := os.NewFile(uintptr(fd), path)
	defer func() { _ = file.Close() }()
	return io.ReadAll(file)
}

// InNetwork calls work on a thread whose new sockets and children are in the host's network.
func (h Host) InNetwork(work func() error) error {
	if !h.Outside {
		return work()
	}
	return OnSpareThread(func() error {
		network, err := os.Open(hostNetwork)
		if err != nil {
			return err
		}
		if err := errors.Join(unix.Setns(int(network.Fd()), unix.CLONE_NEWNET), network.Close()); err != nil {
			return fmt.Errorf("enter the host's network: %w", err)
		}
		return work()
	})
}
