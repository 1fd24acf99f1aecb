package containers

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"

	"golang.org/x/sys/unix"

	"skiff/agent/cri"
	"skiff/agent/mounts"
)

// connectTerminal has the OCI runtime make a terminal inside the container and
// send its other end here.
func (s *execSession) connectTerminal(cmd *exec.Cmd, streams cri.Streams, dir string) error {
	// A socket's address is too short for the directory's own name.
	handle, err := os.Open(dir)
	if err != nil {
		return err
	}
	s.ownEnds = append(s.ownEnds, handle)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: mounts.FilePath(handle) + "/console"})
	if err != nil {
		return err
	}
	listener.SetUnlinkOnClose(false)
	cmd.Dir = dir
	cmd.Args = append(cmd.Args, "--tty", "--console-socket", "console")
	output := streams.Stdout
	if output == nil {
		output = io.Discard
	}
	s.output.Go(func() {
		<-s.exited
		_ = listener.SetDeadline(drainDeadline()) // it may be closed
	})
	s.output.Go(func() {
		terminal, err := receiveTerminal(listener)
		if err != nil {
			return // the runtime failed, and says why
		}
		if streams.Stdin != nil {
			go func() { _, _ = io.Copy(terminal, streams.Stdin) }() // ends with either side
		}
		go forwardSizes(streams.Resize, s.exited, func(size cri.TerminalSize) {
			if raw, err := terminal.SyscallConn(); err == nil {
				_ = raw.Control(func(fd uintptr) { // the terminal may be gone
					_ = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Row: size.Height, Col: size.Width})
				})
			}
		})
		s.copyOutput(output, terminal)
	})
	return s.pipeOutput(&cmd.Stderr, output)
}

func receiveTerminal(listener *net.UnixListener) (*os.File, error) {
	defer func() { _ = listener.Close() }()
	conn, err := listener.AcceptUnix()
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	control := make([]byte, unix.CmsgSpace(4))
	_, length, _, _, err := conn.ReadMsgUnix(make([]byte, 4096), control)
	if err != nil {
		return nil, err
	}
	messages, err := unix.ParseSocketControlMessage(control[:length])
	if err != nil || len(messages) == 0 {
		return nil, errors.Join(err, errors.New("no terminal was sent"))
	}
	fds, err := unix.ParseUnixRights(&messages[0])
	if err != nil {
		return nil, err
	}
	if err := unix.SetNonblock(fds[0], true); err != nil {
		return nil, errors.Join(err, unix.Close(fds[0]))
	}
	return os.NewFile(uintptr(fds[0]), "terminal"), nil
}

func forwardSizes(sizes <-chan cri.TerminalSize, done <-chan struct{}, resize func(cri.TerminalSize)) {
	for {
		select {
		case size, open := <-sizes:
			if !open {
				return
			}
			resize(size)
		case <-done:
			return
		}
	}
}
