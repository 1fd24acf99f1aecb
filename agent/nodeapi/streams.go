package nodeapi

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"syscall"
	"time"

	"k8s.io/cri-streaming/pkg/streaming/portforward"
	"k8s.io/cri-streaming/pkg/streaming/remotecommand"
	utilexec "k8s.io/utils/exec"

	"skiff/agent/cri"
)

const idleTimeout = 4 * time.Hour

// session is the runtime as the streaming library calls it.
type session struct{ runtime cri.Runtime }

func (s *Server) streamTarget(r *http.Request) (id string, options *remotecommand.Options, err error) {
	_, runs, err := s.findRuns(r)
	if err != nil {
		return "", nil, err
	}
	if len(runs) == 0 || runs[len(runs)-1].Exit != nil {
		return "", nil, fmt.Errorf("container not found (%q)", r.PathValue("container"))
	}
	if options, err = remotecommand.NewOptions(r); err != nil {
		return "", nil, statusError{err, http.StatusBadRequest}
	}
	return runs[len(runs)-1].ID, options, nil
}

func (s *Server) exec(w http.ResponseWriter, r *http.Request) error {
	id, options, err := s.streamTarget(r)
	if err != nil {
		return err
	}
	command := r.URL.Query()["command"]
	if len(command) == 0 {
		return failf(http.StatusBadRequest, "you must specify a command")
	}
	remotecommand.ServeExec(w, r, session{s.Runtime}, "", "", id, command, options, idleTimeout, remotecommand.DefaultStreamCreationTimeout, remotecommand.SupportedStreamingProtocols)
	return nil
}

func (s *Server) attach(w http.ResponseWriter, r *http.Request) error {
	id, options, err := s.streamTarget(r)
	if err == nil {
		remotecommand.ServeAttach(w, r, session{s.Runtime}, "", "", id, options, idleTimeout, remotecommand.DefaultStreamCreationTimeout, remotecommand.SupportedStreamingProtocols)
	}
	return err
}

func (s *Server) portForward(w http.ResponseWriter, r *http.Request) error {
	pod, _, err := s.findPod(r)
	if err != nil {
		return err
	}
	options, err := portforward.NewV4Options(r)
	if err != nil {
		return statusError{err, http.StatusBadRequest}
	}
	portforward.ServePortForward(w, r, session{s.Runtime}, pod.Name, string(pod.UID), options, idleTimeout, remotecommand.DefaultStreamCreationTimeout, portforward.SupportedProtocols)
	return nil
}

// ExecInContainer implements [remotecommand.Executor].
func (s session) ExecInContainer(ctx context.Context, _, _, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize, _ time.Duration) error {
	if !tty {
		// A terminal is hung up when its user goes. Other commands run on, as they do on Kubernetes.
		ctx = context.WithoutCancel(ctx)
	}
	code, err := s.runtime.Exec(ctx, id, command, streams(in, out, errOut, tty, resize))
	if err == nil && code != 0 {
		return utilexec.CodeExitError{Err: fmt.Errorf("exit code %d", code), Code: code}
	}
	return err
}

// AttachContainer implements [remotecommand.Attacher].
func (s session) AttachContainer(ctx context.Context, _, _, id string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan remotecommand.TerminalSize) error {
	return s.runtime.Attach(ctx, id, streams(in, out, errOut, tty, resize))
}

// PortForward implements [portforward.PortForwarder].
func (s session) PortForward(ctx context.Context, _, podUID string, port int32, stream io.ReadWriteCloser) error {
	conn, err := s.runtime.DialPort(ctx, podUID, port)
	if err != nil {
		return fmt.Errorf("failed to connect to localhost:%d inside the pod: %w", port, err)
	}
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := splice(conn, stream, stream); !errors.Is(err, syscall.ECONNRESET) {
		return err // any error ends every connection of the client's, so a reset is not one
	}
	return nil
}

func streams(in io.Reader, out, errOut io.Writer, tty bool, resize <-chan remotecommand.TerminalSize) cri.Streams {
	return cri.Streams{Stdin: in, Stdout: out, Stderr: errOut, TTY: tty, Resize: resize}
}
