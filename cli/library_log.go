package cli

import (
	"context"
	"errors"
	"log/slog"
	"net"
)

// libraryLog drops the errors with which the Kubernetes libraries report that Skiff itself closed or cancelled something.
type libraryLog struct{ slog.Handler }

func (l libraryLog) Handle(ctx context.Context, record slog.Record) error {
	for attribute := range record.Attrs {
		if err, isError := attribute.Value.Any().(error); isError && (errors.Is(err, net.ErrClosed) || errors.Is(err, context.Canceled)) {
			return nil
		}
	}
	return l.Handler.Handle(ctx, record)
}

func (l libraryLog) WithAttrs(attributes []slog.Attr) slog.Handler {
	return libraryLog{l.Handler.WithAttrs(attributes)}
}
