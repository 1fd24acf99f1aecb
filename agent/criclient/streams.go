package criclient

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	utilexec "k8s.io/client-go/util/exec"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"skiff/agent/cri"
)

// streamServer is the runtime's own, on this node, whatever proxy the agent has.
func streamServer() *rest.Config {
	return &rest.Config{Proxy: func(*http.Request) (*url.URL, error) { return nil, nil }}
}

// Exec implements [cri.Runtime].
func (r *Runtime) Exec(ctx context.Context, id string, command []string, streams cri.Streams) (int, error) {
	// A runtime lets a streamed command run on once its caller has gone, so one with a deadline is not streamed.
	if deadline, bounded := ctx.Deadline(); bounded && streams.Stdin == nil && !streams.TTY {
		return r.execSync(ctx, id, command, streams, time.Until(deadline))
	}
	streams = withOutput(streams)
	answer, err := r.service.Exec(ctx, &runtimeapi.ExecRequest{
		ContainerId: id, Cmd: command, Tty: streams.TTY, Stdin: streams.Stdin != nil, Stdout: true, Stderr: streams.Stderr != nil,
	})
	if err == nil {
		err = stream(ctx, answer.Url, streams)
	}
	if exit, ended := errors.AsType[utilexec.CodeExitError](err); ended {
		return exit.Code, nil
	}
	return 0, err
}

func (r *Runtime) execSync(ctx context.Context, id string, command []string, streams cri.Streams, limit time.Duration) (int, error) {
	answer, err := r.service.ExecSync(ctx, &runtimeapi.ExecSyncRequest{ContainerId: id, Cmd: command, Timeout: max(wholeSeconds(limit), 1)})
	if err != nil {
		// The runtime has the deadline too, and may be the first to notice it.
		if deadline, _ := ctx.Deadline(); ctx.Err() != nil || time.Until(deadline) <= 0 {
			<-ctx.Done()
			return 0, ctx.Err()
		}
		return 0, err
	}
	write := func(to io.Writer, text []byte) (err error) {
		if to != nil {
			_, err = to.Write(text)
		}
		return err
	}
	return int(answer.ExitCode), errors.Join(write(streams.Stdout, answer.Stdout), write(streams.Stderr, answer.Stderr))
}

// Attach implements [cri.Runtime].
func (r *Runtime) Attach(ctx context.Context, id string, streams cri.Streams) error {
	streams = withOutput(streams)
	answer, err := r.service.Attach(ctx, &runtimeapi.AttachRequest{
		ContainerId: id, Tty: streams.TTY, Stdin: streams.Stdin != nil, Stdout: true, Stderr: streams.Stderr != nil,
	})
	if err != nil {
		return err
	}
	if err := stream(ctx, answer.Url, streams); ctx.Err() == nil {
		return err
	}
	return nil
}

// withOutput makes the streams a set that the CRI allows: at least one, and no stderr beside a terminal.
func withOutput(streams cri.Streams) cri.Streams {
	if streams.Stdout == nil {
		streams.Stdout = io.Discard
	}
	if streams.TTY {
		streams.Stderr = nil
	}
	return streams
}

func stream(ctx context.Context, address string, streams cri.Streams) error {
	target, err := url.Parse(address)
	if err != nil {
		return err
	}
	executor, err := remotecommand.NewSPDYExecutor(streamServer(), http.MethodPost, target)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return executor.StreamWithContext(ctx, remotecommand.StreamOptions{
		Stdin: streams.Stdin, Stdout: streams.Stdout, Stderr: streams.Stderr, Tty: streams.TTY, TerminalSizeQueue: sizes{streams.Resize, ctx.Done()},
	})
}

type sizes struct {
	changes <-chan cri.TerminalSize
	done    <-chan struct{}
}

// Next implements [remotecommand.TerminalSizeQueue].
func (s sizes) Next() *remotecommand.TerminalSize {
	select {
	case size, open := <-s.changes:
		if open {
			return &remotecommand.TerminalSize{Width: size.Width, Height: size.Height}
		}
	case <-s.done:
	}
	return nil
}

// ForwardPort implements [cri.Runtime]. It goes through the runtime, since with
// a handler such as gVisor the pod's loopback is not its namespace's.
func (r *Runtime) ForwardPort(ctx context.Context, podUID string, port int32, client io.ReadWriter) error {
	box, err := r.readySandbox(podUID)
	if err != nil {
		return err
	}
	answer, err := r.service.PortForward(ctx, &runtimeapi.PortForwardRequest{PodSandboxId: box.ID, Port: []int32{port}})
	if err != nil {
		return err
	}
	target, urlErr := url.Parse(answer.Url)
	transport, upgrader, err := spdy.RoundTripperFor(streamServer())
	if err := errors.Join(urlErr, err); err != nil {
		return err
	}
	conn, _, err := spdy.NewDialer(upgrader, &http.Client{Transport: transport}, http.MethodPost, target).Dial(portforward.PortForwardProtocolV1Name)
	if err != nil {
		return fmt.Errorf("reach the runtime's streaming server: %w", err)
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	open := func(kind string) (io.ReadWriteCloser, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, strconv.Itoa(int(port)))
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(headers)
	}
	complaints, err := open(corev1.StreamTypeError)
	if err != nil {
		return err
	}
	data, err := open(corev1.StreamTypeData)
	if err != nil {
		return err
	}
	go func() {
		// After a failure here, reading from the pod fails or ends too.
		_, _ = io.Copy(data, client)
		_ = data.Close() // only this direction
	}()
	complained := make(chan []byte, 1)
	go func() {
		text, _ := io.ReadAll(complaints) // with the connection gone, there is nothing to say
		complained <- text
	}()
	if _, err := io.Copy(client, data); err != nil {
		return err
	}
	if text := <-complained; len(text) > 0 {
		return errors.New(string(text))
	}
	return nil
}
