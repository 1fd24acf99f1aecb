package containers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	specs "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"skiff/agent/cri"
	"skiff/agent/mounts"
)

// drainTime is how long output may pause once a command has exited. A process
// that it left behind can hold the pipe open for ever.
const drainTime = 100 * time.Millisecond

func drainDeadline() time.Time { return time.Now().Add(drainTime) }

// Exec implements [cri.Runtime].
func (r *Runtime) Exec(ctx context.Context, id string, command []string, streams cri.Streams) (code int, err error) {
	c, err := r.running(id)
	if err != nil {
		return 0, err
	}
	spec, err := readJSON[struct{ Process specs.Process }](filepath.Join(r.bundleDir(id), "config.json"))
	if err != nil {
		return 0, err
	}
	process := spec.Process
	process.Args, process.Terminal = command, streams.TTY
	if streams.TTY && !strings.Contains("\x00"+strings.Join(process.Env, "\x00"), "\x00TERM=") {
		process.Env = append(process.Env, "TERM=xterm")
	}
	dir, err := os.MkdirTemp(r.bundleDir(id), "exec")
	if err != nil {
		return 0, err
	}
	defer func() { _ = mounts.Remove(dir) }() // otherwise it goes with the bundle
	processFile, pidFile := filepath.Join(dir, "process.json"), filepath.Join(dir, "pid")
	if err := writeJSON(processFile, process); err != nil {
		return 0, err
	}
	cmd := r.oci(c, "exec", "--process", processFile, "--pid-file", pidFile)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	session := &execSession{exited: make(chan struct{})}
	defer session.close()
	if streams.TTY {
		err = session.connectTerminal(cmd, streams, dir)
	} else {
		err = session.connectPipes(cmd, streams)
	}
	if err == nil {
		cmd.Args = append(cmd.Args, id)
		err = cmd.Start()
	}
	for _, file := range session.childEnds {
		_ = file.Close() // nothing was written through it
	}
	if err != nil {
		return 0, err
	}
	stop := context.AfterFunc(ctx, func() { killCommand(cmd, pidFile) })
	err = cmd.Wait()
	stop()
	close(session.exited)
	session.output.Wait()

	var exit *exec.ExitError
	switch {
	case ctx.Err() != nil:
		return 0, ctx.Err()
	case errors.As(err, &exit) && exit.Exited():
		return exit.ExitCode(), nil
	default:
		return 0, err
	}
}

// killCommand ends the command with its children, and the OCI runtime that waits for it.
func killCommand(runtime *exec.Cmd, pidFile string) {
	text, _ := os.ReadFile(pidFile) // without it, the command is still in the runtime's own group
	pid, err := strconv.Atoi(strings.TrimSpace(string(text)))
	if err != nil || pid <= 1 {
		pid = runtime.Process.Pid
	}
	// Either may be gone already.
	_ = unix.Kill(-pid, unix.SIGKILL)
	_ = unix.Kill(pid, unix.SIGKILL)
}

// execSession is the plumbing around one command.
type execSession struct {
	childEnds, ownEnds []*os.File
	exited             chan struct{}
	output             sync.WaitGroup
}

func (s *execSession) close() {
	select {
	case <-s.exited:
	default:
		close(s.exited)
	}
	s.output.Wait()
	for _, file := range s.ownEnds {
		_ = file.Close() // some are closed already
	}
}

func (s *execSession) connectPipes(cmd *exec.Cmd, streams cri.Streams) error {
	if streams.Stdin != nil {
		childEnd, ownEnd, err := os.Pipe()
		if err != nil {
			return err
		}
		cmd.Stdin, s.childEnds, s.ownEnds = childEnd, append(s.childEnds, childEnd), append(s.ownEnds, ownEnd)
		go func() {
			_, _ = io.Copy(ownEnd, streams.Stdin) // a command need not read it all
			_ = ownEnd.Close()
		}()
	}
	return errors.Join(s.pipeOutput(&cmd.Stdout, streams.Stdout), s.pipeOutput(&cmd.Stderr, streams.Stderr))
}

func (s *execSession) pipeOutput(from *io.Writer, to io.Writer) error {
	if to == nil {
		return nil
	}
	ownEnd, childEnd, err := os.Pipe()
	if err != nil {
		return fmt.Errorf("connect output: %w", err)
	}
	*from, s.childEnds = childEnd, append(s.childEnds, childEnd)
	s.output.Go(func() { s.copyOutput(to, ownEnd) })
	return nil
}

// copyOutput copies until the command's output ends, however slow the receiver,
// and closes from: a command whose receiver has gone then fails to write.
func (s *execSession) copyOutput(to io.Writer, from *os.File) {
	defer func() { _ = from.Close() }()
	go func() {
		<-s.exited
		_ = from.SetReadDeadline(drainDeadline()) // it may be closed
	}()
	// What the command wrote fits in the pipe; more comes from one that it left behind.
	const largestPipe = 1 << 20
	buffer := make([]byte, 32<<10)
	for afterExit := 0; afterExit <= largestPipe; {
		n, readErr := from.Read(buffer)
		if n > 0 {
			if _, err := to.Write(buffer[:n]); err != nil {
				return
			}
		}
		if readErr != nil {
			return
		}
		select {
		case <-s.exited:
			afterExit += max(n, 4096)
			_ = from.SetReadDeadline(drainDeadline()) // a failure shows in the next read
		default:
		}
	}
}
