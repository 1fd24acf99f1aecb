package links

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// ErrMoved ends a daemon whose machine has got another address. It is to be started again.
var ErrMoved = errors.New("this machine's address has changed")

// A daemon's own changes are announced too, so looking is rationed to one part
// in restFactor of the time, within bounds.
const (
	shortestRest = time.Second
	longestRest  = 5 * time.Second
	restFactor   = 20
)

// Notices are the kernel's messages about one kind of change.
type Notices struct {
	Protocol int
	Groups   uint32
	// Unannounced, if set, says how soon to look again without a notice, or with zero never.
	Unannounced func() time.Duration
}

// Changes are those to links and their settings, addresses and routes.
var Changes = Notices{
	Protocol: unix.NETLINK_ROUTE,
	Groups: unix.RTMGRP_LINK | unix.RTMGRP_IPV4_IFADDR | unix.RTMGRP_IPV6_IFADDR | unix.RTMGRP_IPV4_ROUTE | unix.RTMGRP_IPV6_ROUTE |
		1<<(unix.RTNLGRP_IPV4_NETCONF-1) | 1<<(unix.RTNLGRP_IPV6_NETCONF-1),
}

// Follow calls look soon after each change, until ctx ends or look fails.
func (n Notices) Follow(ctx context.Context, look func() error) error {
	for rest := shortestRest; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(rest):
		}
		err := n.await(ctx, func() error {
			defer func(began time.Time) { rest = min(max(shortestRest, restFactor*time.Since(began)), longestRest) }(time.Now())
			return look()
		})
		if err != nil {
			return err
		}
	}
}

// await calls look, and returns once something may have changed since just before
// that. It listens only meanwhile: the kernel composes no messages that nobody hears.
func (n Notices) await(ctx context.Context, look func() error) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, n.Protocol)
	if err != nil {
		return fmt.Errorf("listen to the kernel: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "netlink")
	defer func() { _ = socket.Close() }()
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: n.Groups}); err != nil {
		return fmt.Errorf("listen to the kernel: %w", err)
	}
	if err := look(); err != nil {
		return err
	}
	if n.Unannounced != nil {
		if patience := n.Unannounced(); patience > 0 {
			var cancel context.CancelFunc
			ctx, cancel = context.WithTimeout(ctx, patience)
			defer cancel()
		}
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	// An overflow is news of a change too.
	if _, err := socket.Read(make([]byte, 1)); err != nil && !errors.Is(err, unix.ENOBUFS) && ctx.Err() == nil {
		return err
	}
	return nil
}
