package local

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"

	"skiff/agent/mounts"
	"skiff/internal/links"
	"skiff/provision/provider"
)

// longestShutdown bounds the wait for pods' grace periods.
const longestShutdown = 5 * time.Minute

// Stop implements provider.Provider.
func (p *Provider) Stop(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	return p.end(ctx, machine, longestShutdown)
}

// Destroy implements provider.Provider.
func (p *Provider) Destroy(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	return p.end(ctx, machine, 0)
}

// Delete implements provider.Provider.
func (p *Provider) Delete(ctx context.Context, _ provider.Cluster, machine provider.Machine) error {
	if err := p.end(ctx, machine, longestShutdown); err != nil {
		return err
	}
	return mounts.Discard(p.disk(machine))
}

func (p *Provider) end(ctx context.Context, machine provider.Machine, patience time.Duration) error {
	running, err := p.readRecord(machine)
	if err == nil && running.alive() {
		running.Stopping = true
		// A full disk, which is a reason to stop a cluster, must not prevent it.
		_ = p.writeRecord(machine, running)
		err = endProcess(ctx, running, time.Now().Add(patience))
	}
	if err != nil {
		return err
	}
	return p.clearAway(machine)
}

// endProcess returns when the first process has ended, which is after all the others.
func endProcess(ctx context.Context, running record, killAt time.Time) error {
	fd, err := unix.PidfdOpen(running.PID, 0)
	if errors.Is(err, unix.ESRCH) {
		return nil
	}
	if err != nil {
		return fmt.Errorf("find process %d: %w", running.PID, err)
	}
	defer func() { _ = unix.Close(fd) }()
	// A first process drops a signal that it has no handler for yet, so repeat it.
	for running.alive() {
		signal := unix.SIGTERM
		if !time.Now().Before(killAt) {
			signal = unix.SIGKILL
		}
		if err := unix.PidfdSendSignal(fd, signal, nil, 0); err != nil && !errors.Is(err, unix.ESRCH) {
			return fmt.Errorf("signal process %d: %w", running.PID, err)
		}
		_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 100)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
	}
	return nil
}

// clearAway removes what a machine that no longer runs has left on the host.
func (p *Provider) clearAway(machine provider.Machine) error {
	left, err := p.readRecord(machine)
	if err = errors.Join(err, links.Remove(p.port(machine)), left.Groups.Remove()); err != nil {
		return err
	}
	return mounts.Remove(p.recordPath(machine))
}
