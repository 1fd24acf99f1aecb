package containers

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"skiff/agent/cgroups"
	"skiff/agent/cri"
	"skiff/agent/inotify"
	"skiff/agent/logs"
)

const createTimeout = 2 * time.Minute

// monitor is a container's conmon, which ends once it has written down the
// container's exit code. Holding it by a pidfd costs no thread, and works as
// well for one that an earlier agent started.
type monitor struct{ pidfd *os.File }

func openMonitor(pid int) (*monitor, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return nil, fmt.Errorf("watch conmon: %w", err)
	}
	if err := unix.SetNonblock(fd, true); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return &monitor{os.NewFile(uintptr(fd), "conmon")}, nil
}

// wait returns once conmon has ended, and reaps it if it is our child.
func (m *monitor) wait() error {
	raw, err := m.pidfd.SyscallConn()
	if err == nil {
		err = raw.Read(func(fd uintptr) bool {
			ended, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			for errors.Is(err, unix.EINTR) {
				ended, err = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, 0)
			}
			if ended > 0 {
				_ = unix.Waitid(unix.P_PIDFD, int(fd), nil, unix.WEXITED|unix.WNOHANG, nil) // fails if adopted
			}
			return ended > 0
		})
	}
	return errors.Join(err, m.pidfd.Close())
}

func (m *monitor) kill() error {
	raw, err := m.pidfd.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { _ = unix.PidfdSendSignal(int(fd), unix.SIGKILL, nil, 0) }) // it may have ended
	}
	return errors.Join(err, m.wait())
}

// create has conmon create the container, whose first process then waits to be started.
func (r *Runtime) create(c *container) (_ *monitor, err error) {
	bundle := r.bundleDir(c.ID)
	cmd := command(r.conmon, "--api-version", "1", "--sync", "--full-attach", "--no-sync-log",
		"--cid", c.ID, "--cuuid", c.ID, "--name", c.ID,
		"--runtime", c.Program, "--runtime-arg", "--root="+r.stateDir(""),
		"--bundle", bundle, "--container-pidfile", filepath.Join(bundle, "pid"), "--persist-dir", r.containerDir(c.ID),
		"--log-path", "k8s-file:"+c.LogPath)
	if !r.CallerRotatesLogs || filepath.Dir(c.LogPath) == bundle {
		cmd.Args = append(cmd.Args, "--log-size-max", strconv.Itoa(logs.PartBytes))
	}
	if c.TTY {
		cmd.Args = append(cmd.Args, "--terminal")
	}
	if c.Stdin {
		cmd.Args = append(cmd.Args, "--stdin")
	}
	if c.Stdin && !c.StdinOnce {
		cmd.Args = append(cmd.Args, "--leave-stdin-open")
	}
	answers, answerEnd, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer func() { _ = answers.Close() }()
	cmd.Dir = bundle
	cmd.ExtraFiles = []*os.File{answerEnd}
	cmd.Env = append(cmd.Env, "_OCI_SYNCPIPE=3")
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := errors.Join(cmd.Start(), answerEnd.Close()); err != nil {
		return nil, err
	}
	c.MonitorPID = cmd.Process.Pid
	monitor, err := openMonitor(c.MonitorPID)
	if err != nil {
		return nil, errors.Join(err, cmd.Process.Kill(), cmd.Wait())
	}
	// Moving a process waits for the kernel, so it is done while conmon works.
	err = errors.Join(cmd.Process.Release(), cgroups.AddMonitor(c.MonitorPID), answers.SetReadDeadline(time.Now().Add(createTimeout)))

	var answer struct {
		PID     int    `json:"data"`
		Message string `json:"message"`
	}
	if readErr := json.NewDecoder(answers).Decode(&answer); readErr != nil {
		err = errors.Join(err, fmt.Errorf("no answer from conmon: %w", readErr))
	} else if answer.PID <= 0 {
		err = errors.Join(err, errors.New(cmp.Or(strings.TrimSpace(answer.Message), c.Program+" could not create the container")))
	}
	if err == nil {
		c.PID = answer.PID
		c.process, err = os.FindProcess(c.PID)
	}
	if err != nil {
		return nil, errors.Join(err, monitor.kill())
	}
	return monitor, nil
}

// control sends an order to a container's conmon.
func (r *Runtime) control(id, order string) error {
	pipe, err := os.OpenFile(filepath.Join(r.bundleDir(id), "ctl"), os.O_WRONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	_, err = fmt.Fprintln(pipe, order)
	return errors.Join(err, pipe.Close())
}

// ReopenLog has a running container's output go to a new file, once its log has been moved away.
func (r *Runtime) ReopenLog(ctx context.Context, id string) error {
	c, err := r.running(id)
	if err != nil || exists(c.LogPath) { // conmon would replace that one with an empty file
		return err
	}
	moved := make(chan struct{}, 1)
	stop, err := inotify.Watch(filepath.Dir(c.LogPath), unix.IN_MOVED_TO, func() {
		select {
		case moved <- struct{}{}:
		default:
		}
	})
	if err != nil {
		return err
	}
	defer stop()
	for err = r.control(id, "2 0 0"); err == nil && !exists(c.LogPath); {
		select {
		case <-moved:
		case <-c.exited:
			return fmt.Errorf("container %s is not running", id)
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	return err
}

// awaitExit reports the container's exit, and then frees what it held.
func (r *Runtime) awaitExit(c *container, monitor *monitor) {
	err := monitor.wait()
	// If conmon was killed, the container may run on, unheard.
	_ = c.process.Kill()
	if !exists(filepath.Join(r.containerDir(c.ID), "exit")) {
		err = errors.Join(err, cgroups.Remove(c.Cgroup)) // its successor must not start until it has died
	}
	err = errors.Join(err, r.noteExit(c), c.process.Release())
	r.OnExit(c.PodUID)
	if err = errors.Join(err, r.release(c)); err != nil {
		slog.Warn("clean up after container", "container", c.ID, "error", err)
	}
}

// noteExit records how a container whose conmon is gone has ended.
func (r *Runtime) noteExit(c *container) error {
	exit := *cri.UnknownExit(time.Now())
	path := filepath.Join(r.containerDir(c.ID), "exit")
	text, _ := os.ReadFile(path) // with none, the exit is unknown
	code, parseErr := strconv.ParseInt(string(bytes.TrimSpace(text)), 10, 32)
	info, statErr := os.Stat(path)
	oomKilled := code != 0 && cgroups.OOMKilled(c.Cgroup)

	r.mu.Lock()
	if parseErr == nil && statErr == nil && !c.Interrupted {
		exit = cri.Exit{At: info.ModTime(), Code: int32(code), Reason: cri.ReasonError}
		if exit.At.Before(c.StartedAt) { // file times are coarse
			exit.At = c.StartedAt
		}
		if code == 0 {
			exit.Reason = cri.ReasonCompleted
		} else if oomKilled {
			exit.Reason = cri.ReasonOOMKilled
		}
	}
	ended := c.record
	r.mu.Unlock()

	ended.Exit = &exit
	c.files.Lock()
	defer c.files.Unlock()
	err := writeRecord(r.containerDir(c.ID), ended)
	r.mu.Lock()
	c.Exit = &exit
	r.mu.Unlock()
	close(c.exited)
	return err
}
