// Package streams connects Kubernetes' streaming library to a runtime, for exec,
// attach and port-forward on the node API and on the CRI socket alike.
package streams

import (
	"context"
	"fmt"
	"io"
	"time"

	utilexec "k8s.io/utils/exec"

	"skiff/agent/cri"
)

// Pods is a runtime as the library's handlers call it.
type Pods struct{ Runtime cri.Runtime }

// ExecInContainer implements the library's Executor.
func (p Pods) ExecInContainer(ctx context.Context, _, _, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan cri.TerminalSize, _ time.Duration) error {
	if !tty {
		// A terminal is hung up when its user goes. Other commands run on, as they do on Kubernetes.
		ctx = context.WithoutCancel(ctx)
	}
	code, err := p.Runtime.Exec(ctx, id, command, cri.Streams{Stdin: in, Stdout: out, Stderr: errOut, TTY: tty, Resize: resize})
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

// AttachContainer implements the library's Attacher.
func (p Pods) AttachContainer(ctx context.Context, _, _, id string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan cri.TerminalSize) error {
	return p.Runtime.Attach(ctx, id, cri.Streams{Stdin: in, Stdout: out, Stderr: errOut, TTY: tty, Resize: resize})
}

// PortForward implements the library's PortForwarder.
func (p Pods) PortForward(ctx context.Context, _, podUID string, port int32, stream io.ReadWriteCloser) error {
	return p.Runtime.ForwardPort(ctx, podUID, port, stream)
}
