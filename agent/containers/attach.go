package containers

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"path/filepath"

	"golang.org/x/sys/unix"

	"skiff/agent/cri"
)

// conmon's attach socket carries packets of at most this much, each of output
// led by a byte that names its stream.
const (
	attachPacketBytes = 8192
	attachStderr      = 3
)

// Attach implements [cri.Runtime].
func (r *Runtime) Attach(ctx context.Context, id string, streams cri.Streams) error {
	c, err := r.running(id)
	if err != nil {
		return err
	}
	conn, err := net.DialUnix("unixpacket", nil, &net.UnixAddr{Name: filepath.Join(r.bundleDir(id), "attach")})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })

	if c.TTY {
		go forwardSizes(streams.Resize, ctx.Done(), func(size cri.TerminalSize) {
			// If this fails the container has ended, and the reads below will say so.
			_ = r.control(id, fmt.Sprintf("1 %d %d", size.Height, size.Width))
		})
	}
	if streams.Stdin != nil && c.Stdin {
		go func() {
			// The wrappers keep io from choosing its own packet size.
			_, _ = io.CopyBuffer(struct{ io.Writer }{conn}, struct{ io.Reader }{streams.Stdin}, make([]byte, attachPacketBytes))
			if c.StdinOnce && !c.TTY {
				_ = conn.CloseWrite() // the container sees the end of its input, and may answer
			} else {
				cancel()
			}
		}()
	}
	packet := make([]byte, attachPacketBytes+1)
	for {
		n, err := conn.Read(packet)
		if errors.Is(err, io.EOF) || errors.Is(err, unix.ECONNRESET) || ctx.Err() != nil {
			return nil
		}
		if err != nil {
			return err
		}
		to := streams.Stdout
		if packet[0] == attachStderr {
			to = streams.Stderr
		}
		if to != nil && n > 1 {
			if _, err := to.Write(packet[1:n]); err != nil {
				return err
			}
		}
	}
}
