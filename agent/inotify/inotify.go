// Package inotify tells of changes to files.
//
// The agent shares one inotify instance, of which a user may have few. Unlike
// fsnotify it takes an event mask, so that logging does not wake an idle agent.
package inotify

import (
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"

	"golang.org/x/sys/unix"
)

type notifier struct {
	fd        int
	mu        sync.Mutex
	listeners map[int32]map[*func()]bool
}

var sharedNotifier = sync.OnceValues(func() (*notifier, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("watch files: %w; raise the sysctl fs.inotify.max_user_instances", err)
	}
	n := &notifier{fd: fd, listeners: map[int32]map[*func()]bool{}}
	go n.dispatch(os.NewFile(uintptr(fd), "inotify"))
	return n, nil
})

// Watch calls listener after events of the mask, until stop. All who watch one
// file must give the same mask.
func Watch(path string, mask uint32, listener func()) (stop func(), err error) {
	n, err := sharedNotifier()
	if err != nil {
		return nil, err
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	added, err := unix.InotifyAddWatch(n.fd, path, mask)
	if errors.Is(err, unix.ENOSPC) {
		err = errors.New("out of watches; raise the sysctl fs.inotify.max_user_watches")
	}
	if err != nil {
		return nil, fmt.Errorf("watch %s: %w", path, err)
	}
	watch := int32(added)
	if n.listeners[watch] == nil {
		n.listeners[watch] = map[*func()]bool{}
	}
	n.listeners[watch][&listener] = true
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		if delete(n.listeners[watch], &listener); len(n.listeners[watch]) == 0 {
			delete(n.listeners, watch)
			_, _ = unix.InotifyRmWatch(n.fd, uint32(watch)) // it went with its file, if that was deleted
		}
	}, nil
}

func (n *notifier) dispatch(events *os.File) {
	const overflow = -1
	buffer := make([]byte, 4096)
	for {
		length, err := events.Read(buffer)
		if err != nil {
			return
		}
		due := map[*func()]bool{}
		n.mu.Lock()
		for rest := buffer[:length]; len(rest) > 0; rest = rest[unix.SizeofInotifyEvent+binary.NativeEndian.Uint32(rest[12:]):] {
			if watch := int32(binary.NativeEndian.Uint32(rest)); watch != overflow {
				maps.Copy(due, n.listeners[watch])
				continue
			}
			for _, listeners := range n.listeners {
				maps.Copy(due, listeners)
			}
		}
		n.mu.Unlock()
		for listener := range due {
			(*listener)()
		}
	}
}
