package apiserver

import (
	"context"
	"io"
	"math/rand/v2"
	"net/http"
	"time"

	"golang.org/x/net/websocket"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/streaming/pkg/httpstream/wsstream"
	"k8s.io/utils/ptr"

	"skiff/master/auth"
	"skiff/master/codec"
	"skiff/master/kinds"
	"skiff/master/registry"
)

const (
	// A watch that names no timeout lasts between one and two of these.
	watchSpan       = 30 * time.Minute
	maxWatchSeconds = 365 * 24 * 60 * 60
	// frameLengthSize leads each protobuf frame, except on a WebSocket.
	frameLengthSize = 4
)

func (s *Server) watch(x *exchange, call *registry.Call) error {
	options, err := x.listOptions(call)
	if err != nil {
		return err
	}
	accepted, err := s.Registry.Watch(call, options)
	if err != nil {
		return err
	}
	span := watchSpan + rand.N(watchSpan) // jitter
	if asked := ptr.Deref(options.TimeoutSeconds, 0); asked > 0 {
		span = time.Duration(min(asked, maxWatchSeconds)) * time.Second
	}
	ctx, cancel := context.WithTimeout(x.ctx, span)
	defer cancel()
	if wsstream.IsWebSocketRequest(x.r) {
		return x.watchOverWebSocket(ctx, accepted)
	}
	control := http.NewResponseController(x.w)
	if err := control.SetWriteDeadline(time.Now().Add(span + requestTimeout)); err != nil {
		return err
	}
	contentType := string(x.wish.mediaFormat())
	if x.wish.format == codec.Protobuf {
		contentType += ";stream=watch"
	}
	x.start(http.StatusOK, contentType)
	return x.stream(ctx, accepted, func(frame []byte) error {
		_, err := x.w.Write(frame)
		return err
	}, control.Flush)
}

func (x *exchange) watchOverWebSocket(ctx context.Context, accepted *registry.Watch) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	x.code = http.StatusSwitchingProtocols
	websocket.Handler(func(conn *websocket.Conn) {
		go func() {
			_, _ = io.Copy(io.Discard, conn) // returns when the client leaves
			cancel()
		}()
		err = x.stream(ctx, accepted, func(frame []byte) error {
			if x.wish.format == codec.Protobuf {
				return websocket.Message.Send(conn, frame[frameLengthSize:])
			}
			return websocket.Message.Send(conn, string(frame))
		}, func() error { return nil })
	}).ServeHTTP(x.w, x.r)
	return err
}

// stream writes the watch's events, and last the error that ended it.
func (x *exchange) stream(ctx context.Context, accepted *registry.Watch, write func(frame []byte) error, flush func() error) error {
	format := x.wish.mediaFormat()
	// Tables depend on more of the request, and on the clock, so they are not shared.
	sharedAs := string(format) + " " + x.form.GVK.String() + " " + x.wish.as.String() + " "
	headed := false
	err := accepted.Run(ctx, func(notices []registry.Notice) error {
		for _, notice := range notices {
			sharedAs, encode := sharedAs, func() ([]byte, error) { return x.frame(notice.Type, notice.Object, !headed) }
			if pod, isPod := notice.Object.(*corev1.Pod); isPod && notice.Type != watch.Bookmark && auth.HiddenFrom(x.user, pod) {
				sharedAs, encode = sharedAs+"outline ", func() ([]byte, error) { return x.frame(notice.Type, auth.Outline(pod), !headed) }
			}
			var frame []byte
			var err error
			if notice.Shared != nil && x.wish.as.Kind != asTable {
				frame, err = notice.Shared.Encoded(sharedAs+string(notice.Type), encode)
			} else {
				frame, err = encode()
			}
			if err == nil {
				err = write(frame)
			}
			if err != nil {
				return err
			}
			headed = true
		}
		return flush()
	})
	if err == nil || ctx.Err() != nil {
		return nil
	}
	frame, err := format.WatchFrame(watch.Error, statusKind, statusOf(err))
	if err != nil {
		return err
	}
	return write(frame)
}

func (x *exchange) frame(change watch.EventType, obj kinds.Object, withHeadings bool) ([]byte, error) {
	gvk, shown, err := x.present(obj, withHeadings)
	if err != nil {
		return nil, err
	}
	return x.wish.mediaFormat().WatchFrame(change, gvk, shown)
}
