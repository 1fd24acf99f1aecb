package iptables

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// legacyInterval is how often the legacy back end, which announces nothing, is
// presumed to have changed.
const legacyInterval = 10 * time.Second

// AwaitChange calls look, and returns once anyone's rules may have changed since
// just before that, or ctx has ended. It listens only meanwhile: with a listener,
// the kernel composes a message for each rule that is added.
func AwaitChange(ctx context.Context, look func()) error {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_NETFILTER)
	if err != nil {
		return fmt.Errorf("listen for changes to rules: %w", err)
	}
	socket := os.NewFile(uintptr(fd), "nftables")
	defer func() { _ = socket.Close() }()
	if err := unix.Bind(fd, &unix.SockaddrNetlink{Family: unix.AF_NETLINK, Groups: 1 << (unix.NFNLGRP_NFTABLES - 1)}); err != nil {
		return fmt.Errorf("listen for changes to rules: %w", err)
	}
	look()
	if tables, _ := os.ReadFile("/proc/net/ip_tables_names"); len(tables) > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, legacyInterval)
		defer cancel()
	}
	defer context.AfterFunc(ctx, func() { _ = socket.SetReadDeadline(time.Now()) })()
	// An overflow is news of a change too.
	if _, err := socket.Read(make([]byte, 1)); err != nil && !errors.Is(err, unix.ENOBUFS) && ctx.Err() == nil {
		return err
	}
	return nil
}
