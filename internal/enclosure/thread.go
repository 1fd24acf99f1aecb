package enclosure

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// OnSpareThread runs work on a thread that ends with it, so that work may change
// the thread's namespaces, cgroups or identity.
func OnSpareThread(work func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			done <- work()
			return
		}
		// The first thread never ends, and /proc/self describes it. Keep it occupied.
		defer runtime.UnlockOSThread()
		done <- OnSpareThread(work)
	}()
	return <-done
}
