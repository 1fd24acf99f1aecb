package criserver

import (
	"context"
	"io"

	"google.golang.org/grpc/status"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
	"skiff/agent/streams"
)

// streamer is the runtime as the library's streaming server calls it.
type streamer struct{ pods streams.Pods }

func (s streamer) Exec(ctx context.Context, id string, command []string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan cri.TerminalSize) error {
	return s.pods.ExecInContainer(ctx, "", "", id, command, in, out, errOut, tty, resize, 0)
}

func (s streamer) Attach(ctx context.Context, id string, in io.Reader, out, errOut io.WriteCloser, tty bool, resize <-chan cri.TerminalSize) error {
	return s.pods.AttachContainer(ctx, "", "", id, in, out, errOut, tty, resize)
}

func (s streamer) PortForward(ctx context.Context, sandboxID string, port int32, stream io.ReadWriteCloser) error {
	return s.pods.PortForward(ctx, "", sandboxID, port, stream)
}

// Exec implements the RuntimeService.
func (s *Server) Exec(_ context.Context, request *runtimeapi.ExecRequest) (*runtimeapi.ExecResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	request.ContainerId = c.id
	return s.streams.GetExec(request)
}

// Attach implements the RuntimeService.
func (s *Server) Attach(_ context.Context, request *runtimeapi.AttachRequest) (*runtimeapi.AttachResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	request.ContainerId = c.id
	return s.streams.GetAttach(request)
}

// PortForward implements the RuntimeService.
func (s *Server) PortForward(_ context.Context, request *runtimeapi.PortForwardRequest) (*runtimeapi.PortForwardResponse, error) {
	box, err := s.findSandbox(request.PodSandboxId)
	if err != nil {
		return nil, err
	}
	request.PodSandboxId = box.id
	return s.streams.GetPortForward(request)
}

// head keeps as much of the start of an output as an answer has room for.
type head []byte

func (h *head) Write(p []byte) (int, error) {
	const room = maxMessageBytes/2 - 1024
	*h = append(*h, p[:min(len(p), room-len(*h))]...)
	return len(p), nil
}

// ExecSync implements the RuntimeService.
func (s *Server) ExecSync(ctx context.Context, request *runtimeapi.ExecSyncRequest) (*runtimeapi.ExecSyncResponse, error) {
	c, err := s.findContainer(request.ContainerId)
	if err != nil {
		return nil, err
	}
	if request.Timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, seconds(request.Timeout))
		defer cancel()
	}
	var out, errOut head
	code, err := s.runtime.Exec(ctx, c.id, request.Cmd, cri.Streams{Stdout: &out, Stderr: &errOut})
	if err != nil {
		return nil, status.FromContextError(err).Err()
	}
	return &runtimeapi.ExecSyncResponse{Stdout: out, Stderr: errOut, ExitCode: int32(code)}, nil
}
