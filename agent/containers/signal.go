package containers

import (
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// askToStop sends the stop signal. The kernel drops it for a namespace's first process that
// has no handler, so a program that is still starting gets it again once it has one.
func (c *container) askToStop(ctx context.Context) {
	deaf := func() bool { return !inSignalSets(c.PID, c.StopSignal, "SigCgt", "SigBlk") }
	wasDeaf := deaf()
	_ = c.process.Signal(c.StopSignal) // it may be exiting already
	// If in doubt it was heard: many programs take a second signal as an order to abort.
	if !wasDeaf || !deaf() {
		return
	}
	for !inSignalSets(c.PID, c.StopSignal, "SigCgt") {
		select {
		case <-c.exited:
			return
		case <-ctx.Done():
			return
		case <-time.After(max(time.Since(c.StartedAt)/8, time.Millisecond)):
		}
	}
	_ = c.process.Signal(c.StopSignal)
}

// inSignalSets reports whether any of the named lines of a process's status holds the signal.
func inSignalSets(pid int, signal unix.Signal, sets ...string) bool {
	status, _ := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/status") // it may be gone
	for _, set := range sets {
		_, rest, _ := strings.Cut(string(status), "\n"+set+":\t")
		digits, _, _ := strings.Cut(rest, "\n")
		if mask, err := strconv.ParseUint(digits, 16, 64); err == nil && signal > 0 && mask>>(signal-1)&1 == 1 {
			return true
		}
	}
	return false
}
